"""The exact top k neighbours of every item. Each pair is computed once, and pushed to the heaps of both its items.

A task processes one *stripe*: every n-th tile, where n is the number of tasks.
"""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.common.ragged import invert_permutation
from recdb.compute.kernels import gram, heaps
from recdb.compute.kernels.candidates import CandidateHeaps, Neighbours, push_candidate
from recdb.compute.kernels.gram import Tiles
from recdb.compute.kernels.intrinsics import BLOCK_SIZE, compute_threshold_mask, count_trailing_zeros
from recdb.compute.kernels.jit import inline, kernel
from recdb.compute.kernels.unrolled import load_eight
from recdb.compute.similarity import measures
from recdb.compute.similarity.measures import Measure

# Each stripe has a heap for every item, so with very many items there are fewer stripes than workers.
_MAX_HEAP_ENTRIES = 100_000_000
_MIN_POSITIVE = np.finfo(np.float32).tiny
_PAIRS_PER_CHUNK = 8 * BLOCK_SIZE


class TileIndex(NamedTuple):
    """Item vectors prepared for computing their Gram matrix."""

    tiles: Tiles
    handle: Tiles  # the result of Executor.broadcast(tiles)

    def find_neighbours(self, measure: Measure, k: int, executor: Executor) -> Neighbours:
        """Return each item's `k` most similar items among those that pass the thresholds of `measure`."""
        items, tile_count = self.tiles.item_by_rank, len(self.tiles.rank_bounds) - 1
        stripe_count = max(1, min(executor.worker_count, tile_count, _MAX_HEAP_ENTRIES // max(len(items) * k, 1)))
        measure = measure.reorder_items(items)
        calls = ((self.handle, measure, k, stripe, stripe_count) for stripe in range(stripe_count))
        top, *others = executor.map(_search_stripe, calls)
        while others:
            top.merge_from(others.pop())
        return top.to_neighbours(invert_permutation(items))


class _Row(NamedTuple):
    """Parallel arrays for the items that one item is paired with, followed by that item itself."""

    ranks: np.ndarray  # uint32
    items: np.ndarray  # int32
    sums: np.ndarray  # float64, `measure.lanes` for each
    measure: Measure
    min_keys: np.ndarray  # int64: the key that a candidate must exceed to enter each item's heap

    @classmethod
    def allocate(cls, capacity: int, measure: Measure) -> _Row:
        measure = measure._replace(norms=np.empty(capacity), offsets=np.empty(capacity if len(measure.offsets) else 0))
        ranks, items, min_keys = (np.empty(capacity, dtype) for dtype in (np.uint32, np.int32, np.int64))
        return cls(ranks, items, np.empty(capacity * measure.lanes), measure, min_keys)


class _Scratch(NamedTuple):
    similarities: np.ndarray  # float32 per pair, before shrinkage; NaN once the pair has been pushed
    candidate_mask: np.ndarray  # float32 per pair of a chunk: 1 if it may enter either item's heap, else 0


def _search_stripe(tiles: Tiles, measure: Measure, k: int, stripe: int, stripe_count: int) -> CandidateHeaps:
    item_count = len(tiles.item_by_rank)
    # If items that share no user can pass the thresholds, every pair must be scanned.
    if measure.min_support == 0 and (measure.min_similarity < 0 or (measure.offsets < 0).any()):
        tiles = tiles._replace(head_tile_count=len(tiles.rank_bounds) - 1)
    top, sums = CandidateHeaps.allocate(item_count, k), gram.allocate_sums(tiles, measure.lanes)
    capacity = 2 * item_count + BLOCK_SIZE  # every item once, plus one user's row
    dense = _Row(np.arange(item_count, dtype=np.uint32), tiles.item_by_rank, sums, measure, top.min_keys)
    scratch = _Scratch(np.zeros(capacity, np.float32), np.zeros(_PAIRS_PER_CHUNK, np.float32))

    # The likeliest neighbours come first, so that few are evicted: popular items in the head, rare ones in the tail.
    _search_head(tiles, np.arange(stripe, tiles.head_tile_count, stripe_count), dense, scratch, top)
    rarest_first = np.argsort(np.diff(tiles.indptr[tiles.head_tile_count :]), kind="stable")
    if len(tail := tiles.head_tile_count + rarest_first[stripe::stripe_count]):
        _search_tail(tiles, tail, dense, _Row.allocate(capacity, measure), scratch, top)
    return top


@kernel
def _search_head(tiles: Tiles, order: np.ndarray, dense: _Row, scratch: _Scratch, top: CandidateHeaps) -> None:
    lanes = dense.measure.lanes
    for tile in order:
        gram.accumulate_tile(tiles, tile, dense.sums, lanes, False)
        for rank in range(tiles.rank_bounds[tile], tiles.rank_bounds[tile + 1]):
            sums = dense.sums[lanes * gram.get_row_offset(tiles, tile, rank) :]
            _push_row(_Row(dense.ranks, dense.items, sums, dense.measure, dense.min_keys), rank, scratch, top)
        gram.clear_tile(tiles, tile, dense.sums, lanes, False)


@kernel
def _search_tail(
    tiles: Tiles, order: np.ndarray, dense: _Row, row: _Row, scratch: _Scratch, top: CandidateHeaps
) -> None:
    for tile in order:
        gram.accumulate_tile(tiles, tile, dense.sums, dense.measure.lanes, False)
        _push_row(row, _gather_pairs(tiles, tile, dense, row), scratch, top)


@inline
def _push_row(row: _Row, count: int, scratch: _Scratch, top: CandidateHeaps) -> None:
    """Push each of an item's `count` pairs to its own heap and to the other item's."""
    rank = np.int64(row.ranks[count])
    measures.compute_row_similarities(row.measure, row.sums, count, scratch.similarities)
    # The pairs that reach the threshold usually fill the heap. If they do not, a second pass takes the rest.
    threshold = heaps.estimate_threshold(scratch.similarities, count, top.k)
    while True:
        for start in range(0, count, _PAIRS_PER_CHUNK):
            size = _mask_chunk(row, start, count, max(heaps.pack_key_below(threshold), top.min_keys[rank]), scratch)
            for block in range(0, size, BLOCK_SIZE):
                bits = compute_threshold_mask(scratch.candidate_mask, block, size, np.float32(1))
                while bits:
                    pair, bits = start + block + count_trailing_zeros(bits), bits & (bits - 1)
                    scratch.similarities[pair], support = np.nan, row.sums[row.measure.lanes * pair + gram.COUNT]
                    raw_similarity = measures.compute_similarity(row.measure, row.sums, pair, count, pair)
                    similarity = measures.apply_thresholds(row.measure, raw_similarity, support)
                    if similarity > measures.NO_SIMILARITY:
                        other_rank, user_count = np.int64(row.ranks[pair]), np.int64(support)
                        push_candidate(top, rank, np.int64(row.items[pair]), similarity, user_count)
                        push_candidate(top, other_rank, np.int64(row.items[count]), similarity, user_count)
        if threshold == heaps.NO_THRESHOLD or top.min_keys[rank] > heaps.pack_key_below(threshold):
            return
        threshold = heaps.NO_THRESHOLD


@inline
def _mask_chunk(row: _Row, start: int, count: int, min_key: int, scratch: _Scratch) -> int:
    """Fill `candidate_mask` for the chunk of pairs from `start`, in a vectorised loop. Return the chunk's size."""
    size, item = min(_PAIRS_PER_CHUNK, count - start), np.int64(row.items[count])
    minimum = np.float32(0) if row.measure.min_similarity < 0 else _MIN_POSITIVE
    for index in range(np.uint64(size)):
        pair = np.uint64(start) + index
        # Shrinkage moves a similarity towards 0, so this is an upper bound.
        bound = np.float32(0) if scratch.similarities[pair] <= 0 else scratch.similarities[pair]
        enters_own_heap = heaps.pack_key(bound, np.int64(row.items[pair])) > min_key
        enters_other_heap = heaps.pack_key(bound, item) > row.min_keys[pair]
        scratch.candidate_mask[index] = np.float32((bound >= minimum) & (enters_own_heap | enters_other_heap))
    return size


@inline
def _gather_pairs(tiles: Tiles, tile: int, dense: _Row, row: _Row) -> int:
    """Move the pairs of a tail item from `dense`, which is indexed by rank, to `row`. Return their count.

    The other item occurs once per shared user. After its first move its sums are zero, which fails every threshold.
    """
    lanes, item_rank, count, moved = dense.measure.lanes, tiles.rank_bounds[tile], np.int64(0), np.int64(0)
    for index in range(tiles.indptr[tile], tiles.indptr[tile + 1]):
        start, stop = gram.get_paired_range(tiles, index, False)
        for entry in range(stop - start):
            row.ranks[np.uint64(count) + entry] = tiles.ranks[start + entry]
        count += np.int64(stop - start)
        if count > len(tiles.item_by_rank):
            moved = count = _move_nonzero_pairs(dense, row, moved, count)
    while lanes == gram.PRODUCT_LANES and moved + 8 <= count:
        for rank in load_eight(row.ranks, np.uint64(moved)):
            moved = _move_pair(dense, gram.PRODUCT_LANES, np.int64(rank), row, moved)
    count = _move_nonzero_pairs(dense, row, moved, count)
    row.ranks[count] = item_rank
    _move_pair(dense, lanes, item_rank, row, count)
    for pair in range(count + 1 if len(row.measure.offsets) else 0):
        row.measure.offsets[pair] = dense.measure.offsets[row.ranks[pair]]
    return count


@inline
def _move_nonzero_pairs(dense: _Row, row: _Row, start: int, stop: int) -> int:
    """Move the pairs of row.ranks[start:stop], dropping duplicates, and return the new `stop`."""
    for index in range(start, stop):
        rank = np.int64(row.ranks[index])
        if dense.sums[dense.measure.lanes * rank + gram.COUNT]:
            row.ranks[start] = rank
            start = _move_pair(dense, dense.measure.lanes, rank, row, start)
    return start


@inline
def _move_pair(dense: _Row, lanes: int, rank: int, row: _Row, index: int) -> int:
    source, target = np.uint64(rank), np.uint64(index)
    row.items[target], row.min_keys[target] = dense.items[source], dense.min_keys[source]
    row.measure.norms[target] = dense.measure.norms[source]
    for lane in range(lanes):
        row.sums[np.uint64(lanes * index + lane)] = dense.sums[np.uint64(lanes * rank + lane)]
    gram.clear_pair(dense.sums, lanes * rank, lanes)
    return index + 1
