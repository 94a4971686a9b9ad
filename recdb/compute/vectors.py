"""Textbook similarity functions and preprocessing, for vectors and matrices in memory."""

from typing import Any

import numpy as np

from recdb.errors import InputError
from recdb.options import check_integer


def preprocess(matrix: Any, min_count: int) -> Any:
    """Return the rows (users) of `matrix` that have at least `min_count` ratings. 0 and NaN are unrated.

    `matrix` is a nested list, an array, a DataFrame or a SciPy sparse matrix, of shape (users, items). Raises
    InputError if `min_count` is not a non-negative integer, or a dense `matrix` is not 2-D, numeric and finite.
    """
    min_count = check_integer("min_count", min_count, 0)
    if hasattr(matrix, "tocsr"):
        rows = matrix.tocsr()
        rated = rows.copy()
        rated.data = np.nan_to_num(rated.data)
        return rows[np.asarray((rated != 0).sum(axis=1)).ravel() >= min_count]
    mask = np.count_nonzero(_parse_array(matrix, 2), axis=1) >= min_count
    return matrix[mask] if hasattr(matrix, "shape") else np.asarray(matrix)[mask]


def cosine_similarity(a: Any, b: Any) -> float:
    """Return dot(a, b) / (|a| |b|), or 0 if either norm is 0. NaN counts as 0.

    Raises InputError unless `a` and `b` are numeric vectors of equal length, without infinities.
    """
    x, y = _parse_vectors(a, b)
    norm_product = np.linalg.norm(x) * np.linalg.norm(y)
    return float(np.clip(x @ y / norm_product, -1, 1)) if norm_product else 0.0


def pearson_correlation(a: Any, b: Any) -> float:
    """Return Pearson's r over all elements, or 0 if either vector is constant. Inputs are as in `cosine_similarity`."""
    x, y = _parse_vectors(a, b)
    return cosine_similarity(x - x.mean(), y - y.mean()) if len(x) and np.ptp(x) and np.ptp(y) else 0.0


def _parse_vectors(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    x, y = _parse_array(a, 1), _parse_array(b, 1)
    if len(x) != len(y):
        raise InputError(f"The vectors must have the same length, got {len(x)} and {len(y)}.")
    return x, y


def _parse_array(values: Any, ndim: int) -> np.ndarray:
    try:
        array = np.asarray(values.toarray() if hasattr(values, "toarray") else values, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot convert the values to a numeric array: {error}") from None
    if ndim == 1 and array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    if array.ndim != ndim or np.isinf(array).any():
        raise InputError(f"Expected a {ndim}-dimensional array without infinities, got one of shape {array.shape}.")
    return np.nan_to_num(array)
