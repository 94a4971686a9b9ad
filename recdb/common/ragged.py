"""Index arithmetic for ragged arrays: row r holds entries indptr[r] to indptr[r + 1] - 1 of one flat array."""

from itertools import pairwise

import numpy as np


def compute_indptr(lengths: np.ndarray) -> np.ndarray:
    """Return the int64 offset of each row, followed by the total length."""
    indptr = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=indptr[1:])
    return indptr


def compute_local_indices(lengths: np.ndarray) -> np.ndarray:
    """Return each entry's zero-based index within its row."""
    indptr = compute_indptr(lengths)
    return np.arange(indptr[-1]) - np.repeat(indptr[:-1], lengths)


def select_row_entries(indptr: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indptr of the selected `rows`, and the indices of their entries in the original array."""
    lengths = indptr[rows + 1] - indptr[rows]
    selected_indptr = compute_indptr(lengths)
    return selected_indptr, np.arange(selected_indptr[-1]) + np.repeat(indptr[rows] - selected_indptr[:-1], lengths)


def split_batches(costs: np.ndarray, budget: float) -> list[tuple[int, int]]:
    """Split the indices of `costs` into (start, stop) ranges that exceed `budget` by at most their last cost."""
    batch_indices = (np.cumsum(costs) - costs) // max(budget, 1)
    bounds = [0, *(np.flatnonzero(batch_indices[1:] != batch_indices[:-1]) + 1).tolist(), len(costs)]
    return [(start, stop) for start, stop in pairwise(bounds) if start < stop]


def invert_permutation(order: np.ndarray) -> np.ndarray:
    """Return the int32 index in `order` of each number from 0 to its maximum, or -1 for a number that is absent."""
    indices = np.full(order.max(initial=-1) + 1, -1, np.int32)
    indices[order] = np.arange(len(order))
    return indices


class KeyIndex:
    """A two-way mapping between positive database keys and zero-based matrix indices."""

    def __init__(self, keys: np.ndarray) -> None:
        self._padded_keys = np.append(keys, 0).astype(np.int32)
        self.keys = self._padded_keys[:-1]
        self._indices = np.append(invert_permutation(keys), np.int32(-1))

    def __len__(self) -> int:
        return len(self.keys)

    def get_indices(self, keys: np.ndarray | list[int]) -> np.ndarray:
        """Return the int32 index of each key, or -1 for an unknown key."""
        return self._indices.take(np.asarray(keys, np.int32), mode="clip")

    def get_keys(self, indices: np.ndarray) -> np.ndarray:
        """Return the int32 key of each index. Index -1 gives 0, which no row has as its key."""
        return self._padded_keys.take(indices)
