"""The limits on the merged matrix."""

import numpy as np
import pytest

from recdb.compute.blend.pruning import prune_edges
from tests import reference

VALUES = np.random.default_rng(0).random((100, 100))
WEIGHTS, RIDGE = reference.convert_to_matrix(VALUES), reference.convert_to_matrix(np.where(VALUES > 0.8, 1, np.nan))


def test_small_data_keeps_half_as_many_edges_again_and_favours_popular_sources():
    lengths = prune_edges(WEIGHTS, RIDGE, np.arange(1.0, 101)).count_row_entries()
    assert lengths.sum() == pytest.approx(1.5 * len(RIDGE.data), abs=1)
    assert lengths[50:].sum() > 2 * lengths[:50].sum()


def test_large_data_ranks_faster_than_with_ridge_alone():
    user_counts = np.arange(1.0, 101) * 1e5
    visits = prune_edges(WEIGHTS, RIDGE, user_counts).count_row_entries() @ user_counts
    assert visits == pytest.approx(0.8 * RIDGE.count_row_entries() @ user_counts, rel=0.01)
