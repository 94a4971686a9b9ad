"""For each item i with neighbours N, the solution w of (G[N, N] + diag(penalty[N])) w = G[N, i].

G = X'X is never held whole. A second pass over the tiles copies the lower triangles that a batch of items needs, with
one task for each stripe (every n-th tile).
"""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.common.ragged import compute_indptr, compute_local_indices, invert_permutation, split_batches
from recdb.compute.kernels import gram
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.intrinsics import prefetch_entry
from recdb.compute.kernels.jit import inline, inline_fastmath, kernel
from recdb.compute.kernels.sorting import argsort_by_key
from recdb.compute.similarity.neighbours import TileIndex

_ENTRIES_PER_BATCH = 2**26  # float32 entries of G held at once
_ENTRIES_PER_TASK = 2**22

type _Arrays = tuple[np.ndarray, ...]


class _Systems(NamedTuple):
    """The members of each item's linear system: itself and its neighbours. Member p needs G with members 0 to p - 1."""

    indptr: np.ndarray  # int64 per item
    ranks: np.ndarray  # int32 per member: its popularity rank, ascending within a system
    list_indices: np.ndarray  # int32 per member: its index in the item's neighbour list, or -1 for the item itself


def solve_regressions(
    index: TileIndex, neighbours: CsrMatrix, diagonal: np.ndarray, executor: Executor, budget: int = _ENTRIES_PER_BATCH
) -> np.ndarray:
    """Return a float32 weight for each entry of the item-item matrix `neighbours`.

    `diagonal` is G_jj + penalty_j for each item (float64). About `budget` entries of G are in memory at a time.
    """
    rank_by_item, tile_sizes = invert_permutation(index.tiles.item_by_rank), np.diff(index.tiles.rank_bounds)
    stripe_by_rank = np.repeat(np.arange(len(tile_sizes), dtype=np.int32) % executor.worker_count, tile_sizes)
    per_rank, lengths = (stripe_by_rank, diagonal[index.tiles.item_by_rank]), neighbours.count_row_entries()
    costs = 64 + lengths * (lengths + 1) // 2  # The 64 keeps a batch below 2**21 items.
    weights = [np.empty(0, np.float32)]
    for start, stop in split_batches(costs, budget):
        systems = _create_systems(neighbours.slice_rows(start, stop), rank_by_item, start)
        calls = ((index.handle, systems, stripe_by_rank, stripe) for stripe in range(executor.worker_count))
        stripes = list(executor.map(_copy_stripe, calls))
        tasks = split_batches(costs[start:stop], _ENTRIES_PER_TASK)
        weights += executor.map(_solve_batch, ((*_slice_systems(systems, stripes, *task), per_rank) for task in tasks))
        del stripes
    return np.concatenate(weights)


def _create_systems(neighbours: CsrMatrix, rank_by_item: np.ndarray, first_item: int) -> _Systems:
    # One sort of (item, rank, list index + 1), packed into 21, 31 and 11 bits of an integer.
    item_bits, lengths = np.arange(neighbours.row_count) << 42, neighbours.count_row_entries()
    item_keys = item_bits | (rank_by_item[first_item : first_item + len(lengths)].astype(np.int64) << 11)
    neighbour_keys = neighbours.repeat_per_row(item_bits) | (rank_by_item[neighbours.indices].astype(np.int64) << 11)
    keys = np.sort(np.concatenate([item_keys, neighbour_keys | (compute_local_indices(lengths) + 1)]))
    ranks, list_indices = (keys >> 11 & 2**31 - 1).astype(np.int32), (keys & 2**11 - 1).astype(np.int32) - 1
    return _Systems(compute_indptr(lengths + 1), ranks, list_indices)


def _slice_systems(systems: _Systems, stripes: list[_Arrays], start: int, stop: int) -> tuple[_Systems, *_Arrays]:
    """Return the systems in range(start, stop), their entries of G, and each stripe's offset in those entries."""
    indptr, span = systems.indptr[start : stop + 1], slice(systems.indptr[start], systems.indptr[stop])
    chunks = [entries[offsets[start] : offsets[stop]] for offsets, entries in stripes]
    sliced = _Systems(indptr - indptr[0], systems.ranks[span], systems.list_indices[span])
    return sliced, np.concatenate(chunks), compute_indptr(np.array([len(chunk) for chunk in chunks]))


def _copy_stripe(tiles: gram.Tiles, systems: _Systems, stripe_by_rank: np.ndarray, stripe: int) -> _Arrays:
    """Return each system's offset, and the entries of G that the members in `stripe` need, in member order."""
    counts = np.where(stripe_by_rank[systems.ranks] == stripe, compute_local_indices(np.diff(systems.indptr)), 0)
    offsets, members = compute_indptr(counts), np.flatnonzero(counts)
    indptr, order = argsort_by_key(systems.ranks[members], len(tiles.item_by_rank))
    entries, sums = np.empty(offsets[-1], np.float32), gram.allocate_sums(tiles, gram.PRODUCT_LANES)
    _copy_entries(tiles, sums, systems.ranks, (indptr, members[order], offsets), entries)
    return offsets[systems.indptr], entries


