"""Reading of events (ratings, purchases and views) from any source."""

from collections.abc import Callable, Iterator
from functools import partial

from recdb.errors import InputError
from recdb.ingest.catalogue import CatalogueReader
from recdb.ingest.collector import EventBatch, EventCollector
from recdb.ingest.formats.sources import Source, SourceReader
from recdb.ingest.formats.tables import Table
from recdb.ingest.inference.columns import check_coverage, describe_roles
from recdb.ingest.inference.event_columns import EventRoleAssigner
from recdb.ingest.inference.layout import is_wide
from recdb.ingest.long import convert_long_batch
from recdb.ingest.options import ReadOptions
from recdb.ingest.records import Events
from recdb.ingest.wide import WideReader


def read_events(source: Source, options: ReadOptions, on_rows: Callable[[int], None] | None = None) -> Events:
    """Return all events of `source`: a path, a list of paths, a DataFrame, an Arrow table or a Query.

    `on_rows` is called after each batch with the number of rows read so far. Raises InputError if the source is
    unreadable or ambiguous, or has an invalid row and `options.skip_invalid` is false, and DatabaseError if a Query
    cannot connect.
    """
    collector, titles = EventCollector(options), CatalogueReader(ReadOptions(skip_invalid=options.skip_invalid))
    statistics, assigners = collector.statistics, dict[tuple[str, ...], EventRoleAssigner]()
    first_traits: dict[str, bool] = {}

    def open_table(table: Table) -> tuple[dict[str, str], Iterator[EventBatch]]:
        # Files with one header get the roles of the first that has rows, whatever each file's values suggest.
        assigner = assigners.get(tuple(table.header or ()))
        if not (assigner and table.header and assigner.table.get_sample()):
            if is_wide(table, options):
                return (reader := WideReader(table, options)).labels, reader.read_batches()
            assigner = assigners[tuple(table.header or ())] = EventRoleAssigner(table, options)
            table.notes += [] if statistics.columns else assigner.list_hints()
        roles = {role: table.columns[column.index] for role, column in assigner.roles.items()}
        convert = partial(convert_long_batch, table, roles, options)
        return describe_roles(roles), table.map_batches(roles.values(), convert)

    def read_table(table: Table) -> None:
        labels, batches = open_table(table)
        # A directory may hold targets or tags beside its ratings, which must not be read as events.
        for trait, is_present in {"rating column": "rating" in labels, "header": bool(table.header)}.items():
            is_listed = isinstance(source, list | tuple) and len(source) > 1
            if first_traits.setdefault(trait, is_present) != is_present and not is_listed:
                problem = f"{table.name} has {'a' if is_present else 'no'} {trait}, unlike the files before it"
                raise InputError(f"{problem}. Name the files to read, instead of their directory or zip.")
        for role, label in labels.items():
            if f" or {label} or " not in f" or {statistics.columns.setdefault(role, label)} or ":
                statistics.columns[role] += f" or {label}"
        collector.is_untyped |= table.is_untyped
        collector.is_export &= table.is_export
        for batch in batches:
            collector.add_batch(batch)
            if on_rows:
                on_rows(statistics.row_count)

    SourceReader(options, statistics.notes, read_table, titles.read_table).read(source)
    events = collector.finish(titles.finish() if titles.statistics.columns else None)
    check_coverage(statistics, {role: label for a in assigners.values() for role, label in a.alternatives.items()})
    return events
