"""Inference of whether a table is a matrix of users by items and, if so, of where its ids are."""

from collections import Counter

from recdb.common.identifiers import parse_id
from recdb.errors import InputError
from recdb.ingest.formats.tables import Table
from recdb.ingest.inference import names
from recdb.ingest.inference.columns import RoleAssigner
from recdb.ingest.inference.header import HEAD_ROWS, LONG_WIDTH
from recdb.ingest.inference.profile import ColumnProfile
from recdb.ingest.options import LONG_LAYOUT_OPTIONS, ReadOptions
from recdb.ingest.parsing.cells import format_cell, is_number
from recdb.ingest.parsing.ratings import MAX_SCALE
from recdb.ingest.parsing.row_validator import TOTAL_LABEL


def is_wide(table: Table, options: ReadOptions) -> bool:
    """Return whether `layout` is "wide" or, without that option, whether the table can only be a matrix."""
    if options.layout is not None or any(getattr(options, name) is not None for name in LONG_LAYOUT_OPTIONS):
        return options.layout == "wide"
    if table.header is None:
        return table.width > LONG_WIDTH and options.user is None and _has_sparse_ratings(table, None, options)
    user = _find_corner(table)
    items = [column.name for column in table.columns if column.name and column is not user]
    if user is None or len(items) < 2 or any(names.get_rank(item, names.ITEM) == 0 for item in items):
        return False
    if "\\" in user.name or ((user.name or table.width > LONG_WIDTH) and all(map(is_number, items))):
        return True
    # A few films are called Time or Stars. In a log, most columns have such names.
    has_item_names = 10 * sum(map(names.is_known, items)) < len(items)
    return has_item_names and len(set(user.values)) == len(user.values) and _has_sparse_ratings(table, user, options)


def find_user_column(table: Table, options: ReadOptions) -> ColumnProfile | None:
    """Return the column of a matrix's row labels, or None if it has none."""
    if options.user is not None:
        return RoleAssigner(table, options, "user").roles.get("user")
    first = table.columns[0]
    if table.header is None:
        return first if first.is_unique and len(first.values) > 1 and not len(first.numbers) else None
    if (corner := _find_corner(table)) or (first.is_unique and len(first.numbers) < len(first.values)):
        return corner or first
    is_sequence = len(first.values) > 2 and first.cells == [str(index + 1) for index in range(len(first.cells))]
    is_id = first.is_unique and len(first.values) > 10 and all(map(str.isdecimal, first.values))
    is_corner = not is_number(first.name) and all(map(is_number, table.header[1:]))
    return first if (is_sequence or is_id or is_corner) and not _has_counts(table, first, options) else None


def find_item_columns(table: Table, user: ColumnProfile | None, options: ReadOptions) -> dict[ColumnProfile, str]:
    """Return the item id of each column of ratings. Raises InputError unless each has a distinct id."""
    columns = [column for column in table.columns if column is not user]
    if columns and TOTAL_LABEL.fullmatch(columns[-1].name):
        table.notes.append(f"Ignored the column {columns.pop().label} of {table.name}.")
    if columns and _has_counts(table, columns[0], options):
        table.notes.append(f"Ignored {columns.pop(0).label} of {table.name}, which counts each row's ratings.")
    if table.header is None:
        items = {column: str(position) for position, column in enumerate(columns, 1)}
    elif unnamed := [column for column in columns if not column.name and column.values]:
        raise InputError(f"In {table.name}, {unnamed[0].label} has ratings but no name. Put its item id in the header.")
    else:
        items = {column: parse_id(column.name, f"item id in {table.name}") for column in columns if column.name}
    if not items:
        raise InputError(f"There are no item columns in {table.name}. Check its delimiter, or omit `layout='wide'`.")
    item, count = Counter(items.values()).most_common(1)[0]
    if count > 1:
        raise InputError(f"The item {item!r} labels {count} columns of {table.name}. Give each column its own id.")
    return items


def _find_corner(table: Table) -> ColumnProfile | None:
    """Return the column that is named as the user's. It is the last one where pandas saved an index to Parquet."""
    first, last = table.columns[0], table.columns[-1]
    corners = (column for column in (first, last) if names.is_matrix_corner(column.name))
    return next((column for column in corners if column.name or column is first), None)


def _has_sparse_ratings(table: Table, user: ColumnProfile | None, options: ReadOptions) -> bool:
    """Return whether the cells are small numbers, typos aside, with gaps that a column of ids would not have."""
    rows = table.get_sample()[:HEAD_ROWS]
    skipped = 0 if _has_counts(table, table.columns[0], options) else user and user.index
    cells = Counter(cell for row in rows for index, cell in enumerate(row) if index != skipped)
    gap_count = sum(cells.pop(marker, 0) for marker in {"", "0", "0.0", format_cell(options.missing)})
    word_count = sum(count for cell, count in cells.items() if not is_number(cell))
    numbers = [abs(float(cell.replace(",", "."))) for cell in cells if is_number(cell)]
    if not numbers or max(numbers) > MAX_SCALE or 2 * word_count >= len(rows):
        return False
    return 9 * gap_count >= cells.total() or table.width > 2 * LONG_WIDTH


def _has_counts(table: Table, column: ColumnProfile, options: ReadOptions) -> bool:
    """Return whether `column` holds the number of ratings to its right, in nearly every row."""
    marker, rows = format_cell(options.missing or 0), [row[column.index :] for row in table.get_sample()[:20]]
    gaps = {"", marker, f"{marker}.0", f"{marker}.00"}
    counts = [row[0] for row in rows if row[0] == str(sum(cell not in gaps for cell in row[1:]))]
    return table.width > LONG_WIDTH and len(set(counts)) > 1 and len(counts) >= max(3, 0.9 * len(rows))
