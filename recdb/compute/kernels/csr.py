"""A compressed sparse row (CSR) matrix. Unlike SciPy's, it is a plain tuple, which kernels accept."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from recdb.common.executor import run_tasks
from recdb.common.ragged import compute_indptr, compute_local_indices, select_row_entries
from recdb.compute.kernels.intrinsics import add_pair
from recdb.compute.kernels.jit import kernel
from recdb.compute.kernels.sorting import (
    ENTRIES_PER_BLOCK,
    argsort_by_key,
    argsort_within_rows,
    count_keys,
    gather_values,
)


class MatrixSums(NamedTuple):
    """The float64 sums of a matrix's values, and of their squares, for each row and each column."""

    rows: np.ndarray
    row_squares: np.ndarray
    columns: np.ndarray
    column_squares: np.ndarray


class CsrMatrix(NamedTuple):
    """Row r has the column indices indices[indptr[r]:indptr[r + 1]], and the same slice of `data` as its values."""

    indptr: np.ndarray  # int64, shape (row_count + 1,)
    indices: np.ndarray  # int32
    data: np.ndarray  # float32; zeros are stored like any other value
    column_count: int

    @classmethod
    def from_scipy(cls, matrix: Any) -> CsrMatrix:
        """Return a SciPy CSR array with the dtypes that kernels expect."""
        indices, data = matrix.indices.astype(np.int32, copy=False), matrix.data.astype(np.float32, copy=False)
        return cls(matrix.indptr.astype(np.int64), indices, data, matrix.shape[1])

    @property
    def row_count(self) -> int:
        return len(self.indptr) - 1

    def count_row_entries(self) -> np.ndarray:
        """Return the int64 number of entries in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    def count_column_entries(self) -> np.ndarray:
        """Return the int64 number of entries in each column."""
        count_keys(self.indices, counts := np.zeros(self.column_count, np.int64))
        return counts

    def repeat_per_row(self, row_values: np.ndarray) -> np.ndarray:
        """Expand `row_values`, of shape (row_count,), to one value for each entry."""
        return np.repeat(row_values, self.count_row_entries())

    def compute_row_indices(self) -> np.ndarray:
        """Return the int32 row index of each entry."""
        return self.repeat_per_row(np.arange(self.row_count, dtype=np.int32))

    def ravel_indices(self) -> np.ndarray:
        """Return row * column_count + column for each entry, as int64."""
        return self.compute_row_indices().astype(np.int64) * self.column_count + self.indices

    def find_entries(self, ravelled: np.ndarray) -> np.ndarray:
        """Return the entry at each of these `ravel_indices`, or -1. The indices of each row must be ascending."""
        keys = np.append(self.ravel_indices(), np.iinfo(np.int64).max)
        entries = np.searchsorted(keys, ravelled)
        return np.where(keys[entries] == ravelled, entries, -1)

    def compute_row_maxima(self) -> np.ndarray:
        """Return the largest value of each row, or 0 for an empty one."""
        maxima, rows = np.zeros(self.row_count, np.float32), np.flatnonzero(self.count_row_entries())
        maxima[rows] = np.maximum.reduceat(self.data, self.indptr[rows])
        return maxima

    def argsort_rows(self) -> np.ndarray:
        """Return the order of the entries that sorts each row by descending, non-negative value, and then by index."""
        keys = np.iinfo(np.int32).max - self.data.view(np.int32)  # Such floats sort like their bit patterns.
        return argsort_within_rows(self.indptr, keys, argsort_within_rows(self.indptr, self.indices))

    def take_entries(self, order: np.ndarray) -> CsrMatrix:
        """Return the matrix with its entries in `order`, which moves each only within its row."""
        return self._replace(indices=gather_values(self.indices, order), data=gather_values(self.data, order))

    def find_row_prefixes(self, length: int) -> np.ndarray:
        """Return whether each entry is among the first `length` of its row."""
        return compute_local_indices(self.count_row_entries()) < length

    def truncate_rows(self, length: int) -> CsrMatrix:
        """Return the first `length` entries of each row."""
        return self.filter_entries(self.find_row_prefixes(length))

    def scatter_rows(self, rows: np.ndarray, row_count: int) -> CsrMatrix:
        """Return a matrix of `row_count` rows, with these at the ascending indices `rows` and others empty."""
        lengths = np.zeros(row_count, np.int64)
        lengths[rows] = self.count_row_entries()
        return self._replace(indptr=compute_indptr(lengths))

    def replace_data(self, data: np.ndarray) -> CsrMatrix:
        """Return a matrix with the same sparsity pattern, and `data` cast to float32 as its values."""
        return self._replace(data=data.astype(np.float32, copy=False))

    def slice_rows(self, start: int, stop: int) -> CsrMatrix:
        """Return the rows in range(start, stop), whose `indices` and `data` are views."""
        entries = slice(self.indptr[start], self.indptr[stop])
        indptr = self.indptr[start : stop + 1] - self.indptr[start]
        return CsrMatrix(indptr, self.indices[entries], self.data[entries], self.column_count)

    def take_rows(self, rows: np.ndarray) -> CsrMatrix:
        """Return a copy of the rows with the indices `rows`, in that order."""
        indptr, entries = select_row_entries(self.indptr, rows)
        return CsrMatrix(indptr, self.indices[entries], self.data[entries], self.column_count)

    def filter_entries(self, mask: np.ndarray) -> CsrMatrix:
        """Return a matrix of the same shape with the entries for which the boolean `mask` is true."""
        if mask.all():
            return self
        offsets = np.zeros(len(mask) + 1, np.int32)
        np.cumsum(mask, out=offsets[1:])
        return CsrMatrix(offsets[self.indptr].astype(np.int64), self.indices[mask], self.data[mask], self.column_count)

    def add_matrix(self, other: CsrMatrix) -> CsrMatrix:
        """Return the sum with a matrix of the same shape, without the entries that are 0."""
        return CsrMatrix.from_scipy(self.to_scipy(np.float32) + other.to_scipy(np.float32))

    def transpose(self) -> CsrMatrix:
        """Return the transpose, with the indices of each row in ascending order."""
        indptr, order = argsort_by_key(self.indices, self.column_count)
        indices = gather_values(self.compute_row_indices(), order)
        return CsrMatrix(indptr, indices, gather_values(self.data, order), self.row_count)

    def to_scipy(self, dtype: np.typing.DTypeLike = np.float64) -> csr_array:
        """Return the matrix as a SciPy array, which may share its arrays."""
        indptr = self.indptr.astype(np.int32)  # SciPy would otherwise widen the indices.
        return csr_array(
            (self.data.astype(dtype, copy=False), self.indices, indptr), (self.row_count, self.column_count)
        )

    def compute_sums(self) -> MatrixSums:
        """Return the sums and sums of squares along both axes, computed in one pass."""
        row_sums = np.empty((self.row_count, 2))
        column_sums = self.reduce_row_blocks(_accumulate_sums, 2 * self.column_count, row_sums).reshape(-1, 2)
        return MatrixSums(*row_sums.T.copy(), *column_sums.T.copy())

    def reduce_row_blocks(self, task: Callable[..., None], size: int, per_row: np.ndarray, *args: Any) -> np.ndarray:
        """Call task(block, per_row[rows], totals, *args) on threads for each block of rows, and sum the `totals`.

        Each `totals` starts as `size` float64 zeros. The blocks depend only on the matrix, so rounding does not depend
        on the thread count.
        """
        count = 1 if len(self.indices) < ENTRIES_PER_BLOCK else 4
        totals, bounds = np.zeros((count, size)), [self.row_count * i // count for i in range(count + 1)]
        blocks = enumerate(pairwise(bounds))
        run_tasks(task, [(self.slice_rows(*rows), per_row[slice(*rows)], totals[i], *args) for i, rows in blocks])
        return totals.sum(axis=0)


def create_empty_matrix(row_count: int, column_count: int) -> CsrMatrix:
    """Return a matrix without entries."""
    return CsrMatrix(np.zeros(row_count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32), column_count)


def stack_rows(matrices: list[CsrMatrix], column_count: int) -> CsrMatrix:
    """Return the rows of `matrices` as one matrix."""
    parts = [(one.count_row_entries(), one.indices, one.data) for one in (create_empty_matrix(0, 0), *matrices)]
    lengths, indices, data = map(np.concatenate, zip(*parts, strict=True))
    return CsrMatrix(compute_indptr(lengths), indices, data, column_count)


@kernel
def _accumulate_sums(matrix: CsrMatrix, row_sums: np.ndarray, column_sums: np.ndarray) -> None:
    for row in range(len(row_sums)):
        total = squares = 0.0
        for entry in range(np.uint64(matrix.indptr[row]), np.uint64(matrix.indptr[row + 1])):
            value = np.float64(matrix.data[entry])
            total, squares = total + value, squares + value * value
            add_pair(column_sums, 2 * matrix.indices[entry], value, value * value)
        row_sums[row, 0], row_sums[row, 1] = total, squares
