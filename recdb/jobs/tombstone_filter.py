"""Applying tombstones to a source: the old events of a forgotten user are skipped, and those of a merged one move."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from recdb.compute.merging import CLOCK_SKEW
from recdb.ingest import Events
from recdb.storage.tables.tombstones import Tombstone

_SKIPPED = -1


def apply_tombstones(events: Events, tombstones: list[Tombstone], now: int) -> Events:
    """Return `events` without the rows that `tombstones`, oldest first, erase, and with merged users' rows reassigned.

    A tombstone covers the rows that are earlier than it, undated, or dated in the future.
    """
    if not tombstones:
        return events
    user_ids = events.user_ids.to_pylist()
    index_by_id = {user_id: index for index, user_id in enumerate(user_ids)}
    has_tombstone = np.zeros(len(user_ids), bool)
    has_tombstone[[tombstone.user_index for tombstone in tombstones]] = True
    rows = np.flatnonzero(has_tombstone[events.users])
    rows = rows[np.argsort(events.users[rows], kind="stable")]
    row_users, users = events.users[rows], events.users.copy()
    for tombstone in reversed(tombstones):  # The oldest tombstone that covers a row decides it.
        covered = rows[slice(*np.searchsorted(row_users, np.array([0, 1], np.int32) + tombstone.user_index))]
        if events.times is not None:
            times = events.times[covered]
            covered = covered[(times <= tombstone.deleted_at) | (times > now + CLOCK_SKEW)]
        target_id = tombstone.target_id
        users[covered] = _SKIPPED if target_id is None else index_by_id.setdefault(target_id, len(index_by_id))

    is_kept = users != _SKIPPED
    used_users, users = _renumber(users[is_kept], len(index_by_id))
    used_items, items = _renumber(events.items[is_kept], len(events.item_ids))
    columns = {name: getattr(events, name) for name in ("ratings", "times", "event_types", "orders")}
    return replace(
        events,
        user_ids=pa.array(index_by_id, pa.string()).take(used_users),
        item_ids=events.item_ids.take(used_items),
        users=users,
        items=items,
        titles=events.titles and [events.titles[index] for index in used_items.tolist()],
        **{name: column[is_kept] for name, column in columns.items() if column is not None},
    )


def _renumber(indices: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of `indices`, and `indices` as positions among them."""
    is_used = np.zeros(count, bool)
    is_used[indices] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[indices]
