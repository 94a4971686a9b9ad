"""Single writes by an application."""

from datetime import UTC, datetime

from sqlalchemy import delete, insert, update

from recdb.storage import views
from recdb.storage.session import Session
from recdb.storage.tables import events, tombstones
from recdb.storage.tables.ids import ITEMS, USERS

_INSERT_RATING, _INSERT_EVENT = insert(views.ratings), insert(views.events)


def insert_rating(session: Session, user_id: str, item_id: str, rating: float | None, at: datetime | None) -> None:
    session.execute(_INSERT_RATING, user_id=user_id, item_id=item_id, rating=rating, rated_at=_format_time(at))


def insert_event(
    session: Session, user_id: str, item_id: str, event_type: str | None, at: datetime | None, order_id: str | None
) -> None:
    values = {"event_type": event_type, "occurred_at": _format_time(at), "order_id": order_id}
    session.execute(_INSERT_EVENT, user_id=user_id, item_id=item_id, **values)


def merge_users(session: Session, source_id: str, target_id: str) -> None:
    session.execute(update(views.users).where(views.users.c.user_id == source_id).values(user_id=target_id))


def forget_user(session: Session, user_id: str) -> int | None:
    """Return the number of the user's rows in `ratings`, or None for an unknown user."""
    if (key := USERS.lock_id(session, user_id)) is None:
        return None
    pair_count = events.count_pairs(session, user_key=key)
    session.execute(delete(views.users).where(views.users.c.user_id == user_id))
    tombstones.hash_pending_ids(session)
    return pair_count


def forget_item(session: Session, item_id: str) -> int | None:
    """Return the number of the item's rows in `ratings`, or None for an unknown item."""
    if (key := ITEMS.lock_id(session, item_id)) is None:
        return None
    pair_count = events.count_pairs(session, item_key=key)
    session.execute(delete(views.items).where(views.items.c.item_id == item_id))
    return pair_count


def _format_time(at: datetime | None) -> str | None:
    return None if at is None else at.astimezone(UTC).isoformat(timespec="microseconds")
