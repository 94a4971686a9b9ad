"""The metrics, against values calculated from their definitions."""

import numpy as np
import pytest

from recdb.common.ragged import compute_indptr
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.validation import metrics


def create_lists(*rows, scores=None):
    columns = np.array([item for row in rows for item in row], np.int32)
    values = np.ones(len(columns), np.float32) if scores is None else np.array(scores, np.float32)
    return CsrMatrix(compute_indptr(np.array([len(row) for row in rows])), columns, values, 10)


@pytest.mark.parametrize(
    ("ranked", "relevant", "ndcg", "precision", "recall"),
    [
        ([4, 5, 6], [4], 1, 1 / 3, 1),
        ([4, 5, 6], [6], 0.5, 1 / 3, 1),
        ([4, 5, 6], [5, 6], (0.63093 + 0.5) / 1.63093, 2 / 3, 1),
        ([4, 5, 6], [1, 4], 1 / 1.63093, 1 / 3, 0.5),
        ([4, 5, 6], [1, 2, 4, 5, 6], 1, 1, 0.6),
        ([4], [4, 5], 1 / 1.63093, 1 / 3, 0.5),
        ([4, 5, 6], [7], 0, 0, 0),
        ([], [7], 0, 0, 0),
    ],
)
def test_ranking_metrics_of_one_list(ranked, relevant, ndcg, precision, recall):
    actual = metrics.compute_ranking_metrics(create_lists(ranked), create_lists(relevant), n=3)
    assert np.concatenate(actual) == pytest.approx([ndcg, precision, recall, int(recall > 0)], abs=1e-5)


def test_relevant_items_are_matched_per_user():
    assert metrics.compute_ranking_metrics(
        create_lists([1], [2], [3]), create_lists([2], [2], [1]), n=1
    ).ndcg.tolist() == [0, 1, 0]


def test_coverage_and_fallback_share():
    lists = create_lists([1, 2], [2, 3], scores=[0.9, 0.4, 0.2, 0])
    assert (metrics.compute_coverage(lists, 6), metrics.compute_fallback_share(lists)) == (0.5, 0.25)


def test_rating_errors_are_rmse_and_mae():
    assert metrics.compute_rating_errors(np.array([4.0, 1.0]), np.array([1.0, 5.0])) == pytest.approx((12.5**0.5, 3.5))


def test_paired_gain_has_a_students_t_interval():
    # Differences of 0.1, 0.2 and 0.3 have a standard error of 0.1 / sqrt(3), and t(2) is 4.3027.
    gain = metrics.compute_paired_gain(np.array([0.6, 0.2, 1.0]), np.array([0.5, 0.0, 0.7]))
    assert gain == pytest.approx((0.2, 0.2 - 0.24841, 0.2 + 0.24841), abs=1e-5)


def test_paired_gain_of_one_user_has_no_interval():
    assert metrics.compute_paired_gain(np.array([1.0]), np.array([0.5])) == (0.5, None, None)
