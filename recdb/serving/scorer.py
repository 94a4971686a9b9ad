"""Live scoring of current histories and baskets, with the published weights."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from recdb.common.event_rows import EventRows
from recdb.common.executor import run_tasks
from recdb.common.ragged import invert_permutation, split_batches
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.ranking import ELIGIBLE, EXCLUDED, Prior, RankedLists, RankingRules, WeightGraph, rank_items
from recdb.results import Contribution, Recommendation
from recdb.serving.dataset import create_log
from recdb.serving.eligibility import EXPANSION, KeyedLists, compute_multipliers, find_allowed_keys
from recdb.serving.model_cache import LoadedModel
from recdb.serving.request import ListRequest
from recdb.storage.backend import Backend
from recdb.storage.session import Session
from recdb.storage.tables import catalogue, events
from recdb.storage.tables.ids import ITEMS, UNKNOWN_KEY, USERS

_ENTRIES_PER_TASK = 50_000
_EXTRA_CANDIDATES = 2  # ranked in addition to those requested, in case some are unavailable
_MAX_CANDIDATES = 5000  # Above this many, reading the eligible items first is cheaper than checking the candidates.
_CACHED_RULES = "basket", "exclude", "include_seen", "skip", "max_per_group"
_NO_KEYS = np.empty(0, np.int32)


def rank_live(
    histories: Histories,
    get_weights: Callable[[np.ndarray], CsrMatrix],
    prior: Prior,
    rules: RankingRules,
    multipliers: np.ndarray | None = None,
) -> list[RankedLists]:
    """Return the lists of `histories`, in batches. `get_weights` returns the weights from some item indices.

    `multipliers` has a positive factor of each item's score.
    """
    likings = histories.likings
    if likings.row_count == 1:
        sources, source_indices = likings.indices, np.arange(len(likings.indices), dtype=np.int32)
    else:
        sources = np.flatnonzero(np.bincount(likings.indices)).astype(np.int32)
        source_indices = invert_permutation(sources)[likings.indices]
    histories, weights = histories._replace(likings=likings._replace(indices=source_indices)), get_weights(sources)
    if multipliers is not None:
        weights = weights.replace_data(weights.data * multipliers[weights.indices])
        own_scores = (histories.own_scores * multipliers[likings.indices]).astype(np.float32)
        histories = histories._replace(own_scores=own_scores)
        prior = Prior.from_values((prior.values * multipliers[: len(prior.values)]).astype(np.float32))
    graph = WeightGraph(weights, sources, prior=prior)
    if likings.row_count == 1:
        return [rank_items(histories, graph, rules)]
    if len(spans := split_batches(likings.count_row_entries() + 1, _ENTRIES_PER_TASK)) > 1:
        graph = graph._replace(incoming=weights.transpose())
    return run_tasks(rank_items, [(histories.slice_rows(*span), graph, rules) for span in spans])


def recommend_from_cache(backend: Backend, model: LoadedModel, request: ListRequest) -> list[Recommendation] | None:
    """Return a basket's list at the cost of one query, which also validates the cache. None if the cache cannot."""
    basket, exclude = request.basket or [], request.exclude or []
    basket_keys, excluded_keys = model.get_cached_keys(basket), model.get_cached_keys(exclude)
    if basket_keys is None or excluded_keys is None or not request.uses_only(*_CACHED_RULES):
        return None
    rules = _create_rules(model, request.length + _EXTRA_CANDIDATES, None, excluded_keys)
    [ranked] = rank_live(_create_basket(model, basket_keys, request), model.get_cached_weights, model.prior, rules)
    lists, own_keys = _convert_to_keys(model, ranked), basket_keys + excluded_keys
    labels = catalogue.read_labels_if_current(backend, model.state, list({*lists.list_keys(), *own_keys}))
    [rows] = lists.create_rows(labels, request)
    has_same_ids = {labels[key][0] for key in own_keys if key in labels} == {*basket, *exclude}
    return rows if labels and has_same_ids and len(rows) == request.length else None


