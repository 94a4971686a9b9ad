"""For each recommended item, what contributes most to its score.

The first two functions write the same source indices, or NO_ITEM, to `reasons`, which is parallel to the entries of
`lists`. Ties go to the lower index. `buffer` (float64 per item) is all zeros before and after a call.
"""

import numpy as np

from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.jit import inline
from recdb.compute.scoring.histories import Histories

NO_ITEM = -1


@inline
def attribute_by_incoming(
    histories: CsrMatrix, user: int, lists: CsrMatrix, incoming: CsrMatrix, buffer: np.ndarray, reasons: np.ndarray
) -> None:
    """Scan the edges into each recommended item. This is faster if the history has many more edges than the list."""
    history = range(histories.indptr[user], histories.indptr[user + 1])
    for entry in history:
        buffer[histories.indices[entry]] = histories.data[entry]
    for entry in range(lists.indptr[user], lists.indptr[user + 1]):
        maximum, best_source, item = 0.0, NO_ITEM, lists.indices[entry]
        for edge in range(np.uint64(incoming.indptr[item]), np.uint64(incoming.indptr[item + 1])):
            source = incoming.indices[edge]
            contribution = buffer[np.uint64(source)] * incoming.data[edge]
            if contribution > maximum or (contribution == maximum and source < best_source):
                maximum, best_source = contribution, source
        reasons[entry] = best_source
    for entry in history:
        buffer[histories.indices[entry]] = 0


@inline
def attribute_by_outgoing(
    histories: CsrMatrix,
    user: int,
    lists: CsrMatrix,
    outgoing: CsrMatrix,
    buffer: np.ndarray,
    maxima: np.ndarray,
    reasons: np.ndarray,
) -> None:
    """Scan the edges out of each source. `maxima` is float64 scratch space for one list."""
    start, stop = lists.indptr[user], lists.indptr[user + 1]
    for entry in range(start, stop):
        buffer[lists.indices[entry]], maxima[entry - start], reasons[entry] = entry - start + 1, 0, NO_ITEM
    for entry in range(histories.indptr[user], histories.indptr[user + 1]):
        source, liking = histories.indices[entry], np.float64(histories.data[entry])
        for edge in range(np.uint64(outgoing.indptr[source]), np.uint64(outgoing.indptr[source + 1])):
            rank = buffer[np.uint64(outgoing.indices[edge])]
            if rank > 0:
                index, contribution = np.int64(rank) - 1, liking * outgoing.data[edge]
                if contribution > maxima[np.uint64(index)]:
                    maxima[np.uint64(index)], reasons[np.uint64(start + index)] = contribution, source
    for entry in range(start, stop):
        buffer[lists.indices[entry]] = 0


@inline
def select_largest_parts(
    users: Histories,
    user: int,
    lists: CsrMatrix,
    source_items: np.ndarray,
    priors: np.ndarray,
    buffer: np.ndarray,
    reasons: np.ndarray,
) -> None:
    """Replace each source in `reasons` by the item that stands for the largest of the score's three parts.

    That is the listed item itself for the own-item term, the source's item for the sum over the history, and NO_ITEM
    for the prior or a score that is not positive.
    """
    history = range(users.likings.indptr[user], users.likings.indptr[user + 1])
    for entry in history:
        buffer[source_items[users.likings.indices[entry]]] = users.own_scores[entry]
    for entry in range(lists.indptr[user], lists.indptr[user + 1]):
        item, score, source = lists.indices[entry], lists.data[entry], reasons[entry]
        own_score, prior = buffer[item], priors[item] if item < len(priors) else 0.0
        neighbour_score = score - own_score - prior
        if score > 0 and own_score > max(neighbour_score, prior):
            reasons[entry] = item
        elif score > 0 and source != NO_ITEM and neighbour_score > prior:
            reasons[entry] = source_items[source]
        else:
            reasons[entry] = NO_ITEM
    for entry in history:
        buffer[source_items[users.likings.indices[entry]]] = 0
