"""The database of a command, with its log messages and progress shown on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

lazy from rich.console import Console
lazy from rich.progress import Progress as ProgressDisplay
lazy from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn

from recdb.cli.messages import print_message
from recdb.results import Progress
lazy from recdb.database import Database, connect


@contextmanager
def open_database(address: str | None, schema: str | None, *, show_progress: bool = False) -> Iterator[Database]:
    """Yield the database. With `show_progress`, print results after the block, which erases the progress line."""
    with (
        _print_log_records(),
        _display_progress() if show_progress and sys.stderr.isatty() else nullcontext() as progress,
        connect(address, schema=schema, progress=progress) as database,
    ):
        yield database


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


@contextmanager
def _print_log_records() -> Iterator[None]:
    logger, handler = logging.getLogger("recdb"), _MessageHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def _display_progress() -> Iterator[Progress]:
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with ProgressDisplay(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("Starting", total=None)

        def update_progress(stage: str, fraction: float | None) -> None:
            display.update(task, description=stage if fraction is None else f"{stage}: {fraction:.0%}")

        yield update_progress
