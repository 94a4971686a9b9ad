"""Multithreaded sorting and permutation of arrays with fewer than 2**31 entries."""

from collections.abc import Callable

import numpy as np

from recdb.common.executor import get_thread_count, run_tasks
from recdb.common.ragged import compute_indptr, split_batches
from recdb.compute.kernels.intrinsics import prefetch_entry
from recdb.compute.kernels.jit import kernel
from recdb.compute.kernels.unrolled import load_eight

ENTRIES_PER_BLOCK = 2**18  # A smaller array is processed on one thread.
_ENTRIES_PER_SORT = 2**16


def argsort_by_key(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Sort integer `keys` in range(key_count) with a stable counting sort.

    Returns (indptr, order), int64 and int32: order[indptr[k]:indptr[k + 1]] holds the indices at which `keys` is k.
    """
    keys, order = keys.astype(np.int32, copy=False), np.empty(len(keys), np.int32)
    # Each thread takes one span of `keys`, and fills its own range within every group.
    span_count = 1 if len(keys) < ENTRIES_PER_BLOCK else min(get_thread_count(), 4)
    spans = [slice(len(keys) * i // span_count, len(keys) * (i + 1) // span_count) for i in range(span_count)]
    counts = np.zeros((span_count, key_count), np.int64)
    run_tasks(count_keys, [(keys[span], counts[i]) for i, span in enumerate(spans)])
    indptr = compute_indptr(counts.sum(axis=0))
    cursors = counts.cumsum(axis=0) - counts + indptr[:-1]
    run_tasks(_scatter_indices, [(keys[span], span.start, cursors[i], order) for i, span in enumerate(spans)])
    return indptr, order


def argsort_within_rows(indptr: np.ndarray, columns: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """Return the int32 permutation that sorts each row of a ragged array by `columns`. The sort is stable.

    If `order` is given, row r consists of the entries order[indptr[r]:indptr[r + 1]], as from `argsort_by_key`.
    """
    result = np.empty(indptr[-1], np.int32)

    def sort_rows(start: int, stop: int) -> None:
        span = slice(indptr[start], indptr[stop])
        entries = np.arange(span.start, span.stop, dtype=np.int32) if order is None else order[span]
        keys = columns[span if order is None else entries].astype(np.int64)
        keys += np.repeat(np.arange(stop - start) * (keys.max(initial=0) + 1), np.diff(indptr[start : stop + 1]))
        index_bits = len(keys).bit_length()
        if int(keys.max(initial=0)).bit_length() + index_bits > 63:
            result[span] = entries[np.argsort(keys, kind="stable")]
            return
        # NumPy's sort is several times as fast as its argsort, so each key carries its index in the low bits.
        keys <<= index_bits
        keys |= np.arange(len(keys))
        keys.sort()
        result[span] = entries[keys & (2**index_bits - 1)]

    run_tasks(sort_rows, split_batches(np.diff(indptr) + 1, _ENTRIES_PER_SORT))
    return result


def gather_values(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return values[indices], computed on all threads and without an int64 copy of `indices`."""
    return compute_in_blocks(len(indices), values.dtype, lambda span: values.take(indices[span]))


def compute_in_blocks(size: int, dtype: np.typing.DTypeLike, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Return `size` values of `dtype`, calling compute(span) on all threads for spans that fit the CPU cache."""
    if size < ENTRIES_PER_BLOCK:
        return compute(slice(size))
    result = np.empty(size, dtype)
    spans = [(slice(start, start + ENTRIES_PER_BLOCK),) for start in range(0, size, ENTRIES_PER_BLOCK)]
    run_tasks(lambda span: np.copyto(result[span], compute(span)), spans)
    return result


@kernel
def count_keys(keys: np.ndarray, counts: np.ndarray) -> None:
    """Increment counts[key] (int64) for each of the non-negative `keys`."""
    unrolled_stop = np.uint64(len(keys) - len(keys) % 8)
    for start in range(np.uint64(0), unrolled_stop, np.uint64(8)):
        for key in load_eight(keys, start):
            counts[np.uint64(key)] += 1
    for index in range(unrolled_stop, np.uint64(len(keys))):
        counts[np.uint64(keys[index])] += 1


@kernel
def _scatter_indices(keys: np.ndarray, offset: int, cursors: np.ndarray, order: np.ndarray) -> None:
    for index in range(len(keys)):
        if index + 16 < len(keys):
            prefetch_entry(order, cursors[np.uint64(keys[np.uint64(index + 16)])])
        key = np.uint64(keys[index])
        cursor = cursors[key]
        cursors[key], order[np.uint64(cursor)] = cursor + 1, offset + index
