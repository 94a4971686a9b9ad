"""Bulk transfer on SQLite. Columns are read as one concatenated string, which is far faster than row by row."""

import json
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from sqlalchemy import Column, ColumnElement, Executable, Integer, Select, Table, bindparam, cast, func, null, select

from recdb.common.event_rows import EventRows
from recdb.common.executor import prefetch_values
from recdb.storage.dialects import sqlite_codec
from recdb.storage.expressions import match_any
from recdb.storage.schema import event_rows
from recdb.storage.session import Columns, Session, assemble_events

_ROWS_PER_STATEMENT = 2000  # Stock builds allow 32,766 variables.
# Ratings are read as scaled integers, because SQLite prints floats slowly and inexactly. From 0.5 to 1,000 that is
# exact. Below, the CAST drops bits, and above it saturates, so those ratings are read again.
_RATING_SCALE, _MIN_EXACT_RATING, _MAX_EXACT_RATING = 2.0**53, 0.5, 1000
_RATING = event_rows.c.rating
_IS_RATED = _RATING.is_not(None)
_IS_INEXACT = (_RATING != 0) & ~func.abs(_RATING).between(_MIN_EXACT_RATING, _MAX_EXACT_RATING)
_PAIR = event_rows.c.user_key.bitwise_lshift(32).bitwise_or(event_rows.c.item_key)


