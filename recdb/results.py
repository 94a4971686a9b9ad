"""What the Python API returns. The commands print the same fields."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

type Progress = Callable[[str, float | None], None]
"""Called with the name of the current stage, and the completed fraction of it if that is known."""


class Recommendation(NamedTuple):
    item_id: str
    title: str | None
    score: float
    source: str  # the largest part of the score: "neighbours", "repeat", or "popular" for the prior and for padding
    because_item_id: str | None


class Neighbour(NamedTuple):
    item_id: str
    title: str | None
    similarity: float
    support: int  # users in common

    @property
    def source(self) -> str:
        """How it was found: "behaviour" or "content". It is not a field, because callers unpack the four above."""
        return "behaviour"


class ContentNeighbour(Neighbour):
    """A neighbour with a similar title and tags."""

    __slots__ = ()
    source = "content"


class ScoredItem(NamedTuple):
    """A row of the trending, bought-together or repeat items."""

    item_id: str
    title: str | None
    score: float


class FoundItem(NamedTuple):
    item_id: str
    title: str | None


# A constructor from a row. It is twice as fast as _make, which runs Python code.
create_recommendation = partial(tuple.__new__, Recommendation)


def create_neighbours(rows: Iterable[Sequence[Any]]) -> list[Neighbour]:
    """Return a Neighbour for each row that starts with its four fields and its source."""
    return [tuple.__new__(ContentNeighbour if row[4] == "content" else Neighbour, row[:4]) for row in rows]


class Contribution(NamedTuple):
    """What one item of a history adds to a score: its liking times its weight.

    The prior has no `item_id`, and the user's own events on the scored item have that item's. Both have a liking of 1.
    """

    item_id: str | None
    title: str | None
    liking: float
    weight: float
    contribution: float


@dataclass(frozen=True)
class BuildSummary:
    build_id: int
    method: str
    settings: dict[str, Any]  # requested, or derived from the data
    like_from: float | None  # the lowest rating that counts as a like; None without ratings
    users: int
    items: int
    ratings: int
    neighbours: int
    recommendations: int
    seconds: dict[str, float]  # read, neighbours, rank and write
    learned: list[str] = field(default_factory=list)  # sentences on what the build fitted
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RefreshSummary:
    action: str  # "none", "refresh" or "build"
    users: int = 0  # whose lists were written
    new_items: int = 0  # that got provisional neighbours
    build: BuildSummary | None = None


@dataclass
class IngestSummary:
    """Each row read is new, changed, unchanged, repeated (the source has that event or item twice) or skipped."""

    rows: int
    new: int = 0
    changed: int = 0
    unchanged: int = 0
    repeated: int = 0
    skipped: dict[str, int] = field(default_factory=dict)  # reason -> rows
    removed: int = 0  # by a sync: events deleted, or items made unavailable
    columns: dict[str, str] = field(default_factory=dict)  # role -> column name
    notes: list[str] = field(default_factory=list)
    dry_run: bool = False
    refresh: RefreshSummary | None = None
    event_types: dict[str, dict[str, Any]] = field(default_factory=dict)  # name -> {"count": rows, "role": role}


@dataclass(frozen=True)
class Status:
    database: str
    users: int
    items: int
    ratings: int
    pending_changes: int  # writes to events and items that the stored lists do not reflect yet
    pending_users: int
    build_id: int | None = None
    built_at: datetime | None = None
    build_age_seconds: float | None = None
    method: str | None = None
    settings: dict[str, Any] | None = None
    like_from: float | None = None
    changed_since_build: int = 0


POPULAR, RECENT_POPULAR = "popular", "recent-popular"
BASELINE_LABELS = {POPULAR: "Popular", RECENT_POPULAR: "Recently popular"}
MIN_RELIABLE_USERS = 50  # With fewer test users, sampling error dominates most comparisons.


class Score(NamedTuple):
    """The accuracy of one method or baseline on the test set. Ranking metrics are means over the test users."""

    method: str
    ndcg: float
    precision: float
    recall: float
    hit_rate: float
    coverage: float  # the fraction of eligible items that are in any list
    fallback_share: float  # the fraction of list entries that are popular items padding a short list
    rmse: float | None  # None without ratings
    mae: float | None
    gain: float  # nDCG, minus that of `popular`
    gain_low: float | None  # its 95% confidence interval; None for a single user
    gain_high: float | None
    build_seconds: float  # the time to fit the model, which is not stored
    users: int  # the number of test users
    n: int
    split: str
    task: str
    best_baseline: str  # the baseline with the highest nDCG
    lead: float  # nDCG, minus that of `best_baseline`
    lead_low: float | None  # its 95% confidence interval
    lead_high: float | None

    def describe_gain(self, subject: str) -> str:
        """Return a sentence on whether `subject`, the name of what was scored, significantly beats `best_baseline`."""
        baseline = f"showing the {BASELINE_LABELS[self.best_baseline].lower()} items"
        if self.users < MIN_RELIABLE_USERS or self.lead_low is None or self.lead_high is None:
            return f"There is too little data to tell whether {subject} beats {baseline}."
        if self.lead_low > 0:
            return f"{subject} beats {baseline}."
        if self.lead_high < 0:
            return f"{subject} does worse than {baseline}."
        return f"{subject} is not clearly better or worse than {baseline}."


@dataclass(frozen=True)
class Tuning:
    """The best settings of a search, with their scores on a test set that the search did not use."""

    settings: dict[str, Any]  # as keywords for `build`
    ndcg: float
    current_ndcg: float
    popular_ndcg: float
    recent_popular_ndcg: float | None  # None on a random split
    gain: float  # over `popular`, as in a Score
    gain_low: float | None
    gain_high: float | None
    users: int
    split: str
    trials: int
    seconds: float
    applied: bool = False
