"""Top-n ranking, shared by stored, refreshed and live lists.

score(user, i) = prior(i) + own score(i) + sum of weight(j -> i) * liking(j) over the items j in the user's history
"""

import threading
from typing import NamedTuple

import numpy as np

from recdb.common.ragged import select_row_entries
from recdb.compute.kernels import heaps
from recdb.compute.kernels.csr import CsrMatrix, create_empty_matrix, stack_rows
from recdb.compute.kernels.intrinsics import BLOCK_SIZE, compute_threshold_mask, count_trailing_zeros, prefetch_entry
from recdb.compute.kernels.jit import inline, kernel
from recdb.compute.kernels.unrolled import add_scaled, load_eight
from recdb.compute.scoring.attribution import attribute_by_incoming, attribute_by_outgoing, select_largest_parts
from recdb.compute.scoring.groups import find_best_variants, truncate_rows
from recdb.compute.scoring.histories import Histories

EXCLUDED, ELIGIBLE, UNAVAILABLE = range(3)
_MIN_SCORE = np.float32(1e-37)  # near the smallest normal float32
_ITEMS_PER_EDGE = 6  # Scanning this many scores costs about as much as traversing one edge again.
_EDGES_PER_REASON = 200  # Traversing this many edges again costs about as much as reading one item's incoming edges.
_VARIANT_EXPANSION = 3
_NO_EDGES, _NO_ITEMS = create_empty_matrix(0, 0), np.empty(0, np.int32)
_thread_state = threading.local()


class Prior(NamedTuple):
    """The part of a score that needs no history."""

    values: np.ndarray  # float32 per item; items beyond its end have 0
    top_items: np.ndarray  # int32: the items with a positive value, in descending order of it and then by index

    @classmethod
    def from_values(cls, values: np.ndarray) -> Prior:
        """Return the prior with these non-negative float32 values."""
        return cls(values, np.argsort(-values, kind="stable")[: np.count_nonzero(values)].astype(np.int32))


NO_PRIOR = Prior(np.empty(0, np.float32), _NO_ITEMS)


class WeightGraph(NamedTuple):
    """The ranking weights and the prior. A *source* is an item that occurs in a history."""

    outgoing: CsrMatrix  # sources by items
    source_items: np.ndarray  # int32, ascending: the item index of each source
    incoming: CsrMatrix = _NO_EDGES  # the transpose; optional, and speeds up attribution for long histories
    prior: Prior = NO_PRIOR

    @classmethod
    def from_weights(cls, outgoing: CsrMatrix, prior: Prior = NO_PRIOR) -> WeightGraph:
        """Return the graph in which every item is a source."""
        return cls(outgoing, np.arange(outgoing.row_count, dtype=np.int32), prior=prior)


class RankingRules(NamedTuple):
    """Which items a list may contain, and how many."""

    length: int  # the number of ELIGIBLE items in a full list
    states: np.ndarray  # uint8 per item: EXCLUDED, ELIGIBLE or UNAVAILABLE
    popular_items: np.ndarray = _NO_ITEMS  # int32, most popular first: the fallback for a short list
    max_unavailable: int = 0  # UNAVAILABLE items kept in addition to `length`, in case they become available
    with_reasons: bool = True
    groups: np.ndarray = _NO_ITEMS  # int32 per ELIGIBLE item, else -1; or empty, for no groups
    max_per_group: int = 1


class RankedLists(NamedTuple):
    """One list for each user."""

    scores: CsrMatrix  # users by items, each row in descending order. A fallback item has score 0.
    reasons: np.ndarray  # int32 per entry: see `select_largest_parts`; undefined without `with_reasons`


class _Scratch(NamedTuple):
    buffer: np.ndarray  # float64 per item, for scores or flags. Each stage resets it to zero.
    scores: np.ndarray  # float32 per candidate of one user
    candidates: np.ndarray  # int32: their items; unused if every item is a candidate
    keys: np.ndarray  # int64: the heap of ELIGIBLE items, then the heap of UNAVAILABLE ones
    items: np.ndarray  # int32: the payloads of `keys`
    maxima: np.ndarray  # float64: the largest contribution to each entry of one list


