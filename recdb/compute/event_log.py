"""Events in matrix order, and their aggregation to one entry for each user and item."""

from typing import NamedTuple

import numpy as np

from recdb.common.event_roles import ROLES
from recdb.common.ragged import select_row_entries
from recdb.common.timestamps import NO_TIME
from recdb.compute.interactions import CONVERTED, DISMISSED, INTERESTED, Interactions
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.jit import kernel
from recdb.compute.kernels.sorting import argsort_by_key, argsort_within_rows, gather_values

CONVERSION, INTEREST, NEGATIVE, IGNORED = map(ROLES.index, ("conversion", "interest", "negative", "ignored"))


class EventTypes(NamedTuple):
    """Arrays indexed by type key. Key 0 is the type of untyped events."""

    names: list[str]
    roles: np.ndarray  # uint8 index into ROLES
    weights: np.ndarray  # float64; NaN unless the application has fixed it


UNTYPED_ONLY = EventTypes([""], np.array([CONVERSION], np.uint8), np.array([np.nan]))


class EventLog(NamedTuple):
    """Users by items, with one entry per event. A user's entries are sorted by item, then by time, then by type."""

    matrix: CsrMatrix  # ratings, or NaN. A row repeats an item that has several events.
    times: np.ndarray  # int64 timestamp per entry, or NO_TIME
    types: np.ndarray | None  # int16 key per entry; None if all are untyped
    event_types: EventTypes

    @classmethod
    def from_columns(
        cls,
        users: np.ndarray,
        items: np.ndarray,
        ratings: np.ndarray,
        times: np.ndarray,
        types: np.ndarray | None,
        event_types: EventTypes,
        shape: tuple[int, int],
    ) -> EventLog:
        """Sort parallel arrays into a log. `users` and `items` are int32 indices within `shape`."""
        ratings = ratings.astype(np.float32, copy=False)
        is_same_user = users[:-1] == users[1:]
        # A first ingest stores its rows in this order, so the sort can often be skipped.
        if ((users[:-1] < users[1:]) | (is_same_user & (items[:-1] < items[1:]))).all():
            indptr = np.searchsorted(users, np.arange(shape[0] + 1, dtype=users.dtype))
            return cls(CsrMatrix(indptr, items, ratings, shape[1]), times, types, event_types)
        if shape[0] == 1:
            indptr, order = np.array([0, len(users)]), np.argsort(items)
        else:
            indptr, order = argsort_by_key(users, shape[0])
            order = argsort_within_rows(indptr, items, order)
        items = gather_values(items, order)
        if (is_repeat := _find_repeats(indptr, items)).any():
            entries = np.flatnonzero(is_repeat | np.append(is_repeat[1:], False))
            rows, pairs = order[entries], np.cumsum(~is_repeat[entries])
            # Type keys depend on the order of the writes, and names do not.
            type_order = [] if types is None else [np.argsort(np.argsort(event_types.names))[types[rows]]]
            order[entries] = rows[np.lexsort((ratings[rows], *type_order, times[rows], pairs))]
        matrix = CsrMatrix(indptr, items, gather_values(ratings, order), shape[1])
        return cls(matrix, gather_values(times, order), None if types is None else types[order], event_types)

    def filter_events(self, mask: np.ndarray) -> EventLog:
        """Return the events for which the boolean `mask` is true, with the same shape."""
        return self._select_events(self.matrix.filter_entries(mask), mask)

    def slice_rows(self, start: int, stop: int) -> EventLog:
        """Return the users in range(start, stop), as views."""
        return self._select_events(self.matrix.slice_rows(start, stop), slice(*self.matrix.indptr[[start, stop]]))

    def take_rows(self, rows: np.ndarray) -> EventLog:
        """Return a copy of the users with the indices `rows`, in that order."""
        (indptr, entries), matrix = select_row_entries(self.matrix.indptr, rows), self.matrix
        taken = CsrMatrix(indptr, matrix.indices[entries], matrix.data[entries], matrix.column_count)
        return self._select_events(taken, entries)

    def find_repeats(self) -> np.ndarray:
        """Return whether each event has the same user and item as the one before it."""
        return _find_repeats(self.matrix.indptr, self.matrix.indices)

    def compute_roles(self) -> np.ndarray:
        """Return each event's uint8 role. A rating makes it a conversion, unless its type is negative."""
        if self.types is None:
            return np.full(len(self.times), CONVERSION, np.uint8)
        roles = self.event_types.roles[self.types]
        roles[~np.isnan(self.matrix.data) & (roles != NEGATIVE)] = CONVERSION
        return roles

    def aggregate_pairs(self) -> Interactions:
        """Return one entry for each pair with an event that is not ignored. The SQL views state the same rules."""
        if self.types is None and not self.find_repeats().any():
            return Interactions(self.matrix, self.times)
        size = len(self.times)
        matrix = CsrMatrix(np.zeros_like(self.matrix.indptr), np.empty(size, np.int32), np.empty(size, np.float32), 0)
        columns = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.uint8)
        _aggregate_pairs(self.matrix, self.times, self.compute_roles(), matrix, *columns)
        count = matrix.indptr[-1]
        matrix = CsrMatrix(matrix.indptr, matrix.indices[:count], matrix.data[:count], self.matrix.column_count)
        return Interactions(matrix, *(column[:count] for column in columns))

    def weigh_pairs(self, type_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum and the maximum of `type_weights` over the positive events of each of `aggregate_pairs`."""
        if self.types is None:
            counts = np.diff(np.flatnonzero(np.append(~self.find_repeats(), True)))
            return counts.astype(float), np.ones(len(counts), np.float32)
        roles = self.compute_roles()
        weights = (type_weights[self.types] * (roles != NEGATIVE))[roles != IGNORED]
        starts = np.flatnonzero(~self.filter_events(roles != IGNORED).find_repeats())
        return np.add.reduceat(weights, starts), np.maximum.reduceat(weights, starts)

    def _select_events(self, matrix: CsrMatrix, entries: np.ndarray | slice) -> EventLog:
        return EventLog(
            matrix, self.times[entries], None if self.types is None else self.types[entries], self.event_types
        )


def _find_repeats(indptr: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return whether each entry has the same user and item as the one before it."""
    is_repeat = np.zeros(len(items) + 1, bool)
    np.equal(items[1:], items[:-1], out=is_repeat[1 : len(items)])
    is_repeat[indptr] = False
    return is_repeat[:-1]


@kernel
def _aggregate_pairs(
    events: CsrMatrix,
    times: np.ndarray,
    roles: np.ndarray,
    pairs: CsrMatrix,
    latest_times: np.ndarray,
    first_times: np.ndarray,
    states: np.ndarray,
) -> None:
    pair = 0
    for user in range(len(events.indptr) - 1):
        event, stop = events.indptr[user], events.indptr[user + 1]
        while event < stop:
            item, rating = events.indices[event], np.float32(np.nan)
            first = latest = converted_at = dismissed_at = NO_TIME
            is_positive = is_converted = is_negative = False
            while event < stop and events.indices[event] == item:
                role, time = roles[event], times[event]
                rating = rating if np.isnan(events.data[event]) else events.data[event]
                if role == NEGATIVE:
                    is_negative, dismissed_at = True, time
                elif role != IGNORED:
                    is_positive, first, latest = True, time if first == NO_TIME else first, time
                    if role == CONVERSION:
                        is_converted, converted_at = True, time
                event += 1
            if is_positive or is_negative:
                is_dismissed = is_negative and dismissed_at >= converted_at
                states[pair] = DISMISSED if is_dismissed else CONVERTED if is_converted else INTERESTED
                pairs.indices[pair], pairs.data[pair] = item, rating
                latest_times[pair], first_times[pair] = (latest, first) if is_positive else (dismissed_at, dismissed_at)
                pair += 1
        pairs.indptr[user + 1] = pair
