"""The exportable relations, as batches of Arrow columns. Unpacking with NumPy is several times as fast as the views."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from recdb.common.event_roles import POSITIVE_ROLES
from recdb.common.event_rows import UNTYPED, EventRows, combine_keys
from recdb.common.ragged import KeyIndex, compute_local_indices, split_batches
from recdb.common.ratings import CONTENT_SUPPORT
from recdb.common.timestamps import NO_TIME
from recdb.serving.eligibility import SOURCES, find_sources
from recdb.storage.schema import ChangeKind, neighbour_lists
from recdb.storage.session import Session
from recdb.storage.tables import builds, catalogue, changes, event_types, events, lists, stored_lists
from recdb.storage.tables.ids import ITEMS, USERS, IdTable
lazy from recdb.serving.dataset import create_log  # needs numba

TIMESTAMP = pa.timestamp("us", "UTC")
_TEXT, _INTEGER, _FLOAT = pa.string(), pa.int32(), pa.float64()
_ROWS_PER_BATCH = 400_000


class _IdColumn:
    """Every user's or item's id."""

    def __init__(self, session: Session, table: IdTable) -> None:
        keys, ids = table.read_all(session)
        self.index, self._ids = KeyIndex(keys), pa.array(ids, _TEXT)

    def get_ids(self, keys: np.ndarray, is_null: np.ndarray | None = None) -> pa.Array:
        return self._ids.take(pa.array(self.index.get_indices(keys), mask=is_null))

    def split_keys(self, rows_per_key: int) -> Iterator[np.ndarray]:
        keys = self.index.keys
        return (keys[slice(*span)] for span in split_batches(np.full(len(keys), rows_per_key), _ROWS_PER_BATCH))


def _read_events(session: Session) -> Iterator[list[Any]]:
    users, items, types = _IdColumn(session, USERS), _IdColumn(session, ITEMS), event_types.read_event_types(session)
    type_index, names = KeyIndex(np.array([one.key for one in types])), pa.array([one.name for one in types])
    for rows in _scan_visible_events(session, users, items, with_orders=True):
        orders = rows.get_orders()
        yield [
            users.get_ids(rows.users),
            items.get_ids(rows.items),
            names.take(pa.array(type_index.get_indices(rows.types), mask=rows.types == UNTYPED)),
            pa.array(rows.times, TIMESTAMP, mask=rows.times == NO_TIME),
            pa.array(orders, _TEXT, mask=orders == ""),
            pa.array(rows.ratings, from_pandas=True),
        ]


def _read_ratings(session: Session) -> Iterator[list[Any]]:
    users, items = _IdColumn(session, USERS), _IdColumn(session, ITEMS)
    positive_types = [one.key for one in event_types.read_event_types(session) if one.role in POSITIVE_ROLES]
    for rows in _scan_visible_events(session, users, items, with_orders=False):
        rows = rows.select(~np.isnan(rows.ratings) | np.isin(rows.types, positive_types))
        pairs = combine_keys(rows.users, rows.items)
        if not (pairs[1:] > pairs[:-1]).all():  # Each pair has its latest time and its latest rating.
            by_time = np.lexsort((rows.types, rows.times, pairs))
            by_rating = np.lexsort((rows.types, rows.times, ~np.isnan(rows.ratings), pairs))
            is_last = np.diff(pairs[by_time], append=-1) != 0
            rows = rows.select(by_time[is_last])._replace(ratings=rows.ratings[by_rating[is_last]])
        times = pa.array(rows.times, TIMESTAMP, mask=rows.times == NO_TIME)
        yield [users.get_ids(rows.users), items.get_ids(rows.items), pa.array(rows.ratings, from_pandas=True), times]


def _read_neighbours(session: Session) -> Iterator[list[Any]]:
    build, items = builds.read_build(session), _IdColumn(session, ITEMS)
    available = KeyIndex(catalogue.read_available_keys(session))
    for keys in items.split_keys(build.resolved_settings.neighbours or 1):
        stored = lists.read_lists(
            session, neighbour_lists, build.build_id, keys, item_keys="i4", similarities="f4", supports="i4"
        )
        columns = _unpack_entries(keys, *stored)
        owners, ranks, others, similarities, supports = (
            column[available.get_indices(columns[2]) >= 0] for column in columns
        )
        is_content = supports == CONTENT_SUPPORT
        sources = pa.array(["behaviour", "content"]).take(is_content.astype(np.int8))
        yield [items.get_ids(owners), ranks, items.get_ids(others), similarities, supports * ~is_content, sources]


def _read_recommendations(session: Session) -> Iterator[list[Any]]:
    build, users, items = builds.read_build(session), _IdColumn(session, USERS), _IdColumn(session, ITEMS)
    available, settings = KeyIndex(catalogue.read_available_keys(session)), build.resolved_settings
    # Only a user whose events changed can have a hidden item in their stored list.
    is_all_stale = ChangeKind.ALL_EVENTS in changes.summarise_changes(session).kinds
    stale_keys = users.index.keys if is_all_stale else changes.read_subjects(session, ChangeKind.USER_EVENTS)
    for keys in users.split_keys(settings.top):
        columns = _unpack_entries(keys, *stored_lists.read_recommendations(session, build.build_id, keys))
        is_shown = available.get_indices(columns[2]) >= 0
        if len(stale := np.intersect1d(keys, stale_keys)):
            pairs = create_log(session, events.read_user_events(session, stale), stale, items.index).aggregate_pairs()
            hidden = pairs.matrix.filter_entries(pairs.find_hidden(settings.include_seen, build.interest_is_seen))
            hidden_pairs = combine_keys(hidden.repeat_per_row(stale), items.index.keys[hidden.indices])
            is_shown &= ~np.isin(combine_keys(columns[0], columns[2]), hidden_pairs)
        owners, ranks, listed, scores, reasons = (column[is_shown] for column in columns)
        sources = pa.array(SOURCES).take(find_sources(listed, reasons))
        reason_ids = items.get_ids(reasons, is_null=available.get_indices(reasons) < 0)
        yield [users.get_ids(owners), ranks, items.get_ids(listed), scores, sources, reason_ids]


def _scan_visible_events(
    session: Session, users: _IdColumn, items: _IdColumn, with_orders: bool
) -> Iterator[EventRows]:
    """Like the views, leave out the events of a user or item that has been deleted."""
    for rows in events.scan_events(session, with_orders):
        yield rows.select((users.index.get_indices(rows.users) >= 0) & (items.index.get_indices(rows.items) >= 0))


def _unpack_entries(owner_keys: np.ndarray, indptr: np.ndarray, *fields: np.ndarray) -> list[np.ndarray]:
    """Return each entry's owner key and rank, followed by `fields`."""
    return [np.repeat(owner_keys, np.diff(indptr)), compute_local_indices(np.diff(indptr)) + 1, *fields]


def _define_schema(**types: pa.DataType) -> pa.Schema:
    return pa.schema(types)


READER_BY_RELATION = {
    "events": (
        _define_schema(
            user_id=_TEXT, item_id=_TEXT, event_type=_TEXT, occurred_at=TIMESTAMP, order_id=_TEXT, rating=_FLOAT
        ),
        _read_events,
    ),
    "ratings": (_define_schema(user_id=_TEXT, item_id=_TEXT, rating=_FLOAT, rated_at=TIMESTAMP), _read_ratings),
    "neighbours": (
        _define_schema(
            item_id=_TEXT, rank=_INTEGER, neighbour_id=_TEXT, similarity=_FLOAT, support=_INTEGER, source=_TEXT
        ),
        _read_neighbours,
    ),
    "recommendations": (
        _define_schema(user_id=_TEXT, rank=_INTEGER, item_id=_TEXT, score=_FLOAT, source=_TEXT, because_item_id=_TEXT),
        _read_recommendations,
    ),
}
