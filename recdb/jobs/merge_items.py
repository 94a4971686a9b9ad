"""Merging a catalogue that has been read into the stored items."""

from recdb.jobs.options import MergeOptions
from recdb.jobs.summaries import check_removal, create_summary
from recdb.results import IngestSummary
from recdb.storage.session import Session
from recdb.storage.tables import catalogue
from recdb.storage.tables.catalogue import ItemRecord
from recdb.storage.tables.ids import ITEMS, UNKNOWN_KEY
lazy from recdb.ingest import Catalogue


def merge_catalogue(session: Session, source: Catalogue, options: MergeOptions) -> IngestSummary:
    """Store `source` in the session's merge transaction. Raises InputError if a sync would remove too much."""
    summary = create_summary(source.statistics, options.dry_run)
    summary.repeated = summary.rows - sum(summary.skipped.values()) - len(source.item_ids)
    keys = ITEMS.find_keys(session, source.item_ids)
    stored = catalogue.read_records(session, keys[keys != UNKNOWN_KEY].tolist())
    updates = _delist_absent_items(session, set(stored), summary, options.force) if options.sync else {}
    if not options.dry_run:
        ITEMS.insert_missing(session, source.item_ids, keys)
    for row, key in enumerate(keys.tolist()):
        old = stored.get(key, ItemRecord())
        if (new := _update_record(old, source, row, options.sync)) != old:
            updates[key] = old, new
        summary.new += key not in stored
        summary.changed += key in stored and new != old
    summary.unchanged = len(keys) - summary.new - summary.changed
    if not options.dry_run:
        catalogue.write_records(session, updates)
    return summary


def fill_missing_titles(session: Session, keys: list[int], titles: list[str | None]) -> None:
    """Give each of the items with these keys its title from an event log, unless it has one."""
    stored = catalogue.read_records(session, keys)
    updates = {
        key: (stored[key], stored[key]._replace(title=title))
        for key, title in zip(keys, titles, strict=True)
        if title and key in stored and not stored[key].title
    }
    catalogue.write_records(session, updates)


def _update_record(record: ItemRecord, source: Catalogue, row: int, sync: bool) -> ItemRecord:
    title, available, delisted, group_id, tags = record
    if sync and delisted:
        available, delisted = True, False
    if source.available is not None and (is_available := source.available[row]) is not None:
        available, delisted = is_available, False
    if source.titles is not None:
        title = source.titles[row] or title
    if source.group_ids is not None:
        group_id = source.group_ids[row] or group_id
    if source.tags is not None and (sync or source.tags[row] is not None):  # Only a sync lets a blank remove tags.
        tags = frozenset(source.tags[row] or ())
    return ItemRecord(title, available, delisted, group_id, tags)


def _delist_absent_items(
    session: Session, listed_keys: set[int], summary: IngestSummary, force: bool
) -> dict[int, tuple[ItemRecord, ItemRecord]]:
    available_keys = catalogue.read_available_keys(session).tolist()
    absent_keys = [key for key in available_keys if key not in listed_keys]
    summary.removed = len(absent_keys)
    check_removal(summary, len(available_keys), "available items", force)
    records = catalogue.read_records(session, absent_keys)
    return {key: (record, record._replace(available=False, delisted=True)) for key, record in records.items()}
