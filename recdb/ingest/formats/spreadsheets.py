"""The sheets of an Excel or OpenDocument workbook."""

from collections.abc import Iterable
from functools import partial
from typing import IO

from recdb.errors import InputError, import_extra
from recdb.ingest.formats.frames import create_row_loaders
from recdb.ingest.formats.tables import Table, get_sample_size
from recdb.ingest.inference.header import find_named_header, infer_header
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.cells import format_cell


def open_workbook(name: str, file: IO[bytes], options: ReadOptions) -> Iterable[Table]:
    """Return the first sheet with known column names, else the first non-empty one, and any with the same header."""
    calamine, tables = import_extra("python_calamine", "xlsx"), {}
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(file)
        for title in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
            if any(map(any, rows)):
                tables[title] = _open_sheet(f"{name}, sheet {title}", rows, options)
    except calamine.CalamineError as error:
        raise InputError(f"{name} cannot be read as a workbook: {error}. Save it again, or as CSV.") from error
    if not tables:
        raise InputError(f"{name} is empty. Check the step that wrote it.")
    main = min(tables.values(), key=lambda table: find_named_header([table.header or []], options) is None)
    selected = {title: table for title, table in tables.items() if table is main or table.header == (main.header or [])}
    if ignored := [title for title in tables if title not in selected]:
        main.notes.append(f"Ignored these sheets of {name}, which have other columns: {', '.join(ignored)}.")
    return selected.values()


def _open_sheet(name: str, rows: list[list[object]], options: ReadOptions) -> Table:
    # Leading empty columns are dropped. Empty rows stay, so that row numbers match the sheet's.
    if margin := next(index for index in range(len(rows[0])) if any(row[index] != "" for row in rows)):
        rows = [row[margin:] for row in rows]
    head = [list(map(format_cell, row)) for row in rows[: get_sample_size(len(rows[0]))]]
    info = infer_header(name, head, options)
    create_loaders = partial(create_row_loaders, name, iter(rows[info.first_data_row :]), info.first_data_row)
    sample = info.select_data_rows(head)
    return Table(name, info.header, lambda: sample, info.width, create_loaders, info.notes, is_untyped=True)
