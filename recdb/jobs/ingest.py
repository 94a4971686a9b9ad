"""An ingest, from the caller's arguments to the merge. Nothing is created or locked until the source has been read."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from recdb.common.timestamps import get_current_timestamp
from recdb.errors import InputError, NotBuiltError
from recdb.ingest import ReadOptions
from recdb.jobs.merge_items import merge_catalogue
from recdb.jobs.options import MergeOptions
from recdb.results import IngestSummary, Progress
from recdb.storage.addresses import Address, create_backend
from recdb.storage.backend import Backend
from recdb.storage.migrate import migrate_database
from recdb.storage.schema import item_keys, tag_rows
lazy from recdb.ingest import Query, Source, read_catalogue, read_events
lazy from recdb.jobs.merge_events import merge_events


def ingest_events(
    backend: Backend, source: Source, options: ReadOptions, merge: MergeOptions, progress: Progress
) -> IngestSummary:
    """Read events and merge them into the store, all or nothing."""
    started_at = get_current_timestamp()
    progress("Reading", None)
    events = read_events(source, options, lambda row_count: progress(f"Reading: {row_count:,} rows", None))
    with _open_destination(backend, merge.dry_run) as destination:
        return merge_events(destination, events, merge, options.as_user is not None, started_at, progress)


def ingest_catalogue(backend: Backend, source: Source, options: ReadOptions, merge: MergeOptions) -> IngestSummary:
    """Read items and merge them into the store, all or nothing."""
    if merge.remove_app_writes or merge.restore_forgotten:
        raise InputError("`remove_app_writes=True` and `restore_forgotten=True` apply to events, not to items.")
    catalogue = read_catalogue(source, options)
    with _open_destination(backend, merge.dry_run) as destination:
        with destination.open_snapshot() if merge.dry_run else destination.open_merge_transaction() as session:
            summary = merge_catalogue(session, catalogue, merge)
        if summary.new and not merge.dry_run:
            destination.analyze_tables([item_keys, tag_rows])
    return summary


def resolve_source(backend: Backend, source: Source | None, query: str | None, from_: Address | None) -> Source:
    """Return `source`, or `query` on the database `from_`, which defaults to recdb's own. Raises InputError."""
    if source is not None and query is None:
        if from_ is not None:
            raise InputError("`from_` names the database of `query`. Add a query or omit it.")
        return source
    if source is None and query is not None:
        return Query(query, (backend if from_ is None else create_backend(from_)).create_source_engine())
    raise InputError("Pass either a file or frame, or `query`.")


@contextmanager
def _open_destination(backend: Backend, dry_run: bool) -> Iterator[Backend]:
    """Yield the migrated database or, for a dry run where there is none yet, an empty temporary one."""
    try:
        migrate_database(backend, create=not dry_run)
    except NotBuiltError:
        with closing(create_backend(":memory:")) as temporary:
            migrate_database(temporary)
            yield temporary
    else:
        yield backend
