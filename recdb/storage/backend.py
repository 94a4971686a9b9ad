"""A database's connection pool and transactions, and the one boundary at which driver errors are translated."""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import numpy as np
from sqlalchemy import Connection, Engine, Executable, NullPool, QueuePool, Table, create_engine
from sqlalchemy.exc import DBAPIError

from recdb.errors import DatabaseError, NotBuiltError
from recdb.storage.fork_lock import FORK_LOCK
from recdb.storage.schema import VERSION_TABLE
from recdb.storage.session import Row, Session
from recdb.version import FORMAT_VERSION


class OlderFormatError(DatabaseError):
    """The database needs a migration."""


class Backend(ABC):
    """A database that is safe to share across threads and forks.

    Connections are in the driver's autocommit mode, and each kind of transaction sends its own BEGIN statement.
    """

    driver_error: ClassVar[type[Exception]]
    driver_url: ClassVar[str]
    placeholder: ClassVar[str]
    has_concurrent_writers: ClassVar[bool]
    session_type: ClassVar[type[Session]]
    fork_lock: ClassVar[AbstractContextManager[Any]] = nullcontext()  # held while a connection is in use

    def __init__(self, label: str, schema: str | None, **engine_options: Any) -> None:
        self.label = label  # names the database, without a password
        self.schema_prefix = "" if schema is None else f'"{schema}".'
        self._engine = create_engine(
            self.driver_url,
            creator=self._connect_checked,
            poolclass=QueuePool,
            pool_size=0,
            pool_use_lifo=True,
            pool_reset_on_return=None,
            execution_options={"schema_translate_map": {None: schema}},
            **engine_options,
        )
        _backends.add(self)

    @abstractmethod
    def connect(self, create: bool = False) -> Any:
        """Return a new driver connection, outside the pool."""

    @abstractmethod
    def list_relations(self, driver_connection: Any) -> list[str]:
        """Return the names of the tables and views in recdb's file or schema."""

    @abstractmethod
    def describe_error(self, error: Any) -> str:
        """Return a driver error's cause and the next step, without any password."""

    @abstractmethod
    def begin_transaction(self, driver_connection: Any, is_read_only: bool) -> None: ...

    @abstractmethod
    def begin_migration(self, driver_connection: Any) -> None:
        """Check the format version, and begin a transaction that waits for any other migration."""

    @abstractmethod
    def create_source_engine(self) -> Engine:
        """Return an engine for reading the application's own tables."""

    @abstractmethod
    def hold_job_lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Exclude other builds and refreshes until the block or the process ends. Calls `on_wait` while waiting."""

    @abstractmethod
    def open_merge_transaction(self) -> AbstractContextManager[Session]:
        """Open a transaction that excludes every other writer of events and items, but no reader."""

    @abstractmethod
    def open_background_transaction(self) -> AbstractContextManager[Session]:
        """Open one of many short transactions on unpublished rows, without starving other writers."""

    @abstractmethod
    def encode_chunks(
        self, scalars: Mapping[str, np.ndarray], indptr: np.ndarray, fields: Mapping[str, np.ndarray]
    ) -> Any:
        """Encode rows for `Session.insert_chunks`. Row r has entries indptr[r] to indptr[r + 1] - 1 of each field."""

    def analyze_tables(self, tables: Iterable[Table], vacuum: bool = False) -> None:  # noqa: B027
        """After a bulk change, update the planner's statistics and optionally reclaim deleted rows, where needed."""

    def is_disconnected(self, driver_connection: Any) -> bool:
        return False

    def format_sql(self, template: str) -> str:
        """Fill `{schema}` and the positional placeholder `{p}` in a query for `fetch_raw`."""
        return template.format(schema=self.schema_prefix, p=self.placeholder)

    def fetch_raw(self, sql: str, *parameters: Any) -> list[Row]:
        """Run one query directly on the driver, with no transaction. For reads that take less time than Core does."""
        with self.fork_lock:
            while True:
                pooled = None
                try:
                    pooled = self._engine.raw_connection()
                    return self._fetch_with_driver(pooled.driver_connection, sql, parameters)
                except self.driver_error as error:
                    if pooled is None or not self._discard_if_stale(pooled):
                        raise DatabaseError(self.describe_error(error)) from None
                finally:
                    if pooled is not None:
                        pooled.close()

    def fetch_rows(self, statement: Executable, **parameters: Any) -> Sequence[Row]:
        """Run one Core query with no transaction, which saves two round trips."""
        with self.fork_lock, self.translate_errors():
            while True:
                try:
                    with self._engine.connect() as connection:
                        return connection.execute(statement, parameters).all()
                except DBAPIError as error:
                    if not error.connection_invalidated or error.statement is None:
                        raise

    def open_snapshot(self) -> AbstractContextManager[Session]:
        """Open a read-only transaction in which every statement sees the same state."""
        return self._open_transaction(is_read_only=True)

    def open_write_transaction(self) -> AbstractContextManager[Session]:
        """Open a transaction that commits if the block succeeds."""
        return self._open_transaction(is_read_only=False)

    @contextmanager
    def open_migration_transaction(self) -> Iterator[Connection]:
        """Open the one transaction in which a process changes the schema."""
        engine = create_engine(self.driver_url, creator=lambda: self.connect(create=True), poolclass=NullPool)
        with self.fork_lock, self.translate_errors(), engine.begin() as connection:
            self.begin_migration(connection.connection.driver_connection)
            yield connection

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise driver errors as DatabaseError. The original is dropped, because it may quote a password."""
        try:
            yield
        except (self.driver_error, DBAPIError) as error:
            raise DatabaseError(self.describe_error(getattr(error, "orig", error))) from None

    def read_format_version(self, driver_connection: Any) -> str | None:
        """Return the stored format version, or None if empty. Raises DatabaseError for a foreign or newer database."""
        if not (relations := self.list_relations(driver_connection)):
            return None
        if VERSION_TABLE not in relations:
            raise DatabaseError(
                f"{self.label} has tables that are not recdb's, such as {relations[0]!r}, and was left untouched. "
                "Give recdb its own file (`address`) or Postgres schema (`schema`)."
            )
        rows = driver_connection.execute(f"SELECT version_num FROM {self.schema_prefix}{VERSION_TABLE}").fetchall()
        version = rows[0][0] if rows else None
        if version is not None and not (version.isdigit() and version <= FORMAT_VERSION):
            raise DatabaseError(f"{self.label} was written by a newer release of recdb. Upgrade recdb to open it.")
        return version

    def close(self) -> None:
        """Close the idle connections. The backend stays usable."""
        with self.fork_lock:
            self._engine.pool.dispose()

    def _fetch_with_driver(self, driver_connection: Any, sql: str, parameters: Sequence[Any]) -> list[Row]:
        return driver_connection.cursor().execute(sql, parameters).fetchall()

    @contextmanager
    def _open_transaction(self, is_read_only: bool) -> Iterator[Session]:
        with self.fork_lock, self.translate_errors(), self._begin(is_read_only) as connection:
            try:
                yield (session := self.session_type(connection))
                session.commit()
            except BaseException:
                connection.invalidate()  # Closing rolls back, and an interrupted connection is never reused.
                raise

    def _begin(self, is_read_only: bool) -> Connection:
        while True:
            connection = self._engine.connect()
            try:
                self.begin_transaction(connection.connection.driver_connection, is_read_only)
                return connection
            except BaseException as error:
                is_stale = isinstance(error, self.driver_error) and self._discard_if_stale(connection.connection)
                connection.invalidate()
                connection.close()
                if not is_stale:
                    raise

    def _discard_if_stale(self, pooled: Any) -> bool:
        """Discard a connection that the server dropped while idle. Cheaper than pool_pre_ping's round trip."""
        if is_stale := self.is_disconnected(pooled.driver_connection):
            pooled.invalidate()
        return is_stale

    def _connect_checked(self) -> Any:
        driver_connection = self.connect()
        try:
            version = self.read_format_version(driver_connection)
            if version is None:
                raise NotBuiltError(f"{self.label} is empty. Load some ratings with `recdb ingest FILE`.")
            if version != FORMAT_VERSION:
                raise OlderFormatError(f"{self.label} has the older format {version}. Run `recdb migrate`.")
        except BaseException:
            driver_connection.close()
            raise
        return driver_connection


_backends: weakref.WeakSet[Backend] = weakref.WeakSet()


def _prepare_fork() -> None:
    """A child must not inherit a connection: it would share a socket, or assume that it holds SQLite's file locks."""
    FORK_LOCK.acquire()
    for backend in list(_backends):
        backend.close()


def _reset_child() -> None:
    FORK_LOCK.release()
    for backend in _backends:
        backend._engine.dispose(close=False)  # Another thread may have returned a connection just before the fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_parent=FORK_LOCK.release, after_in_child=_reset_child)
