"""The queue of changes that the stored lists do not reflect yet.

Writers only append. A job notes the rows that it can see before it reads any event, and afterwards deletes exactly
those, so a transaction that commits late keeps its rows for the next job.
"""

from typing import NamedTuple

import numpy as np
from sqlalchemy import bindparam, delete, distinct, func, select

from recdb.storage.backend import Backend
from recdb.storage.expressions import match_any
from recdb.storage.schema import ChangeKind, changes
from recdb.storage.session import Session

_ROWS_PER_DELETE = 50_000
_columns = changes.c
_SELECT_TOTALS = select(
    _columns.kind, func.count(), func.count(distinct(_columns.subject_key)), func.sum(_columns.row_count)
).group_by(_columns.kind)
_SELECT_IDS = select(_columns.change_id)
_SELECT_SUBJECTS = select(_columns.subject_key).where(_columns.kind == bindparam("kind"))
_DELETE = delete(changes).where(match_any(_columns.change_id, "ids"))


class PendingChanges(NamedTuple):
    """Totals over the queue."""

    kinds: frozenset[int]  # values of ChangeKind
    entry_count: int  # rows of the queue
    user_count: int
    event_count: int  # events written or deleted
    item_count: int  # changes to items


def has_changes(backend: Backend) -> bool:
    return bool(backend.fetch_rows(_SELECT_IDS.limit(1)))


def summarise_changes(session: Session) -> PendingChanges:
    rows = session.fetch_rows(_SELECT_TOTALS)
    event_rows = [row for row in rows if row[0] < ChangeKind.ITEM_WITHDRAWN]
    return PendingChanges(
        kinds=frozenset(row[0] for row in rows),
        entry_count=sum(row[1] for row in rows),
        user_count=sum(row[2] for row in event_rows),
        event_count=sum(row[3] for row in event_rows),
        item_count=sum(row[2] for row in rows if row[0] >= ChangeKind.ITEM_WITHDRAWN),
    )


def read_change_ids(session: Session) -> np.ndarray:
    return session.fetch_integers(_SELECT_IDS)


def read_subjects(session: Session, kind: ChangeKind) -> np.ndarray:
    """Return the distinct user or item keys that have a change of this kind, as int32 in ascending order."""
    return np.unique(session.fetch_integers(_SELECT_SUBJECTS, kind=int(kind))).astype(np.int32)


def insert_changes(session: Session, kind: ChangeKind, subject_keys: np.ndarray, row_counts: np.ndarray) -> None:
    columns = {"kind": np.full(len(subject_keys), kind), "subject_key": subject_keys, "row_count": row_counts}
    session.insert_columns(changes, {name: column.astype(np.int32) for name, column in columns.items()})


def delete_changes(session: Session, change_ids: np.ndarray) -> None:
    session.execute(_DELETE, ids=change_ids.tolist())


def delete_changes_in_batches(backend: Backend, change_ids: np.ndarray) -> None:
    for start in range(0, len(change_ids), _ROWS_PER_DELETE):
        with backend.open_background_transaction() as session:
            delete_changes(session, change_ids[start : start + _ROWS_PER_DELETE])
