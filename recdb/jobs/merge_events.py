"""Merging events that have been read into the stored ones, in one transaction. compute/merging.py has the rules."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import pyarrow.compute as pc

from recdb.common.event_roles import DEFAULT_ROLE, find_role
from recdb.common.event_rows import UNTYPED, EventRows, Origin
from recdb.common.executor import prefetch_values
from recdb.common.ragged import invert_permutation, split_batches
from recdb.common.timestamps import NO_TIME, get_current_timestamp
from recdb.compute.kernels.sorting import argsort_by_key, argsort_within_rows, gather_values
from recdb.compute.merging import MergeCounts, SyncScope, plan_merge
from recdb.ingest import Events
from recdb.jobs.merge_items import fill_missing_titles, merge_catalogue
from recdb.jobs.options import MergeOptions
from recdb.jobs.staleness import queue_bulk_change
from recdb.jobs.summaries import check_removal, create_summary
from recdb.jobs.tombstone_filter import apply_tombstones
from recdb.results import IngestSummary, Progress
from recdb.storage import schema
from recdb.storage.backend import Backend
from recdb.storage.session import Session
from recdb.storage.tables import event_types, tombstones
from recdb.storage.tables import events as event_table
from recdb.storage.tables.ids import ITEMS, UNKNOWN_KEY, USERS

LARGE_FIRST_LOAD = 200_000
_ROWS_PER_BATCH = 200_000
_ABSENT_USERS_PER_BATCH = 2048
_MIN_ROWS_TO_ANALYZE = 2000


def merge_events(
    backend: Backend, events: Events, options: MergeOptions, is_one_user: bool, started_at: int, progress: Progress
) -> IngestSummary:
    """Store `events`, whose reading began at the timestamp `started_at`.

    With `is_one_user`, a sync leaves other users alone. Raises InputError if a sync would remove too much.
    """
    progress("Sorting", None)
    with backend.open_snapshot() as session:
        source = _SortedSource(session, events, options.restore_forgotten)
    progress("Waiting for other writers", None)
    with backend.open_snapshot() if options.dry_run else backend.open_merge_transaction() as session:
        if tombstones.read_version(session) != source.tombstone_version:  # A user was forgotten or merged meanwhile.
            source = _SortedSource(session, events, options.restore_forgotten)
        is_large_first_load = len(source.order) > LARGE_FIRST_LOAD and not event_table.has_events(session)
        with session.defer_indexes() if is_large_first_load and not options.dry_run else nullcontext():
            merge = _Merge(session, source, options, started_at)
            for fraction, user_keys, rows in prefetch_values(merge.create_batches()):
                progress("Storing ratings", fraction)
                merge.merge_batch(user_keys, rows)
        if options.sync and not is_one_user:
            merge.remove_absent_users()
        summary = merge.finish(events)
    if summary.new + summary.changed + summary.removed > _MIN_ROWS_TO_ANALYZE and not options.dry_run:
        backend.analyze_tables([schema.user_keys, schema.item_keys, schema.type_keys, schema.event_rows])
    return summary


class _SortedSource:
    """A source's events after tombstones, grouped by user. Users and items are numbered in the order of their ids."""

    def __init__(self, session: Session, events: Events, restore_forgotten: bool) -> None:
        self.tombstone_version = tombstones.read_version(session)
        found = tombstones.find_tombstones(session, events.user_ids.to_pylist()) if self.tombstone_version[0] else []
        self.restored = [one for one in found if restore_forgotten and one.target_id is None]
        applied = [one for one in found if not restore_forgotten or one.target_id is not None]
        self.events = events = apply_tombstones(events, applied, get_current_timestamp())
        user_order, self.item_order = (
            pc.sort_indices(ids).to_numpy().astype(np.int32) for ids in (events.user_ids, events.item_ids)
        )
        self.user_ids = events.user_ids.take(user_order).to_pylist()
        self.item_ids = events.item_ids.take(self.item_order).to_pylist()
        user_indices = gather_values(invert_permutation(user_order), events.users)
        self.indptr, self.order = argsort_by_key(user_indices, len(user_order))


