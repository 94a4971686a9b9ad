"""Conversion of a batch in the long layout, which has one row per event."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recdb.ingest.collector import EventBatch
from recdb.ingest.formats.tables import Batch, Roles, Table
from recdb.ingest.options import ReadOptions
from recdb.ingest.orders import parse_cancellations
from recdb.ingest.parsing.cells import convert_to_text, get_lengths
from recdb.ingest.parsing.ids import extract_ids
from recdb.ingest.parsing.ratings import get_rating_advice, parse_ratings
from recdb.ingest.parsing.row_validator import RowValidator
from recdb.ingest.parsing.times import convert_numeric_times, parse_times


def convert_long_batch(table: Table, roles: Roles, options: ReadOptions, batch: Batch) -> EventBatch:
    """Validate `batch`, and return the parsed columns of the rows that are kept."""
    validator = RowValidator(batch, options.skip_invalid)
    cells = {role: batch.columns[column.index] for role, column in roles.items()}
    columns = dict(zip(("user", "item"), extract_ids(batch, roles, options.as_user), strict=True))
    columns |= {role: convert_to_text(cells[role]) for role in ("event_type", "order", "title") if role in cells}
    validator.skip_non_data_rows(table, roles["item"].index, columns["item"])
    if "order" not in roles:  # An order's line may inherit its user, which the collector decides.
        validator.skip_rows(get_lengths(columns["user"]) == 0, "no user")
        validator.skip_rows(get_lengths(columns["item"]) == 0, "no item")
    for role, text in columns.items():
        validator.check_text(text, role)
    result = EventBatch(validator, columns)
    if "rating" in roles:
        columns["rating"], is_invalid = parse_ratings(cells["rating"], options.missing)
        validator.reject_rows(is_invalid, "invalid rating", cells["rating"], "is not a valid rating", get_rating_advice)
    if "quantity" in roles:
        columns["quantity"] = parse_ratings(cells["quantity"])[0]
        if "quantity:returned" in roles:
            columns["quantity"] -= np.abs(np.nan_to_num(parse_ratings(cells["quantity:returned"])[0]))
    if "time" in roles:
        _add_times(result, cells, roles, options)
    columns |= {role: parse_cancellations(cells[role], roles[role].name) for role in roles if role.startswith("status")}
    result.columns = {role: validator.filter_column(column) for role, column in columns.items()}
    return result


def _add_times(result: EventBatch, cells: dict[str, pa.Array], roles: Roles, options: ReadOptions) -> None:
    validator, column = result.validator, cells["time"]
    if "time:clock" in cells:
        column = pc.binary_join_element_wise(convert_to_text(column), convert_to_text(cells["time:clock"]), " ")
    times = parse_times(column, lambda values: convert_numeric_times(values, roles["time"].numbers), options.date_order)
    problem = f"is not a {options.date_order or 'valid'} date or time"
    advice = "Write it like 2024-01-31 23:59, pass `time='none'` to ignore times"
    validator.reject_rows(times.is_invalid, "invalid time", column, problem, advice)
    result.columns["time"], result.proven_date_orders = times.values, times.proven_orders
    if times.month_first_values is not None:
        result.columns["month_first_time"] = times.month_first_values
        for row in np.flatnonzero(validator.is_kept & (times.values != times.month_first_values))[:1]:
            location = validator.batch.format_location(int(validator.batch.get_row_numbers()[row]))
            result.ambiguous_date = f"{location}: {column[row].as_py()!r}"
