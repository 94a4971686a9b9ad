"""Heaps of each item's top k neighbour candidates, and their conversion to sorted lists."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import run_tasks
from recdb.common.ragged import compute_indptr, invert_permutation, split_batches
from recdb.compute.kernels import heaps
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.jit import inline, kernel

_ENTRIES_PER_TASK = 2**18


class Neighbours(NamedTuple):
    """The neighbour lists of some items."""

    similarity: CsrMatrix  # Row i holds the neighbours of item i, in descending order of similarity.
    support: np.ndarray  # int32 per entry: the number of users in common

    def truncate_lists(self, k: int) -> Neighbours:
        """Return the first `k` entries of each list."""
        mask = self.similarity.find_row_prefixes(k)
        return Neighbours(self.similarity.filter_entries(mask), self.support[mask])


class CandidateHeaps(NamedTuple):
    """One heap of `k` keys for each of some items. Heap h starts at index h * k of `keys` and `support`."""

    k: int
    keys: np.ndarray  # int64
    support: np.ndarray  # int32 payloads
    # int64 per heap: its root or, until it is full, EMPTY plus its size. Being contiguous, these stay in the CPU cache.
    min_keys: np.ndarray

    @classmethod
    def allocate(cls, heap_count: int, k: int) -> CandidateHeaps:
        """Return `heap_count` empty heaps."""
        keys, min_keys = np.full(heap_count * k, heaps.EMPTY, np.int64), np.full(heap_count, heaps.EMPTY, np.int64)
        return cls(k, keys, np.zeros(heap_count * k, np.int32), min_keys)

    def merge_from(self, other: CandidateHeaps) -> None:
        """Push the candidates of `other`, which has heaps for the same items."""
        run_tasks(_merge_heaps, [(self, other, *batch) for batch in self._split_heaps()])

    def to_neighbours(self, heap_by_item: np.ndarray) -> Neighbours:
        """Return sorted lists, in which row i comes from heap heap_by_item[i]."""
        lengths = np.where(self.min_keys < heaps.EMPTY + self.k, self.min_keys - heaps.EMPTY, self.k)
        indptr, keys = compute_indptr(lengths[heap_by_item]), self.keys.reshape(-1, self.k)
        indices, data, support = (np.empty(indptr[-1], dtype) for dtype in (np.int32, np.float32, np.int32))
        result = Neighbours(CsrMatrix(indptr, indices, data, len(keys)), support)
        item_by_heap = invert_permutation(heap_by_item)

        def write_batch(start: int, stop: int) -> None:
            _write_lists(self, start, keys[start:stop].argsort(axis=1), item_by_heap, result)

        run_tasks(write_batch, self._split_heaps())
        return result

    def _split_heaps(self) -> list[tuple[int, int]]:
        return split_batches(np.full(len(self.min_keys), self.k), _ENTRIES_PER_TASK)


@inline
def push_candidate(top: CandidateHeaps, heap: int, neighbour: int, similarity: float, support: int) -> None:
    """Add the item index `neighbour` to heap number `heap`, if it is among the top k so far."""
    key = heaps.pack_key(similarity, neighbour)
    if key > top.min_keys[np.uint64(heap)]:
        _insert_key(top, heap, key, support)


@inline
def _insert_key(top: CandidateHeaps, heap: int, key: int, support: int) -> None:
    root, min_key = heap * top.k, top.min_keys[np.uint64(heap)]
    if min_key >= heaps.EMPTY + top.k:
        heaps.sift_down(top.keys, top.support, root, top.k, key, support, np.int64(0))
    else:  # Until a heap is full, keys are only appended, which needs no load from memory.
        index = np.uint64(root + (min_key - heaps.EMPTY))
        top.keys[index], top.support[index], top.min_keys[np.uint64(heap)] = key, support, min_key + 1
        if min_key + 1 < heaps.EMPTY + top.k:
            return
        heaps.build_heap(top.keys, top.support, root, top.k)
    top.min_keys[np.uint64(heap)] = top.keys[np.uint64(root)]


@kernel
def _merge_heaps(top: CandidateHeaps, other: CandidateHeaps, start: int, stop: int) -> None:
    for heap in range(start, stop):
        for index in range((heap + 1) * top.k - 1, heap * top.k - 1, -1):
            if other.keys[index] > top.min_keys[heap]:
                _insert_key(top, heap, other.keys[index], np.int64(other.support[index]))


@kernel
def _write_lists(top: CandidateHeaps, first_heap: int, order: np.ndarray, items: np.ndarray, lists: Neighbours) -> None:
    """Heap h belongs to items[h], and order[h - first_heap] sorts it in ascending order."""
    similarity, support = lists
    for heap in range(first_heap, first_heap + len(order)):
        start, stop = similarity.indptr[items[heap]], similarity.indptr[items[heap] + 1]
        for entry in range(start, stop):
            index = heap * top.k + order[heap - first_heap, top.k - 1 - (entry - start)]
            similarity.indices[entry] = heaps.unpack_index(top.keys[index])
            similarity.data[entry], support[entry] = heaps.unpack_score(top.keys[index]), top.support[index]
