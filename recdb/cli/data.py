"""Commands that load, inspect, export and delete data."""

import io
import sys
from dataclasses import asdict
from typing import Annotated, Any, BinaryIO, cast

from typer import Argument, Option

from recdb.cli.connection import open_database
from recdb.cli.jobs import print_refresh_message
from recdb.cli.messages import print_message
from recdb.cli.output import Format, escape_control_characters, print_rows, print_summary
from recdb.cli.parameters import (
    AddressOption,
    FormatOption,
    OutputOption,
    SchemaOption,
    add_option_flags,
    resolve_output_path,
)
from recdb.errors import InputError
from recdb.ingest.options import ReadOptions
from recdb.jobs.options import MergeOptions
from recdb.results import IngestSummary
from recdb.version import FORMAT_VERSION


@add_option_flags(MergeOptions)
@add_option_flags(ReadOptions)
def ingest_data(
    files: Annotated[
        list[str] | None, Argument(metavar="FILE", help="Files, directories or archives; - for standard input.")
    ] = None,
    query: Annotated[str | None, Option(metavar="SQL", help="Read ratings or events from a query.")] = None,
    items: Annotated[str | None, Option(metavar="FILE", help="Read items: id, title, tags, availability.")] = None,
    items_query: Annotated[str | None, Option(metavar="SQL", help="Read items from a query.")] = None,
    from_: Annotated[
        str | None, Option("--from", metavar="URL", help="The database that a query reads. [default: --db]")
    ] = None,
    *,
    refresh: Annotated[bool, Option(help="Update the stored lists afterwards.")] = True,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **options: Any,
) -> None:
    """Load ratings, events or items, then refresh.

    \b
    Examples:
      recdb ingest ratings.csv
      recdb ingest --items movies.csv
      recdb ingest orders.xlsx --user Customer --item SKU --dry-run
      recdb ingest --sync --query "SELECT customer_id, sku, ordered_at FROM orders"
    """
    if sum(source is not None for source in (files or None, query, items, items_query)) != 1:
        raise InputError("Pass exactly one source: FILE..., --query, --items or --items-query.")
    options.update(from_=from_, refresh=refresh)
    with open_database(address, schema, show_progress=True) as database:
        if items is not None or items_query is not None:
            summary = database.ingest_items(items, query=items_query, **options)
        else:
            summary = database.ingest(files[0] if files and len(files) == 1 else files or None, query=query, **options)
    print_ingest_summary(summary, output_format)


def print_ingest_summary(summary: IngestSummary, output_format: Format) -> None:
    """Print the row counts and event types on standard output, then the notes on standard error."""
    fields = asdict(summary)
    if output_format is Format.TABLE:
        counts = {name: fields[name] for name in ("columns", "rows", "new", "changed", "unchanged", "repeated")}
        fields = counts | {"skipped": summary.skipped or 0, "removed": summary.removed or None}
    print_summary(fields, output_format)
    if output_format is Format.TABLE and summary.event_types:
        print()
        rows = [(name, entry["count"], entry["role"]) for name, entry in summary.event_types.items()]
        print_rows(["event type", "count", "role"], rows, output_format)
    sys.stdout.flush()  # Keeps the order when both streams go to one pipe.
    for note in summary.notes:
        print_message(note)
    if summary.dry_run:
        print_message("This was a dry run: nothing was stored.")
    if summary.refresh:
        print_refresh_message(summary.refresh)


def print_status(
    address: AddressOption = None, schema: SchemaOption = None, output_format: FormatOption = Format.TABLE
) -> None:
    """Show row counts, pending changes and the age of the build.

    \b
    Example:
      recdb status --format json
    """
    with open_database(address, schema) as database:
        print_summary(asdict(database.status()), output_format)


def export_relation(
    relation: Annotated[str, Argument(metavar="ratings|events|neighbours|recommendations")],
    file: Annotated[str | None, Argument(metavar="FILE", help="The output file. [default: standard output]")] = None,
    output: OutputOption = None,
    output_format: Annotated[
        str | None, Option("--format", metavar="csv|parquet", help="[default: from the file's extension, else csv]")
    ] = None,
    address: AddressOption = None,
    schema: SchemaOption = None,
) -> None:
    """Write ratings, events, neighbours or recommendations to a file.

    The format is CSV or Parquet.

    \b
    Examples:
      recdb export ratings ratings.parquet
      recdb export recommendations > recommendations.csv
    """
    target = resolve_output_path(file, output, "-")
    if target == "-" and output_format == "parquet" and sys.stdout.isatty():
        raise InputError("Cannot write Parquet to a terminal. Pass FILE, or redirect standard output.")
    stream = cast(BinaryIO, _TerminalWriter()) if sys.stdout.isatty() else sys.stdout.buffer
    with open_database(address, schema, show_progress=target != "-") as database:
        row_count = database.export(relation, stream if target == "-" else target, format=output_format)
    print_message(f"Exported {row_count:,} rows.")


class _TerminalWriter(io.RawIOBase):
    """Writes to standard output with control characters escaped."""

    def write(self, data: Any) -> int:
        sys.stdout.write(escape_control_characters(bytes(data).decode(errors="replace")))
        return len(data)


def forget_id(
    user: Annotated[str | None, Option(metavar="ID", help="The user to remove.")] = None,
    item: Annotated[str | None, Option(metavar="ID", help="The item to remove.")] = None,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Delete a user or an item from every relation.

    \b
    Example:
      recdb forget --user 42
    """
    with open_database(address, schema) as database:
        removed_count = database.forget(user=user, item=item)
    removed_id = {"user_id": user} if item is None else {"item_id": item}
    print_summary({**removed_id, "ratings_removed": removed_count}, output_format)


def migrate_database(
    address: AddressOption = None, schema: SchemaOption = None, output_format: FormatOption = Format.TABLE
) -> None:
    """Create or upgrade the tables. Commands that write do this automatically.

    \b
    Example:
      recdb migrate --db postgresql://app@localhost/shop
    """
    with open_database(address, schema) as database:
        print_summary({"migrated": database.migrate(), "format_version": FORMAT_VERSION}, output_format)
