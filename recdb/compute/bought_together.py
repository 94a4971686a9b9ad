"""The items that complete an order. docs/methods.md has the rationale.

score(j -> i) = demotion(j, i) * boost(i) * sum of weight * term(j, i)

A cart's score is the plain sum of its items' scores, so the prior is a term of each pair.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.common.ragged import compute_indptr, compute_local_indices, select_row_entries, split_batches
from recdb.compute.blend.candidates import collect_candidates, rank_candidates, score_candidates
from recdb.compute.blend.loss import Coefficient, minimise_loss
from recdb.compute.blend.mixture import MIN_QUERY_COUNT
from recdb.compute.blend.timeline import create_timeline
from recdb.compute.blend.validation_set import VALIDATION_FRACTION
from recdb.compute.interactions import Interactions
from recdb.compute.kernels.candidates import Neighbours
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.kernels.sorting import argsort_by_key
from recdb.compute.orders import Orders
from recdb.compute.outliers import find_origin
from recdb.compute.scoring.groups import find_best_variants
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.liking import Liking
from recdb.compute.scoring.ranking import WeightGraph
from recdb.compute.search import search_neighbours
from recdb.compute.similarity.measures import Measure, normalise_product
from recdb.compute.similarity.methods import get_neighbour_count
from recdb.compute.similarity.ridge import DAMPING
from recdb.settings import Settings

LIST_LENGTH = 50
_NEIGHBOUR_COUNTS, _MAX_PAIRS_PER_SEARCH = (15, 50), 3_000_000  # A large catalogue gets fewer, to bound memory.
_PAIR_WEIGHTS = {"ridge": 3.0, "confidence": 1.5, "similarity": 0.4}
_PRIOR_WEIGHTS = {"shortest": 0.5, "long": 2.0, "users": 1.0}
_BOOST_FEATURES = "short", "active", "users", "idle"
_TERM_COUNT = len(_PAIR_WEIGHTS) + len(_PRIOR_WEIGHTS)
# Weights are fitted as logarithms, which keeps them positive.
_COEFFICIENTS = [
    *(Coefficient(np.log(weight), 0.2, 12.0) for weight in (_PAIR_WEIGHTS | _PRIOR_WEIGHTS).values()),
    *(Coefficient(0.0, 15.0) for _ in _BOOST_FEATURES),
]
_INITIAL_VALUES = np.array([coefficient.initial for coefficient in _COEFFICIENTS])
_SMOOTHING_ORDERS = 20
_DEMOTED_SHARES, _MIN_DEMOTION = (0.25, 0.5), 0.03
_MAX_RECENT_LINES, _PAIRS_PER_BLOCK = 1_000_000, 300_000
_QUERY_COUNT, _SPLITS_PER_ORDER, _MAX_CART_SIZE, _CANDIDATE_COUNT = 2000, 3, 3, 100


class CompanionLists(NamedTuple):
    """The lists of some items, each in descending order of score."""

    items: np.ndarray  # the index of each row's item
    scores: CsrMatrix
    order_counts: np.ndarray  # int32 per entry


class _Pairs(NamedTuple):
    """Source-by-target pairs that share an order."""

    products: CsrMatrix  # their entry of the Gram matrix, in which a large order counts less
    order_counts: np.ndarray
    ridge_weights: np.ndarray


class _OrderModel(NamedTuple):
    """What the scores need of a set of orders, apart from the coefficients."""

    searches: list[_Pairs]  # A pair may be in several. Only the first has ridge weights.
    squared_norms: np.ndarray  # per item
    item_counts: np.ndarray  # the orders of each item
    order_count: int
    priors: np.ndarray  # shape (_PRIOR_WEIGHTS, items)
    features: np.ndarray  # shape (_BOOST_FEATURES, items)

    def compute_terms(self, sources: np.ndarray) -> tuple[CsrMatrix, np.ndarray]:
        """Return the order counts of the pairs of `sources`, and their demoted terms, of shape (terms, pairs)."""
        columns, item_count = [], len(self.item_counts)
        for matrix, *values in self.searches:
            indptr, entries = select_row_entries(matrix.indptr, sources)
            keys = np.repeat(np.arange(len(sources)) * item_count, np.diff(indptr)) + matrix.indices[entries]
            columns.append((keys, *(column[entries] for column in (matrix.data, *values))))
        keys, products, counts, ridge_weights = map(np.concatenate, zip(*columns, strict=True))
        keys, first = np.unique(keys, return_index=True)  # The search with the ridge weights comes first.
        rows, targets = np.divmod(keys, item_count)
        products, counts, source_norms = products[first], counts[first], self.squared_norms[sources[rows]]
        similarities = normalise_product(products, np.sqrt(source_norms * self.squared_norms[targets]), DAMPING)
        confidences = products / (source_norms + _SMOOTHING_ORDERS)
        terms = ridge_weights[first], confidences, similarities, *self.priors[:, targets]
        indptr = compute_indptr(np.bincount(rows, minlength=len(sources)))
        demotions = self._compute_demotions(sources[rows], targets, counts)
        return CsrMatrix(indptr, targets.astype(np.int32), counts, item_count), np.array(terms) * demotions

    def compute_scores(self, targets: np.ndarray, terms: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each pair's score under the coefficients `values`. BLAS would round by its thread count."""
        weighted = np.einsum("t,tp", np.exp(values[:_TERM_COUNT]), terms)
        return weighted * np.exp(np.einsum("f,fp", values[_TERM_COUNT:], self.features[:, targets]))

    def _compute_demotions(self, sources: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return a factor below 1 for a frequent target whose rate is about the same without the source."""
        source_counts, target_counts = self.item_counts[sources], self.item_counts[targets]
        rates_without = (target_counts - counts) / np.maximum(self.order_count - source_counts, 1)
        rates_with = (counts + _SMOOTHING_ORDERS * rates_without) / (source_counts + _SMOOTHING_ORDERS)
        strengths = np.interp(target_counts / self.order_count, _DEMOTED_SHARES, (0, 1))
        return np.maximum(1 - strengths * rates_without / rates_with, _MIN_DEMOTION) ** 2


def rank_companions(
    orders: Orders, items: np.ndarray, groups: np.ndarray, executor: Executor, now: int
) -> Iterator[CompanionLists]:
    """Yield the lists of the indices `items`, in batches and in that order. The result does not depend on `executor`.

    `groups` is that of RankingRules, and `now` is as in `fit_model`.
    """
    if not len(orders.times):
        return
    values, model = _fit_coefficients(orders, executor, now), _create_model(orders, executor, now)
    pair_counts = np.sum([search.products.count_row_entries() for search in model.searches], axis=0)
    for start, stop in split_batches(pair_counts[items], _PAIRS_PER_BLOCK):
        counts, terms = model.compute_terms(sources := items[start:stop])
        scores = counts.replace_data(model.compute_scores(counts.indices, terms, values))
        entries = scores.argsort_rows()
        scores = scores.take_entries(entries)
        is_kept = find_best_variants(scores, groups)
        if len(groups):
            is_kept &= (groups[scores.indices] < 0) | (groups[scores.indices] != scores.repeat_per_row(groups[sources]))
        scores, entries = scores.filter_entries(is_kept), entries[is_kept]
        is_kept = scores.find_row_prefixes(LIST_LENGTH)
        yield CompanionLists(sources, scores.filter_entries(is_kept), counts.data[entries[is_kept]])


def _create_model(orders: Orders, executor: Executor, now: int) -> _OrderModel:
    item_counts = orders.matrix.count_column_entries()
    k = int(np.clip(_MAX_PAIRS_PER_SEARCH // np.count_nonzero(item_counts), *_NEIGHBOUR_COUNTS))
    search = search_neighbours(Interactions(orders.matrix, None), Settings(neighbours=k), executor, now)
    assert search.regression is not None
    (tile_index, squared_norms, _), similar = search.regression, search.neighbours
    weights = search.regression.fit_weights(similar.similarity, search.settings, executor)
    # In sparse data the best companions are popular items, which the cosine ranks low. These norms rank them high.
    measure = Measure.create(1 / np.maximum(item_counts, 1), search.settings, shrinkage=0.0)
    popular = tile_index.find_neighbours(measure, get_neighbour_count(search.settings, len(item_counts)), executor)
    del search, tile_index  # The tiles are larger than the orders.
    searches = [
        _convert_to_pairs(similar, np.sqrt(squared_norms), DAMPING),
        _convert_to_pairs(popular, measure.norms, 0),
    ]
    del similar, popular
    products, counts, _ = searches[0]
    entries = argsort_by_key(products.indices, products.column_count)[1]  # as in the transpose
    searches.insert(0, _Pairs(products.transpose(), counts[entries], weights[entries]))
    popularity = _measure_popularity(orders, item_counts, now)
    return _OrderModel(searches, squared_norms, item_counts, len(orders.times), *popularity)


def _convert_to_pairs(neighbours: Neighbours, norms: np.ndarray, damping: float) -> _Pairs:
    """Invert `normalise_product`. The ridge weights are 0."""
    (similarity, counts), norms = neighbours, norms.astype(np.float32)
    products = similarity.data * (similarity.repeat_per_row(norms) * norms[similarity.indices] + damping)
    return _Pairs(similarity.replace_data(products), counts, np.broadcast_to(np.float32(0), len(counts)))


def _measure_popularity(orders: Orders, item_counts: np.ndarray, now: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `priors` and `features` of _OrderModel. Without timestamps, every prior is the share of all lines."""
    recent = _select_recent(orders)
    if (origin := find_origin(recent.times, now, 0)) is None:
        priors = np.tile(item_counts / item_counts.sum(), (len(_PRIOR_WEIGHTS), 1))
        return priors, np.zeros((len(_BOOST_FEATURES), len(item_counts)))
    is_included = np.ones(len(recent.times), bool)
    timeline = create_timeline(recent.to_log(), Liking(None, None, 0.0, origin), is_included, origin, end=None)
    priors = np.array([timeline.shares[name] for name in _PRIOR_WEIGHTS])
    return priors, np.array([timeline.features[name] for name in _BOOST_FEATURES])


def _select_recent(orders: Orders) -> Orders:
    indptr = orders.matrix.indptr
    return orders.slice_rows(int(np.searchsorted(indptr, indptr[-1] - _MAX_RECENT_LINES)), len(orders.times))


def _fit_coefficients(orders: Orders, executor: Executor, now: int) -> np.ndarray:
    """Return the values that best complete the latest orders from the earlier ones, or the initial ones."""
    orders = _select_recent(orders)
    order_count = len(orders.times)
    cutoff = int(order_count * (1 - VALIDATION_FRACTION))
    if order_count - cutoff < MIN_QUERY_COUNT:
        return _INITIAL_VALUES
    model = _create_model(orders.slice_rows(0, cutoff), executor, now)
    carts, targets = _split_orders(orders.slice_rows(cutoff, order_count).matrix)
    # Rewarding an item that is in most orders would undo its demotion.
    is_target = (model.item_counts > 0) & (model.item_counts < _DEMOTED_SHARES[1] * cutoff)
    sources = np.unique(carts.indices)
    pairs, terms = model.compute_terms(sources)
    pairs = pairs.scatter_rows(sources, pairs.column_count)
    weights = pairs.replace_data(model.compute_scores(pairs.indices, terms, _INITIAL_VALUES))
    graph, histories = WeightGraph.from_weights(weights), Histories.from_likings(carts, is_hidden=True)
    ranking = rank_candidates(histories, graph, is_target, _CANDIDATE_COUNT, executor)
    candidates = collect_candidates(targets.filter_entries(is_target[targets.indices]), ranking)
    if len(candidates.queries) < MIN_QUERY_COUNT:
        return _INITIAL_VALUES
    inputs, features = carts.data[None], model.features[:, candidates.items]
    sums = [score_candidates(candidates, carts, inputs, pairs.replace_data(term), executor)[:, 0] for term in terms]
    return minimise_loss(partial(_score_with_gradient, np.array(sums, float), features), candidates, _COEFFICIENTS)


def _split_orders(orders: CsrMatrix) -> tuple[CsrMatrix, CsrMatrix]:
    """Return random carts from a sample of `orders`, and the rest of each cart's order."""
    rng = np.random.default_rng(0)
    sample = orders.take_rows(np.tile(rng.permutation(orders.row_count), _SPLITS_PER_ORDER)[:_QUERY_COUNT])
    sizes, is_in_cart = sample.count_row_entries(), np.empty(len(sample.indices), bool)
    shuffled = np.lexsort((rng.random(len(sample.indices)), sample.compute_row_indices()))
    is_in_cart[shuffled] = compute_local_indices(sizes) < sample.repeat_per_row(np.minimum(sizes // 2, _MAX_CART_SIZE))
    return sample.filter_entries(is_in_cart), sample.filter_entries(~is_in_cart)


def _score_with_gradient(
    sums: np.ndarray, features: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """A ScoreFunction, given the candidates' summed terms and their features, each of shape (n, queries, items)."""
    weights, boosts = np.exp(values[:_TERM_COUNT]), np.exp(np.tensordot(values[_TERM_COUNT:], features, 1))
    scores = boosts * np.tensordot(weights, sums, 1)
    return scores, lambda gradient: np.append(
        weights * np.tensordot(sums, gradient * boosts), np.tensordot(features, gradient * scores)
    )
