"""The baseline of a predicted rating (mean + user bias + item bias), and the correlations of its residuals."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.common.ragged import split_batches
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.jit import inline_fastmath, kernel
from recdb.compute.kernels.sorting import argsort_by_key
from recdb.compute.outliers import find_rating_range
from recdb.compute.scoring.liking import convert_to_decimal

BIAS_DAMPING = 4  # added to the rating count in the denominator of each bias
AFFINITY_DAMPING = 100
SIMILARITY_FRACTION = 0.05  # A pair with too few users in common for a correlation still gets a small affinity.
_ITERATIONS = 6
_PAIRS_PER_TASK = 500_000


class Baseline(NamedTuple):
    """The bias model. In each method, `ratings` is a user-item matrix without NaN."""

    mean: float
    min_rating: float
    max_rating: float
    item_bias: np.ndarray  # float64 per item

    @classmethod
    def fit(cls, ratings: CsrMatrix) -> Baseline:
        """Fit the biases by alternating damped means. `ratings` must have at least one entry."""
        min_rating, max_rating = map(convert_to_decimal, find_rating_range(ratings.data))
        ratings = _clip_ratings(ratings, min_rating, max_rating)
        mean = float(ratings.compute_sums().rows.sum() / len(ratings.data))
        user_bias, item_bias = np.zeros(ratings.row_count), np.zeros(ratings.column_count)
        counts = ratings.count_column_entries() + BIAS_DAMPING
        for _ in range(_ITERATIONS):
            item_bias = ratings.reduce_row_blocks(_update_biases, len(counts), user_bias, mean, item_bias) / counts
        return cls(mean, min_rating, max_rating, item_bias)

    def clip_ratings(self, ratings: CsrMatrix) -> CsrMatrix:
        """Return `ratings` within the fitted range, so that a mistyped one counts only as the highest or lowest."""
        return _clip_ratings(ratings, self.min_rating, self.max_rating)

    def compute_user_bias(self, ratings: CsrMatrix) -> np.ndarray:
        """Return the float64 bias of each row. It is never stored, so it reflects new ratings immediately."""
        ratings.reduce_row_blocks(_update_biases, 0, bias := np.zeros(ratings.row_count), self.mean, self.item_bias)
        return bias

    def compute_residuals(self, ratings: CsrMatrix) -> CsrMatrix:
        """Return each rating minus its baseline."""
        expected = ratings.repeat_per_row((self.mean + self.compute_user_bias(ratings)).astype(np.float32))
        expected += self.item_bias.astype(np.float32)[ratings.indices]
        return ratings.replace_data(ratings.data - expected)


def _clip_ratings(ratings: CsrMatrix, low: float, high: float) -> CsrMatrix:
    is_within = low <= ratings.data.min(initial=low) and ratings.data.max(initial=high) <= high
    return (
        ratings if is_within else ratings.replace_data(ratings.data.clip(low, high))
    )  # A copy is as large as the data.


@kernel
def _update_biases(
    ratings: CsrMatrix, user_bias: np.ndarray, item_sums: np.ndarray, mean: float, item_bias: np.ndarray
) -> None:
    """Write `user_bias` and, unless `item_sums` is empty, add each rating - mean - user bias to its item's sum."""
    for user in range(len(user_bias)):
        total, start, stop = 0.0, np.uint64(ratings.indptr[user]), np.uint64(ratings.indptr[user + 1])
        for entry in range(start, stop):
            total += ratings.data[entry] - mean - item_bias[np.uint64(ratings.indices[entry])]
        user_bias[user] = bias = total / (stop - start + BIAS_DAMPING)
        if len(item_sums):
            for entry in range(start, stop):
                item_sums[np.uint64(ratings.indices[entry])] += ratings.data[entry] - mean - bias


def compute_affinities(residuals: CsrMatrix, similarity: CsrMatrix, executor: Executor) -> np.ndarray:
    """Return a float32 prediction weight for each entry of the item-item matrix `similarity`.

    It is the damped correlation of the two items' columns of `residuals`, floored at 0, plus a fraction of the entry.
    """
    by_item = residuals.transpose()
    user_counts, rows, columns = by_item.count_row_entries(), similarity.compute_row_indices(), similarity.indices
    # The item with more users is scattered into a dense vector once for all its pairs; each pair scans the other item.
    swap = user_counts[rows] < user_counts[columns]
    indptr, order = argsort_by_key(np.where(swap, columns, rows), similarity.row_count)
    result, handle = np.empty(len(order), np.float32), executor.broadcast(by_item)
    pairs = CsrMatrix(indptr, np.where(swap, rows, columns)[order], np.empty_like(result), similarity.column_count)
    batches = split_batches(pairs.count_row_entries(), min(_PAIRS_PER_TASK, len(order) / 16))
    calls = ((handle, pairs.slice_rows(start, stop), start) for start, stop in batches)
    for (start, stop), correlations in zip(batches, executor.map(_correlate_batch, calls), strict=True):
        result[order[indptr[start] : indptr[stop]]] = correlations
    result += np.float32(SIMILARITY_FRACTION) * similarity.data
    return result


def _correlate_batch(by_item: CsrMatrix, pairs: CsrMatrix, first_item: int) -> np.ndarray:
    result = np.empty(len(pairs.indices), np.float32)
    _correlate_pairs(by_item, pairs, first_item, *np.zeros((2, by_item.column_count), np.float32), result)
    return result


@kernel
def _correlate_pairs(
    by_item: CsrMatrix, pairs: CsrMatrix, first_item: int, dense: np.ndarray, gathered: np.ndarray, result: np.ndarray
) -> None:
    indptr, users, residuals = by_item.indptr, by_item.indices, by_item.data
    for row in range(len(pairs.indptr) - 1):
        item = first_item + row
        for entry in range(indptr[item], indptr[item + 1]):
            dense[users[entry]] = residuals[entry] if residuals[entry] != 0 else 1e-30  # 0 means "unrated".
        for pair in range(pairs.indptr[row], pairs.indptr[row + 1]):
            start, stop = np.uint64(indptr[pairs.indices[pair]]), np.uint64(indptr[pairs.indices[pair] + 1])
            for index in range(stop - start):
                gathered[index] = dense[np.uint64(users[start + index])]
            result[pair] = _compute_damped_correlation(gathered, residuals[start:stop])
        for entry in range(indptr[item], indptr[item + 1]):
            dense[users[entry]] = 0


@inline_fastmath
def _compute_damped_correlation(xs: np.ndarray, ys: np.ndarray) -> float:
    """Correlate the elements at which `xs` is nonzero."""
    n, xy, xx, yy = 0.0, 0.0, 0.0, 0.0
    for index in range(len(ys)):
        x, is_shared = np.float64(xs[index]), np.float64(xs[index] != 0)
        y = np.float64(ys[index]) * is_shared
        n, xy, xx, yy = n + is_shared, xy + x * y, xx + x * x, yy + y * y
    return xy / np.sqrt(xx * yy) * (n - 1) / (n - 1 + AFFINITY_DAMPING) if xy > 1e-20 else 0.0