@kernel
def _copy_entries(tiles: gram.Tiles, sums: np.ndarray, ranks: np.ndarray, plan: _Arrays, entries: np.ndarray) -> None:
    """In `plan`, members[indptr[r]:indptr[r + 1]] have rank r, and member m's output starts at offsets[m]."""
    (indptr, members, offsets), lanes = plan, np.int64(gram.PRODUCT_LANES)
    for tile in range(len(tiles.rank_bounds) - 1):
        start, stop = tiles.rank_bounds[tile], tiles.rank_bounds[tile + 1]
        if indptr[start] == indptr[stop]:
            continue
        gram.accumulate_tile(tiles, tile, sums, lanes, False)
        for rank in range(start, stop):
            row_offset = gram.get_row_offset(tiles, tile, rank)
            for index in range(indptr[rank], indptr[rank + 1]):
                _prefetch_member(ranks, members, offsets, entries, index)
                member = members[index]
                offset, count = offsets[member], offsets[member + 1] - offsets[member]
                for column in range(count):
                    other_rank = ranks[np.uint64(member - count + column)]
                    entries[np.uint64(offset + column)] = sums[np.uint64(lanes * (row_offset + other_rank))]
        gram.clear_tile(tiles, tile, sums, lanes, False)


@inline
def _prefetch_member(ranks: np.ndarray, members: np.ndarray, offsets: np.ndarray, entries: np.ndarray, i: int) -> None:
    """`members` is in rank order, so consecutive ones are far apart in the other arrays."""
    prefetch_entry(offsets, members[min(i + 12, len(members) - 1)])
    member = members[min(i + 4, len(members) - 1)]
    for distance in (0, 16, 32):
        prefetch_entry(ranks, member - distance)
        prefetch_entry(entries, offsets[member] + distance)


def _solve_batch(systems: _Systems, entries: np.ndarray, offsets: np.ndarray, per_rank: _Arrays) -> np.ndarray:
    """Return the weights of the result of `_slice_systems`, in the order of the neighbour lists."""
    max_size = int(np.diff(systems.indptr).max())
    weights = np.empty(len(systems.ranks) - len(systems.indptr) + 1, np.float32)
    _solve_systems(systems, (entries, offsets.copy(), *per_rank), np.zeros((max_size, max_size)), weights)
    return weights


@kernel
def _solve_systems(systems: _Systems, inputs: _Arrays, matrix: np.ndarray, weights: np.ndarray) -> None:
    entries, cursors, stripe_by_rank, diagonal = inputs
    # The neighbours fill the first `size` rows of `matrix`, and G[N, i] the next. Member `target` is the item itself.
    for item in range(len(systems.indptr) - 1):
        start = systems.indptr[item]
        size, target = systems.indptr[item + 1] - start - 1, 0
        while systems.list_indices[start + target] >= 0:
            target += 1
        for p in range(size + 1):
            rank = systems.ranks[start + p]
            cursor, row = cursors[stripe_by_rank[rank]], size if p == target else p - (p > target)
            cursors[stripe_by_rank[rank]] += p
            for q in range(min(p, target)):
                matrix[np.uint64(row), np.uint64(q)] = entries[np.uint64(cursor + q)]
            for q in range(target + 1, p):
                matrix[np.uint64(row), np.uint64(q - 1)] = entries[np.uint64(cursor + q)]
            if p > target:
                matrix[size, row] = entries[cursor + target]
            matrix[row, row] = diagonal[rank]
        _solve_cholesky(matrix, size)
        for p in range(size + 1):
            if p != target:
                weights[start - item + systems.list_indices[start + p]] = matrix[size, p - (p > target)]


@inline
def _solve_cholesky(matrix: np.ndarray, size: int) -> None:
    """Solve A w = b in place, with A's lower triangle in the first `size` rows and b, then w, in the next."""
    for column in range(size):
        # The lower bound keeps rounding error in G from making the pivot negative when the penalty is tiny.
        pivot = max(matrix[column, column] - _dot_rows(matrix, column, column, column), 1e-7 * matrix[column, column])
        matrix[column, column] = inverse = 1 / np.sqrt(pivot)
        for row in range(column + 1, size + 1):
            index = np.uint64(row), np.uint64(column)
            matrix[index] = (matrix[index] - _dot_rows(matrix, row, column, column)) * inverse
    for row in range(size - 1, -1, -1):
        matrix[size, row] = weight = matrix[size, row] * matrix[row, row]
        for column in range(np.uint64(row)):
            matrix[size, column] -= weight * matrix[row, column]


@inline_fastmath
def _dot_rows(matrix: np.ndarray, a: int, b: int, length: int) -> float:
    total = 0.0
    for column in range(np.uint64(length)):
        total += matrix[np.uint64(a), column] * matrix[np.uint64(b), column]
    return total