def rank_items(histories: Histories, graph: WeightGraph, rules: RankingRules) -> RankedLists:
    """Return a list for each row of `histories`, whose columns are the sources of `graph`."""
    if len(rules.groups):
        return _rank_variants(histories, graph, rules, _VARIANT_EXPANSION * rules.length)
    item_count, user_count = len(rules.states), histories.likings.row_count
    if not 1 <= rules.length <= item_count:
        rules = rules._replace(length=max(1, min(rules.length, item_count)))
    capacity = rules.length + rules.max_unavailable
    indptr, size = np.zeros(user_count + 1, np.int64), user_count * capacity
    items, scores, reasons = np.empty(size, np.int32), np.empty(size, np.float32), np.empty(size, np.int32)
    output = RankedLists(CsrMatrix(indptr, items, scores, item_count), reasons)
    end = _rank_rows(histories, graph, rules, _get_scratch(item_count, capacity), output)
    return RankedLists(CsrMatrix(indptr, items[:end], scores[:end], item_count), reasons[:end])


def _rank_variants(histories: Histories, graph: WeightGraph, rules: RankingRules, depth: int) -> RankedLists:
    """Rank `depth` items and keep the best variants. The rows that this leaves short are ranked again, deeper."""
    lists, reasons = rank_items(histories, graph, rules._replace(length=depth, groups=_NO_ITEMS))
    is_best = find_best_variants(lists, rules.groups, rules.max_per_group)
    is_within, lengths = truncate_rows(lists, is_best & (rules.states[lists.indices] == ELIGIBLE), rules.length)
    is_short = (lengths < rules.length) & (lists.count_row_entries() >= depth)
    is_kept = is_best & is_within & ~lists.repeat_per_row(is_short)
    lists, reasons = lists.filter_entries(is_kept), reasons[is_kept]
    if not is_short.any():
        return RankedLists(lists, reasons)
    deeper = _rank_variants(histories.take_rows(np.flatnonzero(is_short)), graph, rules, _VARIANT_EXPANSION * depth)
    lists = stack_rows([lists, deeper.scores], lists.column_count)
    rows = np.where(is_short, len(is_short) + np.cumsum(is_short) - 1, np.arange(len(is_short)))
    return RankedLists(
        lists.take_rows(rows), np.append(reasons, deeper.reasons)[select_row_entries(lists.indptr, rows)[1]]
    )


def _get_scratch(item_count: int, capacity: int) -> _Scratch:
    """Each thread reuses its buffers: with many items, zeroing new ones takes longer than ranking one basket."""
    if getattr(_thread_state, "shape", None) != (item_count, capacity):
        size = 3 * item_count + BLOCK_SIZE  # An item can be a candidate by the prior, by the history and by an edge.
        candidates = np.empty(size, np.float32), np.empty(size, np.int32)
        per_entry = np.empty(capacity, np.int64), np.empty(capacity, np.int32), np.empty(capacity)
        _thread_state.scratch = _Scratch(np.zeros(item_count), *candidates, *per_entry)
        _thread_state.shape = item_count, capacity
    return _thread_state.scratch


@kernel
def _rank_rows(
    users: Histories, graph: WeightGraph, rules: RankingRules, scratch: _Scratch, output: RankedLists
) -> int:
    """Fill `output`, and return its entry count."""
    (lists, reasons), histories, end = output, users.likings, np.int64(0)
    for user in range(len(histories.indptr) - 1):
        start, stop = histories.indptr[user], histories.indptr[user + 1]
        edge_count = _accumulate_scores(histories, start, stop, graph.outgoing, scratch.buffer)
        has_dislikes = _add_own_scores(users, user, graph.source_items, scratch.buffer)
        is_dense = _ITEMS_PER_EDGE * edge_count > len(scratch.buffer)
        count = _gather_dense(graph.prior, scratch) if is_dense else _gather_sparse(users, user, graph, rules, scratch)
        _select_top(count, is_dense, rules, scratch)
        if scratch.keys[0] == heaps.EMPTY:
            _pad_list(users, user, graph.source_items, count * has_dislikes, is_dense, rules, scratch)
        lists.indptr[user + 1] = end = _write_list(rules, scratch, lists, end)

        if not rules.with_reasons:
            continue
        if len(graph.incoming.indices) and edge_count > _EDGES_PER_REASON * rules.length:
            attribute_by_incoming(histories, user, lists, graph.incoming, scratch.buffer, reasons)
        else:
            attribute_by_outgoing(histories, user, lists, graph.outgoing, scratch.buffer, scratch.maxima, reasons)
        select_largest_parts(users, user, lists, graph.source_items, graph.prior.values, scratch.buffer, reasons)
    return end  # type: ignore[return-value]


