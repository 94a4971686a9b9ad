import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import recdb
from recdb.compute import cosine_similarity, pearson_correlation, preprocess

MATRIX = [[1, 0, 2], [0, 0, 3], [np.nan, 4, 0], [5, 5, 5]]


def test_cosine_treats_nan_as_zero_and_is_zero_for_a_zero_vector():
    assert cosine_similarity([3, 4, 0], [4, 3, np.nan]) == pytest.approx(24 / 25)
    assert cosine_similarity([0, 0], [1, 2]) == 0


def test_pearson_includes_zeros_and_is_zero_for_a_constant_vector():
    assert pearson_correlation([1, 0, 2], [2, 0, 1]) == pytest.approx(0.5)
    assert pearson_correlation([0.1, 0.1, 0.1], [1, 2, 3]) == 0


@pytest.mark.parametrize("matrix_type", [list, np.array, pd.DataFrame, scipy.sparse.csc_matrix])
def test_preprocess_keeps_rows_with_min_count_ratings(matrix_type):
    rows = preprocess(matrix_type(MATRIX), 2)
    assert np.array_equal(rows.toarray() if scipy.sparse.issparse(rows) else rows, [[1, 0, 2], [5, 5, 5]])


@pytest.mark.parametrize(("a", "b"), [([1, 2], [1, 2, 3]), (["a"], [1]), ([np.inf], [1]), (np.eye(2), np.eye(2))])
def test_invalid_vectors_raise_input_error(a, b):
    with pytest.raises(recdb.InputError):
        recdb.compute.cosine_similarity(a, b)
