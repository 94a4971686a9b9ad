"""The Gram matrix X'X and related sums over the users whom two items share, computed one tile at a time.

Items are renumbered by *popularity rank* (0 has the most users), and each user's row is sorted by rank. Pairing an
entry only with the earlier entries of its row computes every pair once, and makes the most frequently updated sums
contiguous. A tile is a range of ranks whose sums fit the CPU cache together. One thread accumulates each sum, in user
order, so results do not depend on the thread count.

The popular items form the *head*, where the Gram matrix is dense enough that scanning every pair is faster than
gathering the nonzero ones. In the *tail*, each tile has one item.
"""

import math
from typing import NamedTuple

import numpy as np

from recdb.common.ragged import invert_permutation
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.intrinsics import add_pair, prefetch_entry
from recdb.compute.kernels.jit import inline
from recdb.compute.kernels.sorting import argsort_by_key, argsort_within_rows, gather_values
from recdb.compute.kernels.unrolled import add_scaled, load_eight

# The float64 sums (lanes) of a pair, where x is the tile's item and y the other item. Only Pearson needs all six.
XY, COUNT, X, Y, XX, YY = range(6)
PRODUCT_LANES, MOMENT_LANES = 2, 6

_PAIRS_PER_TILE = 2**15
_PAIRS_PER_PRODUCT = 4  # Scanning this many pairs costs about as much as gathering one product in the tail.
_SAMPLE_SIZE = 2_000_000
_PREFETCH_DISTANCE = 6


class Tiles(NamedTuple):
    """A user-item matrix in the layout that `accumulate_tile` reads."""

    item_by_rank: np.ndarray  # int32
    ranks: np.ndarray  # per entry, in row order: its item's popularity rank; uint16 if that suffices, else uint32
    local_indices: np.ndarray  # per entry, of the same dtype: its index within its row
    data: np.ndarray  # float32 per entry
    rank_bounds: np.ndarray  # int64: tile t has the ranks in range(rank_bounds[t], rank_bounds[t + 1])
    head_tile_count: int
    indptr: np.ndarray  # int64: each tile's offset in `entry_indices`
    entry_indices: np.ndarray  # int32: the entries of each tile's items, in user order


def create_tiles(matrix: CsrMatrix, pairs_per_tile: int = _PAIRS_PER_TILE) -> Tiles:
    """Convert a user-item matrix to tiles. A tile has at most `pairs_per_tile` pairs, or else a single item."""
    dtype = np.uint16 if matrix.column_count <= 2**16 else np.uint32
    # Equally popular items are in tie-breaking order, so that later ones do not displace earlier ones from heaps.
    item_by_rank = np.argsort(-matrix.count_column_entries(), kind="stable").astype(np.int32)
    ranks = gather_values(invert_permutation(item_by_rank).astype(dtype), matrix.indices)
    order = argsort_within_rows(matrix.indptr, ranks)
    ranks, data = gather_values(ranks, order), gather_values(matrix.data, order)
    del order
    local_indices = np.arange(len(ranks), dtype=np.int32)
    local_indices -= matrix.repeat_per_row(matrix.indptr[:-1].astype(np.int32))
    local_indices = local_indices.astype(dtype)
    bounds, head_tile_count = _split_tiles(_estimate_products(ranks, local_indices, len(item_by_rank)), pairs_per_tile)
    tile_by_rank = np.repeat(np.arange(len(bounds) - 1, dtype=np.int32), np.diff(bounds))
    indptr, entry_indices = argsort_by_key(gather_values(tile_by_rank, ranks), len(bounds) - 1)
    return Tiles(item_by_rank, ranks, local_indices, data, bounds, head_tile_count, indptr, entry_indices)


def allocate_sums(tiles: Tiles, lanes: int) -> np.ndarray:
    """Return `lanes` float64 zeros for each pair of the largest tile."""
    return np.zeros(int((np.diff(tiles.rank_bounds) * tiles.rank_bounds[1:]).max(initial=0)) * lanes)


def _estimate_products(ranks: np.ndarray, local_indices: np.ndarray, item_count: int) -> np.ndarray:
    """Return the number of products in each rank's Gram row. It affects only speed, so a sample is enough."""
    stride = 1 + len(ranks) // _SAMPLE_SIZE
    return stride * np.bincount(ranks[::stride], local_indices[::stride], item_count)


