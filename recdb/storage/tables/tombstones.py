"""Salted hashes of the user ids that were forgotten or merged, which an ingest checks its source against."""

import hashlib
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

from sqlalchemy import bindparam, delete, func, select, update

from recdb.storage.expressions import match_any
from recdb.storage.schema import state, tombstones, user_keys
from recdb.storage.session import Session

_IDS_PER_QUERY = 50_000
_columns = tombstones.c
_SELECT_PENDING = select(_columns.tombstone_id, _columns.user_id).where(_columns.user_hash.is_(None))


class Tombstone(NamedTuple):
    deleted_at: int  # timestamp
    tombstone_id: int
    user_index: int  # in the ids that were looked up
    target_id: str | None  # the user that the id was merged into; None if it was forgotten


def read_version(session: Session) -> tuple[int, ...]:
    """Return a value that changes whenever a tombstone is added or removed."""
    return tuple(session.fetch_rows(select(func.count(), func.max(_columns.tombstone_id)))[0])


def find_tombstones(session: Session, user_ids: Sequence[str]) -> list[Tombstone]:
    """Return the tombstones of `user_ids`, oldest first."""
    salt = _read_salt(session)
    index_by_hash = {_hash_id(salt, user_id): index for index, user_id in enumerate(user_ids)}
    query = select(
        _columns.deleted_at, _columns.tombstone_id, _columns.user_hash, _columns.user_id, user_keys.c.user_id
    ).outerjoin_from(tombstones, user_keys, user_keys.c.user_key == _columns.target_key)
    rows = list(session.fetch_rows(query.where(_columns.user_hash.is_(None))))
    for hashes in batched(index_by_hash, _IDS_PER_QUERY, strict=False):
        rows += session.fetch_rows(query.where(match_any(_columns.user_hash, "hashes")), hashes=list(hashes))
    return sorted(
        Tombstone(deleted_at, tombstone_id, index, target_id)
        for deleted_at, tombstone_id, user_hash, user_id, target_id in rows
        if (index := index_by_hash.get(user_hash or _hash_id(salt, user_id))) is not None
    )


def delete_tombstones(session: Session, tombstone_ids: list[int]) -> None:
    session.execute(delete(tombstones).where(match_any(_columns.tombstone_id, "ids")), ids=tombstone_ids)


def hash_pending_ids(session: Session) -> None:
    """Replace the ids that SQLite's trigger could not hash."""
    if rows := session.fetch_rows(_SELECT_PENDING):
        salt = _read_salt(session)
        statement = update(tombstones).where(_columns.tombstone_id == bindparam("key")).values(user_id=None)
        session.execute_many(statement, [{"key": key, "user_hash": _hash_id(salt, user_id)} for key, user_id in rows])


def _read_salt(session: Session) -> str:
    return session.fetch_value(select(state.c.salt))


def _hash_id(salt: str, user_id: str) -> str:
    """The procedure clear_user computes the same on Postgres."""
    return hashlib.sha256((salt + user_id).encode()).hexdigest()
