"""The rules of an order export: continuation lines, cancelled orders and returns.

The functions take the collected columns by role. Ids are int32 indices, with -1 for a blank.
"""

import re

import numpy as np
import pyarrow as pa

from recdb.common.event_roles import find_role
from recdb.common.timestamps import NO_TIME
from recdb.ingest.inference import names
from recdb.ingest.parsing.cells import clean_label, convert_to_text

type Columns = dict[str, np.ndarray]


def parse_cancellations(column: pa.Array, name: str) -> np.ndarray:
    """Return int8 flags for a status, a boolean or a date of cancellation: 1 if cancelled, 0 if not, -1 if blank."""
    encoded = convert_to_text(column).dictionary_encode()
    words = [names.normalise_name(clean_label(value)) for value in encoded.dictionary.to_pylist()]
    pattern = (names.REVERSAL, "true|t|yes|y|1", ".*[1-9].*")[names.get_rank(name, names.STATUS) or 0]
    flags = [bool(re.fullmatch(pattern, word)) if word else -1 for word in words]
    return np.array(flags, np.int8)[encoded.indices.to_numpy()]


def fill_continuation_lines(columns: Columns, is_untyped: bool) -> None:
    """Fill a blank user, time or status from the first line of its order, in place."""
    orders, users, rows = columns["order"], columns["user"], np.arange(len(columns["order"]))
    is_blank = {role: values < 0 for role, values in columns.items() if role == "user" or role.startswith("status")}
    if "time" in columns:
        # Beside a user, a typed source's null is an undated event.
        is_blank["time"] = (columns["time"] == NO_TIME) & (is_untyped | is_blank["user"])
        has_only_item = is_blank["time"] & is_blank["user"] & (orders < 0)  # It continues the line above.
        orders[:] = orders[np.maximum.accumulate(np.where(has_only_item, 0, rows))]
    first_rows = np.full(orders.max(initial=0) + 2, len(rows))
    np.minimum.at(first_rows, orders, rows)
    first_rows = first_rows[orders]
    # An order id that several users share is a placeholder, such as 0.
    is_line = (orders >= 0) & ~np.isin(orders, orders[(users >= 0) & (users != users[first_rows])], kind="table")
    for role, mask in is_blank.items():
        columns[role][mask & is_line] = columns[role][first_rows[mask & is_line]]


def find_cancelled_rows(columns: Columns) -> np.ndarray | bool:
    """Return a mask of the unrated rows that any status column marks as cancelled."""
    flags = [values == 1 for role, values in columns.items() if role.startswith("status")]
    return bool(flags) and np.any(flags, axis=0) & np.isnan(columns.get("rating", np.nan))


def find_returns(columns: Columns, event_types: list[str], is_kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the returns, and of the purchases whose user returned at least the quantity bought."""
    quantities, types = np.nan_to_num(columns["quantity"], nan=1), columns.get("event_type", -1)
    # A view's quantity of 0 does not make it a return. The last entry of each list is for rows with no type.
    is_sale = is_kept & np.array([find_role(name) in ("conversion", None) for name in event_types] + [True])[types]
    is_refund = [bool(names.REVERSAL.fullmatch(names.normalise_name(name))) for name in event_types] + [False]
    quantities = np.where(is_kept & np.array(is_refund)[types], -np.abs(quantities), quantities * is_sale)
    pairs = columns["user"].astype(np.int64) << 32 | columns["item"]
    rows = np.flatnonzero(np.isin(pairs, pairs[quantities < 0]))
    groups = np.unique(pairs[rows], return_inverse=True)[1]
    is_reversed = np.zeros(len(pairs), bool)
    is_reversed[rows] = np.bincount(groups, quantities[rows])[groups] <= 1e-9  # Fractional quantities have rounding.
    return is_sale & (quantities <= 0), is_reversed & (quantities > 0)