def _split_tiles(product_counts: np.ndarray, pairs_per_tile: int) -> tuple[np.ndarray, int]:
    """Return `rank_bounds` and `head_tile_count`. The head ends where the cumulative saving from scanning peaks."""
    item_count = len(product_counts)
    tail_start = int(np.append(0, _PAIRS_PER_PRODUCT * product_counts - np.arange(item_count)).cumsum().argmax())
    is_bound, start = np.ones(item_count + 1, bool), 0
    # The largest `stop` for which (stop - start) * stop <= pairs_per_tile.
    while (stop := min(tail_start, (start + math.isqrt(start**2 + 4 * pairs_per_tile)) // 2)) > start + 1:
        is_bound[start + 1 : stop], start = False, stop
    return np.flatnonzero(is_bound), int(np.count_nonzero(is_bound[:tail_start]))


@inline
def get_row_offset(tiles: Tiles, tile: int, rank: int) -> int:
    """Return the index in its tile of the pair (rank, 0). The pair (rank, j) is at that index plus j."""
    return (rank - tiles.rank_bounds[tile]) * tiles.rank_bounds[tile + 1]


@inline
def get_paired_range(tiles: Tiles, index: int, full_rows: bool) -> tuple[int, int]:
    """Return the uint64 (start, stop) of the entries before entry_indices[index] in its row, or of the full row."""
    stop = np.int64(tiles.entry_indices[np.uint64(index)])
    start = stop - tiles.local_indices[np.uint64(stop)]
    if full_rows:
        stop += 1
        while stop < len(tiles.local_indices) and tiles.local_indices[stop] > 0:
            stop += 1
    return np.uint64(start), np.uint64(stop)  # type: ignore[return-value]


@inline
def _prefetch_row(tiles: Tiles, index: int) -> None:
    if index + _PREFETCH_DISTANCE < len(tiles.entry_indices):
        prefetch_entry(tiles.local_indices, tiles.entry_indices[np.uint64(index + _PREFETCH_DISTANCE)])
        stop = np.int64(tiles.entry_indices[np.uint64(index)])
        start = stop - tiles.local_indices[np.uint64(stop)]
        for entry in (start, start + 16, start + 32, stop):
            prefetch_entry(tiles.ranks, entry)
            prefetch_entry(tiles.data, entry)


@inline
def accumulate_tile(tiles: Tiles, tile: int, sums: np.ndarray, lanes: int, full_rows: bool) -> None:
    """Add to `sums` the pairs of a tile's items with lower ranks or, if `full_rows` (one-item tiles only), with all."""
    ranks, data = tiles.ranks, tiles.data
    for index in range(tiles.indptr[tile], tiles.indptr[tile + 1]):
        _prefetch_row(tiles, index + _PREFETCH_DISTANCE)
        x_entry, (start, stop) = np.uint64(tiles.entry_indices[index]), get_paired_range(tiles, index, full_rows)
        row_offset, x = get_row_offset(tiles, tile, ranks[x_entry]), np.float64(data[x_entry])
        if lanes == PRODUCT_LANES:
            add_scaled(sums[np.uint64(PRODUCT_LANES * row_offset) :], ranks, data, start, stop, x, True)
        else:
            for entry in range(start, stop):
                offset, y = MOMENT_LANES * (row_offset + ranks[entry]), np.float64(data[entry])
                add_pair(sums, offset + XY, x * y, 1.0)
                add_pair(sums, offset + X, x, y)
                add_pair(sums, offset + XX, x * x, y * y)


@inline
def clear_tile(tiles: Tiles, tile: int, sums: np.ndarray, lanes: int, full_rows: bool) -> None:
    """Zero the sums that `accumulate_tile` wrote when called with the same arguments."""
    if tile < tiles.head_tile_count and not full_rows:
        for offset in range(np.uint64(lanes * get_row_offset(tiles, tile, tiles.rank_bounds[tile + 1]))):
            sums[offset] = 0.0
        return
    for index in range(tiles.indptr[tile], tiles.indptr[tile + 1]):
        start, stop = get_paired_range(tiles, index, full_rows)
        while start + np.uint64(8) <= stop:
            for rank in load_eight(tiles.ranks, start):
                clear_pair(sums, lanes * rank, lanes)
            start += np.uint64(8)
        for entry in range(start, stop):
            clear_pair(sums, lanes * tiles.ranks[entry], lanes)


@inline
def clear_pair(sums: np.ndarray, offset: int, lanes: int) -> None:
    """Zero sums[offset:offset + lanes]."""
    sums[np.uint64(offset + XY)] = sums[np.uint64(offset + COUNT)] = 0.0
    if lanes == MOMENT_LANES:
        for lane in (X, Y, XX, YY):
            sums[np.uint64(offset + lane)] = 0.0
