"""How recent each item of a history is. The SQL macro select_history has the same formulas."""

from typing import NamedTuple

import numpy as np

from recdb.common.history_constants import DECAY_NAMES, FAST_DECAY, MAX_AGE, MAX_RECENCY_RANK, SLOW_DECAY
from recdb.common.ratings import MAX_HALVINGS
from recdb.compute.kernels.jit import inline, kernel

_DECAYS_BY_RANK = np.array([[SLOW_DECAY], [FAST_DECAY]]) ** np.arange(MAX_RECENCY_RANK + 1)


class Recency(NamedTuple):
    """Float64 arrays. An age is in time scales before the origin, or before the user's newest event if later."""

    ages: np.ndarray  # per entry
    decays: np.ndarray  # shape (4, entries), in the order of DECAY_NAMES; each is divided by sqrt(max(user's sum, 1))
    lengths: np.ndarray  # per user: the number of counted entries, at least 1
    idle_ages: np.ndarray  # per user: the age of the newest counted entry


def compute_recency(
    indptr: np.ndarray, times: np.ndarray, is_counted: np.ndarray, origin: float, time_scale: float
) -> Recency:
    """Return the recency of ragged int64 `times`. Entries that are not `is_counted` get zeros and affect no other.

    `origin` and `time_scale` are in microseconds. An undated entry is older than every dated one.
    """
    per_entry, per_user = np.zeros((1 + len(DECAY_NAMES), len(times))), np.zeros((2, len(indptr) - 1))
    result = Recency(per_entry[0], per_entry[1:], per_user[0], per_user[1])
    _fill_recency(indptr, times, is_counted, (origin, time_scale), np.empty(MAX_RECENCY_RANK + 1, np.int64), result)
    return result


@kernel
def _fill_recency(
    indptr: np.ndarray,
    times: np.ndarray,
    is_counted: np.ndarray,
    clock: tuple[float, float],
    newest_times: np.ndarray,
    result: Recency,
) -> None:
    (origin, time_scale), decays = clock, result.decays
    for user in range(len(indptr) - 1):
        entries, time_count = range(indptr[user], indptr[user + 1]), np.int64(0)
        for entry in entries:
            if is_counted[entry]:
                time_count = _insert_time(newest_times, time_count, times[entry])
        reference = max(origin, np.float64(newest_times[0])) if time_count else origin
        length, idle_age = 0, MAX_AGE if time_count else 0.0
        for entry in entries:
            if is_counted[entry]:
                rank = _find_rank(newest_times, time_count, times[entry])
                result.ages[entry] = age = min((reference - times[entry]) / time_scale, MAX_AGE)
                decays[0, entry], decays[3, entry] = 1.0, np.exp2(-min(age, MAX_HALVINGS))
                decays[1, entry], decays[2, entry] = _DECAYS_BY_RANK[0, rank], _DECAYS_BY_RANK[1, rank]
                length, idle_age = length + 1, min(idle_age, age)
        result.lengths[user], result.idle_ages[user] = max(length, 1), idle_age
        for row in range(len(decays)):
            total = 0.0
            for entry in entries:
                total += decays[row, entry]
            scale = 1 / np.sqrt(max(total, 1.0))
            for entry in entries:
                decays[row, entry] *= scale


@inline
def _find_rank(newest_times: np.ndarray, count: int, time: int) -> int:
    """Return how many of the `count` descending `newest_times` are later than `time`."""
    while count > 0 and newest_times[count - 1] <= time:
        count -= 1
    return count


@inline
def _insert_time(newest_times: np.ndarray, count: int, time: int) -> int:
    """Add `time` to the MAX_RECENCY_RANK newest distinct times, and return their new count."""
    rank = _find_rank(newest_times, count, time)
    if rank < count and newest_times[rank] == time:
        return count
    for index in range(count, rank, -1):
        newest_times[index] = newest_times[index - 1]
    newest_times[rank] = time
    return min(count + 1, MAX_RECENCY_RANK)
