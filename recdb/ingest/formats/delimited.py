"""Text whose fields are delimited by commas, semicolons, tabs, pipes, spaces or `::`."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recdb.common.export_format import EVENTS_CSV_HEADER
from recdb.common.identifiers import ID_PADDING
from recdb.errors import InputError
from recdb.ingest.formats.tables import MAX_COLUMNS, Batch, Loaders, MalformedRow, Table, get_sample_size
from recdb.ingest.formats.text import ENCODING_ADVICE, MAX_LINE_BYTES, Block
from recdb.ingest.inference.header import HEAD_ROWS, find_modal_width, find_named_header, infer_header
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.cells import is_number, unescape_formulas

_DOUBLE_COLON = "\x1f"  # Parsers take a single character, so `::` is rewritten as ASCII's unit separator.
_DELIMITERS = (_DOUBLE_COLON, "\t", ";", ",", "|", " ")  # Those least likely to be inside a value come first.
_DELIMITER_SAMPLE_LINES = 40
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


def open_delimited(name: str, blocks: Iterator[Block], options: ReadOptions) -> Table:
    """Return the table in `blocks`. The delimiter and the header are inferred from the first block."""
    first = next(blocks)
    if b"\0" in first.text[: first.text.find(b"\n")][:4]:
        raise InputError(f"{name}, line 1 contains a NUL, so it does not look like text. {ENCODING_ADVICE}")
    is_export = first.text.startswith(EVENTS_CSV_HEADER)
    delimiter = "," if is_export else _infer_delimiter(first.text, options)
    rows, end_lines = _parse_rows(first.text, delimiter, HEAD_ROWS)
    info = infer_header(name, rows, options)
    offset = end_lines[info.first_data_row - 1] if info.first_data_row else 0
    body = Block(first.text.split(b"\n", offset)[-1], offset + 1, first.line_count - offset)

    def create_loaders(indices: list[int]) -> Loaders:
        for block in chain([body] if body.text else [], blocks):
            yield partial(_parse_block, name, block, delimiter, info.width, indices, is_export)

    sample_size = get_sample_size(info.width)
    get_sample = cache(lambda: info.select_data_rows(_parse_rows(first.text, delimiter, sample_size)[0]))
    return Table(name, info.header, get_sample, info.width, create_loaders, info.notes, not is_export, is_export)


def _infer_delimiter(text: bytes, options: ReadOptions) -> str:
    """Prefer a delimiter that yields known column names, then rows of equal width, then numeric fields."""
    text = b"".join(islice(io.BytesIO(text), _DELIMITER_SAMPLE_LINES)).replace(b"::", _DOUBLE_COLON.encode())

    def score_delimiter(delimiter: str) -> tuple[bool, bool, int, int]:
        rows = [row for row in _parse_rows(text, delimiter)[0] if any(row)]
        width = find_modal_width(rows)
        regular = [row for row in rows if len(row) == width > 1]
        numeric_count = sum(all(is_number(cell) for cell in row[:20] if cell) for row in regular)
        header_index = find_named_header([row for row in rows if abs(len(row) - width) <= 1], options)
        regular_count = 0 if delimiter == " " else len(regular)  # Titles and times contain spaces in any file.
        is_named = header_index is not None and bool(regular)
        return is_named, 2 * len(regular) >= len(rows) > 0, numeric_count, regular_count

    scores = {delimiter: score_delimiter(delimiter) for delimiter in _DELIMITERS if delimiter.encode() in text}
    return max((delimiter for delimiter in scores if any(scores[delimiter])), key=scores.__getitem__, default=",")


def _parse_rows(text: bytes, delimiter: str, max_lines: int | None = None) -> tuple[list[list[str]], list[int]]:
    """Return the rows as trimmed cells, and the line on which each row ends."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
    text = _normalise_text(b"".join(islice(io.BytesIO(text), max_lines)), delimiter)
    quoting = csv.QUOTE_NONE if delimiter == _DOUBLE_COLON else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text.decode()), delimiter=delimiter, quoting=quoting)  # type: ignore[arg-type]
    rows = [([cell.strip(ID_PADDING) for cell in row[: MAX_COLUMNS + 1]], reader.line_num) for row in reader]
    return [row for row, _ in rows], [line for _, line in rows]


def _normalise_text(text: bytes, delimiter: str) -> bytes:
    """Rewrite `text` as strict CSV with the same line numbers."""
    if delimiter == _DOUBLE_COLON:
        return text.replace(b"::", _DOUBLE_COLON.encode())
    if delimiter == " ":
        while b"  " in text:
            text = text.replace(b"  ", b" ")
        text = text.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")
    return _repair_quotes(text, delimiter) if b'"' in text else text


def _repair_quotes(text: bytes, delimiter: str) -> bytes:
    """Drop spaces around quoted fields, and escape literal quotes, which would make a parser swallow later rows."""
    ends = f"{delimiter}\n"
    if delimiter != " " and f'{delimiter} ""'.encode() not in text:  # The usual case, without a call per field.
        text = text.replace(f'{delimiter} "'.encode(), f'{delimiter}"'.encode())
    strict_csv = f'^(?:(?:{_QUOTED}| *(?:[^" {ends}][^{ends}]*)?)[{ends}])*$'
    if pc.match_substring_regex(pa.array([text], pa.binary()), strict_csv)[0].as_py():
        return text
    spaces = "" if delimiter == " " else " *"
    field = f'(?<![^{ends}]){spaces}(?:({_QUOTED}){spaces}(?=[{ends}])|("[^{ends}]*))'
    return re.sub(field.encode(), lambda match: match[1] or b'"%b"' % match[2].replace(b'"', b'""'), text)


def _parse_block(name: str, block: Block, delimiter: str, width: int, indices: list[int], is_export: bool) -> Batch:
    text = _normalise_text(block.text, delimiter)
    malformed_rows: list[MalformedRow] = []

    def record_malformed_row(row: pyarrow.csv.InvalidRow) -> str:
        is_blank = not row.text.strip(ID_PADDING + delimiter)
        problem = "" if is_blank else f"has {row.actual_columns} field(s) where the other rows have {width}"
        malformed_rows.append(MalformedRow(row.number - 1, row.text.replace(_DOUBLE_COLON, "::"), problem))
        return "skip"

    types = {str(index): pa.string() for index in indices}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, block_size=len(text) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            quote_char=delimiter != _DOUBLE_COLON and '"',
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=record_malformed_row,
        ),
        pyarrow.csv.ConvertOptions(include_columns=list(types), column_types=types, check_utf8=False),
    )
    has_multiline_rows = len(table) + len(malformed_rows) < block.line_count

    def format_location(number: int) -> str:
        offset = _parse_rows(block.text, delimiter)[1][number - 1] if number and has_multiline_rows else number
        return f"{name}, line {block.first_line + offset}"

    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    columns = list(map(unescape_formulas, columns)) if is_export else columns
    return Batch(dict(zip(indices, columns, strict=True)), format_location, malformed_rows)
