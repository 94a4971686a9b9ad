"""Weights between items that follow each other closely in users' histories. docs/methods.md has the formula."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.common.ragged import split_batches
from recdb.compute.kernels.candidates import CandidateHeaps, push_candidate
from recdb.compute.kernels.csr import CsrMatrix, stack_rows
from recdb.compute.kernels.jit import inline, kernel
from recdb.compute.kernels.sorting import argsort_by_key

WINDOW, LAG_DECAY, BACKWARD_WEIGHT, DAMPING = 20, 0.8, 0.5, 5.0
TRANSITIONS_PER_ITEM = 100
_WEIGHT_BY_LAG = LAG_DECAY ** np.arange(-1.0, WINDOW)
_POSITIONS_PER_TASK = 200_000


class _Sequences(NamedTuple):
    """Every user's items in order. A *position* indexes the first three arrays."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    indptr: np.ndarray  # positions[indptr[i]:indptr[i + 1]] are those of item i
    positions: np.ndarray
    row_sums: np.ndarray  # float64 per item, of the matrix before it is normalised
    column_sums: np.ndarray


def compute_transitions(
    users: np.ndarray, items: np.ndarray, times: np.ndarray, item_count: int, executor: Executor
) -> CsrMatrix:
    """Return the strongest transitions from each item, as a source-by-target matrix.

    The parallel arrays (int32, int32, int64) have one element per pair, sorted by user and item.
    """
    order = np.lexsort((times, users))
    by_item = argsort_by_key(items[order], item_count)
    sequences = _Sequences(users[order], items[order], times[order], *by_item, *np.zeros((2, item_count)))
    _sum_transitions(sequences)
    handle, costs = executor.broadcast(sequences), np.diff(sequences.indptr) + 10
    calls = ((handle, start, stop) for start, stop in split_batches(costs, _POSITIONS_PER_TASK))
    return stack_rows(list(executor.map(_select_batch, calls)), item_count)


def _select_batch(sequences: _Sequences, start: int, stop: int) -> CsrMatrix:
    top, item_count = CandidateHeaps.allocate(stop - start, TRANSITIONS_PER_ITEM), len(sequences.row_sums)
    _push_transitions(sequences, start, np.zeros(item_count), np.empty(item_count, np.int32), top)
    return top.to_neighbours(np.arange(stop - start, dtype=np.int32)).similarity


@inline
def _get_window(sequences: _Sequences, position: int) -> tuple[int, int]:
    """Return the (start, stop) of the same user's positions within WINDOW of `position`."""
    users, start, stop = sequences.users, position, position + 1
    while start > max(position - WINDOW, 0) and users[start - 1] == users[position]:
        start -= 1
    while stop < min(position + WINDOW + 1, len(users)) and users[stop] == users[position]:
        stop += 1
    return start, stop


@inline
def _weigh_transition(times: np.ndarray, source: int, target: int) -> float:
    direction = 1.0 if target > source else BACKWARD_WEIGHT
    if times[source] == times[target]:
        direction = (1 + BACKWARD_WEIGHT) / 2
    return direction * _WEIGHT_BY_LAG[abs(target - source)] if source != target else 0.0


@kernel
def _sum_transitions(sequences: _Sequences) -> None:
    for source in range(len(sequences.items)):
        for target in range(*_get_window(sequences, source)):
            weight = _weigh_transition(sequences.times, source, target)
            sequences.row_sums[sequences.items[source]] += weight
            sequences.column_sums[sequences.items[target]] += weight


@kernel
def _push_transitions(
    sequences: _Sequences, first_item: int, sums: np.ndarray, touched: np.ndarray, top: CandidateHeaps
) -> None:
    for heap in range(len(top.min_keys)):
        item, touched_count = first_item + heap, 0
        for index in range(sequences.indptr[item], sequences.indptr[item + 1]):
            source = np.int64(sequences.positions[index])
            for target in range(*_get_window(sequences, source)):
                other = sequences.items[target]
                if sums[other] == 0 and target != source:
                    touched[touched_count], touched_count = other, touched_count + 1
                sums[other] += _weigh_transition(sequences.times, source, target)
        for other in touched[:touched_count]:
            norm = np.sqrt(sequences.row_sums[item] * sequences.column_sums[other]) + DAMPING
            push_candidate(top, heap, np.int64(other), np.float32(sums[other] / norm), np.int64(0))
            sums[other] = 0
