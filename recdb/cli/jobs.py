"""Commands that compute and store lists."""

import signal
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any, Literal

from typer import Option

from recdb.cli.connection import open_database
from recdb.cli.messages import print_message
from recdb.cli.output import Format, print_summary
from recdb.cli.parameters import (
    AddressOption,
    FormatOption,
    SchemaOption,
    ThreadsOption,
    add_option_flags,
)
from recdb.errors import RecdbError
from recdb.results import BuildSummary, RefreshSummary
from recdb.settings import Settings
lazy from recdb.database import Database


@add_option_flags(Settings)
def build_model(
    *,
    threads: ThreadsOption = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
    **options: Any,
) -> None:
    """Rebuild the model and every stored list. Options persist for later builds.

    \b
    Examples:
      recdb build
      recdb build --half-life 90 --include-seen
      recdb build --method cosine --neighbours 50 --top 10
    """
    with open_database(address, schema, show_progress=True) as database:
        summary = database.build(threads=threads, scheduler=scheduler, **options)
    omitted = {"learned": None, "warnings": None} if output_format is Format.TABLE else {}
    print_summary(asdict(summary) | omitted, output_format)
    _print_findings(summary)


def refresh_lists(
    watch: Annotated[bool, Option("--watch", help="Keep refreshing until stopped.")] = False,
    interval: Annotated[float, Option(metavar="SECONDS", min=0.01, help="The polling interval of --watch.")] = 1.0,
    rebuild_interval: Annotated[
        float | None,
        Option(
            metavar="HOURS",
            min=0,
            help="Rebuild an older model after new events. [default: fitted with --watch, else never]",
        ),
    ] = None,
    address: AddressOption = None,
    schema: SchemaOption = None,
    output_format: FormatOption = Format.TABLE,
) -> None:
    """Update the stored lists of users whose ratings changed.

    \b
    Examples:
      recdb refresh
      recdb refresh --watch
    """
    if watch:
        with open_database(address, schema) as database:
            _watch_changes(database, interval, "auto" if rebuild_interval is None else rebuild_interval)
        return
    with open_database(address, schema, show_progress=True) as database:
        summary = database.refresh(rebuild_interval=rebuild_interval)
    print_summary(asdict(summary) | ({"build": None} if output_format is Format.TABLE else {}), output_format)
    print_refresh_message(summary)


def print_refresh_message(summary: RefreshSummary) -> None:
    """Describe a refresh on standard error, unless it changed nothing."""
    if build := summary.build:
        counts = f"{build.ratings:,} ratings of {build.items:,} items by {build.users:,} users"
        print_message(f"Built the {build.method} model from {counts} in {sum(build.seconds.values()):.1f} s.")
        _print_findings(build)
    elif summary.action == "refresh":
        print_message(f"Refreshed the lists of {summary.users:,} users and {summary.new_items:,} new items.")


def _print_findings(summary: BuildSummary) -> None:
    for sentence in summary.learned:
        print_message(sentence)
    if summary.like_from is not None:
        print_message(
            f"Ratings of {summary.like_from:g} and up count as likes. `recdb build --like-from X` sets this threshold."
        )


def _watch_changes(database: Database, interval: float, rebuild_interval: float | Literal["auto"]) -> None:
    is_stopping = False

    def handle_signal(*_arguments: object) -> None:
        # Jobs are atomic, so a running one is interrupted. The flag covers a library that suppresses the exception.
        nonlocal is_stopping
        is_stopping = True
        raise KeyboardInterrupt

    last_error = None
    with suppress(KeyboardInterrupt):
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, handle_signal)
        print_message("Watching for changes.")
        while not is_stopping:
            try:
                print_refresh_message(database.refresh(rebuild_interval=rebuild_interval))
                last_error = None
            except RecdbError as error:
                if str(error) != last_error:
                    print_message(f"{error} Retrying every {interval:g} s.")
                last_error = str(error)
            except Exception:
                if not is_stopping:  # numba converts KeyboardInterrupt into other exceptions.
                    raise
            time.sleep(0 if is_stopping else interval)
    print_message("Stopped.")
