"""Results on standard output, escaped so that neither a terminal nor a spreadsheet interprets stored text."""

import csv
import json
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from enum import StrEnum
from itertools import islice
from typing import Any

from rich.cells import cell_len

from recdb.common.files import FORMULA_PATTERN

# Control characters other than tabs and line breaks, and bidirectional overrides.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LINE_BREAKS = re.compile(r"[\t\n\r]")
_FORMULA = re.compile(FORMULA_PATTERN)
_NEEDS_ESCAPING = re.compile(rf"{_CONTROL_CHARACTER.pattern}|\r|{FORMULA_PATTERN}", re.MULTILINE)
_ROWS_PER_WRITE = 10_000


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters written as escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_rows(columns: Sequence[str], rows: Iterable[Sequence[Any]], output_format: Format) -> None:
    """Print `rows` under the header `columns`. JSON is an array of objects."""
    if output_format is Format.JSON:
        _print_json([dict(zip(columns, row, strict=True)) for row in rows])
    elif output_format is Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(_format_csv_cell, columns))
        remaining = iter(rows)
        while batch := list(islice(remaining, _ROWS_PER_WRITE)):
            writer.writerows(zip(*map(_format_csv_column, zip(*batch, strict=True)), strict=True))
    else:
        _print_table([columns, *rows])


def print_summary(summary: dict[str, Any], output_format: Format) -> None:
    """Print one record. A table has a line for each field that is not None or empty."""
    if output_format is Format.JSON:
        _print_json(summary)
    elif output_format is Format.CSV:
        print_rows(list(summary), [list(summary.values())], output_format)
    else:
        non_empty = {name: value for name, value in summary.items() if value is not None and value not in ({}, [])}
        _print_table([(name.replace("_", " "), _format_table_cell(value)) for name, value in non_empty.items()])


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=datetime.isoformat))


def _print_table(rows: list[Sequence[Any]]) -> None:
    columns = []
    for values in zip(*rows, strict=True):
        cells = [_format_table_cell(value) for value in values]
        width, is_number = max(map(cell_len, cells)), isinstance(values[-1], int | float)
        padding = (" " * (width - cell_len(cell)) for cell in cells)
        columns.append([pad + cell if is_number else cell + pad for cell, pad in zip(cells, padding, strict=True)])
    print("\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True)))


def _format_table_cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4f}" if value == 0 or abs(value) >= 0.001 else f"{value:.2e}"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S} UTC"
        case dict():
            entries = {key: f"{entry:g}" if isinstance(entry, float) else entry for key, entry in value.items()}
            return ", ".join(
                f"{_format_table_cell(key)}: {_format_table_cell(entry)}" for key, entry in entries.items()
            )
    return _LINE_BREAKS.sub(" ", escape_control_characters(str(value)))


def _format_csv_column(values: Sequence[Any]) -> Iterable[Any]:
    """Most columns need no escaping. One search of the joined column is several times as fast as one per cell."""
    types = set(map(type, values))
    if types <= {int, float} or (types == {str} and not _NEEDS_ESCAPING.search("\n".join(values))):
        return values
    return map(_format_csv_cell, values)


def _format_csv_cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value, default=datetime.isoformat)
    if isinstance(value, str):
        # The csv module quotes a carriage return only if it is part of the line ending.
        return escape_control_characters("'" + value if _FORMULA.match(value) else value).replace("\r", "\\r")
    return value
