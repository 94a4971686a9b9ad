"""The liking of an event: a preference strength. The SQL macro select_history has the same formula."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recdb.common.ratings import MAX_HALVINGS
from recdb.common.timestamps import MICROSECONDS_PER_DAY, NO_TIME
from recdb.compute.outliers import find_origin, sample_sorted, trim_range

_HALF_LIVES_PER_GAP = 3  # A few events after a longer gap must not decay all the others.


class Liking(NamedTuple):
    """The parameters of the liking formula. Each build fixes them, so that stored and live lists agree."""

    like_from: float | None  # Lower ratings are dislikes. None: every positive rating has liking 1.
    like_top: float | None  # Liking rises linearly from 0.5 at like_from to 1.5 here. None: every like has liking 1.
    half_life: float  # days; 0 disables time decay
    origin: int | None  # the timestamp from which ages are measured
    dislike_weight: float = (
        0.0  # A dislike falls linearly from 0 to minus this, as far below like_from as like_top is above.
    )

    @classmethod
    def fit(
        cls, ratings: np.ndarray, times: np.ndarray | None, like_from: float | None, half_life: float, now: int
    ) -> Liking:
        """Infer the scale from `ratings`, unless `like_from` is given, and the origin from `times`."""
        is_unrated = np.isnan(ratings)
        threshold, top = _infer_scale(ratings[~is_unrated] if is_unrated.any() else ratings)
        if like_from is not None:
            threshold, top = like_from, top if top is not None and top > like_from else None
        return cls(threshold, top, half_life, choose_origin(times, half_life, now))

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, float]) -> Liking:
        """Invert `to_parameters`."""
        like_from, like_top, half_life, origin, dislike_weight = map(parameters.get, cls._fields)
        return cls(
            like_from, like_top, half_life or 0.0, None if origin is None else int(origin), dislike_weight or 0.0
        )

    def to_parameters(self) -> dict[str, float]:
        """Return the fields that are set, as a build stores them."""
        return {name: float(value) for name, value in self._asdict().items() if value is not None}

    def transform(self, ratings: np.ndarray, times: np.ndarray | None, with_dislikes: bool = False) -> np.ndarray:
        """Return float32 likings for float32 `ratings` (NaN if unrated) and int64 `times` (NO_TIME if undated).

        A dislike has liking 0, unless `with_dislikes` lets it be negative.
        """
        is_dislike = ratings <= 0 if self.like_from is None else ratings < np.float32(self.like_from)
        likings = (~is_dislike).astype(np.float32)
        if self.like_from is not None and self.like_top is not None:
            levels = np.clip((ratings - np.float32(self.like_from)) / np.float32(self.like_top - self.like_from), -1, 1)
            likings = np.where(is_dislike, levels * (self.dislike_weight * with_dislikes) + 0, levels + 0.5)
            likings[np.isnan(ratings)] = 1
        if self.half_life and self.origin is not None and times is not None:
            age_days = (self.origin - np.where(times == NO_TIME, self.origin, times)) / MICROSECONDS_PER_DAY
            likings *= np.exp2(-np.clip(age_days / self.half_life, 0, MAX_HALVINGS)).astype(np.float32)
        return likings


def choose_origin(times: np.ndarray | None, half_life: float, now: int) -> int | None:
    """Return the timestamp from which ages are measured, or None if no event is dated. `half_life` is in days."""
    return None if times is None else find_origin(times, now, _HALF_LIVES_PER_GAP * half_life * MICROSECONDS_PER_DAY)


def convert_to_decimal(value: np.float32) -> float:
    """Return the shortest decimal that rounds to `value`: 0.1 rather than 0.10000000149."""
    return float(str(value))


def _infer_scale(ratings: np.ndarray) -> tuple[float | None, float | None]:
    """Return `like_from` and `like_top` for ratings without NaN."""
    if not len(ratings):
        return None, None
    ratings = sample_sorted(ratings)
    low, high = map(convert_to_decimal, trim_range(ratings))
    positive = ratings[ratings > 0]
    min_positive = min(convert_to_decimal(positive[0]), 1.0) if len(positive) else 1.0
    if low < 0:  # a signed scale, such as -10 to 10
        return min_positive, high if high > 1 else None
    if high <= 1:  # binary feedback, or a fraction
        return 0.5, None
    top = max(high, 5.0)
    midpoint = (1 + top) / 2
    # Counts, such as plays or quantities, are far more right-skewed than explicit ratings.
    if high > 100 or (np.mean(positive < midpoint) > 0.6 and np.mean(positive > 0.75 * top) < 0.15):
        return min_positive, None
    return midpoint, top