class SqliteSession(Session):
    def fetch_integers(self, query: Select[Any], **parameters: Any) -> np.ndarray:
        return _parse_integers(self.fetch_value(_select_concatenated(query), **parameters))

    def fetch_events(
        self, condition: ColumnElement[bool], with_types: bool, with_orders: bool, **parameters: Any
    ) -> EventRows:
        [row] = self.fetch_rows(_select_events(condition, with_types, with_orders), **parameters)
        pairs, times, scaled_ratings, labels = map(_parse_integers, row[:4])
        ratings = present = scaled_ratings / _RATING_SCALE
        # Further scans in the same transaction return the rows in the same order.
        if len(present) and not _MIN_EXACT_RATING <= np.abs(present).min() <= np.abs(present).max() < _MAX_EXACT_RATING:
            is_inexact = self.fetch_integers(_select_where(_IS_INEXACT, condition), **parameters) == 1
            exact_rows = self.fetch_rows(_select_where(_RATING, condition).where(_IS_INEXACT), **parameters)
            present[is_inexact] = [rating for (rating,) in exact_rows]
        if len(present) < len(pairs):  # group_concat skips NULLs.
            ratings = np.full(len(pairs), np.nan)
            if len(present):
                ratings[self.fetch_integers(_select_where(_IS_RATED, condition), **parameters) == 1] = present
        orders = json.loads(row[4]) if with_orders else None
        return assemble_events(pairs, times, ratings, labels if with_types else None, orders)

    def delete_events(self, rows: EventRows) -> None:
        keys = (column.tolist() for column in (rows.users, rows.items, rows.times, rows.types, rows.get_orders()))
        self.driver_connection.executemany(
            "DELETE FROM event_rows WHERE (user_key, item_key, occurred_at, type_key, order_id) = (?, ?, ?, ?, ?)",
            zip(*keys, strict=True),
        )

    def insert_columns(self, table: Table, columns: Columns) -> None:
        values = [
            column.view(np.int64) if isinstance(column, np.ndarray) and column.dtype.kind == "M" else column
            for column in columns.values()
        ]
        self._insert_rows(table, list(columns), ["?"] * len(columns), values)  # The driver binds NaN as NULL.

    def insert_chunks(self, table: Table, chunks: Any) -> None:
        scalars, indptr, fields = chunks
        values = [
            *scalars.values(),
            *(sqlite_codec.split_digits(text, width, indptr) for text, width in fields.values()),
        ]
        self._insert_rows(table, [*scalars, *fields], ["?"] * len(scalars) + ["CAST(? AS BLOB)"] * len(fields), values)

    def fetch_chunks(
        self, table: Table, dtypes: tuple[tuple[str, str], ...], build_id: int, owner_keys: list[int]
    ) -> list[np.ndarray]:
        rows = self.fetch_rows(_select_chunks(table, dtypes), build_id=build_id, owner_keys=owner_keys)
        owners, byte_counts, *fields = zip(*rows, strict=True) if rows else [()] * (2 + len(dtypes))
        entries = (
            sqlite_codec.decode_digits(b"".join(blobs), dtype) for blobs, (_, dtype) in zip(fields, dtypes, strict=True)
        )
        return [np.array(owners, np.int32), np.array(byte_counts, np.int64) // sqlite_codec.INTEGER_WIDTH, *entries]

    def reserve_keys(self, key_column: Column[int], count: int) -> int:
        query = "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence WHERE name = ?"
        return self.driver_connection.execute(query, [key_column.table.name]).fetchone()[0]

    def _insert_rows(self, table: Table, names: list[str], placeholders: list[str], columns: Sequence[Any]) -> None:
        # OR FAIL avoids a statement journal. Any error rolls back the whole transaction anyway.
        prefix, row = f"INSERT OR FAIL INTO {table.name} ({', '.join(names)}) VALUES ", f"({', '.join(placeholders)})"
        row_count = len(columns[0])
        starts = range(0, row_count - row_count % _ROWS_PER_STATEMENT, _ROWS_PER_STATEMENT)
        if starts:  # The next statement's values are prepared while SQLite, which releases the GIL, runs this one.
            values = prefetch_values(_interleave(columns, start, start + _ROWS_PER_STATEMENT) for start in starts)
            self.driver_connection.executemany(prefix + ", ".join([row] * _ROWS_PER_STATEMENT), values)
        remainder = iter(_interleave(columns, starts.stop, row_count))
        self.driver_connection.executemany(prefix + row, zip(*[remainder] * len(columns), strict=True))


@lru_cache(maxsize=128)
def _select_concatenated(query: Select[Any]) -> Select[Any]:
    # LIMIT stops SQLite from flattening the subquery into the aggregate, which would drop its ORDER BY.
    return select(func.group_concat(query.limit(-1).subquery().c[0]))


@cache
def _select_events(condition: ColumnElement[bool], with_types: bool, with_orders: bool) -> Executable:
    columns = event_rows.c
    return select(
        func.group_concat(_PAIR),
        func.group_concat(columns.occurred_at),
        func.group_concat(cast(_RATING * _RATING_SCALE, Integer)),
        func.group_concat(columns.type_key.bitwise_lshift(2).bitwise_or(columns.origin)) if with_types else null(),
        func.json_group_array(columns.order_id) if with_orders else null(),
    ).where(condition)


@cache
def _select_where(expression: ColumnElement[Any], condition: ColumnElement[bool]) -> Select[Any]:
    return select(expression).where(condition)


@cache
def _select_chunks(table: Table, dtypes: tuple[tuple[str, str], ...]) -> Executable:
    columns = table.c
    return (
        select(columns.owner_key, func.length(columns.item_keys), *(columns[name] for name, _ in dtypes))
        .where(columns.build_id == bindparam("build_id"), match_any(columns.owner_key, "owner_keys"))
        .order_by(columns.owner_key, columns.chunk_index)
    )


def _interleave(columns: Sequence[Any], start: int, stop: int) -> list[Any]:
    values: list[Any] = [None] * ((stop - start) * len(columns))
    for index, column in enumerate(columns):
        values[index :: len(columns)] = (
            column[start:stop].tolist() if isinstance(column, np.ndarray) else column[start:stop]
        )
    return values


def _parse_integers(text: str | None) -> np.ndarray:
    return np.fromstring(text, np.int64, sep=",") if text else np.empty(0, np.int64)
