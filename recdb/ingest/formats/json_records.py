"""JSON Lines and JSON documents. Nested keys become dotted column names, and a list of line items becomes rows."""

import json
import pickle
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched, chain, islice
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json

from recdb.common.executor import ThreadExecutor
from recdb.errors import InputError
from recdb.ingest.formats.frames import create_sample, flatten_structs
from recdb.ingest.formats.tables import SAMPLE_ROWS, Batch, Loaders, MalformedRow, Table
from recdb.ingest.formats.text import Block, split_blocks
from recdb.ingest.inference import names
from recdb.ingest.parsing.cells import create_column, format_cell

_RECORDS_PER_BATCH = 5000
_CONTAINER_TYPES = frozenset({dict, list})
_DECODER = json.JSONDecoder(parse_constant=str)  # NaN stays text, and is invalid as in any other file.
_DOCUMENT = re.compile(rb"\s*(?:\[\s*[{\]]|\{\s*\n|\{\s*\".*\Z)")  # a list, or an indented or one-line object
_LINES = re.compile(rb"""(?:[`#/].*\n)*+\s*\{\s*["']""")  # Even under a comment, this is not CSV.


class _Records(NamedTuple):
    table: pa.Table
    positions: Sequence[int]  # in the source, of each row of `table` and then of each malformed row
    malformed_rows: list[MalformedRow]


def is_json(head: bytes) -> bool:
    """Return whether a text that starts with `head` is JSON or JSON Lines."""
    return bool(_DOCUMENT.match(head) or _LINES.match(head))


def open_json(name: str, head: bytes, chunks: Iterator[bytes], spool: IO[bytes]) -> Table:
    """Return the table in `head` and `chunks`. Any record may add a key, so all are first parsed into `spool`."""
    unit, parse = ("record", _parse_document) if _DOCUMENT.match(head) else ("line", _parse_lines)
    keys, sample, batch_count = dict[str, None](), list[dict[str, str]](), 0
    for records in parse(name, chain([head], chunks)):
        table, new_keys = records.table, [key for key in records.table.column_names if key not in keys]
        keys |= dict.fromkeys(new_keys)
        if new_keys and len(sample) < 2 * SAMPLE_ROWS:  # The sample also gets the first rows that have each key.
            indices = [np.flatnonzero(table[key].is_valid())[:10] for key in new_keys[:100]]
            rows = table.take(np.union1d(np.arange(0 if sample else min(len(table), SAMPLE_ROWS)), np.hstack(indices)))
            texts = create_sample(column.combine_chunks() for column in rows.columns)
            sample += [dict(zip(table.column_names, row, strict=True)) for row in texts]
        pickle.dump(records, spool)
        batch_count += 1
    if not (header := list(keys)):
        raise InputError(f'{name} has no JSON objects. Give a list, or lines, such as {{"user": 1, "item": 2}}.')

    def create_batch(indices: list[int], records: _Records) -> Batch:
        present, nulls = set(records.table.column_names), pa.nulls(len(records.positions) - len(records.malformed_rows))
        columns = {i: records.table[header[i]].combine_chunks() if header[i] in present else nulls for i in indices}
        return Batch(columns, lambda number: f"{name}, {unit} {records.positions[number]}", records.malformed_rows)

    def create_loaders(indices: list[int]) -> Loaders:
        spool.seek(0)
        return (partial(create_batch, indices, pickle.load(spool)) for _ in range(batch_count))

    aligned_sample = [[row.get(key, "") for key in header] for row in sample]
    return Table(name, header, lambda: aligned_sample, len(header), create_loaders)


def _parse_document(name: str, chunks: Iterable[bytes]) -> Iterator[_Records]:
    text = b"".join(chunks).decode()
    try:
        document = _DECODER.decode(text)
        values = enumerate(document if isinstance(document, list) else [document], 1)
        yield from map(_convert_values, batched(values, _RECORDS_PER_BATCH, strict=False))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}. Give a list of objects, or one per line.") from error


def _parse_lines(name: str, chunks: Iterable[bytes]) -> Iterator[_Records]:
    blocks = split_blocks(name, chunks)
    first, schema = next(blocks), None
    # Arrow's own inference would round long integers, and convert ids such as "2024-01-31" to timestamps.
    with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
        objects = pa.array(
            value for _, value in islice(_decode_lines(first), _RECORDS_PER_BATCH) if isinstance(value, dict)
        )
        schema = pa.schema(field for field in objects.type if field.type != pa.null())
    return ThreadExecutor().map(_parse_block, ((block, schema) for block in chain([first], blocks)))


def _parse_block(block: Block, schema: pa.Schema | None) -> _Records:
    """Arrow parses a block whose types are regular. Any other block is parsed line by line, which locates errors."""
    if schema and b"NaN" not in block.text:
        with suppress(pa.ArrowException):
            read_options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.text) + 1)
            table = pyarrow.json.read_json(pa.BufferReader(block.text), read_options, pyarrow.json.ParseOptions(schema))
            table.validate(full=True)
            table = flatten_structs(table)
            if len(table) == block.line_count and not any(map(names.is_row_list, table.column_names)):
                return _Records(table, range(block.first_line, block.first_line + len(table)), [])
    return _convert_values(_decode_lines(block))


def _decode_lines(block: Block) -> Iterator[tuple[int, Any]]:
    """Yield each line's number and its value, or its text if it is not JSON."""
    for number, line in enumerate(block.text.decode().split("\n")[:-1], block.first_line):
        try:
            yield number, _DECODER.decode(line)
        except ValueError, RecursionError:
            yield number, line.strip()


def _convert_values(values: Iterable[tuple[int, Any]]) -> _Records:
    rows, positions, errors = [], [], {}
    for position, value in values:
        if not isinstance(value, dict):
            errors[position] = format_cell(value)
            continue
        for row in [value] if _CONTAINER_TYPES.isdisjoint(map(type, value.values())) else _flatten_object(value):
            rows.append(row)
            positions.append(position)
    keys = dict.fromkeys(chain.from_iterable(rows))
    table = pa.table({format_cell(key): create_column([row.get(key) for row in rows]) for key in keys})
    numbered_errors = enumerate(errors.values(), len(rows))
    malformed_rows = [MalformedRow(number, text, text and "is not a JSON object") for number, text in numbered_errors]
    return _Records(table, positions + list(errors), malformed_rows)


def _flatten_object(record: dict[str, Any], prefix: str = "") -> list[dict[str, Any]]:
    """Return one row per line item of `record`, or a single row if it has none."""
    rows: list[dict[str, Any]] = [{}]
    for key, value in record.items():
        if isinstance(value, dict):
            parts = _flatten_object(value, f"{prefix}{key}.")
        elif isinstance(value, list) and names.is_row_list(key) and not _select_item_ids(record, prefix):
            # Other records may name one product beside the list, so a line item's id also fills that column.
            lines = ((_select_item_ids(line, prefix), _flatten_object({key: line}, prefix)) for line in value)
            parts = [item_ids | row for item_ids, line_rows in lines for row in line_rows]
        else:
            parts = [{prefix + key: value}]
        if parts and (len(rows) == 1 or len(parts) == 1):  # A second list of rows would multiply the first.
            rows = [row | part for row in rows for part in parts]
    return rows


def _select_item_ids(record: object, prefix: str) -> dict[str, Any]:
    fields = record.items() if isinstance(record, dict) else ()
    return {prefix + key: v for key, v in fields if isinstance(v, str | int) and names.get_rank(key, names.ITEM) == 0}
