"""Predicted ratings: a weighted mean over those neighbours of the target item that the user has rated."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import get_thread_count, run_tasks
from recdb.common.ragged import invert_permutation, split_batches
from recdb.compute.kernels import gram, heaps
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.jit import kernel
from recdb.compute.kernels.sorting import argsort_by_key
from recdb.compute.scoring.biases import Baseline
from recdb.compute.similarity.measures import NO_SIMILARITY, Measure, apply_thresholds, compute_similarity

BASELINE_WEIGHT = 0.3  # the weight of the baseline itself in a centred mean
_TARGETS_PER_TASK = 20_000

type _Targets = tuple[np.ndarray, ...]  # (indptr, order) from `argsort_by_key`, and an index for each target


class Predictions(NamedTuple):
    """One value for each target of a PredictionBatch."""

    ratings: np.ndarray  # float64
    has_neighbours: np.ndarray  # bool; if false, the rating is the baseline

    def get_sources(self) -> np.ndarray:
        """Return "neighbours" or "biases" for each target, as an object array."""
        return np.array(["biases", "neighbours"], object)[self.has_neighbours.astype(int)]


class PredictionBatch(NamedTuple):
    """The (user, item) targets to predict, with those users' ratings."""

    users: np.ndarray  # int32 per target: a row of `histories`
    items: np.ndarray  # int32 per target: a column of `histories`
    histories: CsrMatrix  # residuals if `centred`, else ratings
    baselines: np.ndarray  # float64 per target
    centred: bool
    rating_range: tuple[float, float]

    @classmethod
    def create(
        cls, ratings: CsrMatrix, baseline: Baseline, users: np.ndarray, items: np.ndarray, centred: bool
    ) -> PredictionBatch:
        """`users` and `items` index `ratings`, in which an unknown user or item must be an empty row or column."""
        ratings = baseline.clip_ratings(ratings)
        baselines = baseline.mean + baseline.compute_user_bias(ratings)[users] + baseline.item_bias[items]
        histories = baseline.compute_residuals(ratings) if centred else ratings
        rating_range = baseline.min_rating, baseline.max_rating
        return cls(users.astype(np.int32), items.astype(np.int32), histories, baselines, centred, rating_range)

    def aggregate_ratings(self, totals: np.ndarray) -> Predictions:
        """Return the predictions, given sum(weight * value) and sum(|weight|) in `totals`, of shape (targets, 2)."""
        weighted_sum, weight_sum = totals.T
        if self.centred:
            ratings = self.baselines + weighted_sum / (BASELINE_WEIGHT + weight_sum)
        else:
            ratings = np.divide(weighted_sum, weight_sum, out=self.baselines.copy(), where=weight_sum > 0)
        return Predictions(np.clip(ratings, *self.rating_range), weight_sum > 0)


def predict_from_stored(batch: PredictionBatch, weights: CsrMatrix, k: int | None) -> Predictions:
    """Predict target t from the first `k` rated neighbours (all if None) in row batch.items[t] of `weights`."""
    totals, item_count = np.zeros((len(batch.users), 2)), batch.histories.column_count
    indptr, order = argsort_by_key(batch.users, batch.histories.row_count)

    def sum_users(start: int, stop: int) -> None:
        targets, dense = (indptr[start : stop + 1], order, batch.items), np.zeros((item_count, 2), np.float32)
        _sum_stored(batch.histories.slice_rows(start, stop), targets, weights, k or item_count, dense, totals)

    run_tasks(sum_users, split_batches(np.diff(indptr), _TARGETS_PER_TASK))
    return batch.aggregate_ratings(totals)


