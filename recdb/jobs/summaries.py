"""The summary of an ingest, and the guard on how much a sync removes."""

from recdb.errors import InputError
from recdb.results import IngestSummary
lazy from recdb.ingest import ReadStatistics


def create_summary(statistics: ReadStatistics, dry_run: bool) -> IngestSummary:
    """Return a summary with what the reader counted. The merge adds the rest."""
    return IngestSummary(
        statistics.row_count,
        skipped=statistics.skipped,
        columns=statistics.columns,
        notes=statistics.notes,
        dry_run=dry_run,
    )


def check_removal(summary: IngestSummary, stored_count: int, noun: str, force: bool) -> None:
    """Raise InputError if a sync removes more than half, as an empty or truncated source would. A dry run notes it."""
    if 2 * summary.removed <= stored_count or force:
        return
    problem = (
        f"`sync=True` would remove {summary.removed:,} of the {stored_count:,} {noun}, which is more than half. "
        "Check that the source is complete, then add `force=True`."
    )
    if not summary.dry_run:
        raise InputError(f"{problem} Nothing was changed.")
    summary.notes.append(problem)
