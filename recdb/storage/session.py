"""A connection within a transaction: Core statements, and the bulk transfer that each dialect implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from sqlalchemy import Column, ColumnElement, Connection, Executable, Select, Table

from recdb.common.event_rows import EventRows

type Row = tuple[Any, ...]
type Columns = Mapping[str, np.ndarray | list[Any]]


class Session(ABC):
    """One thread at a time may use a session. Keyword arguments are the statement's bound parameters."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.driver_connection: Any = connection.connection.driver_connection

    def execute(self, statement: Executable, **parameters: Any) -> int:
        """Run a statement, and return the number of table rows that it changed."""
        return self.connection.execute(statement, parameters).rowcount

    def execute_many(self, statement: Executable, rows: Sequence[Mapping[str, Any]]) -> None:
        """Run a statement once for each mapping of parameters."""
        if rows:
            self.connection.execute(statement, rows)

    def fetch_rows(self, statement: Executable, **parameters: Any) -> Sequence[Row]:
        """Return every row of a query."""
        return self.connection.execute(statement, parameters).all()

    def fetch_value(self, statement: Executable, **parameters: Any) -> Any:
        """Return the first column of the first row, or None."""
        return self.connection.scalar(statement, parameters)

    def commit(self) -> None:
        self.driver_connection.commit()

    @abstractmethod
    def fetch_integers(self, query: Select[Any], **parameters: Any) -> np.ndarray:
        """Return the only column of `query` as int64, in the query's order."""

    @abstractmethod
    def fetch_events(
        self, condition: ColumnElement[bool], with_types: bool, with_orders: bool, **parameters: Any
    ) -> EventRows:
        """Return the rows of event_rows that match `condition`. Without `with_types`, types and origins are 0."""

    @abstractmethod
    def delete_events(self, rows: EventRows) -> None:
        """Delete rows of event_rows by their primary key."""

    @abstractmethod
    def insert_columns(self, table: Table, columns: Columns) -> None:
        """Append rows. Arrays are int16, int32, float64 (NaN is NULL), datetime64[us] or str objects."""

    @abstractmethod
    def insert_chunks(self, table: Table, chunks: Any) -> None:
        """Append the result of `Backend.encode_chunks` to a list table."""

    @abstractmethod
    def fetch_chunks(
        self, table: Table, dtypes: tuple[tuple[str, str], ...], build_id: int, owner_keys: list[int]
    ) -> list[np.ndarray]:
        """Return each chunk's owner and length, in key order, then the entries of each (column, dtype) in `dtypes`."""

    @abstractmethod
    def reserve_keys(self, key_column: Column[int], count: int) -> int:
        """Return the first of `count` consecutive unused keys. The transaction must exclude other writers."""

    @contextmanager
    def defer_indexes(self) -> Iterator[None]:
        """Optimise for filling an empty event_rows, and adding its users, within the block."""
        yield


def assemble_events(
    pairs: np.ndarray, times: np.ndarray, ratings: np.ndarray, labels: np.ndarray | None, orders: list[str] | None
) -> EventRows:
    """Unpack what `fetch_events` transfers: pairs are user_key << 32 | item_key, labels type_key << 2 | origin."""
    labels = np.zeros(len(pairs), np.int16) if labels is None else labels
    return EventRows(
        users=(pairs >> 32).astype(np.int32),
        items=pairs.astype(np.int32),
        times=times,
        types=(labels >> 2).astype(np.int16),
        ratings=ratings,
        origins=(labels & 3).astype(np.int16),
        orders=np.array(orders, object) if orders else None,
    )
