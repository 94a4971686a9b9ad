"""The few items of each validation query whose order the fit optimises."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.common.ragged import compute_local_indices, split_batches
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.jit import kernel
from recdb.compute.scoring.batches import rank_histories
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.ranking import ELIGIBLE, EXCLUDED, RankingRules, WeightGraph

_IDEAL_DCG = np.cumsum(1 / np.log2(np.arange(2, 12)))
_ENTRIES_PER_TASK = 100_000


class Candidates(NamedTuple):
    """A rectangular table, with a row for each query that has a target among its candidates."""

    queries: np.ndarray  # the index of each row's query
    items: np.ndarray  # int32, ascending within a row and then padded with -1
    is_target: np.ndarray
    query_weights: np.ndarray  # the inverse of the ideal DCG@10


def rank_candidates(
    histories: Histories, graph: WeightGraph, is_known: np.ndarray, count: int, executor: Executor
) -> CsrMatrix:
    """Return each history's top `count` items with a positive score, among those in the mask `is_known`."""
    rules = RankingRules(count, np.where(is_known, ELIGIBLE, EXCLUDED).astype(np.uint8), with_reasons=False)
    lists = rank_histories(histories, graph, rules, executor)
    return lists.filter_entries(lists.data > 0)


def collect_candidates(targets: CsrMatrix, *rankings: CsrMatrix) -> Candidates:
    """Return the union of `rankings`. Each, like `targets`, has one row per query."""
    keys = np.unique(np.concatenate([ranking.ravel_indices() for ranking in rankings]))
    (rows, items), is_target = np.divmod(keys, targets.column_count), np.isin(keys, targets.ravel_indices())
    lengths, queries = np.bincount(rows, minlength=targets.row_count), np.unique(rows[is_target])
    shape, cells = (len(lengths), lengths.max(initial=0)), (rows, compute_local_indices(lengths))
    item_table, target_table = np.full(shape, -1, np.int32), np.zeros(shape, bool)
    item_table[cells], target_table[cells] = items, is_target
    ideal_dcg = _IDEAL_DCG[np.minimum(targets.count_row_entries()[queries], len(_IDEAL_DCG)) - 1]
    return Candidates(queries, item_table[queries], target_table[queries], 1 / ideal_dcg)


def score_candidates(
    candidates: Candidates, histories: CsrMatrix, inputs: np.ndarray, weights: CsrMatrix, executor: Executor
) -> np.ndarray:
    """Return the sums of input * weight(history item -> candidate), as float32 of shape (rows, inputs, columns).

    `inputs` has the shape (inputs, entries of `histories`), and `weights` is a source-by-target matrix.
    """
    handle, inputs = executor.broadcast(weights), np.ascontiguousarray(inputs.T, np.float32)

    def create_call(start: int, stop: int) -> tuple[object, ...]:
        first, last = candidates.queries[start], candidates.queries[stop - 1]
        entries, rows = slice(*histories.indptr[[first, last + 1]]), candidates.queries[start:stop] - first
        return rows, candidates.items[start:stop], histories.slice_rows(first, last + 1), inputs[entries], handle

    batches = split_batches(histories.count_row_entries()[candidates.queries], _ENTRIES_PER_TASK)
    return np.concatenate(list(executor.map(_score_batch, (create_call(*span) for span in batches))))


def _score_batch(
    rows: np.ndarray, items: np.ndarray, histories: CsrMatrix, inputs: np.ndarray, weights: CsrMatrix
) -> np.ndarray:
    sums = np.zeros((len(items), inputs.shape[1], items.shape[1]), np.float32)
    _sum_edges(rows, items, histories, inputs, weights, np.full(weights.column_count + 1, -1, np.int16), sums)
    return sums


@kernel
def _sum_edges(
    rows: np.ndarray,
    items: np.ndarray,
    histories: CsrMatrix,
    inputs: np.ndarray,
    weights: CsrMatrix,
    column_by_item: np.ndarray,  # Its last element absorbs the padding.
    sums: np.ndarray,
) -> None:
    for row in range(len(rows)):
        for column in range(items.shape[1]):
            column_by_item[items[row, column]] = column
        for entry in range(histories.indptr[rows[row]], histories.indptr[rows[row] + 1]):
            source = histories.indices[entry]
            for edge in range(np.uint64(weights.indptr[source]), np.uint64(weights.indptr[source + 1])):
                match = column_by_item[np.uint32(weights.indices[edge])]
                if match >= 0:
                    for feature in range(inputs.shape[1]):
                        sums[row, feature, match] = (
                            sums[row, feature, match] + inputs[entry, feature] * weights.data[edge]
                        )
        for column in range(items.shape[1]):
            column_by_item[items[row, column]] = -1
