"""Provisional neighbours for items that are newer than the build, from their users' histories and their texts."""

from typing import NamedTuple

import numpy as np

from recdb.common.ragged import compute_indptr, compute_local_indices
from recdb.compute.kernels.candidates import Neighbours
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.similarity import ridge
from recdb.compute.similarity.cold_start import add_content_neighbours
from recdb.compute.similarity.measures import normalise_product
from recdb.compute.similarity.methods import get_method
from recdb.settings import Settings


class BuiltItems(NamedTuple):
    """What the build knows of each item. The arrays are padded for newer items."""

    squared_norms: np.ndarray  # as in Model, padded with 0
    multipliers: np.ndarray | None  # as in Model, with NaN for an item without events; None if the build stored none
    ridge_weight: float  # the part of a multiplier that all items share


class ProvisionalNeighbours(NamedTuple):
    """One row for each new item."""

    neighbours: Neighbours
    incoming: CsrMatrix  # weight(other item -> new item)
    outgoing: CsrMatrix  # weight(new item -> other item)


def find_provisional_neighbours(
    likings: CsrMatrix, new_items: np.ndarray, built: BuiltItems, settings: Settings, k: int
) -> ProvisionalNeighbours:
    """Return up to `k` neighbours for each of `new_items`, which are columns of `likings`, whose rows are their users.

    Every method uses ridge's similarity here, because its damping suits items with few users. With so few, the penalty
    also outweighs the correlations between neighbours, so a regression can take one neighbour at a time.
    """
    likes = likings.filter_entries(likings.data > 0)
    squares = np.maximum(built.squared_norms, likes.compute_sums().column_squares)
    matrices = likes.to_scipy(), likes.replace_data(np.ones(len(likes.data))).to_scipy()
    gram, support = ((matrix[:, new_items].T @ matrix).tocsr().sorted_indices().tocoo() for matrix in matrices)
    items, others = new_items[gram.row], gram.col
    norm_products = np.sqrt(squares[items] * squares[others])
    similarity = normalise_product(gram.data, norm_products, ridge.DAMPING).astype(np.float32)

    order = np.lexsort((others, -similarity, gram.row))
    order = order[(others != items)[order]]
    order = order[compute_local_indices(np.bincount(gram.row[order], minlength=len(new_items))) < k]
    indptr = compute_indptr(np.bincount(gram.row[order], minlength=len(new_items)))
    lists = CsrMatrix(indptr, others[order].astype(np.int32), similarity[order], likings.column_count)
    neighbours = Neighbours(lists, support.data[order].astype(np.int32))
    if not get_method(settings.method).uses_regression:
        return ProvisionalNeighbours(neighbours, lists, lists)
    if built.multipliers is None:
        multipliers = ridge.compute_novelty(squares)  # G_jj approximates the user count.
    else:
        new_multipliers = built.ridge_weight * ridge.compute_novelty(likes.count_column_entries())
        multipliers = np.where(np.isnan(built.multipliers), new_multipliers, built.multipliers)
    incoming, outgoing = (
        lists.replace_data(ridge.estimate_weights(gram.data[order], squares[sources], settings) * multipliers[targets])
        for sources, targets in ((others[order], items[order]), (items[order], others[order]))
    )
    return ProvisionalNeighbours(ridge.shrink_similarities(neighbours, settings.shrinkage, 0)[0], incoming, outgoing)


def add_content(
    result: ProvisionalNeighbours, content: CsrMatrix, weights: CsrMatrix, user_counts: np.ndarray, k: int
) -> ProvisionalNeighbours:
    """Return `result` with the neighbours in `content`, and `weights` added in both directions, `k` at most."""
    sums = (one.add_matrix(weights) for one in (result.incoming, result.outgoing))
    incoming, outgoing = (one.take_entries(one.argsort_rows()).truncate_rows(k) for one in sums)
    return ProvisionalNeighbours(
        add_content_neighbours(result.neighbours, content, user_counts, k)[0], incoming, outgoing
    )
