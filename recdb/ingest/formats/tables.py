"""The common form of every source: a header, a sample for inference, and batches of columns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recdb.common.executor import ThreadExecutor, get_thread_count
from recdb.ingest.inference.profile import ColumnProfile, Sample

MAX_COLUMNS = 100_000
SAMPLE_ROWS = 1000
MAX_THREADS = 4  # More would only wait for the id encoders, which are sequential.

type Roles = dict[str, ColumnProfile]  # The user and the item share a `user:item` column.
type Loaders = Iterator[Callable[[], Batch]]


class MalformedRow(NamedTuple):
    """A row that could not be split into the table's columns."""

    number: int  # within its batch, from 0
    text: str
    problem: str  # empty for a blank row


@dataclass
class Batch:
    """Consecutive rows of a table. Row numbers start at 0 and include the malformed rows."""

    columns: dict[int, pa.Array]  # by column index
    format_location: Callable[[int], str]  # row number -> "ratings.csv, line 12"
    malformed_rows: list[MalformedRow] = field(default_factory=list)
    is_last: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def get_row_numbers(self) -> np.ndarray:
        """Return the number of each row in `columns`."""
        return np.delete(np.arange(len(self) + len(self.malformed_rows)), [row.number for row in self.malformed_rows])


@dataclass
class Table:
    """A source that can be read once. `create_loaders(column_indices)` yields a function that parses each batch."""

    name: str
    header: list[str] | None
    get_sample: Callable[[], Sample]  # Deferred, because most files of a directory need no inference.
    width: int
    create_loaders: Callable[[list[int]], Loaders]
    notes: list[str] = field(default_factory=list)
    is_untyped: bool = False  # Delimited text or a sheet, which may spell out NULL, escape ids or end in totals.
    is_export: bool = False  # Written by `export events`, so its values are stored without inference.

    @cached_property
    def columns(self) -> list[ColumnProfile]:
        return [ColumnProfile(i, name, self.get_sample) for i, name in enumerate(self.header or [""] * self.width)]

    def map_batches[T](self, columns: Iterable[ColumnProfile], convert: Callable[[Batch], T]) -> Iterator[T]:
        """Load `columns` in batches on a thread pool, and yield convert(batch) for each, in order."""

        def process_batch(load: Callable[[], Batch], is_last: bool) -> T:
            batch = load()
            batch.is_last = is_last
            return convert(batch)

        loaders = self.create_loaders(sorted({column.index for column in columns}))
        return ThreadExecutor(min(get_thread_count(), MAX_THREADS)).map(process_batch, mark_last(loaders))


def get_sample_size(width: int) -> int:
    """Return the number of rows to profile, which is lower for a wide table."""
    return min(SAMPLE_ROWS, max(100, 50_000 // max(width, 1)))


def mark_last[T](values: Iterable[T]) -> Iterator[tuple[T, bool]]:
    """Yield (value, is_last) for each of `values`, which must not contain None."""
    return ((value, successor is None) for value, successor in pairwise(chain(values, [None])) if value is not None)


def format_names(names: Sequence[str], limit: int = 5) -> str:
    """Return the first `limit` names as a comma-separated list, with a count of the rest."""
    suffix = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(name[:40] for name in names[:limit]) + suffix
