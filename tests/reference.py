"""Naive implementations of the definitions, against which the kernels are checked.

A table is a dense user-item array, with NaN where there is no rating.
"""

import numpy as np
import pandas as pd

from recdb.common.timestamps import NO_TIME
from recdb.compute.event_log import UNTYPED_ONLY, EventLog
from recdb.compute.model import TrainingData

SCALES = {
    "stars": [1, 2, 3, 4, 5],
    "tenths": [0, 0.1, 3.3, 3.7, 9.9],
    "signed": [-10, -2.5, 0, 4, 10],
}


def create_random_table(seed, scale="stars", users=40, items=30, density=0.35):
    """Return a skewed table with many ties, a constant column, an empty column and two identical columns."""
    rng = np.random.default_rng(seed)
    table = rng.choice(SCALES[scale], (users, items)).astype(np.float32).astype(float)
    table[:, 1] = table[0, 1]
    table[rng.random((users, items)) > density * 2 * rng.random(items) * (0.5 + rng.random((users, 1)))] = np.nan
    table[:, 2] = np.nan
    table[:, 4] = table[:, 3]
    return table


def convert_to_data(table):
    users, items = (axis.astype(np.int32) for axis in np.nonzero(~np.isnan(table)))
    return create_data(users, items, table[users, items], table.shape)


def convert_to_matrix(table):
    return convert_to_data(table).interactions.matrix


def convert_to_frame(table):
    """Ids are zero-padded, so that they sort like the table's indices."""
    users, items = np.nonzero(~np.isnan(table))
    ids = {"user_id": [f"u{user:03}" for user in users], "item_id": [f"i{item:03}" for item in items]}
    return pd.DataFrame({**ids, "rating": table[users, items]})


def compute_cosine(a, b):
    norm_product = np.linalg.norm(a) * np.linalg.norm(b)
    return a @ b / norm_product if norm_product > 1e-9 else np.nan


def compute_pearson(a, b):
    return np.corrcoef(a, b)[0, 1] if len(a) and np.ptp(a) and np.ptp(b) else np.nan


def compute_similarities(table, method, unrated_as_zero=False, factors=None):
    """Return the item-item matrices of similarity (NaN if undefined) and support."""
    table = table[~np.isnan(table).all(axis=1)]
    is_rated = ~np.isnan(table)
    vectors = np.nan_to_num(table - np.nanmean(table, axis=1, keepdims=True) if method == "adjusted-cosine" else table)
    if method == "svd":
        _, singular_values, vt = np.linalg.svd(vectors, full_matrices=False)
        vectors = vt[:factors][singular_values[:factors] > 1e-9]

    def compare_items(i, j):
        if method != "pearson":
            return compute_cosine(vectors[:, i], vectors[:, j])
        users = slice(None) if unrated_as_zero else is_rated[:, i] & is_rated[:, j]
        return compute_pearson(vectors[users, i], vectors[users, j])

    items = range(table.shape[1])
    return np.array([[compare_items(i, j) for j in items] for i in items]), is_rated.T.astype(int) @ is_rated


def apply_thresholds(similarity, support, min_similarity=0.0, min_support=0, shrinkage=0.0):
    """Return the similarities after shrinkage, with NaN for the pairs that cannot be neighbours."""
    similarity = np.where(np.abs(similarity) < 1e-7, 0, similarity)
    if shrinkage:
        similarity = similarity * support / (support + shrinkage)
    mask = ((similarity > min_similarity + 1e-9) | (min_similarity <= -1)) & (support >= min_support)
    return np.where(mask & ~np.eye(len(support), dtype=bool), similarity, np.nan)


def argsort_scores(scores):
    """Return the indices of the scores that are not NaN, by descending float32 score and then ascending index."""
    return sorted(np.flatnonzero(~np.isnan(scores)).tolist(), key=lambda index: (-np.float32(scores[index]), index))


def assert_top_k(neighbours, expected, support, k):
    """Assert that `neighbours` holds the top `k` of each row of `expected`, sorted and without duplicates."""
    for item, row in enumerate(expected):
        span = slice(*neighbours.similarity.indptr[item : item + 2])
        indices, values = neighbours.similarity.indices[span], neighbours.similarity.data[span]
        np.testing.assert_allclose(values, row[argsort_scores(row)[:k]], rtol=0, atol=2e-6)
        np.testing.assert_allclose(values, row[indices], rtol=0, atol=2e-6)
        np.testing.assert_array_equal(neighbours.support[span], support[item, indices])
        sort_keys = list(zip(-values, indices, strict=True))
        assert sort_keys == sorted(set(sort_keys))


def create_data(users, items, ratings, shape, times=None):
    """Return untyped events, by default undated, as TrainingData."""
    times = np.full(len(users), NO_TIME) if times is None else times
    return TrainingData.from_log(EventLog.from_columns(users, items, ratings, times, None, UNTYPED_ONLY, shape))
