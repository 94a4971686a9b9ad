"""Items that the published build does not know: their users, and their provisional lists."""

import numpy as np
from sqlalchemy import ColumnElement, delete, literal_column, select, union

from recdb.common.ragged import compute_indptr
from recdb.storage.expressions import match_any
from recdb.storage.schema import neighbour_lists, new_item_users, weight_lists
from recdb.storage.session import Session
from recdb.storage.tables import lists

_weights, _users = weight_lists.c, new_item_users.c


def read_new_items(session: Session, build_id: int) -> list[int]:
    """Return every new item that a weight can lead to, even if its users have since been forgotten."""
    with_users = select(_users.item_key).where(_users.build_id == build_id)
    with_weights = select(-_weights.chunk_index).where(_match_provisional(build_id))
    return [key for (key,) in session.fetch_rows(union(with_users, with_weights))]


def read_source_items(session: Session, build_id: int) -> list[int]:
    """Return the items that provisional weights lead from."""
    query = select(_weights.owner_key).distinct().where(_match_provisional(build_id))
    return [key for (key,) in session.fetch_rows(query)]


def read_other_weights(
    session: Session, build_id: int, source_keys: np.ndarray, item_keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weights from the ascending `source_keys`, without the provisional ones that belong to `item_keys`.

    The result is the indptr, the target keys and the weights.
    """
    keys, dtypes = source_keys.tolist(), (("item_keys", "i4"), ("weights", "f4"))
    owners, lengths, targets, weights = session.fetch_chunks(weight_lists, dtypes, build_id, keys)
    query = select(_weights.chunk_index).where(_weights.build_id == build_id, match_any(_weights.owner_key, "keys"))
    chunk_indices = session.fetch_integers(query.order_by(_weights.owner_key, _weights.chunk_index), keys=keys)
    is_kept = ~np.isin(-chunk_indices, item_keys)
    offsets, is_kept_entry = compute_indptr(lengths * is_kept), np.repeat(is_kept, lengths)
    indptr = np.append(offsets[np.searchsorted(owners, source_keys)], offsets[-1])
    return indptr, targets[is_kept_entry], weights[is_kept_entry]


def read_item_users(session: Session, build_id: int, item_keys: list[int]) -> set[tuple[int, int]]:
    """Return the recorded (item key, user key) pairs of these items."""
    query = select(_users.item_key, _users.user_key).where(
        _users.build_id == build_id, match_any(_users.item_key, "keys")
    )
    return {(item_key, user_key) for item_key, user_key in session.fetch_rows(query, keys=item_keys)}


def insert_item_users(session: Session, build_id: int, pairs: list[tuple[int, int]]) -> None:
    item_keys, user_keys = np.array(pairs, np.int32).reshape(-1, 2).T
    build_ids = np.full(len(pairs), build_id, np.int32)
    session.insert_columns(new_item_users, {"build_id": build_ids, "item_key": item_keys, "user_key": user_keys})


def delete_provisional_lists(session: Session, build_id: int, item_keys: np.ndarray) -> None:
    lists.delete_lists(session, neighbour_lists, build_id, item_keys)
    statement = delete(weight_lists).where(_match_provisional(build_id), match_any(_weights.chunk_index, "indices"))
    session.execute(statement, indices=(-item_keys).tolist())


def _match_provisional(build_id: int) -> ColumnElement[bool]:
    """A literal 0 lets the planner use the partial index, and "+ 0" keeps it from preferring the primary key."""
    return (_weights.chunk_index < literal_column("0")) & (_weights.build_id + 0 == build_id)
