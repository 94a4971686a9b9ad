"""The loss and the candidates' scores against their definitions, and the gradient against finite differences."""

import numpy as np
import pytest

from recdb.common.executor import ThreadExecutor
from recdb.compute.blend import candidates as candidates_module
from recdb.compute.blend.candidates import collect_candidates, score_candidates
from recdb.compute.blend.loss import compute_loss
from recdb.compute.blend.mixture import create_score_function
from recdb.compute.blend.timeline import Timeline
from tests import reference

QUERY_COUNT, ITEM_COUNT = 40, 30


def create_matrix(rng, row_count, density):
    values = rng.random((row_count, ITEM_COUNT))
    return reference.convert_to_matrix(np.where(rng.random(values.shape) < density, values, np.nan))


@pytest.fixture
def candidates():
    rng = np.random.default_rng(0)
    return collect_candidates(*(create_matrix(rng, QUERY_COUNT, density) for density in (0.08, 0.3, 0.3)))


def test_candidate_scores_equal_the_matrix_product(candidates, monkeypatch):
    monkeypatch.setattr(candidates_module, "_ENTRIES_PER_TASK", 30)
    rng = np.random.default_rng(1)
    histories, weights = create_matrix(rng, QUERY_COUNT, 0.3), create_matrix(rng, ITEM_COUNT, 0.3)
    sums = score_candidates(
        candidates, histories, np.array([histories.data, -histories.data]), weights, ThreadExecutor()
    )
    product = (histories.to_scipy() @ weights.to_scipy()).toarray()[candidates.queries[:, None], candidates.items]
    assert 10 < len(candidates.queries) < QUERY_COUNT
    is_item = candidates.items >= 0
    np.testing.assert_allclose([sums[:, 0][is_item], -sums[:, 1][is_item]], [product[is_item]] * 2, rtol=1e-5)


def test_loss_equals_the_definition(candidates):
    scores, expected = np.random.default_rng(1).random(candidates.items.shape), 0
    for row, items, is_target, weight in zip(scores, *candidates[1:], strict=True):
        powers = (row[items >= 0] / row[items >= 0].max() + 0.01) ** 16
        ranks = [0.5 + (powers / (powers + power)).sum() for power in powers[is_target[items >= 0]]]
        expected -= weight * sum(40 / (10 + rank) for rank in ranks)
    assert compute_loss(scores, candidates)[0] == pytest.approx(expected, rel=1e-5)


def test_gradient_equals_finite_differences(candidates):
    rng, (row_count, column_count) = np.random.default_rng(2), candidates.items.shape
    per_item = {name: rng.random(ITEM_COUNT) for name in ("shortest", "short", "long", "active", "users", "idle")}
    timeline = Timeline(0, None, per_item["users"], per_item, per_item, ())
    sums = list(rng.random((3, row_count, 4, column_count), np.float32) ** 3)
    compute_scores = create_score_function(candidates, sums, timeline, rng.random((3, row_count)))

    def compute_objective(values):
        return compute_loss(compute_scores(values)[0], candidates)[0]

    values = rng.normal(0, 0.3, 17)
    scores, backpropagate = compute_scores(values)
    expected = [
        (compute_objective(values + step) - compute_objective(values - step)) / 0.02 for step in np.eye(17) / 100
    ]
    np.testing.assert_allclose(backpropagate(compute_loss(scores, candidates)[1]), expected, rtol=0.02, atol=0.005)
