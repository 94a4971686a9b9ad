"""Descriptive statistics of the stored interactions, and warnings about data that limits accuracy."""

import math
from typing import NamedTuple

import numpy as np

from recdb.common.timestamps import NO_TIME
from recdb.compute.interactions import Interactions

_MIN_RATINGS, _MAX_SPARSE_FRACTION = 5, 0.5
_PERIOD_COUNT, _MIN_SPAN_MICROSECONDS = 40, 60_000_000  # Equal timestamps still need a time axis.


class DataStatistics(NamedTuple):
    """Rating counts, where an event without a rating also counts."""

    per_user: np.ndarray  # for each user who has any
    per_item: np.ndarray  # for each item that has any, in descending order
    unrated_item_count: int
    per_period: np.ndarray  # for each of some periods of equal length
    period_bounds: np.ndarray  # datetime64

    @classmethod
    def compute(cls, data: Interactions, now: int) -> DataStatistics:
        """Count the entries of `data`. The periods exclude timestamps after `now`."""
        per_user, per_item = data.matrix.count_row_entries(), np.sort(data.matrix.count_column_entries())[::-1]
        times = np.empty(0, np.int64) if data.times is None else data.times
        times = times[(times != NO_TIME) & (times <= now)]
        first, last = (times.min(), times.max()) if len(times) else (0, 0)
        per_period, bounds = np.histogram(times, _PERIOD_COUNT, (first, max(last, first + _MIN_SPAN_MICROSECONDS)))
        periods = per_period, bounds.astype(np.int64).view("datetime64[us]")
        return cls(per_user[per_user > 0], per_item[per_item > 0], int(np.sum(per_item == 0)), *periods)

    @property
    def rating_count(self) -> int:
        return int(self.per_user.sum())

    def compute_medians(self) -> tuple[float, float]:
        """Return the median rating count of users, and that of items."""
        return float(np.median(self.per_user)), float(np.median(self.per_item))

    def compute_top_decile_share(self) -> float:
        """Return the fraction of ratings that belong to the most rated tenth of the items."""
        return float(self.per_item[: math.ceil(len(self.per_item) / 10)].sum() / self.rating_count)

    def list_warnings(self) -> list[str]:
        """Return a sentence for each property of the data that limits accuracy."""
        warnings = []
        if (share := np.mean(self.per_user < _MIN_RATINGS)) > _MAX_SPARSE_FRACTION:
            warnings.append(f"{share:.0%} of users have under {_MIN_RATINGS} ratings, so their lists are unreliable.")
        if (share := np.mean(self.per_item < _MIN_RATINGS)) > _MAX_SPARSE_FRACTION:
            warnings.append(f"{share:.0%} of items have under {_MIN_RATINGS} ratings, so they are rarely recommended.")
        if self.unrated_item_count:
            warnings.append(f"Items with no ratings, and therefore no neighbours: {self.unrated_item_count:,}.")
        if undated_count := self.rating_count - int(self.per_period.sum()):
            warnings.append(f"Ratings with no date, or one in the future: {undated_count:,}.")
        return warnings
