"""What the events up to some time say about each item: how popular it is, at time scales that come from the data."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import run_tasks
from recdb.common.ragged import split_batches
from recdb.common.ratings import MAX_HALVINGS
from recdb.common.timestamps import NO_TIME
from recdb.compute.event_log import EventLog
from recdb.compute.interactions import CONVERTED
from recdb.compute.outliers import sample_sorted
from recdb.compute.scoring.liking import Liking

MAX_RECENT_PAIRS = 500_000
_EVENT_SHARES = 0.002, 0.01, 0.05, 0.25
_MIN_TIME_SCALE = 1e6
_COUNT_SMOOTHING, _RATE_SMOOTHING = 0.25, 5.0
_EVENTS_PER_BLOCK, _MAX_BLOCKS = 500_000, 16


class TimeScales(NamedTuple):
    """The microseconds that the latest 0.2%, 1%, 5% and 25% of events span, so constants suit any pace of events."""

    shortest: float
    short: float
    medium: float
    long: float


class Timeline(NamedTuple):
    """The liked pairs at one time, summarised."""

    origin: int
    scales: TimeScales
    user_counts: np.ndarray  # float64 per item
    shares: dict[str, np.ndarray]  # each item's fraction of a measure of popularity
    features: dict[str, np.ndarray]  # logarithms per item, whose mean over the pairs is 0
    recent_pairs: tuple[np.ndarray, ...]  # the users, items and first times of about MAX_RECENT_PAIRS, at most


def sample_times(log: EventLog, origin: int) -> np.ndarray:
    """Return a sorted sample of the timestamps of the dated events, capped at `origin`."""
    times = sample_sorted(log.times)
    return np.minimum(times[times != NO_TIME], origin)


def compute_time_scales(times: np.ndarray) -> TimeScales:
    """Return the scales of non-empty, sorted `times`. Each is at least half the newest gap, as dates may be coarse."""
    newest = times[-1]
    minimum = max(float(newest - times[max(np.searchsorted(times, newest) - 1, 0)]) / 2, _MIN_TIME_SCALE)
    return TimeScales(*(max(float(newest - times[int(len(times) * (1 - share))]), minimum) for share in _EVENT_SHARES))


def create_timeline(log: EventLog, liking: Liking, is_included: np.ndarray, origin: int, end: int | None) -> Timeline:
    """Summarise the events before `end` (all if None) of the users in the mask `is_included`. Some must be dated.

    Events after `origin` count as if they were at `origin`.
    """
    times = sample_times(log, origin)
    times = times if end is None else times[times < end]
    origin, scales = origin if end is None else int(times[-1]), compute_time_scales(times)
    recent_start = times[max(len(times) - int(MAX_RECENT_PAIRS * len(sample_sorted(log.times)) / len(log.times)), 0)]

    def summarise_block(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
        block = log.slice_rows(start, stop)
        pairs = (block if end is None else block.filter_events(block.times < end)).aggregate_pairs()
        is_liked = pairs.compute_likings(liking._replace(half_life=0)).data > 0
        pairs = pairs.filter_entries(is_liked & pairs.matrix.repeat_per_row(is_included[start:stop]))
        assert pairs.times is not None
        items, first_times = pairs.matrix.indices, pairs.times if pairs.first_times is None else pairs.first_times
        first_ages, latest_ages = (np.maximum(float(origin) - one, 0) for one in (first_times, pairs.times))
        halvings = first_ages / scales.shortest, first_ages / scales.short, first_ages / scales.long
        decays = [
            np.exp2(-np.minimum(one, MAX_HALVINGS), dtype=np.float32)
            for one in (*halvings, latest_ages / scales.medium)
        ]
        values = *decays, None, pairs.times > first_times, None if pairs.states is None else pairs.states == CONVERTED
        sums = np.array([np.bincount(items, one, log.matrix.column_count) for one in values], float)
        np.minimum.at(min_ages := np.full(log.matrix.column_count, float(origin - times[0])), items, latest_ages)
        is_recent = first_times >= recent_start
        users = pairs.matrix.compute_row_indices()[is_recent] + np.int32(start)
        return sums, min_ages, (users, items[is_recent], first_times[is_recent])

    budget = max(_EVENTS_PER_BLOCK, len(log.times) / _MAX_BLOCKS)
    sums, min_ages, pairs = zip(
        *run_tasks(summarise_block, split_batches(np.diff(log.matrix.indptr), budget)), strict=True
    )
    values = dict(
        zip(
            ("shortest", "short", "long", "active", "users", "repeats", "conversions"),
            sum(sums[1:], sums[0]),
            strict=True,
        )
    )
    values["idle"] = np.min(min_ages, axis=0) / scales.short + 0.5
    shares = {name: values[name] / (values[name].sum() or 1) for name in ("shortest", "long", "users")}
    recent_pairs = tuple(np.concatenate(column) for column in zip(*pairs, strict=True))
    return Timeline(origin, scales, values["users"], shares, _compute_features(values), recent_pairs)


def _compute_features(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    user_counts = values["users"]
    pair_count = user_counts.sum() or 1
    features = {name: np.log(values[name] + _COUNT_SMOOTHING) for name in ("short", "active", "users", "idle")}
    for name, counts in (("repeat_rate", values["repeats"]), ("conversion_rate", values["conversions"])):
        expected = _RATE_SMOOTHING * counts.sum() / pair_count + 0.01
        features[name] = np.log((counts + expected) / (user_counts + _RATE_SMOOTHING))
    return {name: feature - (feature * user_counts).sum() / pair_count for name, feature in features.items()}
