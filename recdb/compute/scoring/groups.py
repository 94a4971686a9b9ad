"""Limiting a list to the best variants of each group. `groups` is an index per item, or -1 for an item without one."""

import numpy as np

from recdb.common.ragged import compute_indptr
from recdb.compute.kernels.csr import CsrMatrix


def find_best_variants(lists: CsrMatrix, groups: np.ndarray, max_per_group: int = 1) -> np.ndarray:
    """Return whether each entry is among the first `max_per_group` of its group in its row. `groups` may be empty."""
    is_best = np.ones(len(lists.indices), bool)
    if len(groups):
        grouped = np.flatnonzero(groups[lists.indices] >= 0)
        keys = lists.compute_row_indices()[grouped].astype(np.int64) << 32 | groups[lists.indices[grouped]]
        order = np.argsort(keys, kind="stable")
        is_best[grouped[order[max_per_group:]]] = keys[order[max_per_group:]] != keys[order[:-max_per_group]]
    return is_best


def truncate_rows(lists: CsrMatrix, is_counted: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask that ends each row at its `length`-th counted entry, and each row's number of counted entries."""
    totals = compute_indptr(is_counted)
    return totals[:-1] - lists.repeat_per_row(totals[lists.indptr[:-1]]) < length, np.diff(totals[lists.indptr])
