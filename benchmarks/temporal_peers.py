"""The peers of the temporal benchmark. Each yields one scoring function for every setting that it tries."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse

from benchmarks.later_events import Fold, Query
from benchmarks.peers import invert_penalised_gram

type Scorer = Callable[[list[Query]], np.ndarray]  # returns the scores as (queries, items of the training set)

POPULARITY_SHARES = 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0  # of the latest events
EASE_ITEM_COUNT = 8000  # The matrix is dense, so only the most popular items fit.
EASE_HALF_LIFE_SHARES = 0.005, 0.02, 0.1, 0.5
EASE_PENALTIES, HISTORY_DECAYS = (30, 300), (1.0, 0.9, 0.6)


def generate_popularity_scorers(fold: Fold) -> Iterator[Scorer]:
    """Score every item by its number of users among the latest events, in a window or decayed by its length."""
    training = fold.training
    pairs = training.drop_duplicates(["user", "item"])
    for share in POPULARITY_SHARES:
        ages = (fold.cutoff - pairs.timestamp) / _measure_span(fold, share)
        for values in (ages <= 1, np.exp2(-ages)):
            counts = np.bincount(pairs.item, values, training.item.max() + 1).astype(np.float32)
            yield lambda queries, counts=counts: np.tile(counts, (len(queries), 1))


def generate_decayed_ease_scorers(fold: Fold) -> Iterator[Scorer]:
    """Fit EASE (Steck, 2019) to time-decayed pairs, and score a history that decays with each later timestamp."""
    training = fold.training
    pairs = training.drop_duplicates(["user", "item"], keep="last")
    items = pd.Index(pairs.item.value_counts().index[:EASE_ITEM_COUNT])
    pairs = pairs[pairs.item.isin(items)]
    for share in EASE_HALF_LIFE_SHARES:
        half_life = _measure_span(fold, share)
        values = np.exp2(-np.minimum((fold.cutoff - pairs.timestamp) / half_life, 20)).to_numpy(np.float32)
        x = scipy.sparse.csr_array((values / values.mean() ** 0.5, (pairs.user, items.get_indexer(pairs.item))))
        for penalty in EASE_PENALTIES:
            weights = invert_penalised_gram(x.T @ x, penalty)
            weights /= -weights.diagonal().copy()
            for decay in HISTORY_DECAYS:
                yield partial(_score_histories, fold.events, items, training.item.max() + 1, weights, decay)


def _measure_span(fold: Fold, share: float) -> int:
    """Return the seconds that the latest `share` of the training events spans."""
    times = fold.training.timestamp
    return max(fold.cutoff - times.iloc[int(len(times) * (1 - share))], 1)


def _score_histories(
    events: pd.DataFrame, items: pd.Index, item_count: int, weights: np.ndarray, decay: float, queries: list[Query]
) -> np.ndarray:
    times, columns = events.timestamp.to_numpy(), items.get_indexer(events.item)
    inputs = np.zeros((len(queries), len(items) + 1), np.float32)  # The last column absorbs the other items.
    for row, query in zip(inputs, queries, strict=True):
        ranks = np.unique(-times[query.rows], return_inverse=True)[1]
        row[columns[query.rows]] = decay ** np.minimum(ranks, 60)
    scores = np.full((len(queries), item_count), -np.inf, np.float32)
    scores[:, items] = scipy.sparse.csr_array(inputs[:, :-1]) @ weights
    return scores
