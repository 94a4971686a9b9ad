"""The neighbour search, against the naive definitions."""

import numpy as np
import pytest

from recdb.common.executor import ThreadExecutor
from recdb.compute.kernels.gram import create_tiles
from recdb.compute.similarity.methods import get_method
from recdb.compute.similarity.neighbours import TileIndex
from recdb.compute.training import fit_model
from recdb.settings import Settings
from tests import reference
from tests.reference import assert_top_k

METHOD_OPTIONS = [
    {"method": "cosine"},
    {"method": "adjusted-cosine"},
    {"method": "pearson"},
    {"method": "pearson", "unrated_as_zero": True},
    {"method": "svd", "factors": 4},
    {"method": "svd", "factors": 20},
]
THRESHOLDS_BY_K = {
    5: {"min_similarity": 0.0, "min_support": 0, "shrinkage": 0.0},
    50: {"min_similarity": -1.0, "min_support": 0, "shrinkage": 0.0},
    12: {"min_similarity": -0.213, "min_support": 2, "shrinkage": 3.0},
    3: {"min_similarity": 0.317, "min_support": 1, "shrinkage": 0.0},
}


@pytest.mark.parametrize("scale", reference.SCALES)
@pytest.mark.parametrize("options", METHOD_OPTIONS, ids=str)
def test_each_method_returns_the_exact_top_k(options, scale):
    for seed in range(3):
        table = reference.create_random_table(seed, scale)
        similarity, support = reference.compute_similarities(table, **options)
        for k, thresholds in THRESHOLDS_BY_K.items():
            settings = Settings(**options, **thresholds, neighbours=k)
            model = fit_model(reference.convert_to_data(table), settings, ThreadExecutor(1 + seed), 0)
            assert_top_k(model.neighbours, reference.apply_thresholds(similarity, support, **thresholds), support, k)


@pytest.mark.parametrize("options", METHOD_OPTIONS[:4], ids=str)
@pytest.mark.parametrize("head_tile_count", [0, 9])
def test_tail_tiles_return_the_exact_top_k(options, head_tile_count):
    table = reference.create_random_table(11, "signed", users=90, items=70, density=0.15)
    similarity, support = reference.compute_similarities(table, **options)
    method, ratings = get_method(options["method"]), reference.convert_to_matrix(table)
    vectors = method.create_vectors(ratings, ratings)
    tiles = create_tiles(vectors, pairs_per_tile=0)._replace(head_tile_count=head_tile_count)
    for k, thresholds in THRESHOLDS_BY_K.items():
        measure = method.create_measure(vectors, Settings(**options, **thresholds))
        neighbours = TileIndex(tiles, tiles).find_neighbours(measure, k, ThreadExecutor(2))
        assert_top_k(neighbours, reference.apply_thresholds(similarity, support, **thresholds), support, k)


@pytest.mark.parametrize("pairs_per_tile", [0, 100, 10**6])
@pytest.mark.parametrize("density", [0.01, 0.5])
def test_ties_go_to_the_lower_index_for_any_tile_size(pairs_per_tile, density):
    table = np.where(np.isnan(reference.create_random_table(7, users=150, items=120, density=density)), np.nan, 1.0)
    vectors = reference.convert_to_matrix(table)
    tiles = create_tiles(vectors, pairs_per_tile)
    measure = get_method("cosine").create_measure(vectors, Settings(min_support=1))
    lists = TileIndex(tiles, tiles).find_neighbours(measure, 4, ThreadExecutor(3)).similarity
    for item, row in enumerate(reference.apply_thresholds(*reference.compute_similarities(table, "cosine"))):
        assert lists.slice_rows(item, item + 1).indices.tolist() == reference.argsort_scores(row)[:4]


def test_200_000_items_fit_without_a_dense_matrix():
    items = np.arange(400_000, dtype=np.int32) // 2
    users = ((np.arange(400_000) + 1) // 2 % 200_000).astype(np.int32)  # a cycle: each user links two items
    interactions = reference.create_data(users, items, np.full(400_000, np.nan), (200_000, 200_000))
    lists = fit_model(interactions, Settings(neighbours=3), ThreadExecutor(), 0).neighbours.similarity
    assert set(lists.count_row_entries()) == {2}
    assert lists.slice_rows(70_000, 70_001).indices.tolist() == [69_999, 70_001]
