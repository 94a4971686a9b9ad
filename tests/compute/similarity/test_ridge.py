"""The ridge method, against dense linear algebra."""

import numpy as np
import pytest

from recdb.common.executor import ThreadExecutor
from recdb.compute.kernels.gram import create_tiles
from recdb.compute.similarity.methods import get_method
from recdb.compute.similarity.neighbours import TileIndex
from recdb.compute.similarity.provisional import BuiltItems, find_provisional_neighbours
from recdb.compute.similarity.ridge import compute_trend
from recdb.compute.similarity.ridge_solver import solve_regressions
from recdb.compute.training import fit_model
from recdb.settings import Settings
from tests import reference


@pytest.mark.parametrize(("budget", "threads", "density"), [(10**9, 1, 0.5), (500, 3, 0.5), (900, 2, 0.02)])
def test_weights_solve_each_items_linear_system(budget, threads, density):
    table = reference.create_random_table(3, users=200, items=90, density=density)
    vectors, x = reference.convert_to_matrix(table), np.nan_to_num(table)
    gram, penalties, tiles = x.T @ x, np.linspace(1, 9, 90), create_tiles(vectors, 300)
    index, measure = TileIndex(tiles, tiles), get_method("ridge").create_measure(vectors, Settings())
    lists = index.find_neighbours(measure, 11, ThreadExecutor()).similarity
    weights = solve_regressions(index, lists, gram.diagonal() + penalties, ThreadExecutor(threads), budget)
    assert np.count_nonzero(weights) > 100
    for item in range(90):
        span = slice(*lists.indptr[item : item + 2])
        others = lists.indices[span]
        expected = np.linalg.solve(gram[np.ix_(others, others)] + np.diag(penalties[others]), gram[others, item])
        assert weights[span] == pytest.approx(expected, abs=1e-5)


def test_default_model_matches_the_documented_formulas():
    table = reference.create_random_table(5, users=120)
    model = fit_model(reference.convert_to_data(table), Settings(neighbours=6, shrinkage=0), ThreadExecutor(), 0)
    liking = np.where(table >= 3, (table - 2) / 2, 0)
    user_weights = np.maximum((liking > 0).sum(axis=1, keepdims=True), 1) ** -0.3
    x = liking * np.sqrt(user_weights * (liking**2).sum() / (user_weights * liking**2).sum())
    gram, support = x.T @ x, (liking > 0).T.astype(int) @ (liking > 0)
    similarity = gram / (np.sqrt(np.outer(gram.diagonal(), gram.diagonal())) + 5)
    reference.assert_top_k(model.neighbours, reference.apply_thresholds(similarity, support), support, 6)
    penalised = gram + np.diag(25 + 0.8 * gram.diagonal())
    for item in np.flatnonzero(support.diagonal()):
        span = slice(*model.neighbours.similarity.indptr[item : item + 2])
        others = model.neighbours.similarity.indices[span]
        solution = np.linalg.solve(penalised[np.ix_(others, others)], gram[others, item])
        weights = model.weights.to_scipy().toarray()[others, item]
        assert weights == pytest.approx(np.maximum(solution, 0) * support[item, item] ** -0.1, abs=1e-5)


def test_provisional_weights_equal_built_weights_for_an_isolated_pair():
    # With likings of 1, equally long histories and one neighbour, the provisional approximations are exact.
    data = reference.convert_to_data(np.full((7, 2), 5.0))
    likings = data.interactions.matrix.replace_data(np.ones(14))
    model = fit_model(data, Settings(like_from=5, regularisation=3), ThreadExecutor(), 0)
    provisional = find_provisional_neighbours(
        likings, np.array([0]), BuiltItems(np.zeros(2), np.full(2, np.nan), 1.0), model.settings, k=5
    )
    assert provisional.neighbours.similarity.data == pytest.approx(model.neighbours.similarity.data[:1])
    assert [*provisional.incoming.data, *provisional.outgoing.data] == pytest.approx(model.weights.data)


def test_trend_is_one_for_constant_popularity_and_higher_for_rising():
    trend = compute_trend(popularity=np.array([30.0, 30, 30]), recent=np.array([0.0, 3, 6]))
    assert trend == pytest.approx([0.5, 1, 1.75**0.5])
