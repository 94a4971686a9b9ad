"""SQLite: connections, locks and transactions on one file in WAL mode, through the standard module."""

import os
import shutil
import sqlite3
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
from sqlalchemy import Engine, NullPool, create_engine, event
from sqlalchemy.exc import DisconnectionError

from recdb.errors import DatabaseError, InputError, NotBuiltError
from recdb.storage.backend import Backend
from recdb.storage.dialects import sqlite_codec
from recdb.storage.dialects.sqlite_session import SqliteSession
from recdb.storage.fork_lock import FORK_LOCK
from recdb.storage.session import Session

BUSY_TIMEOUT_SECONDS = 600  # A writer may have to wait for the merge of a very large ingest.
_ATTEMPT_SECONDS = 0.2  # SQLite waits in C, where Ctrl-C and SIGTERM are not handled, so each wait is short.
# page_size applies only to a new file. journal_size_limit truncates the WAL after a large ingest.
_PRAGMAS = (
    "page_size = 16384",
    "synchronous = FULL",
    "cache_size = -8192",
    "journal_size_limit = 67108864",
    "secure_delete = FAST",
)
# Without WAL, a long job would block readers. A file keeps the mode, but a backup of it may not.
_ENABLE_WAL = "PRAGMA journal_mode = WAL"
# A blocked writer retries every 100 ms, so background work regularly pauses for longer than that.
_BURST_SECONDS, _PAUSE_SECONDS = 0.6, 0.11

_ADVICE = {
    "SQLITE_BUSY": "Another program has held the write lock for ten minutes. End that transaction and try again.",
    "SQLITE_FULL": "The transaction was rolled back. Free some disk space and try again.",
    "SQLITE_IOERR": "The transaction was rolled back. Check the disk and its free space, and try again.",
    "SQLITE_NOTADB": "It was left untouched. Check `address`.",
    "SQLITE_CORRUPT": "Restore it from a backup.",
    "SQLITE_CANTOPEN": "Check that its directory exists and is writable.",
    "SQLITE_READONLY": "Check that the file and its directory are writable.",
}


class _RetryingCursor(sqlite3.Cursor):
    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        deadline = None
        while True:
            try:
                return super().execute(sql, parameters)
            except sqlite3.OperationalError as error:
                deadline = deadline or time.monotonic() + BUSY_TIMEOUT_SECONDS
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)  # Some statements, such as the switch to WAL, fail without waiting.


class _Connection(sqlite3.Connection):
    file_signature: object = None  # set on a connection that was opened as immutable

    def cursor(self) -> sqlite3.Cursor:  # type: ignore[override]
        return _RetryingCursor(self)

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        return self.cursor().execute(sql, parameters)


