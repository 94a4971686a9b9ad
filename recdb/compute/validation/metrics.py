"""Metrics for ranked lists and predicted ratings."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from recdb.common.ragged import compute_local_indices
from recdb.compute.kernels.csr import CsrMatrix


class RankingMetrics(NamedTuple):
    """Arrays with one value for each user."""

    ndcg: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    hit_rate: np.ndarray


def compute_ranking_metrics(lists: CsrMatrix, relevant_items: CsrMatrix, n: int) -> RankingMetrics:
    """Compare each row of `lists` (up to `n` items, best first) with the same, non-empty row of `relevant_items`.

    nDCG sums 1 / log2(rank + 1) over the hits, and divides by that sum for an ideal list.
    """
    is_hit = np.isin(lists.ravel_indices(), relevant_items.ravel_indices())
    relevant_counts = relevant_items.count_row_entries()
    users, ranks = lists.compute_row_indices()[is_hit], compute_local_indices(lists.count_row_entries())[is_hit]
    discounts = 1 / np.log2(np.arange(min(n, lists.column_count)) + 2)
    ideal_dcg = np.cumsum(discounts)[np.minimum(relevant_counts, n) - 1]
    hit_counts = np.bincount(users, minlength=lists.row_count)
    ndcg = np.bincount(users, discounts[ranks], lists.row_count) / ideal_dcg
    return RankingMetrics(ndcg, hit_counts / n, hit_counts / relevant_counts, hit_counts > 0)


def compute_coverage(lists: CsrMatrix, catalogue_size: int) -> float:
    """Return the fraction of `catalogue_size` items that occur in any list."""
    return len(np.unique(lists.indices)) / catalogue_size


def compute_fallback_share(lists: CsrMatrix) -> float:
    """Return the fraction of list entries that are popularity fallbacks, which have score 0."""
    return int(np.count_nonzero(lists.data == 0)) / max(len(lists.data), 1)


def compute_rating_errors(predicted: np.ndarray, actual: np.ndarray) -> tuple[float, float]:
    """Return the RMSE and the MAE of two arrays of equal, nonzero length."""
    errors = predicted - actual
    return float(np.sqrt(np.mean(errors**2))), float(np.mean(np.abs(errors)))


def compute_paired_gain(
    values: np.ndarray, baseline_values: np.ndarray, confidence: float = 0.95
) -> tuple[float, float | None, float | None]:
    """Return the mean per-user difference and the bounds of its Student's t interval, which are None for one user."""
    differences = values - baseline_values
    mean, user_count = float(differences.mean()), len(differences)
    if user_count < 2:
        return mean, None, None
    margin = float(stdtrit(user_count - 1, (1 + confidence) / 2) * differences.std(ddof=1) / np.sqrt(user_count))
    return mean, mean - margin, mean + margin