class Scorer(NamedTuple):
    """Live scoring within one snapshot."""

    session: Session
    model: LoadedModel

    def recommend(self, user_ids: list[str | None], request: ListRequest) -> list[list[Recommendation]]:
        """Return `request.length` items for each of the distinct `user_ids`, where None is an anonymous user.

        A basket needs exactly one user.
        """
        session, length = self.session, request.length
        user_keys, rows = self._read_events(user_ids)
        excluded_keys = ITEMS.find_keys(session, request.exclude or [])
        # Availability, groups and tags can change at any time, so they are never cached. Checking a few candidates is
        # usually enough.
        if request.among is None and (length + _EXTRA_CANDIDATES) * len(user_ids) <= _MAX_CANDIDATES:
            scorer = self._add_items(rows)
            histories = scorer._create_histories(user_keys, rows, request)
            for depth in (length + _EXTRA_CANDIDATES, EXPANSION * length + 100):
                if depth * len(user_ids) <= _MAX_CANDIDATES:
                    lists = scorer._rank(histories, _create_rules(scorer.model, depth, None, excluded_keys), request)
                    if all(len(one) == length for one in lists):
                        return lists
        among = None if request.among is None else ITEMS.find_keys(session, request.among).tolist()
        eligible_keys = catalogue.read_available_keys(session, request.tags, among)
        scorer = self._add_items(rows, eligible_keys)
        rules = _create_rules(scorer.model, min(length, len(eligible_keys)), eligible_keys, excluded_keys)
        if request.max_per_group:
            groups = catalogue.read_groups(session, scorer.model.items, among)
            rules = rules._replace(groups=groups, max_per_group=request.max_per_group)
        return scorer._rank(scorer._create_histories(user_keys, rows, request), rules, request._replace(tags=None))

    def explain(self, user_id: str | None, request: ListRequest, item_key: int) -> list[Contribution]:
        """Return the nonzero terms of an item's score, largest first, including its prior and its own-item term."""
        user_keys, event_rows = self._read_events([user_id])
        session, model = scorer = self._add_items(event_rows)
        history, item = scorer._create_histories(user_keys, event_rows, request), model.items.get_indices([item_key])[0]
        edges, likings = model.read_weights(session, history.likings.indices, prefetch=False), history.likings
        is_term = edges.indices == item
        weights = np.bincount(edges.compute_row_indices()[is_term], edges.data[is_term], len(likings.data))
        entries = np.flatnonzero(weights * likings.data)
        columns = model.items.keys[likings.indices[entries]], likings.data[entries], weights[entries]
        terms = [*zip(*(column.tolist() for column in columns), strict=True)]
        terms += [(item_key, 1.0, score) for score in history.own_scores[likings.indices == item].tolist() if score]
        labels = catalogue.read_labels(session, [key for key, _, _ in terms])
        rows = [Contribution(*labels[key][:2], liking, weight, liking * weight) for key, liking, weight in terms]
        if 0 <= item < len(model.prior.values) and (prior := float(model.prior.values[item])):
            rows.append(Contribution(None, None, 1.0, prior, prior))
        return sorted(rows, key=lambda row: -row.contribution)

    def _add_items(self, rows: EventRows | None, keys: np.ndarray = _NO_KEYS) -> Scorer:
        """Every item of a history affects the recency of the others, even one that is newer than the model."""
        return Scorer(
            self.session, self.model.add_items(self.session, keys if rows is None else np.append(rows.items, keys))
        )

    def _read_events(self, user_ids: list[str | None]) -> tuple[np.ndarray, EventRows | None]:
        if user_ids == [None]:
            return np.array([UNKNOWN_KEY]), None
        user_keys = USERS.find_keys(self.session, user_ids)  # type: ignore[arg-type]
        return user_keys, events.read_user_events(self.session, user_keys)

    def _create_histories(self, user_keys: np.ndarray, rows: EventRows | None, request: ListRequest) -> Histories:
        session, model = self
        basket_keys = list(set(ITEMS.find_keys(session, request.basket).tolist())) if request.basket else []
        if rows is None:
            return _create_basket(model, basket_keys, request)
        include_seen = (
            model.build.resolved_settings.include_seen if request.include_seen is None else request.include_seen
        )
        histories = model.encoder.encode(create_log(session, rows, user_keys, model.items), include_seen)
        if not basket_keys:
            return histories
        history_total = float(np.abs(histories.likings.data).sum(dtype=float))
        return histories.overlay_basket(_create_basket(model, basket_keys, request, history_total))

    def _rank(self, histories: Histories, rules: RankingRules, request: ListRequest) -> list[list[Recommendation]]:
        (session, model), results = self, []
        multipliers = compute_multipliers(session, request.boost, model.items.keys) if request.boost else None
        for ranked in rank_live(histories, partial(model.read_weights, session), model.prior, rules, multipliers):
            lists = _convert_to_keys(model, ranked)
            tagged = find_allowed_keys(session, request.tags, lists.item_keys.tolist())
            results += lists.create_rows(catalogue.read_labels(session, lists.list_keys()), request, tagged)
        return results


def _create_basket(model: LoadedModel, keys: list[int], request: ListRequest, history_total: float = 0) -> Histories:
    """Even a build with `include_seen` hides the items of a basket, unless the request sets that."""
    indices = np.array(sorted(index for index in model.items.get_indices(keys).tolist() if index >= 0), np.int32)
    return model.encoder.encode_basket(indices, len(model.items), not request.include_seen, history_total)


def _create_rules(
    model: LoadedModel, length: int, eligible_keys: np.ndarray | None, excluded_keys: np.ndarray | list[int]
) -> RankingRules:
    items, states = model.items, model.all_eligible
    if eligible_keys is not None:
        states = np.full(len(items), EXCLUDED, np.uint8)
        states[items.get_indices(eligible_keys)] = ELIGIBLE
    if len(excluded_keys):
        states, indices = states.copy(), items.get_indices(excluded_keys)
        states[indices[indices >= 0]] = EXCLUDED
    return RankingRules(length, states, model.popular_items)


def _convert_to_keys(model: LoadedModel, ranked: RankedLists) -> KeyedLists:
    scores, get_keys = ranked.scores, model.items.get_keys
    return KeyedLists(scores.indptr, get_keys(scores.indices), scores.data, get_keys(ranked.reasons))