def predict_from_nearest(batch: PredictionBatch, tiles: gram.Tiles, measure: Measure, k: int) -> Predictions:
    """Predict each target from the `k` most similar of all the items that its user has rated.

    `tiles` holds the method's item vectors, and must be created with pairs_per_tile=0.
    """
    totals, stripe_count = np.zeros((len(batch.users), 2)), min(get_thread_count(), len(batch.users))
    ranks = invert_permutation(tiles.item_by_rank)
    targets = *argsort_by_key(ranks[batch.items], len(ranks)), batch.users
    measure, k = measure.reorder_items(tiles.item_by_rank), min(k, len(ranks))

    def sum_stripe(*stripe: int) -> None:
        sums, heap = np.zeros(len(ranks) * measure.lanes), (np.empty(k, np.int64), np.empty(k, np.int32))
        _sum_nearest(batch.histories, targets, tiles, ranks, measure, sums, heap, stripe, totals)

    run_tasks(sum_stripe, [(index, stripe_count) for index in range(stripe_count)])
    return batch.aggregate_ratings(totals)


@kernel
def _sum_stored(
    histories: CsrMatrix, targets: _Targets, weights: CsrMatrix, k: int, dense: np.ndarray, totals: np.ndarray
) -> None:
    """`dense` holds (value, is_rated) for each item. Multiplying by is_rated is faster than branching on it."""
    indptr, order, items = targets
    for user in range(len(indptr) - 1):
        for entry in range(histories.indptr[user], histories.indptr[user + 1]):
            dense[histories.indices[entry], 0], dense[histories.indices[entry], 1] = histories.data[entry], 1
        for target in order[indptr[user] : indptr[user + 1]]:
            count, weighted_sum, weight_sum, item = 0, 0.0, 0.0, items[target]
            for entry in range(np.uint64(weights.indptr[item]), np.uint64(weights.indptr[item + 1])):
                neighbour = np.uint64(weights.indices[entry])
                weight = np.float64(weights.data[entry] * dense[neighbour, 1])
                weighted_sum, weight_sum = weighted_sum + weight * dense[neighbour, 0], weight_sum + abs(weight)
                count += weight != 0
                if count == k:
                    break
            totals[target, 0], totals[target, 1] = weighted_sum, weight_sum
        for entry in range(histories.indptr[user], histories.indptr[user + 1]):
            dense[histories.indices[entry], 1] = 0


@kernel
def _sum_nearest(
    histories: CsrMatrix,
    targets: _Targets,
    tiles: gram.Tiles,
    rank_by_item: np.ndarray,
    measure: Measure,
    sums: np.ndarray,
    heap: tuple[np.ndarray, np.ndarray],
    stripe: tuple[int, int],
    totals: np.ndarray,
) -> None:
    """Compute one Gram row for each target item whose rank is stripe[0] modulo stripe[1]."""
    (indptr, order, users), (keys, entries), lanes = targets, heap, measure.lanes
    for i in range(stripe[0], len(rank_by_item), stripe[1]):
        if indptr[i] == indptr[i + 1]:
            continue
        gram.accumulate_tile(tiles, i, sums, lanes, True)
        for target in order[indptr[i] : indptr[i + 1]]:
            keys[:], entries[0] = heaps.EMPTY, 0
            for entry in range(histories.indptr[users[target]], histories.indptr[users[target] + 1]):
                j = np.int64(rank_by_item[histories.indices[entry]])
                raw_similarity = compute_similarity(measure, sums, j, i, j)
                similarity = apply_thresholds(measure, raw_similarity, sums[lanes * j + gram.COUNT])
                key = heaps.pack_key(similarity, histories.indices[entry])
                if j != i and similarity > NO_SIMILARITY and key > keys[0]:
                    heaps.push_key(keys, entries, 0, len(keys), key, entry)
            for node in range(len(keys)):
                if keys[node] != heaps.EMPTY:
                    totals[target, 0] += np.float64(heaps.unpack_score(keys[node])) * histories.data[entries[node]]
                    totals[target, 1] += abs(heaps.unpack_score(keys[node]))
        gram.clear_tile(tiles, i, sums, lanes, True)
