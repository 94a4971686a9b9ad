"""Reads of the published lists: one at a time through the views, or many as arrays."""

import numpy as np
from sqlalchemy import exists, select

from recdb.storage.backend import Backend
from recdb.storage.expressions import match_any
from recdb.storage.schema import ChangeKind, changes, recommendation_lists, state, trending_rows, user_keys
from recdb.storage.session import Row, Session
from recdb.storage.tables import lists

# A fresh list has no item that its user has seen since, so this skips the check that the `recommendations` view makes.
_SELECT_FRESH_LIST = """
    SELECT item_id, title, score, source, because_item_id FROM {schema}recommendation_entries
    WHERE user_id = {p} AND is_fresh AND include_seen = coalesce({p}, include_seen)
    ORDER BY chunk_index, entry_index LIMIT {p}"""
_SELECT_NEIGHBOURS = """
    SELECT neighbour_id, title, similarity, support, source, group_id FROM {schema}neighbour_entries
    WHERE item_id = {p} ORDER BY chunk_index, entry_index LIMIT {p}"""


class HotReads:
    """The two reads that take less time than Core needs to execute a statement."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._list_sql, self._neighbours_sql = map(backend.format_sql, (_SELECT_FRESH_LIST, _SELECT_NEIGHBOURS))

    def read_fresh_list(self, user_id: str, include_seen: bool | None, n: int) -> list[Row]:
        """Return up to n rows with the fields of Recommendation, or none if the user's list is not fresh."""
        return self._backend.fetch_raw(self._list_sql, user_id, include_seen, n)

    def read_neighbours(self, item_id: str, n: int) -> list[Row]:
        """Return up to n rows with the fields of Neighbour, its source and its group id."""
        return self._backend.fetch_raw(self._neighbours_sql, item_id, n)


def find_fresh_users(session: Session, user_ids: list[str]) -> list[Row]:
    """Return the key and id of each of the users whose stored list is fresh, in key order."""
    first_chunk = recommendation_lists.c
    is_exact = select(first_chunk.is_exact).where(
        first_chunk.build_id == select(state.c.build_id).scalar_subquery(),
        first_chunk.owner_key == user_keys.c.user_key,
        first_chunk.chunk_index == 0,
    )
    query = select(user_keys.c.user_key, user_keys.c.user_id).where(
        match_any(user_keys.c.user_id, "ids"),
        is_exact.scalar_subquery() == 1,
        ~exists().where(changes.c.kind.in_([int(ChangeKind.ALL_EVENTS), int(ChangeKind.ITEM_REGROUPED)])),
        ~exists().where(changes.c.kind == int(ChangeKind.USER_EVENTS), changes.c.subject_key == user_keys.c.user_key),
    )
    return sorted(map(tuple, session.fetch_rows(query, ids=user_ids)))


def read_recommendations(session: Session, build_id: int, owner_keys: np.ndarray) -> list[np.ndarray]:
    """For distinct, ascending user keys, return the indptr, item keys, scores and reasons, including hidden entries."""
    return lists.read_lists(
        session, recommendation_lists, build_id, owner_keys, item_keys="i4", scores="f4", reasons="i4"
    )


def read_trending(session: Session, build_id: int, days: int, limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the item keys and the user counts of the first `limit` rows of a window, or of all."""
    columns = trending_rows.c
    query = select(columns.item_key, columns.user_count).where(columns.build_id == build_id, columns.days == days)
    keys, user_counts = np.array(session.fetch_rows(query.order_by(columns.rank).limit(limit)), int).reshape(-1, 2).T
    return keys, user_counts
