"""The one batch type in which events move between storage, merging and the model."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

UNTYPED = 0  # the type key of an event with no type


class Origin(IntEnum):
    """Who wrote a row last."""

    INGEST = 0
    APPLICATION = 1
    UNKNOWN = 2  # migrated from a format that did not record it


class EventRows(NamedTuple):
    """Columns of equal length, in no particular order. All but `ratings` and `origins` identify an event."""

    users: np.ndarray  # int32 keys
    items: np.ndarray  # int32 keys
    times: np.ndarray  # int64 timestamps; NO_TIME if undated
    types: np.ndarray  # int16 keys
    ratings: np.ndarray  # float64; NaN for none
    origins: np.ndarray  # int16 values of Origin
    orders: np.ndarray | None  # str objects, "" for none; None if no row has one, or if they were not read

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of one or more batches, in order."""
        if len(parts) == 1:
            return parts[0]
        has_orders = any(part.orders is not None for part in parts)
        orders = np.concatenate([part.get_orders() for part in parts]) if has_orders else None
        return cls._make([*(np.concatenate(columns) for columns in zip(*(p[:-1] for p in parts), strict=True)), orders])

    @property
    def row_count(self) -> int:
        return len(self.users)

    def select(self, rows: np.ndarray | slice) -> Self:
        """Return the rows at these indices, or where this mask is true."""
        return type(self)._make(None if column is None else column[rows] for column in self)

    def get_orders(self) -> np.ndarray:
        """Return `orders`, with "" for every row if it is None."""
        return np.full(self.row_count, "", object) if self.orders is None else self.orders


def combine_keys(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return one int64 for each (user, item) pair, which sorts as the pair does."""
    return users.astype(np.int64) << 32 | items
