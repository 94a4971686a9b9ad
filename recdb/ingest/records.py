"""The inputs and results of the readers."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
lazy from sqlalchemy import Engine


@dataclass(frozen=True)
class Query:
    """One SELECT statement, and the engine to run it on."""

    sql: str
    engine: Engine


@dataclass
class ReadStatistics:
    """What was read from a source. `row_count` is the number of rows kept plus all of `skipped`."""

    row_count: int = 0
    columns: dict[str, str] = field(default_factory=dict)  # role -> column name
    skipped: dict[str, int] = field(default_factory=dict)  # reason -> row count
    notes: list[str] = field(default_factory=list)

    def count_skipped(self, reason: str, row_count: int) -> None:
        if row_count:
            self.skipped[reason] = self.skipped.get(reason, 0) + row_count


@dataclass
class Catalogue:
    """Parallel lists with one entry per item. A list is None if the source lacks the column."""

    item_ids: list[str]
    titles: list[str | None] | None
    tags: list[list[str] | None] | None  # None for a blank cell, and [] for an explicit empty list
    available: list[bool | None] | None
    group_ids: list[str | None] | None
    statistics: ReadStatistics


@dataclass
class Events:
    """Parallel arrays with one entry per event, in source order, repeats included. An absent column is None."""

    user_ids: pa.Array  # distinct strings, each used by some row
    item_ids: pa.Array
    users: np.ndarray  # int32 indices into user_ids
    items: np.ndarray  # int32 indices into item_ids
    ratings: np.ndarray | None  # float64; NaN for an event with no rating
    times: np.ndarray | None  # int64 microseconds since 1970, UTC; NO_TIME when undated
    event_type_names: list[str]  # distinct and trimmed, as spelled in the source
    event_types: np.ndarray | None  # int16 indices into event_type_names; -1 for a row with no type
    order_ids: pa.Array  # distinct strings
    orders: np.ndarray | None  # int32 indices into order_ids; -1 for a row with no order
    titles: list[str | None] | None  # the most frequent title of each of item_ids
    catalogue: Catalogue | None  # the titles file of a MovieLens download
    statistics: ReadStatistics


@dataclass
class Targets:
    """The user and item pairs to predict, one per row of the source."""

    user_ids: pa.Array  # strings
    item_ids: pa.Array
    id_columns: pa.Table  # the source's id columns, with their original names and types
    statistics: ReadStatistics