@inline
def _accumulate_scores(histories: CsrMatrix, start: int, stop: int, outgoing: CsrMatrix, scores: np.ndarray) -> int:
    """Add the contributions of the history entries in range(start, stop), and return the number of edges traversed."""
    edge_count, sources = 0, histories.indices
    for entry in range(start, stop):
        prefetch_entry(outgoing.indptr, sources[min(entry + 8, len(sources) - 1)])
        next_edge = outgoing.indptr[sources[min(entry + 2, len(sources) - 1)]]
        for edge in (next_edge, next_edge + 16, next_edge + 32):
            prefetch_entry(outgoing.indices, edge)
            prefetch_entry(outgoing.data, edge)
        liking = np.float64(histories.data[entry])
        if liking != 0:
            edge_start, edge_stop = outgoing.indptr[sources[entry]], outgoing.indptr[sources[entry] + 1]
            add_scaled(scores, outgoing.indices, outgoing.data, edge_start, edge_stop, liking, False)
            edge_count += edge_stop - edge_start
    return edge_count


@inline
def _add_own_scores(users: Histories, user: int, source_items: np.ndarray, scores: np.ndarray) -> bool:
    """Add the own-item terms, which are minus infinity for hidden items. Return whether any liking is negative."""
    has_dislikes = False
    for entry in range(users.likings.indptr[user], users.likings.indptr[user + 1]):
        own_score = -np.inf if users.is_hidden[entry] else np.float64(users.own_scores[entry])
        scores[source_items[users.likings.indices[entry]]] += own_score
        has_dislikes |= users.likings.data[entry] < 0
    return has_dislikes


@inline
def _gather_dense(prior: Prior, scratch: _Scratch) -> int:
    """Move every item's score from `buffer` to `scores`, adding its prior, and return the candidate count."""
    buffer, scores = scratch.buffer, scratch.scores
    for item in range(np.uint64(len(prior.values))):
        scores[item], buffer[item] = buffer[item] + prior.values[item], 0
    for item in range(np.uint64(len(prior.values)), np.uint64(len(buffer))):
        scores[item], buffer[item] = buffer[item], 0
    return len(buffer)


@inline
def _gather_sparse(users: Histories, user: int, graph: WeightGraph, rules: RankingRules, scratch: _Scratch) -> int:
    """Like `_gather_dense`, for only the items that can be in the list. A repeated item gets score 0."""
    histories, outgoing, priors = users.likings, graph.outgoing, graph.prior.values
    count = _gather_top_priors(graph.prior, rules, scratch)
    for entry in range(histories.indptr[user], histories.indptr[user + 1]):
        source = histories.indices[entry]
        count = _append_candidate(graph.source_items[source], count, priors, scratch)
        if histories.data[entry] != 0:
            edge, end = np.uint64(outgoing.indptr[source]), np.uint64(outgoing.indptr[source + 1])
            while edge + np.uint64(8) <= end:
                for item in load_eight(outgoing.indices, edge):
                    count = _append_candidate(item, count, priors, scratch)
                edge += np.uint64(8)
            for remaining in range(edge, end):
                count = _append_candidate(outgoing.indices[remaining], count, priors, scratch)
    return count


@inline
def _gather_top_priors(prior: Prior, rules: RankingRules, scratch: _Scratch) -> int:
    """Start the candidates with enough of the best items whose score is their prior alone to fill the list."""
    count, eligible_count = np.int64(0), 0
    for rank in range(len(prior.top_items)):
        item = prior.top_items[rank]
        if scratch.buffer[item] == 0 and rules.states[item] != EXCLUDED:
            scratch.scores[count], scratch.candidates[count] = prior.values[item], item
            count, eligible_count = count + 1, eligible_count + (rules.states[item] == ELIGIBLE)
            if eligible_count == rules.length:
                break
    return count  # type: ignore[return-value]


@inline
def _append_candidate(item: int, count: int, priors: np.ndarray, scratch: _Scratch) -> int:
    index = np.uint64(item)
    score, prior = scratch.buffer[index], priors[index] if item < len(priors) else np.float32(0)
    scratch.scores[np.uint64(count)], scratch.candidates[np.uint64(count)] = score + prior * (score != 0), item
    scratch.buffer[index] = 0
    return count + 1


