"""Guards that keep a few abnormal ratings, timestamps or users from determining the model."""

import numpy as np

from recdb.common.timestamps import NO_TIME

_SAMPLE_SIZE = 1_000_000
_OUTLIER_FRACTION, _MIN_RATINGS_TO_TRIM = 0.005, 30
_MIN_CRAWLER_LENGTH, _CRAWLER_FACTOR = 1000, 100


def sample_sorted(values: np.ndarray) -> np.ndarray:
    """Return up to a million evenly spaced elements of `values`, in ascending order."""
    return np.sort(values[:: 1 + len(values) // _SAMPLE_SIZE])


def trim_range(sorted_ratings: np.ndarray) -> tuple[np.float32, np.float32]:
    """Return the extremes of non-empty ratings without the outer 0.5%, which is at least one of 30 or more."""
    count = max(int(_OUTLIER_FRACTION * len(sorted_ratings)), int(len(sorted_ratings) >= _MIN_RATINGS_TO_TRIM))
    return sorted_ratings[count], sorted_ratings[-1 - count]


def find_rating_range(ratings: np.ndarray) -> tuple[np.float32, np.float32]:
    """Return the extremes of non-empty `ratings`, except those that are over a scale's width outside `trim_range`."""
    low, high = trim_range(sample_sorted(ratings))
    margin = np.max([high - low, abs(high), 1])
    is_plausible = (ratings >= low - margin) & (ratings <= high + margin)
    return ratings.min(initial=low, where=is_plausible), ratings.max(initial=high, where=is_plausible)


def find_origin(times: np.ndarray, now: int, min_gap: float) -> int | None:
    """Return the timestamp from which ages are measured: normally the newest of `times`, or None if all are undated.

    It skips times after `now`, which are data errors. It also skips the newest 1% if they follow the rest by more than
    `min_gap` microseconds and twice the span of the 9% before them, like one click on top of an old export.
    """
    sample, limit = sample_sorted(times), now
    sample = sample[(sample != NO_TIME) & (sample <= now)]
    if len(sample):
        earlier, later = (int(sample[-1 - len(sample) // divisor]) for divisor in (10, 100))
        limit = now if len(sample) < 100 else min(now, later + max(2 * (later - earlier), int(min(min_gap, 2.0**62))))
    origin = int(times.max(initial=NO_TIME, where=times <= limit))
    return None if origin == NO_TIME else origin


def find_crawlers(history_lengths: np.ndarray) -> np.ndarray:
    """Return whether each user has over 1,000 items and 100 times the median, which would relate unrelated items."""
    lengths = history_lengths[history_lengths > 0]
    return history_lengths > max(_MIN_CRAWLER_LENGTH, _CRAWLER_FACTOR * np.median(lengths) if len(lengths) else 0)
