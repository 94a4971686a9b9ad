"""Queries about later events: a user's history up to some time, and what the user did from then on."""

from typing import NamedTuple

import numpy as np

from recdb.compute.event_log import EventLog

NO_END = np.iinfo(np.int64).max
_NEXT_QUERIES_PER_USER = 3


class Queries(NamedTuple):
    """Parallel int64 arrays. The history is before `starts`, and the future is from `starts` until before `stops`."""

    users: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def select(self, indices: np.ndarray | slice) -> Queries:
        """Return the queries at `indices`."""
        return Queries(*(column[indices] for column in self))

    def split_log(self, log: EventLog) -> tuple[EventLog, EventLog]:
        """Return the histories and the futures, each with one row per query."""
        rows = log.take_rows(self.users)
        is_past = rows.times < rows.matrix.repeat_per_row(self.starts)
        is_future = ~is_past & (rows.times < rows.matrix.repeat_per_row(self.stops))
        return rows.filter_events(is_past), rows.filter_events(is_future)


def sample_queries(
    log: EventLog, is_included: np.ndarray, cutoff: int, count: int, seed: int
) -> tuple[Queries, Queries]:
    """Return about `count` queries, in random order, for each of two tasks about the events from `cutoff` on.

    `list` predicts all of them from the history at the cutoff, as a stored list does. `next` predicts those of one
    timestamp from everything before it, as a live list does. Only users in the mask `is_included` are sampled.
    """
    indptr, rng = log.matrix.indptr, np.random.default_rng(seed)
    users = np.flatnonzero(np.diff(indptr))
    first_times, last_times = (reduce.reduceat(log.times, indptr[users]) for reduce in (np.minimum, np.maximum))
    order = rng.permutation(np.flatnonzero((last_times >= cutoff) & (last_times > first_times) & is_included[users]))
    list_users, rows = users[order[first_times[order] < cutoff]][:count], []
    for user in users[order].tolist():
        times = np.unique(log.times[indptr[user] : indptr[user + 1]])[1:]
        rows += [(user, time, time + 1) for time in rng.permutation(times[times >= cutoff])[:_NEXT_QUERIES_PER_USER]]
        if len(rows) >= count:
            break
    list_queries = Queries(list_users, np.full(len(list_users), cutoff), np.full(len(list_users), NO_END))
    return list_queries, Queries(*np.array(rows, np.int64).reshape(-1, 3).T)