@inline
def _select_top(count: int, is_dense: bool, rules: RankingRules, scratch: _Scratch) -> None:
    """Fill the heaps with the best of the `count` candidates that have a positive score."""
    scores = scratch.scores
    threshold = max(heaps.estimate_threshold(scores, count, rules.length), _MIN_SCORE)
    while True:
        for node in range(len(scratch.keys)):
            scratch.keys[node], scratch.items[node] = heaps.EMPTY, 0
        for start in range(0, count, BLOCK_SIZE):
            mask = compute_threshold_mask(scores, start, count, threshold)
            while mask:
                index, mask = start + count_trailing_zeros(mask), mask & (mask - 1)
                item = index if is_dense else np.int64(scratch.candidates[np.uint64(index)])
                _push_item(item, heaps.pack_key(scores[np.uint64(index)], item), rules, scratch)
                threshold = threshold if scratch.keys[0] == heaps.EMPTY else heaps.unpack_score(scratch.keys[0])
        if scratch.keys[0] != heaps.EMPTY or threshold == _MIN_SCORE:
            return
        threshold = _MIN_SCORE  # The estimate counted items that are not ELIGIBLE.


@inline
def _pad_list(
    users: Histories,
    user: int,
    source_items: np.ndarray,
    count: int,
    is_dense: bool,
    rules: RankingRules,
    scratch: _Scratch,
) -> None:
    """Add popular items with score 0, and after them those of the first `count` candidates with a negative score."""
    _flag_used_items(users, user, source_items, scratch, 1.0)
    _flag_negative_candidates(count, is_dense, scratch, 1.0)
    for rank in range(len(rules.popular_items)):
        if scratch.keys[0] != heaps.EMPTY:
            break
        if not scratch.buffer[rules.popular_items[rank]]:
            _push_item(np.int64(rules.popular_items[rank]), heaps.pack_key(np.float32(0), rank), rules, scratch)
    _flag_used_items(users, user, source_items, scratch, 0.0)
    _flag_negative_candidates(count, is_dense, scratch, 0.0)
    for index in range(count):
        if -np.inf < scratch.scores[index] < 0:
            item = index if is_dense else np.int64(scratch.candidates[index])
            _push_item(item, heaps.pack_key(scratch.scores[index], item), rules, scratch)


@inline
def _flag_negative_candidates(count: int, is_dense: bool, scratch: _Scratch, flag: float) -> None:
    for index in range(count):
        if scratch.scores[index] < 0:
            scratch.buffer[index if is_dense else np.int64(scratch.candidates[index])] = flag


@inline
def _flag_used_items(users: Histories, user: int, source_items: np.ndarray, scratch: _Scratch, flag: float) -> None:
    for entry in range(users.likings.indptr[user], users.likings.indptr[user + 1]):
        if users.is_hidden[entry]:
            scratch.buffer[source_items[users.likings.indices[entry]]] = flag
    for node in range(len(scratch.keys)):
        if scratch.keys[node] != heaps.EMPTY:
            scratch.buffer[scratch.items[node]] = flag


@inline
def _push_item(item: int, key: int, rules: RankingRules, scratch: _Scratch) -> None:
    state = rules.states[np.uint64(item)]
    root, size = (0, rules.length) if state == ELIGIBLE else (rules.length, rules.max_unavailable)
    if state != EXCLUDED and size > 0 and key > scratch.keys[np.uint64(root)]:
        heaps.push_key(scratch.keys, scratch.items, root, size, key, item)


@inline
def _write_list(rules: RankingRules, scratch: _Scratch, lists: CsrMatrix, end: int) -> int:
    """Merge the two heaps into `lists` from index `end`, until `length` items are ELIGIBLE. Return the new end."""
    keys, eligible, unavailable = scratch.keys, 0, rules.length
    for root, size in ((eligible, rules.length), (unavailable, rules.max_unavailable)):
        heaps.sort_heap(keys, scratch.items, root, size)
    while eligible < rules.length:
        if unavailable < len(keys) and keys[unavailable] > keys[eligible]:
            index, unavailable = unavailable, unavailable + 1
        elif keys[eligible] != heaps.EMPTY:
            index, eligible = eligible, eligible + 1
        else:
            break
        lists.indices[end], lists.data[end] = scratch.items[index], heaps.unpack_score(keys[index])
        end += 1
    return end
