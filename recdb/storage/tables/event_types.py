"""Event types, with their roles and weights."""

from typing import NamedTuple

from sqlalchemy import insert, select

from recdb.common.event_roles import Role
from recdb.errors import InputError
from recdb.storage.schema import MAX_TYPE_KEY, type_keys
from recdb.storage.session import Session

_SELECT_TYPES = select(type_keys.c.type_key, type_keys.c.event_type, type_keys.c.role, type_keys.c.weight)


class EventType(NamedTuple):
    key: int
    name: str  # empty for untyped events
    role: Role
    weight: float | None  # None: fitted by the build


def read_event_types(session: Session) -> list[EventType]:
    """Return every type, including that of untyped events."""
    return [EventType(*row) for row in session.fetch_rows(_SELECT_TYPES)]


def insert_event_types(session: Session, types: list[EventType]) -> None:
    """Store new types, whose keys have been reserved. Raises InputError if there are too many."""
    if any(one.key > MAX_TYPE_KEY for one in types):
        raise InputError(f"There can be at most {MAX_TYPE_KEY:,} event types. Check `event_type`, or set it to none.")
    session.execute_many(
        insert(type_keys), [{"type_key": key, "event_type": name, "role": role} for key, name, role, _ in types]
    )
