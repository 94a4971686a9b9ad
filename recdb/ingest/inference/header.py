"""Inference of where a table starts among the first rows of a file or sheet, and of whether it has a header."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from recdb.common.event_roles import find_role
from recdb.errors import InputError
from recdb.ingest.inference import names
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.cells import is_number

MAX_PREAMBLE_ROWS = 30
HEAD_ROWS = 100  # enough to infer the header and the layout
LONG_WIDTH = 4  # user, item, rating, time

type Rows = Sequence[list[str]]


class HeaderInfo(NamedTuple):
    header: list[str] | None
    first_data_row: int
    width: int
    notes: list[str]

    def select_data_rows(self, rows: Rows) -> Rows:
        return [row for row in rows[self.first_data_row :] if len(row) == self.width and any(row)]


def infer_header(name: str, rows: Rows, options: ReadOptions) -> HeaderInfo:
    """Locate the table in the first `rows` of a file, given as trimmed text. Raises InputError if there is none."""
    if not any(map(any, rows)):
        raise InputError(f"{name} is empty. Check the step that wrote it.")
    if len(rows[0]) == 1 and re.fullmatch(r"\d+:", rows[0][0]):
        raise InputError(f"{name} groups rows under ids such as {rows[0][0]!r}. Give each row its user and its item.")
    named = find_named_header(rows, options)
    first = _find_first_table_row(rows) if named is None else named
    has_header = named is not None or _is_header(rows[first], rows[first + 1 :], options)
    body = rows[first + has_header :]
    header = _resize_header(rows[first], body) if has_header else None
    width = len(header) if header else find_modal_width(body)
    preamble_count = sum(map(any, rows[:first]))
    notes = [f"Ignored {preamble_count} line(s) above the table in {name}."] if preamble_count else []
    return HeaderInfo(header, first + has_header, width, notes)


def find_modal_width(rows: Rows) -> int:
    """Return the most frequent field count. The first wins a tie."""
    widths = Counter(len(row) for row in rows if any(row) and not _is_caption(row))
    return max(widths, key=widths.__getitem__, default=max(map(len, rows), default=0))


def find_named_header(rows: Rows, options: ReadOptions) -> int | None:
    """Return the index of the row with the most known column names, or None if no row has two."""
    counts = [0 if row and is_number(row[0]) else _count_known_names(row, options) for row in rows[:MAX_PREAMBLE_ROWS]]
    return counts.index(max(counts)) if max(counts, default=0) >= 2 else None


def _count_known_names(row: list[str], options: ReadOptions) -> int:
    values = (options.user, options.item, options.rating, options.time, options.title, options.tags, options.available)
    given = {names.normalise_name(value) for value in values if isinstance(value, str) and not value.isdecimal()}
    words = {cell for cell in row if cell and not cell[0].isdigit()}
    return sum(names.is_id_pair(word) + (names.is_known(word) or names.normalise_name(word) in given) for word in words)


def _is_caption(row: list[str]) -> bool:
    filled = list(filter(None, row))
    return bool(filled) and (filled[0].startswith(("# ", "%")) or (len(filled) == 1 and not is_number(filled[0])))


def _find_first_table_row(rows: Rows) -> int:
    """Skip captions, metadata that a blank row separates from a wider table, and group labels above a matrix."""
    width, first = find_modal_width(rows), 0
    for index, (row, below) in enumerate(zip(rows[:MAX_PREAMBLE_ROWS], [*rows[1:], []], strict=False)):
        is_above_header = len(below) > 2 and all(below) and names.get_rank(below[0], names.USER) is not None
        if not any(row):
            # A first row of blanks in an unlabelled matrix is a user with no ratings.
            first = index + 1 if index > 0 or len(row) < width else 0
        elif _is_caption(row) and width > 1:
            first = index + 1
        elif is_above_header and not all(row) and not any(map(is_number, row)):
            return index + 1
        elif sum(map(bool, row)) > 2 or width <= 2 or is_number(next(filter(None, row))):
            return first
    return next(index for index, row in enumerate(rows) if any(row))


def _is_header(row: list[str], below: Rows, options: ReadOptions) -> bool:
    """Return whether a row with fewer than two known names differs in kind from the rows below it."""
    body = [other for other in below if len(other) == len(row) and any(other)]
    if _is_matrix_header(row, body, options):
        return True
    if not any(row) or any(map(is_number, row)):
        return False
    numeric = (any(column) and all(map(is_number, filter(None, column))) for column in zip(*body, strict=True))
    is_above_numbers = any(cell and is_numeric for cell, is_numeric in zip(row, numeric, strict=False))
    return is_above_numbers or _count_known_names([cell for cell in row if not find_role(cell)], options) > 0


def _is_matrix_header(row: list[str], body: Rows, options: ReadOptions) -> bool:
    """Return whether `row` is a corner cell followed by item ids, which may be numbers."""
    (corner, *items), labels = row, [other[0] for other in body]
    if len(items) < 2 or is_number(corner) or corner == "\\N":
        return False
    if not corner:
        # A log with no header can start with an anonymous row, but it has few columns and no gaps.
        has_gaps = any(cell in ("", "0") for other in body for cell in other[1:-1])
        could_be_log = len(row) <= LONG_WIDTH and not has_gaps and options.layout != "wide"
        axes = (items if items[-1] else items[:-1], labels)
        return not could_be_log and all(all(axis) and len(set(axis)) == len(axis) for axis in axes)
    if "\\" in corner:
        return not any("\\" in label for label in labels)
    return names.is_matrix_corner(corner) or (options.layout == "wide" and all(map(is_number, labels)))


def _resize_header(header: list[str], body: Rows) -> list[str]:
    """Allow for a trailing delimiter in the header only, or in the rows only."""
    width = find_modal_width(body)
    if len(header) > width > 0 and not any(header[width:]):
        return header[:width]
    if width > len(header) and not any(any(row[len(header) :]) for row in body if len(row) == width):
        return header + [""] * (width - len(header))
    return header
