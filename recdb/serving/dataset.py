"""Stored events, as the matrices that `compute` works on."""

from typing import NamedTuple

import numpy as np

from recdb.common.event_roles import ROLES
from recdb.common.event_rows import EventRows
from recdb.common.ragged import KeyIndex
from recdb.compute.event_log import IGNORED, UNTYPED_ONLY, EventLog, EventTypes
from recdb.compute.interactions import Interactions
from recdb.compute.model import TrainingData
from recdb.storage.backend import Backend
from recdb.storage.session import Session
from recdb.storage.tables import catalogue, event_types, events
from recdb.storage.tables.ids import ITEMS, USERS


class Dataset(NamedTuple):
    """Users by items. A whole dataset numbers both in the UTF-8 order of their ids."""

    log: EventLog
    interactions: Interactions
    users: KeyIndex
    items: KeyIndex


def read_dataset(backend: Backend, users: KeyIndex | None = None, items: KeyIndex | None = None) -> Dataset:
    """Read the events of `users` on `items`, by default of all, on several connections.

    An event that arrives meanwhile may be left out. It is in the queue for the next refresh.
    """
    with backend.open_snapshot() as session:
        all_users = KeyIndex(USERS.read_sorted_keys(session)) if users is None else users
        all_items = KeyIndex(ITEMS.read_sorted_keys(session)) if items is None else items
        types = read_types(session)
    batches = events.map_events(
        backend,
        lambda rows: _index_columns(rows, all_users.get_indices(rows.users), all_items, types),
        with_types=len(types.names) > 1,
        keys=None if users is None else users.keys,
    )
    columns = [list(column) for column in zip(*batches, strict=True)]
    del batches  # Each column's batches are then freed as soon as they are concatenated.
    merged = [None if (parts := columns.pop(0))[0] is None else np.concatenate(parts) for _ in range(len(columns))]
    log = EventLog.from_columns(*merged, types, (len(all_users), len(all_items)))  # type: ignore[arg-type, call-arg]
    return Dataset(log, log.aggregate_pairs(), all_users, all_items)


def read_training_data(backend: Backend, dataset: Dataset) -> TrainingData:
    """Return the events of `dataset` with its items' current texts."""
    with backend.open_snapshot() as session:
        return TrainingData(dataset.log, dataset.interactions, catalogue.read_texts(session, dataset.items.keys))


def create_log(session: Session, rows: EventRows, user_keys: np.ndarray, items: KeyIndex) -> EventLog:
    """Return `rows` as a log with one row for each of `user_keys`, without the events of items not in `items`."""
    types, order = read_types(session) if rows.types.any() else UNTYPED_ONLY, np.argsort(user_keys).astype(np.int32)
    users = order[np.searchsorted(user_keys, rows.users, sorter=order)]
    return EventLog.from_columns(*_index_columns(rows, users, items, types), types, (len(user_keys), len(items)))


def read_types(session: Session) -> EventTypes:
    """Return the stored event types. A key that no type has is ignored."""
    rows = event_types.read_event_types(session)
    size = max(row.key for row in rows) + 1
    types = EventTypes([""] * size, np.full(size, IGNORED, np.uint8), np.full(size, np.nan))
    for key, name, role, weight in rows:
        types.names[key], types.roles[key], types.weights[key] = name, ROLES.index(role), weight
    return types


def _index_columns(
    rows: EventRows, users: np.ndarray, items: KeyIndex, types: EventTypes
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    rows = rows._replace(users=users, items=items.get_indices(rows.items), ratings=rows.ratings.astype(np.float32))
    if not (is_known := (rows.users >= 0) & (rows.items >= 0) & (rows.types < len(types.names))).all():
        rows = rows.select(is_known)
    return rows.users, rows.items, rows.ratings, rows.times, rows.types if len(types.names) > 1 else None
