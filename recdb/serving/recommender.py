"""Lists for users and items: from the stored lists where those are fresh and long enough, else scored live."""

from collections import defaultdict
from functools import cached_property
from itertools import batched

import numpy as np

from recdb.errors import UnknownIdError
from recdb.results import Contribution, Neighbour, Recommendation, create_neighbours, create_recommendation
from recdb.serving.eligibility import KeyedLists, log_unknown_tags, select_eligible
from recdb.serving.item_lists import list_neighbours
from recdb.serving.request import ListRequest
from recdb.storage.backend import Backend
from recdb.storage.session import Session
from recdb.storage.tables import builds, catalogue, stored_lists
from recdb.storage.tables.ids import ITEMS, UNKNOWN_KEY

# These import numba, which reading a stored list must not wait for.
lazy from recdb.serving.model_cache import ModelCache
lazy from recdb.serving.scorer import Scorer, recommend_from_cache

_STORED_RULES = "include_seen", "skip"
_USERS_PER_BATCH = 20_000


class Recommender:
    """The read paths of one database. It is safe to share across threads."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._hot_reads = backend, stored_lists.HotReads(backend)

    @cached_property
    def cache(self) -> ModelCache:
        return ModelCache()

    def recommend(self, user_id: str | None, request: ListRequest) -> list[Recommendation]:
        """Return the list of a user, of `request.basket`, or of both. Raises NotBuiltError."""
        stored, length = [], request.length
        if user_id is None:
            model = self.cache.latest
            if model and (rows := recommend_from_cache(self._backend, model, request)) is not None:
                return rows[request.skip :]
        elif request.uses_only(*_STORED_RULES):
            stored = self._hot_reads.read_fresh_list(user_id, request.include_seen, length)
            if len(stored) == length:
                return list(map(create_recommendation, stored[request.skip :]))
        with self._backend.open_snapshot() as session:
            log_unknown_tags(session, request)
            if user_id is not None and stored:
                return self._recommend_batch(session, [user_id], request, use_stored=True)[0]
            return self._create_scorer(session).recommend([user_id], request)[0][request.skip :]

    def recommend_many(self, user_ids: list[str], request: ListRequest) -> list[list[Recommendation]]:
        """Return the list of each user, from one snapshot. Raises NotBuiltError."""
        list_by_user: dict[str, list[Recommendation]] = {}
        with self._backend.open_snapshot() as session:
            include_seen = builds.read_build(session).resolved_settings.include_seen
            log_unknown_tags(session, request)
            use_stored = request.uses_only(*_STORED_RULES) and request.include_seen in (None, include_seen)
            for batch in map(list, batched(dict.fromkeys(user_ids), _USERS_PER_BATCH, strict=False)):
                list_by_user.update(zip(batch, self._recommend_batch(session, batch, request, use_stored), strict=True))
        return [list_by_user[user_id] for user_id in user_ids]

    def explain(self, user_id: str | None, request: ListRequest, item_id: str) -> list[Contribution]:
        """Return the terms of an item's score. Raises NotBuiltError or UnknownIdError."""
        with self._backend.open_snapshot() as session:
            return self._create_scorer(session).explain(user_id, request, get_item_keys(session, [item_id])[0])

    def get_neighbours(self, item_id: str, request: ListRequest) -> list[Neighbour]:
        """Return a page of an item's stored neighbours. Raises NotBuiltError or UnknownIdError."""
        if request.uses_only("skip") and (rows := self._hot_reads.read_neighbours(item_id, request.length)):
            group_ids = [row[-1] for row in rows if row[-1] is not None]
            if len(set(group_ids)) == len(group_ids):
                return create_neighbours(rows[request.skip :])
        with self._backend.open_snapshot() as session:
            build_id = builds.read_build(session).build_id
            return list_neighbours(session, build_id, get_item_keys(session, [item_id])[0], request)

    def _recommend_batch(
        self, session: Session, user_ids: list[str], request: ListRequest, use_stored: bool
    ) -> list[list[Recommendation]]:
        lists = defaultdict(list, _read_fresh_lists(session, user_ids, request) if use_stored else {})
        if short_ids := [user_id for user_id in user_ids if len(lists[user_id]) < request.length]:
            live_lists = self._create_scorer(session).recommend([*short_ids], request)
            for user_id, live in zip(short_ids, live_lists, strict=True):
                lists[user_id] = _extend_stored_list(session, lists[user_id], live)
        return [lists[user_id][request.skip : request.length] for user_id in user_ids]

    def _create_scorer(self, session: Session) -> Scorer:
        return Scorer(session, self.cache.load_model(session))


def get_item_keys(session: Session, item_ids: list[str]) -> list[int]:
    """Return the key of each item, or raise UnknownIdError."""
    keys: list[int] = ITEMS.find_keys(session, item_ids).tolist()
    if UNKNOWN_KEY in keys:
        item_id = item_ids[keys.index(UNKNOWN_KEY)]
        raise UnknownIdError(
            f"There is no item {item_id!r}. Ids are exact text: find one by its title with `recdb search`."
        )
    return keys


def _extend_stored_list(
    session: Session, stored: list[Recommendation], live: list[Recommendation]
) -> list[Recommendation]:
    """The stored list comes first, so that a short list is a prefix of a long one even after a refresh added items."""
    stored_ids = [row.item_id for row in stored]
    if stored_ids == [row.item_id for row in live[: len(stored)]]:
        return stored + live[len(stored) :]
    rows = stored + [row for row in live if row.item_id not in stored_ids]
    keys = ITEMS.find_keys(session, [row.item_id for row in rows]).tolist()
    return [rows[index] for index in select_eligible(keys, catalogue.read_labels(session, keys), max_per_group=1)]


def _read_fresh_lists(session: Session, user_ids: list[str], request: ListRequest) -> dict[str, list[Recommendation]]:
    """Unpacking whole chunks here is several times as fast as reading them through the view."""
    if not (fresh_users := stored_lists.find_fresh_users(session, user_ids)):
        return {}
    keys, fresh_ids = zip(*fresh_users, strict=True)
    build_id = builds.read_build(session).build_id
    stored = KeyedLists(*stored_lists.read_recommendations(session, build_id, np.array(keys)))
    return dict(
        zip(fresh_ids, stored.create_rows(catalogue.read_labels(session, stored.list_keys()), request), strict=True)
    )
