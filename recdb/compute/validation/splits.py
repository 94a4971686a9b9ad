"""Splitting events into a training set and a test set."""

from typing import NamedTuple

import numpy as np

from recdb.common.timestamps import NO_TIME
from recdb.compute.interactions import Interactions
from recdb.compute.model import TrainingData
from recdb.errors import InputError

TEST_FRACTION = 0.2


class InsufficientDataError(InputError):
    """The data cannot be split so that any user can be evaluated."""


class Split(NamedTuple):
    """A training set and a test set of the same shape."""

    training: TrainingData
    test: Interactions  # the pairs of the held-out events, some of which the training set may have too
    cutoff: int | None = None  # the last timestamp of the training set; None for a random split

    @property
    def kind(self) -> str:
        return "random" if self.cutoff is None else "time"


def is_mostly_dated(times: np.ndarray) -> bool:
    """Return whether most events have a timestamp. A few that were dated on insertion cannot support a time split."""
    return 2 * int(np.count_nonzero(times != NO_TIME)) > len(times)


def split_by_time(data: TrainingData) -> Split:
    """Hold out the latest TEST_FRACTION of the events. Undated events go to the training set.

    All users share one cutoff, so that no later event leaks into training. Raises InsufficientDataError if most
    events are undated, or if all timestamps are equal.
    """
    if not is_mostly_dated(times := data.log.times):
        raise InsufficientDataError("Most ratings have no time. Use `split='random'`, or ingest a column with `time`.")
    cutoff_index = max(int((1 - TEST_FRACTION) * len(times)) - 1, 0)
    cutoff = int(np.partition(times, cutoff_index)[cutoff_index])
    if cutoff == times.max():  # Events with equal timestamps stay in the same set.
        cutoff = int(times.max(initial=NO_TIME, where=times < cutoff))
    if cutoff == NO_TIME:
        raise InsufficientDataError("All dated ratings have the same time. Use `split='random'`.")
    return _split_events(data, times > cutoff, cutoff)


def split_randomly(data: TrainingData, seed: int) -> Split:
    """Hold out each pair's events with probability TEST_FRACTION. Id order makes any database split alike."""
    pairs = np.cumsum(~data.log.find_repeats(), dtype=np.int32) - 1
    is_test_pair = np.random.default_rng(seed).random(pairs.max(initial=-1) + 1) < TEST_FRACTION
    return _split_events(data, is_test_pair[pairs], None)


def _split_events(data: TrainingData, is_test: np.ndarray, cutoff: int | None) -> Split:
    test = data.log.filter_events(is_test).aggregate_pairs().drop_dismissed()
    return Split(TrainingData.from_log(data.log.filter_events(~is_test), data.texts), test, cutoff)
