"""Bulk reads and writes of events."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, bindparam, delete, exists, func, select

from recdb.common.event_roles import POSITIVE_ROLES
from recdb.common.event_rows import EventRows
from recdb.common.executor import ThreadExecutor, get_thread_count
from recdb.storage.backend import Backend
from recdb.storage.expressions import match_any
from recdb.storage.schema import ChangeKind, changes, event_rows, type_keys, user_keys
from recdb.storage.session import Session
from recdb.storage.tables.ids import USERS

_USERS_PER_QUERY = 2048
_MAX_CONNECTIONS = 4
_columns = event_rows.c
_IN_USER_RANGE: ColumnElement[bool] = _columns.user_key.between(bindparam("first_key"), bindparam("last_key"))
_IN_USERS, _IN_ITEMS = match_any(_columns.user_key, "keys"), match_any(_columns.item_key, "keys")
_IS_RATED = _columns.rating.is_not(None)


def read_user_events(
    session: Session, keys: np.ndarray, with_types: bool = True, with_orders: bool = False
) -> EventRows:
    """Return the events of the users with these keys."""
    return EventRows.concatenate(
        [session.fetch_events(_IN_USERS, with_types, with_orders, **batch) for batch in _split_keys(keys)]
    )


def read_item_events(session: Session, keys: list[int]) -> EventRows:
    """Return the events of the items with these keys. This is a scan: an index by item would double a load's cost."""
    return session.fetch_events(_IN_ITEMS, True, False, keys=keys)


def scan_events(session: Session, with_orders: bool) -> Iterator[EventRows]:
    """Yield all events, in batches of whole users."""
    return (session.fetch_events(_IN_USER_RANGE, True, with_orders, **batch) for batch in _split_key_range(session))


def map_events[T](
    backend: Backend,
    function: Callable[[EventRows], T],
    with_types: bool,
    keys: np.ndarray | None = None,
    with_orders: bool = False,
) -> list[T]:
    """Apply `function` to batches of whole users' events, read in parallel. `keys` selects users; None reads all.

    Each batch has its own snapshot. Whatever changes meanwhile is in the queue for the next refresh.
    """

    def process_batch(condition: ColumnElement[bool], batch: dict[str, Any]) -> T:
        with backend.open_snapshot() as session:
            rows = session.fetch_events(condition, with_types, with_orders, **batch)
        return function(rows)

    if keys is None:
        with backend.open_snapshot() as session:
            calls = [(_IN_USER_RANGE, batch) for batch in _split_key_range(session)]
    else:
        calls = [(_IN_USERS, batch) for batch in _split_keys(keys)]
    if len(calls) == 1:
        return [process_batch(*calls[0])]
    return list(ThreadExecutor(min(get_thread_count(), _MAX_CONNECTIONS)).map(process_batch, calls))


def insert_events(session: Session, rows: EventRows) -> None:
    """Append events that are not stored yet. A column that has its default in every row is not sent."""
    columns = {"user_key": rows.users, "item_key": rows.items, "occurred_at": rows.times.view("datetime64[us]")}
    columns |= {name: column for name, column in (("type_key", rows.types), ("origin", rows.origins)) if column.any()}
    if rows.orders is not None:
        columns["order_id"] = rows.orders
    if not np.isnan(rows.ratings).all():
        columns["rating"] = rows.ratings
    session.insert_columns(event_rows, columns)


def delete_orphans(session: Session, erased_user_keys: list[int], deleted_item_keys: list[int]) -> None:
    """Delete the events that a deletion missed because its snapshot was older than they are."""
    for condition, keys in ((_IN_USERS, erased_user_keys), (_IN_ITEMS, deleted_item_keys)):
        if keys:
            session.execute(delete(event_rows).where(condition), keys=keys)


def has_events(session: Session) -> bool:
    return bool(session.fetch_value(select(exists(event_rows.select()))))


def has_ratings(session: Session) -> bool:
    return bool(session.fetch_value(select(exists().where(_IS_RATED))))


def has_order_ids(session: Session) -> bool:
    return bool(session.fetch_value(select(exists().where(_columns.order_id != ""))))


def count_raters(session: Session) -> int:
    """Return the number of users who have given a rating, as opposed to only buying or viewing."""
    is_rater = exists().where(_columns.user_key == user_keys.c.user_key, _IS_RATED)
    return session.fetch_value(select(func.count()).select_from(user_keys).where(is_rater))


def count_pairs(session: Session, user_key: int | None = None, item_key: int | None = None) -> int:
    """Return the number of rows that the `ratings` view has, in all or for one key. Faster than counting the view."""
    positive_types = select(type_keys.c.type_key).where(type_keys.c.role.in_(POSITIVE_ROLES))
    pairs = (
        select(_columns.user_key, _columns.item_key).distinct().where(_IS_RATED | _columns.type_key.in_(positive_types))
    )
    for column, key, kind in (
        (_columns.user_key, user_key, ChangeKind.USER_ERASED),
        (_columns.item_key, item_key, ChangeKind.ITEM_DELETED),
    ):
        orphans = select(changes.c.subject_key).where(changes.c.kind == int(kind))
        pairs = pairs.where(column.not_in(orphans) if key is None else column == key)
    return session.fetch_value(select(func.count()).select_from(pairs.subquery()))


def _split_keys(keys: np.ndarray) -> list[dict[str, Any]]:
    starts = range(0, max(len(keys), 1), _USERS_PER_QUERY)
    return [{"keys": keys[start : start + _USERS_PER_QUERY].tolist()} for start in starts]


def _split_key_range(session: Session) -> list[dict[str, Any]]:
    starts = range(0, USERS.read_last_key(session) + 1, _USERS_PER_QUERY)
    return [{"first_key": start, "last_key": start + _USERS_PER_QUERY - 1} for start in starts]
