"""The latest events of some users, on which a build fits its blend."""

from typing import NamedTuple

import numpy as np

from recdb.compute.blend.mixture import MIN_QUERY_COUNT
from recdb.compute.blend.timeline import sample_times
from recdb.compute.interactions import Interactions
from recdb.compute.model import TrainingData
from recdb.compute.outliers import find_crawlers
from recdb.compute.validation.queries import Queries, sample_queries
from recdb.compute.validation.splits import is_mostly_dated
from recdb.settings import Settings

VALIDATION_FRACTION = 0.05
MAX_EVENTS_TO_REFIT = 3_000_000
_QUERIES_PER_TASK = 2000
_MAX_EVENTS_PER_TASK = 1_000_000


class ValidationSet(NamedTuple):
    """One set of coefficients serves stored and live lists, so the queries are of both tasks."""

    origin: int
    cutoff: int  # the first timestamp that is held out
    queries: Queries
    is_included: np.ndarray  # bool per user: whether their events count towards the model
    # Above MAX_EVENTS_TO_REFIT, a second regression without the held-out events would double the build's time. One
    # regression then serves both the fit and the final model, so it must not see the targets.
    shares_regression: bool

    def find_withheld_pairs(self, pairs: Interactions) -> np.ndarray | None:
        """Return whether the model's own regression must leave out each of `pairs`, or None if it may use all."""
        if not self.shares_regression or pairs.times is None:
            return None
        is_sampled = np.bincount(self.queries.users, minlength=pairs.matrix.row_count) > 0
        first_times = pairs.times if pairs.first_times is None else pairs.first_times
        return pairs.matrix.repeat_per_row(is_sampled) & (first_times >= self.cutoff)


def create_validation_set(data: TrainingData, settings: Settings, origin: int | None) -> ValidationSet | None:
    """Return a seeded sample of bounded size, or None if the events up to `origin` are undated or too few."""
    log, tasks = data.log, []
    if origin is None or not is_mostly_dated(log.times) or not len(times := sample_times(log, origin)):
        return None
    if (cutoff := int(times[int(len(times) * (1 - VALIDATION_FRACTION))])) == times[0]:
        return None
    lengths, event_counts = data.interactions.matrix.count_row_entries(), log.matrix.count_row_entries()
    is_included = (lengths >= settings.min_user_ratings) & ~find_crawlers(lengths)
    for queries in sample_queries(log, is_included, cutoff, _QUERIES_PER_TASK, seed=0):
        tasks.append(queries.select(np.cumsum(event_counts[queries.users]) <= _MAX_EVENTS_PER_TASK))
    queries = Queries(*map(np.concatenate, zip(*tasks, strict=True)))
    if len(queries.users) < MIN_QUERY_COUNT:
        return None
    return ValidationSet(origin, cutoff, queries, is_included, len(log.times) > MAX_EVENTS_TO_REFIT)
