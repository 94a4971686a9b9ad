"""The conditions under which a refresh runs a full build instead of updating lists."""

import math
import numbers
from typing import Literal

import numpy as np

from recdb.common.timestamps import get_current_timestamp
from recdb.errors import InputError
from recdb.storage.schema import ChangeKind
from recdb.storage.session import Session
from recdb.storage.tables import builds, changes
from recdb.storage.tables.changes import PendingChanges

REBUILD_FRACTION = 0.05
# A refresh is one transaction, and these keep it well within a second.
MAX_LIST_ENTRIES, MAX_QUEUE_ENTRIES, MAX_NEW_ITEMS = 400_000, 100_000, 1000
_MIN_AUTO_HOURS, _MAX_AUTO_HOURS = 1.0, 24.0
_MAX_BUILD_DUTY_CYCLE = 0.1
_MICROSECONDS_PER_HOUR = 3600e6

type RebuildInterval = float | Literal["auto"] | None


def needs_full_build(session: Session, pending: PendingChanges) -> bool:
    """Return whether to build. An erased user's history shows in the neighbours until they are computed without it."""
    build = builds.find_build(session)
    if build is None or pending.kinds & {ChangeKind.ALL_EVENTS, ChangeKind.USER_ERASED}:
        return True
    changed_count = pending.event_count + builds.read_state(session).ratings_changed
    return (
        pending.user_count * build.resolved_settings.top > MAX_LIST_ENTRIES
        or pending.entry_count > MAX_QUEUE_ENTRIES
        or changed_count >= REBUILD_FRACTION * build.rating_count
        or (
            build.uses_content
            and _count_described_items(session, pending) >= max(REBUILD_FRACTION * build.item_count, 2)
        )
    )


def has_expired(session: Session, interval: RebuildInterval) -> bool:
    """Return whether there are events that the build lacks, and it is older than `interval` hours. None is never.

    "auto" stands for `choose_rebuild_interval`. Raises InputError for any other text, or a negative number.
    """
    if interval is None:
        return False
    if interval != "auto" and not (isinstance(interval, numbers.Real) and interval >= 0):
        raise InputError(f"`rebuild_interval` must be a number of hours from 0, or 'auto', got {interval!r:.60}.")
    if (build := builds.find_build(session)) is None:
        return False
    hours = choose_rebuild_interval(build) if interval == "auto" else interval
    if get_current_timestamp() - build.built_at < hours * _MICROSECONDS_PER_HOUR:
        return False
    return builds.read_state(session).ratings_changed + changes.summarise_changes(session).event_count > 0


def choose_rebuild_interval(build: builds.Build) -> float:
    """Return the hours that the latest 1% of events spanned, within limits. A build without a prior does not age."""
    if (time_scale := build.parameters.get("rebuild_time_scale")) is None:
        return math.inf
    hours = min(max(time_scale / _MICROSECONDS_PER_HOUR, _MIN_AUTO_HOURS), _MAX_AUTO_HOURS)
    return max(hours, build.seconds / 3600 / _MAX_BUILD_DUTY_CYCLE)


def _count_described_items(session: Session, pending: PendingChanges) -> int:
    """Only a build updates the content weights of established items, which a newly loaded catalogue gives many."""
    is_pending = ChangeKind.ITEM_DESCRIBED in pending.kinds
    return len(changes.read_subjects(session, ChangeKind.ITEM_DESCRIBED)) if is_pending else 0


def queue_bulk_change(session: Session, batches: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """Queue batches of user keys and their numbers of changed events. If a build is due, one row stands for all."""
    if not any(len(keys) for keys, _ in batches):
        return
    keys, counts = (np.concatenate(column) for column in zip(*batches, strict=True))
    if needs_full_build(session, PendingChanges(frozenset(), len(keys), len(keys), int(counts.sum()), 0)):
        changes.insert_changes(session, ChangeKind.ALL_EVENTS, np.zeros(1), counts.sum(keepdims=True))
    else:
        changes.insert_changes(session, ChangeKind.USER_EVENTS, keys, counts)