class _Merge:
    """The state of one merge transaction."""

    def __init__(self, session: Session, source: _SortedSource, options: MergeOptions, started_at: int) -> None:
        self._session, self._source, self._options = session, source, options
        self._user_keys, self._item_keys = (
            USERS.find_keys(session, source.user_ids),
            ITEMS.find_keys(session, source.item_ids),
        )
        self._is_stored_user = self._user_keys != UNKNOWN_KEY
        for table, ids, keys in ((USERS, source.user_ids, self._user_keys), (ITEMS, source.item_ids, self._item_keys)):
            if options.dry_run:
                is_new = keys == UNKNOWN_KEY
                keys[is_new] = table.read_last_key(session) + 1 + np.arange(is_new.sum())
            else:
                table.insert_missing(session, ids, keys)
        self._types = self._register_types()
        # The last element is for the index -1, which marks an untyped row.
        self._type_keys = np.array([*(one.key for one in self._types), UNTYPED], np.int16)
        self._sync = None
        if options.sync:
            codes = source.events.event_types
            type_keys = self._type_keys if codes is None or (codes < 0).any() else self._type_keys[:-1]
            has_ratings = source.events.ratings is not None or not len(source.order)
            self._sync = SyncScope(type_keys.tolist(), has_ratings, options.remove_app_writes, started_at)
        self._counts = np.zeros(len(MergeCounts._fields), np.int64)
        self._changed_users: list[tuple[np.ndarray, np.ndarray]] = []  # keys, and their numbers of changed events

    def create_batches(self) -> Iterator[tuple[float, np.ndarray, EventRows]]:
        """Yield the completed fraction, the stored users among the batch's, and its rows in the order of their ids."""
        source, events = self._source, self._source.events
        row_counts, item_indices = np.diff(source.indptr), invert_permutation(source.item_order)
        order_ids = np.array([*events.order_ids.to_pylist(), ""], object)
        for start, stop in split_batches(row_counts, _ROWS_PER_BATCH):
            rows = source.order[source.indptr[start] : source.indptr[stop]]
            items = item_indices.take(events.items.take(rows))
            by_item = argsort_within_rows(source.indptr[start : stop + 1] - source.indptr[start], items)
            rows, user_keys = rows.take(by_item), self._user_keys[start:stop]
            batch = EventRows(
                users=np.repeat(user_keys, row_counts[start:stop]),
                items=self._item_keys.take(items.take(by_item)),
                times=np.full(len(rows), NO_TIME) if events.times is None else events.times.take(rows),
                types=np.zeros(len(rows), np.int16)
                if events.event_types is None
                else self._type_keys[events.event_types[rows]],
                ratings=np.full(len(rows), np.nan) if events.ratings is None else events.ratings.take(rows),
                origins=np.full(len(rows), Origin.INGEST, np.int16),
                orders=None if events.orders is None else order_ids[events.orders[rows]],
            )
            yield float(source.indptr[start] / len(source.order)), user_keys[self._is_stored_user[start:stop]], batch

    def merge_batch(self, stored_user_keys: np.ndarray, rows: EventRows | None) -> None:
        session = self._session
        if rows is not None and not len(stored_user_keys):
            stored = rows.select(slice(0))
        else:
            stored = event_table.read_user_events(session, stored_user_keys, with_orders=True)
        rows = stored.select(slice(0)) if rows is None else rows
        plan = plan_merge(stored, rows, self._source.events.times is not None, self._sync, get_current_timestamp())
        self._counts += plan.counts
        if self._options.dry_run:
            return
        if plan.deletions.row_count:
            session.delete_events(plan.deletions)
        if plan.insertions.row_count:
            event_table.insert_events(session, plan.insertions)
        run_starts = np.flatnonzero(np.diff(plan.changed_users, prepend=0))
        self._changed_users.append(
            (plan.changed_users[run_starts], np.diff(run_starts, append=len(plan.changed_users)))
        )

    def remove_absent_users(self) -> None:
        """Apply the sync to the stored users whom the source does not have."""
        keys = np.setdiff1d(USERS.read_keys(self._session), self._user_keys)
        for start in range(0, len(keys), _ABSENT_USERS_PER_BATCH):
            self.merge_batch(keys[start : start + _ABSENT_USERS_PER_BATCH], None)

    def finish(self, original: Events) -> IngestSummary:
        """Make the remaining writes, and return the summary. `original` is the source before tombstones."""
        session, source, options = self._session, self._source, self._options
        summary, counts = create_summary(original.statistics, options.dry_run), MergeCounts(*self._counts.tolist())
        summary.new, summary.changed, summary.unchanged, summary.repeated, summary.removed = counts[:5]
        if skipped_count := len(original.users) - len(source.order):
            summary.skipped["forgotten user"] = skipped_count
        if (codes := source.events.event_types) is not None:
            type_counts = np.bincount(codes + 1, minlength=len(self._types) + 1)[1:].tolist()
            summary.event_types = {
                one.name: {"count": count, "role": one.role}
                for one, count in zip(self._types, type_counts, strict=True)
            }
        check_removal(summary, counts.removable, "events that it covers", options.force)
        if options.dry_run:
            return summary
        queue_bulk_change(session, self._changed_users)
        tombstones.delete_tombstones(session, [one.tombstone_id for one in source.restored])
        tombstones.hash_pending_ids(session)
        if catalogue := source.events.catalogue:
            merge_catalogue(session, catalogue, MergeOptions())
            summary.notes.append(f"Read {len(catalogue.item_ids):,} items from the titles file beside the ratings.")
        if titles := source.events.titles:
            fill_missing_titles(
                session, self._item_keys.tolist(), [titles[index] for index in source.item_order.tolist()]
            )
        return summary

    def _register_types(self) -> list[event_types.EventType]:
        """Return the type of each name in the source, creating those that are new."""
        session, names = self._session, self._source.events.event_type_names
        stored = {one.name: one for one in event_types.read_event_types(session)}
        new_names = sorted(set(names) - stored.keys())
        keys = np.arange(len(new_names)) + max(one.key for one in stored.values()) + 1
        if new_names and not self._options.dry_run:
            keys = np.arange(len(new_names)) + session.reserve_keys(schema.type_keys.c.type_key, len(new_names))
        new_types = [
            event_types.EventType(key, name, find_role(name) or DEFAULT_ROLE, None)
            for key, name in zip(keys.tolist(), new_names, strict=True)
        ]
        if not self._options.dry_run:
            event_types.insert_event_types(session, new_types)
        stored |= {one.name: one for one in new_types}
        return [stored[name] for name in names]
