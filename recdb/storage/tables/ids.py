"""The ids of users and items, and the integer keys that stand for them."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
from sqlalchemy import Table, func, select

from recdb.storage.expressions import Utf8Order, match_any
from recdb.storage.schema import item_keys, user_keys
from recdb.storage.session import Session

UNKNOWN_KEY = 0  # the key of an id that is not stored
_IDS_PER_QUERY = 50_000


class IdTable:
    """The statements on a table whose first two columns are a key and an id."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._key, self._id = key, text = table.columns[0], table.columns[1]
        self._select_keys = select(text, key).where(match_any(text, "ids"))
        self._select_ids = select(key, text).where(match_any(key, "keys"))
        self._select_sorted = select(key).order_by(Utf8Order(text))
        self._select_sorted_subset = self._select_sorted.where(match_any(key, "keys"))

    def find_keys(self, session: Session, ids: Sequence[str]) -> np.ndarray:
        """Return the int32 key of each id, or UNKNOWN_KEY."""
        key_by_id: dict[str, int] = {}
        if len(ids) <= _IDS_PER_QUERY or self.read_last_key(session):
            for batch in batched(ids, _IDS_PER_QUERY, strict=False):
                key_by_id.update(session.fetch_rows(self._select_keys, ids=list(batch)))
        return np.array([key_by_id.get(one, UNKNOWN_KEY) for one in ids], np.int32)

    def find_ids(self, session: Session, keys: list[int]) -> dict[int, str]:
        """Return the id of each of `keys` that is stored."""
        return dict(session.fetch_rows(self._select_ids, keys=keys))

    def lock_id(self, session: Session, id_text: str) -> int | None:
        """Wait for the transactions that use an id, and return its key, or None if it is not stored."""
        return session.fetch_value(select(self._key).where(self._id == id_text).with_for_update())

    def insert_missing(self, session: Session, ids: Sequence[str], keys: np.ndarray) -> None:
        """Store the ids whose key is UNKNOWN_KEY, and write their new keys into `keys`. Needs a merge transaction."""
        if len(missing := np.flatnonzero(keys == UNKNOWN_KEY)):
            keys[missing] = session.reserve_keys(self._key, len(missing)) + np.arange(len(missing))
            new_ids = [ids[index] for index in missing.tolist()]
            session.insert_columns(self.table, {self._key.name: keys[missing], self._id.name: new_ids})

    def read_sorted_keys(self, session: Session, among: list[int] | None = None) -> np.ndarray:
        """Return all keys, or those of `among` that are stored, as int32 in the UTF-8 byte order of their ids."""
        if among is None:
            return session.fetch_integers(self._select_sorted).astype(np.int32)
        return session.fetch_integers(self._select_sorted_subset, keys=among).astype(np.int32)

    def read_keys(self, session: Session) -> np.ndarray:
        """Return all keys as int32, in ascending order."""
        return np.sort(session.fetch_integers(select(self._key))).astype(np.int32)

    def read_last_key(self, session: Session) -> int:
        return session.fetch_value(select(func.max(self._key))) or 0

    def read_all(self, session: Session) -> tuple[np.ndarray, list[str]]:
        """Return all keys in ascending order, and their ids."""
        rows = session.fetch_rows(select(self._key, self._id).order_by(self._key))
        return np.array([row[0] for row in rows], np.int32), [row[1] for row in rows]

    def count_rows(self, session: Session) -> int:
        return session.fetch_value(select(func.count()).select_from(self.table))


USERS, ITEMS = IdTable(user_keys), IdTable(item_keys)
