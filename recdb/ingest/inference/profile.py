"""Statistics of a column's sampled values: fill rate, cardinality, type and range. Each is computed on first use."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from recdb.common.event_roles import find_role
from recdb.common.timestamps import NO_TIME
from recdb.ingest.parsing.cells import UNTYPED_NULL_MARKERS, is_number
from recdb.ingest.parsing.dates import parse_date
from recdb.ingest.parsing.times import convert_numeric_times

_DATE = re.compile(r"\d{4}([-/.])\d\d?\1\d|\d([-/.])\d\d?\2\d\d|\d\W+[a-z]{3}.*\d\d|[a-z]{3}\W+\d.*\d{4}", re.I)
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?", re.I)
_TIME_NAME = re.compile(r"dat|time|day|when|ed.?(at|on)?$", re.I)
_PLAUSIBLE_TIMES = (631e12, 2209e12)  # 1990 to 2040. Other numbers are more likely to be ids.

type Sample = Sequence[Sequence[str]]  # a table's first rows, as trimmed text


class ColumnProfile:
    """One column of a table. `name` is "" if the table has no header."""

    def __init__(self, index: int, name: str, get_sample: Callable[[], Sample]) -> None:
        self.index, self.name, self._get_sample = index, name.strip(), get_sample
        self.label = self.name or f"column {index + 1}"

    @cached_property
    def cells(self) -> list[str]:
        """The sampled cells, with "" for a blank or a null marker."""
        return ["" if row[self.index] in UNTYPED_NULL_MARKERS else row[self.index] for row in self._get_sample()]

    @cached_property
    def values(self) -> list[str]:
        """The sampled cells that are not blank."""
        return list(filter(None, self.cells))

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.array([float(value.replace(",", ".")) for value in self.values if is_number(value)])

    @property
    def is_mostly_filled(self) -> bool:
        return 2 * len(self.values) > len(self.cells)

    @property
    def is_unique(self) -> bool:
        return len(set(self.values)) == len(self.cells)

    @cached_property
    def has_dates(self) -> bool:
        return self.compute_share(lambda value: _DATE.search(value) and parse_date(value) != NO_TIME, 20) > 0.5

    @cached_property
    def has_times(self) -> bool:
        """Whether most values are dates, numbers such as 1706713500 or, under a time-like name, serial days."""
        if 2 * len(self.numbers) <= len(self.values) or (self.numbers.max() < 1e7 and not _TIME_NAME.search(self.name)):
            return self.has_dates
        times = convert_numeric_times(self.numbers, self.numbers)
        return bool(np.mean((times >= _PLAUSIBLE_TIMES[0]) & (times < _PLAUSIBLE_TIMES[1])) >= 0.75)

    @property
    def has_times_of_day(self) -> bool:
        return self.compute_share(_TIME_OF_DAY.fullmatch, 20) == 1

    @cached_property
    def has_event_types(self) -> bool:
        return self.compute_share(find_role, 100) > 0.5

    def compute_share(self, predicate: Callable[[str], object], limit: int | None = None) -> float:
        """Return the fraction of the first `limit` values that satisfy `predicate`, or 0 if there are none."""
        values = self.values[:limit]
        return sum(bool(predicate(value)) for value in values) / max(len(values), 1)

    def compute_dependence(self, key: ColumnProfile, min_repeats: int) -> float | None:
        """Return the fraction of the repeats of `key` that also repeat this value, or None below `min_repeats`."""
        pairs = [pair for pair in zip(key.cells, self.cells, strict=True) if all(pair)]
        repeat_count = len(pairs) - len(dict(pairs))
        return (len(pairs) - len(set(pairs))) / repeat_count if repeat_count >= min_repeats else None
