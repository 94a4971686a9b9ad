"""Recommendations in the database you already have. Start with `connect`."""

from recdb.errors import DatabaseError, InputError, NotBuiltError, RecdbError, UnknownIdError
from recdb.results import (
    BuildSummary,
    Contribution,
    FoundItem,
    IngestSummary,
    Neighbour,
    Recommendation,
    RefreshSummary,
    Score,
    ScoredItem,
    Status,
    Tuning,
)
from recdb.version import VERSION as __version__

# These need NumPy and SQLAlchemy, which `recdb --help` must not wait for.
lazy import recdb.compute as compute
lazy from recdb.database import Database, connect, recommendations

__all__ = [
    "BuildSummary",
    "Contribution",
    "Database",
    "DatabaseError",
    "FoundItem",
    "IngestSummary",
    "InputError",
    "Neighbour",
    "NotBuiltError",
    "RecdbError",
    "Recommendation",
    "RefreshSummary",
    "Score",
    "ScoredItem",
    "Status",
    "Tuning",
    "UnknownIdError",
    "__version__",
    "compute",
    "connect",
    "recommendations",
]
