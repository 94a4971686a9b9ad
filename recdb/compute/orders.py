"""Orders: the liked conversions of one user that share an order id or, without one, a timestamp."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recdb.common.executor import run_tasks
from recdb.common.ragged import compute_indptr, split_batches
from recdb.common.timestamps import NO_TIME
from recdb.compute.event_log import CONVERSION, UNTYPED_ONLY, EventLog
from recdb.compute.kernels.csr import CsrMatrix, stack_rows
from recdb.compute.scoring.liking import Liking

MAX_ORDER_SIZE = 1000  # A larger one is a bulk import, whose pairs are unrelated and quadratic in number.
_EVENTS_PER_BLOCK = 250_000


class Orders(NamedTuple):
    """The orders that have from 2 to MAX_ORDER_SIZE distinct items."""

    matrix: CsrMatrix  # orders by items, with ones. The indices of a row are ascending.
    users: np.ndarray  # int32 index per order
    times: np.ndarray  # int64 per order: its latest timestamp, or NO_TIME

    @classmethod
    def merge(cls, parts: Sequence[Orders], item_count: int) -> Orders:
        """Return the orders of batches of whole users, sorted by time and then by user, however they were batched."""
        users = np.concatenate([np.empty(0, np.int32), *(part.users for part in parts)])
        times = np.concatenate([np.empty(0, np.int64), *(part.times for part in parts)])
        rows, matrix = np.lexsort((users, times)), stack_rows([part.matrix for part in parts], item_count)
        spans = split_batches(matrix.count_row_entries()[rows], _EVENTS_PER_BLOCK)  # bounds the int64 temporaries
        matrix = stack_rows([matrix.take_rows(rows[start:stop]) for start, stop in spans], item_count)
        return cls(matrix, users[rows], times[rows])

    def slice_rows(self, start: int, stop: int) -> Orders:
        """Return the orders in range(start, stop), as views."""
        return Orders(self.matrix.slice_rows(start, stop), self.users[start:stop], self.times[start:stop])

    def to_log(self) -> EventLog:
        """Return a log in which each order is a user."""
        return EventLog(self.matrix, self.matrix.repeat_per_row(self.times), None, UNTYPED_ONLY)


def find_timestamp_orders(log: EventLog, liking: Liking) -> Orders:
    """Return the orders of a `log` whose events have no order ids."""

    def group_block(start: int, stop: int) -> Orders:
        block = log.slice_rows(start, stop)
        return group_orders(block, block.matrix.compute_row_indices() + np.int32(start), None, liking)

    blocks = run_tasks(group_block, split_batches(log.matrix.count_row_entries(), _EVENTS_PER_BLOCK))
    return Orders.merge(blocks, log.matrix.column_count)


def group_orders(events: EventLog, users: np.ndarray, order_ids: np.ndarray | None, liking: Liking) -> Orders:
    """Return the orders among `events`, which may be unsorted and whose rows are not used.

    `users` (int32 indices) and `order_ids` (str objects, "" for none) have one element per event.
    """
    numbers = np.zeros(len(users), np.int32) if order_ids is None else _number_order_ids(order_ids)
    is_purchase = (events.compute_roles() == CONVERSION) & (liking.transform(events.matrix.data, None) > 0)
    entries = np.flatnonzero(is_purchase & ((numbers > 0) | (events.times != NO_TIME)))
    users, numbers, times = users[entries], numbers[entries], events.times[entries]
    keys, item_count = (
        (np.where(numbers > 0, 0, times), users.astype(np.int64) << 32 | numbers),
        events.matrix.column_count,
    )
    by_order, is_first = np.lexsort(keys), np.arange(len(entries)) == 0
    for key in keys:
        is_first[1:] |= np.diff(key[by_order]) != 0
    starts = np.flatnonzero(is_first)
    lines = np.sort((np.cumsum(is_first) - 1) * item_count + events.matrix.indices[entries[by_order]])
    rows, items = np.divmod(lines[np.diff(lines, prepend=-1) != 0], item_count)
    sizes = np.bincount(rows)
    is_kept = (sizes > 1) & (sizes <= MAX_ORDER_SIZE)
    items = items[is_kept[rows]].astype(np.int32)
    matrix = CsrMatrix(compute_indptr(sizes[is_kept]), items, np.ones(len(items), np.float32), item_count)
    return Orders(matrix, users[by_order[starts[is_kept]]], np.maximum.reduceat(times[by_order], starts)[is_kept])


def _number_order_ids(order_ids: np.ndarray) -> np.ndarray:
    """Return int32 numbers that sort like the ids, with 0 for the empty id."""
    number_by_id = {order_id: number for number, order_id in enumerate(sorted({"", *order_ids}))}
    return np.fromiter(map(number_by_id.__getitem__, order_ids), np.int32, len(order_ids))
