"""Neighbours by the cosine between rows of V, from the truncated SVD U S V' of the ratings."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, svd
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, svds
from threadpoolctl import threadpool_limits

from recdb.common.executor import Executor
from recdb.compute.kernels import heaps
from recdb.compute.kernels.candidates import CandidateHeaps, Neighbours, push_candidate
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.jit import kernel
from recdb.compute.kernels.unrolled import add_scaled
from recdb.compute.similarity.measures import NO_SIMILARITY, Measure, apply_thresholds

_ENTRIES_PER_BLOCK = 2**22
_MAX_ZERO_KEY = 2**32 - 1  # A larger heap key has a positive similarity.
_TOLERANCE = 1e-9  # A smaller singular value or row of V, relative to the largest, is rounding error.

type _Binary = tuple[CsrMatrix, CsrMatrix]  # the user-item matrix with every value 1, and its transpose


class FactorIndex(NamedTuple):
    """Item factors prepared for a brute-force search."""

    vectors: CsrMatrix  # users by items, for counting support
    factors: np.ndarray  # from `compute_item_factors`

    def find_neighbours(self, measure: Measure, k: int, executor: Executor) -> Neighbours:
        """Return each item's `k` most similar items among those that pass the thresholds of `measure`."""
        item_count, binary = len(self.factors), self.vectors.replace_data(np.ones_like(self.vectors.data))
        handles = [*map(executor.broadcast, (self.factors, (binary, binary.transpose())))]
        size = max(1, _ENTRIES_PER_BLOCK // item_count)
        calls = ((*handles, measure, k, slice(start, start + size)) for start in range(0, item_count, size))
        with threadpool_limits(1):  # Each block already has its own thread.
            _, *arrays = zip(*executor.map(_search_block, calls), strict=True)
        return CandidateHeaps(k, *map(np.concatenate, arrays)).to_neighbours(np.arange(item_count, dtype=np.int32))


def compute_item_factors(vectors: CsrMatrix, factor_count: int) -> np.ndarray:
    """Return V with unit rows (NaN for a zero row), as float64 of shape (items, min(factor_count, rank of vectors))."""
    matrix = vectors._replace(indptr=np.unique(vectors.indptr))  # without empty rows
    if not matrix.data.any():
        return np.full((vectors.column_count, 1), np.nan)
    with threadpool_limits(1):  # The order of BLAS's sums depends on its thread count.
        if 2 * factor_count < min(matrix.row_count, matrix.column_count):
            _, singular_values, vt = svds(_create_operator(matrix), factor_count, return_singular_vectors="vh", rng=0)
        else:  # ARPACK needs more dimensions than factors. Here one dimension is small, so a dense SVD is cheap.
            singular_values, vt = _compute_dense_svd(matrix.to_scipy())
    order = np.argsort(-singular_values, kind="stable")[:factor_count]
    rows = vt[order[singular_values[order] > _TOLERANCE * singular_values.max()]].T
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.ascontiguousarray(rows / np.where(norms > _TOLERANCE, norms, np.nan))


def _create_operator(matrix: CsrMatrix) -> LinearOperator:
    """Return the matrix-vector products for ARPACK, which use all threads and no float64 copy of `matrix`."""

    def multiply_vector(vector: np.ndarray) -> np.ndarray:
        matrix.reduce_row_blocks(_multiply_rows, 0, result := np.empty(matrix.row_count), vector.astype(float).ravel())
        return result

    def multiply_transposed(vector: np.ndarray) -> np.ndarray:
        return matrix.reduce_row_blocks(_multiply_columns, matrix.column_count, vector.astype(float).ravel())

    return LinearOperator((matrix.row_count, matrix.column_count), multiply_vector, multiply_transposed, dtype=float)


@kernel
def _multiply_rows(matrix: CsrMatrix, result: np.ndarray, _totals: np.ndarray, vector: np.ndarray) -> None:
    for row in range(len(result)):
        total = 0.0
        for entry in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
            total += matrix.data[entry] * vector[np.uint64(matrix.indices[entry])]
        result[row] = total


@kernel
def _multiply_columns(matrix: CsrMatrix, vector: np.ndarray, totals: np.ndarray) -> None:
    for row in range(len(vector)):
        add_scaled(totals, matrix.indices, matrix.data, matrix.indptr[row], matrix.indptr[row + 1], vector[row], False)


def _compute_dense_svd(matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return S and V', through a blockwise QR decomposition that bounds memory when there are many users."""
    user_count, item_count = matrix.shape
    triangle, size = np.empty((0, item_count)), max(item_count, _ENTRIES_PER_BLOCK // item_count)
    for start in range(0, user_count, size):
        triangle = qr(np.vstack([triangle, matrix[start : start + size].toarray()]), mode="r")[0][:item_count]
    return svd(triangle, full_matrices=False)[1:]


def _search_block(factors: np.ndarray, binary: _Binary, measure: Measure, k: int, rows: slice) -> CandidateHeaps:
    cosines = factors[rows] @ factors.T
    top = CandidateHeaps.allocate(len(cosines), k)
    _push_block(cosines, binary, measure, rows.start, top, np.zeros(len(factors)))
    return top


@kernel
def _push_block(
    cosines: np.ndarray, binary: _Binary, measure: Measure, first_item: int, top: CandidateHeaps, support: np.ndarray
) -> None:
    by_user, by_item = binary
    for row in range(len(cosines)):
        for user in by_item.indices[by_item.indptr[first_item + row] : by_item.indptr[first_item + row + 1]]:
            start, stop = by_user.indptr[user], by_user.indptr[user + 1]
            add_scaled(support, by_user.indices, by_user.data, start, stop, 1.0, False)
        threshold = -np.inf
        for other in range(len(support)):
            # Most pairs fail this test. Shrinkage cannot raise a similarity above a positive threshold.
            if np.float32(cosines[row, other]) >= threshold and other != first_item + row:
                similarity = apply_thresholds(measure, cosines[row, other], support[other])
                if similarity > NO_SIMILARITY:
                    push_candidate(top, row, other, similarity, np.int64(support[other]))
                    if top.min_keys[row] > _MAX_ZERO_KEY:
                        threshold = heaps.unpack_score(top.min_keys[row])
        support[:] = 0