class SqliteBackend(Backend):
    """The database in the file at `path`, or in a temporary file for ":memory:"."""

    driver_error = sqlite3.Error
    driver_url = "sqlite://"
    placeholder = "?"
    has_concurrent_writers = False
    session_type = SqliteSession
    fork_lock = FORK_LOCK

    def __init__(self, path: str) -> None:
        if not path or "\0" in path:
            raise InputError("The database path is empty or malformed. Pass a file name, such as recdb.db.")
        super().__init__(path, schema=None)
        if path == ":memory:":  # Several connections must see it, so it is a file with this object's lifetime.
            directory = tempfile.mkdtemp(prefix="recdb-")
            weakref.finalize(self, _remove_unless_forked, directory, os.getpid())
            path = f"{directory}/recdb.db"
        self.path = Path(path).expanduser().resolve()
        self._burst_start = self._last_write = 0.0

    def connect(self, create: bool = False) -> sqlite3.Connection:
        if not create and not self.path.exists():
            raise NotBuiltError(
                f"There is no database at {self.label}. Check `address`, or create one with `recdb ingest FILE`."
            )
        # WAL mode needs to create files. Where it cannot, and no process has the database open, nothing needs locks.
        is_writable = os.access(self.path.parent, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
        signature = None if create or is_writable else self._read_file_signature()
        if signature and not event.contains(self._engine, "checkout", self._check_file_signature):
            event.listen(self._engine, "checkout", self._check_file_signature)
        connection = self._open_file("mode=ro&immutable=1" if signature else "mode=rwc" if create else "mode=rw")
        connection.file_signature = signature
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}").fetchall()
        except BaseException:
            connection.close()
            raise
        return connection

    def list_relations(self, driver_connection: Any) -> list[str]:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
        return [name for (name,) in driver_connection.execute(query)]

    def describe_error(self, error: Any) -> str:
        primary_code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        return f"{self.label}: {error}. {_ADVICE.get(primary_code, '')}".strip()

    def begin_transaction(self, driver_connection: Any, is_read_only: bool) -> None:
        # A deferred transaction that starts to write would fail at once, whatever the busy timeout.
        driver_connection.execute("BEGIN" if is_read_only else "BEGIN IMMEDIATE")

    def begin_migration(self, driver_connection: Any) -> None:
        self.read_format_version(driver_connection)
        driver_connection.execute(_ENABLE_WAL).fetchall()
        self.begin_transaction(driver_connection, is_read_only=False)

    def create_source_engine(self) -> Engine:
        if not self.path.exists():
            raise DatabaseError(f"There is no database at {self.label}. Pass the one with your tables as `from_`.")
        return create_engine(self.driver_url, creator=lambda: self._open_file("mode=ro"), poolclass=NullPool)

    @contextmanager
    def hold_job_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        self.fetch_raw(_ENABLE_WAL)
        # An empty database beside the real one: SQLite's locks are portable, and are released when a process dies.
        with self.fork_lock, self.translate_errors():
            lock = sqlite3.connect(f"{self.path}-lock", timeout=_ATTEMPT_SECONDS, check_same_thread=False)
            _job_locks.add(lock)
        try:
            while not self._try_lock(lock):
                on_wait()
            yield
        finally:
            with self.fork_lock:
                lock.close()
                _job_locks.discard(lock)

    def open_merge_transaction(self) -> AbstractContextManager[Session]:
        self.fetch_raw(_ENABLE_WAL)
        return self.open_write_transaction()

    @contextmanager
    def open_background_transaction(self) -> Iterator[Session]:
        idle_seconds = time.monotonic() - self._last_write
        if idle_seconds >= _PAUSE_SECONDS or self._last_write - self._burst_start > _BURST_SECONDS:
            time.sleep(max(_PAUSE_SECONDS - idle_seconds, 0))
            self._burst_start = time.monotonic()
        with self.open_write_transaction() as session:
            yield session
        self._last_write = time.monotonic()

    def encode_chunks(
        self, scalars: Mapping[str, np.ndarray], indptr: np.ndarray, fields: Mapping[str, np.ndarray]
    ) -> Any:
        return scalars, indptr, {name: sqlite_codec.encode_digits(entries) for name, entries in fields.items()}

    def _open_file(self, uri_query: str) -> _Connection:
        uri = f"{self.path.as_uri()}?{uri_query}"
        return _Connection(uri, timeout=_ATTEMPT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)

    def _read_file_signature(self) -> object:
        """Return a value that changes with the file, or None if a WAL shows that the database may be in use."""
        status = self.path.stat()
        return None if Path(f"{self.path}-wal").exists() else (status.st_ino, status.st_mtime_ns, status.st_size)

    def _check_file_signature(self, connection: _Connection, *_pool_objects: Any) -> None:
        """An immutable connection does not detect another user's writes, so the pool must replace it."""
        if connection.file_signature not in (None, self._read_file_signature()):
            raise DisconnectionError

    def _try_lock(self, lock: sqlite3.Connection) -> bool:
        with self.fork_lock, self.translate_errors():
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if not _is_busy(error):
                    raise
            return lock.in_transaction


_job_locks: set[sqlite3.Connection] = set()


def _close_inherited_job_locks() -> None:
    """A job is too long for a fork to wait for. The parent keeps its lock, and the child must not assume it has it."""
    while _job_locks:
        _job_locks.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_job_locks)


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_BUSY_RECOVERY)


def _remove_unless_forked(directory: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(directory, ignore_errors=True)
