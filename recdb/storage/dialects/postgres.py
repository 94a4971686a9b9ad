"""Postgres: connections, locks and transactions on one schema, through psycopg.

No state outlives a transaction, so PgBouncer's transaction mode works.
"""

import re
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np
import psycopg
from psycopg.rows import tuple_row
from sqlalchemy import Engine, NullPool, Table, create_engine

from recdb.errors import DatabaseError, InputError
from recdb.storage.backend import Backend
from recdb.storage.dialects import postgres_codec
from recdb.storage.dialects.postgres_session import PostgresSession, execute_script
from recdb.storage.dialects.urls import parse_connection_url
from recdb.storage.session import Row, Session

_LOCK_TIMEOUT_SECONDS = 600
_HEARTBEAT_SECONDS = 0.5

# By SQLSTATE prefix.
_ADVICE = {
    "08P01": "If a pooler ended the transaction, raise its idle_transaction_timeout for this role, and try again.",
    "08": "Check that the server is running, and the host, port, name and password in the URL.",
    "57P": "The server is restarting, or it terminated this connection. Try again.",
    "57014": "Raise this role's statement_timeout, and try again.",
    "40": "It conflicted with another transaction, and was rolled back. Try again.",
    "42501": "Grant this role the privileges listed in docs/production.md.",
    "25006": "This needs a connection that may write.",
    "53100": "The transaction was rolled back. Free some disk space on the server and try again.",
}


class _BinaryCursor(psycopg.Cursor[Any]):
    """Binary results keep floats exact, halve the size of a bytea, and do not depend on DateStyle."""

    def __init__(self, connection: psycopg.Connection[Any], **options: Any) -> None:
        super().__init__(connection, **options)
        self.format = psycopg.pq.Format.BINARY


class PostgresBackend(Backend):
    """The database in `schema` at `url`. If `engine` uses psycopg, connections are made the way that it makes them."""

    driver_error = psycopg.Error
    driver_url = "postgresql+psycopg://"
    placeholder = "%s"
    has_concurrent_writers = True
    session_type = PostgresSession

    def __init__(self, url: str, schema: str, engine: Engine | None) -> None:
        if not isinstance(schema, str) or not re.fullmatch(r"[\w -]+", schema) or len(schema.encode()) > 63:
            raise InputError(f"`schema` must be 1 to 63 letters, digits, underscores or hyphens, got {schema!r}.")
        self.schema = schema
        is_compatible = engine is not None and engine.driver == "psycopg" and not engine.dialect.is_async
        self._caller_engine = engine if is_compatible else None
        self._parameters = parameters = parse_connection_url(url)
        host = parameters.get("host", "localhost") + (f":{port}" if (port := parameters.get("port")) else "")
        label = f"schema {schema} of Postgres database {parameters.get('dbname', '')!r} at {host}"
        super().__init__(label, schema, use_native_hstore=False)

    def connect(self, create: bool = False) -> psycopg.Connection[Any]:
        connection = self._connect_driver()
        connection.autocommit, connection.prepare_threshold = True, None
        connection.row_factory, connection.cursor_factory = tuple_row, psycopg.Cursor if create else _BinaryCursor
        # A pooler reports its own process id, and would send a prepared statement to a server that lacks it.
        if not create and connection.execute("SELECT pg_backend_pid()").fetchone() == (connection.info.backend_pid,):
            connection.prepare_threshold = 2
        return connection

    def list_relations(self, driver_connection: Any) -> list[str]:
        query = """SELECT relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
                   WHERE nspname = %s AND relkind IN ('r', 'p', 'v', 'm', 'f')"""
        return [name for (name,) in driver_connection.execute(query, [self.schema])]

    def describe_error(self, error: Any) -> str:
        code = error.sqlstate or ("08" if isinstance(error, psycopg.OperationalError) else "")
        cause = error.diag.message_primary or str(error).strip().partition("\n")[0]
        advice = next((text for prefix, text in _ADVICE.items() if code.startswith(prefix)), "")
        return f"Using {self.label}: {cause.rstrip('.')}. {advice}".strip()

    def is_disconnected(self, driver_connection: Any) -> bool:
        return driver_connection.closed

    def begin_transaction(self, driver_connection: Any, is_read_only: bool) -> None:
        # JIT compilation costs more than it saves on any of our queries. Jobs compute inside their transactions, so
        # timeouts that are meant for an application's requests would abort them.
        settings = ["jit", "idle_in_transaction_session_timeout"]
        settings += ["transaction_timeout"] if driver_connection.info.server_version >= 170000 else []
        begin = f"BEGIN ISOLATION LEVEL {'REPEATABLE READ READ ONLY' if is_read_only else 'READ COMMITTED'}"
        execute_script(driver_connection, begin + "".join(f"; SET LOCAL {name} = 0" for name in settings))

    def begin_migration(self, driver_connection: Any) -> None:
        self.begin_transaction(driver_connection, is_read_only=False)
        lock = f"SELECT pg_advisory_xact_lock({self._get_lock_key('migrate')})"
        execute_script(driver_connection, f"SET LOCAL statement_timeout = 0; {lock}")
        self.read_format_version(driver_connection)
        # CREATE SCHEMA IF NOT EXISTS would need a privilege that the owner of an existing schema may lack.
        if not driver_connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [self.schema]).fetchall():
            execute_script(driver_connection, f'CREATE SCHEMA "{self.schema}"')
        execute_script(driver_connection, f'SET LOCAL search_path = "{self.schema}", pg_temp')

    def create_source_engine(self) -> Engine:
        return create_engine(self.driver_url, creator=self._connect_driver, poolclass=NullPool)

    @contextmanager
    def hold_job_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        # An open transaction holds the lock: through a pooler, a session lock would stay on some server connection.
        try_lock = f"SELECT pg_try_advisory_xact_lock({self._get_lock_key('job')})"
        with self.translate_errors(), closing(self.connect()) as connection:
            while True:
                self.begin_transaction(connection, is_read_only=False)
                if execute_script(connection, try_lock).fetchone() == (True,):
                    break
                connection.commit()  # Jobs that waited in a transaction could exhaust a pooler's connections.
                on_wait()
                time.sleep(0.1)
            with _send_heartbeats(connection):
                yield
            with suppress(psycopg.Error):
                connection.commit()

    @contextmanager
    def open_merge_transaction(self) -> Iterator[Session]:
        tables = [
            self.schema_prefix + name for name in ("user_keys", "item_keys", "type_keys", "event_rows", "tag_rows")
        ]
        # Waiting for the first lock blocks nothing else, so it can outlast an application's usual transactions. Once
        # it is held, we back off well within deadlock_timeout, so that the application is never the one aborted.
        attempt = f"""SAVEPOINT attempt; SET LOCAL lock_timeout = '700ms'; LOCK {tables[0]} IN EXCLUSIVE MODE;
                      SET LOCAL lock_timeout = '50ms'; LOCK {", ".join(tables[1:])} IN EXCLUSIVE MODE;
                      RELEASE attempt; SET LOCAL lock_timeout = 0"""
        with self.open_write_transaction() as session:
            connection = session.driver_connection
            # This mode blocks no application. Autovacuum yields only to a longer wait than those of an attempt.
            execute_script(
                connection,
                f"""SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0;
                    LOCK {", ".join(tables)} IN SHARE UPDATE EXCLUSIVE MODE""",
            )
            deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
            while True:
                try:
                    execute_script(connection, attempt)
                    break
                except psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected:
                    execute_script(connection, "ROLLBACK TO attempt; RELEASE attempt")
                    if time.monotonic() > deadline:
                        raise DatabaseError(
                            f"Another transaction has been writing to {self.label} for ten minutes, so nothing was "
                            "stored. End that transaction and try again."
                        ) from None
                    time.sleep(0.3)
            yield session

    @contextmanager
    def open_background_transaction(self) -> Iterator[Session]:
        with self.open_write_transaction() as session:
            # The commit that publishes these rows flushes all of them.
            execute_script(session.driver_connection, "SET LOCAL synchronous_commit = off")
            yield session

    def encode_chunks(
        self, scalars: Mapping[str, np.ndarray], indptr: np.ndarray, fields: Mapping[str, np.ndarray]
    ) -> Any:
        return [*scalars, *fields], list(postgres_codec.encode_list_rows(scalars, indptr, fields))

    def analyze_tables(self, tables: Iterable[Table], vacuum: bool = False) -> None:
        # Autovacuum is too late for query plans and too infrequent for frequent builds. Truncation would block readers.
        command = "VACUUM (ANALYZE, SKIP_LOCKED, TRUNCATE false)" if vacuum else "ANALYZE (SKIP_LOCKED)"
        with suppress(DatabaseError):
            self.fetch_raw(f"{command} {', '.join(self.schema_prefix + table.name for table in tables)}")

    def _fetch_with_driver(self, driver_connection: Any, sql: str, parameters: Sequence[Any]) -> list[Row]:
        cursor = driver_connection.execute(sql, parameters)
        return [] if cursor.rownumber is None else cursor.fetchall()

    def _connect_driver(self) -> psycopg.Connection[Any]:
        if self._caller_engine is None:
            return psycopg.connect(**self._parameters, prepare_threshold=None)
        # Detached from a new pool: we change its settings, and the caller's pool may date from before a fork.
        pooled = self._caller_engine.pool.recreate().connect()
        pooled.detach()
        pooled.commit()  # The caller's connect hooks may have begun a transaction.
        return pooled.dbapi_connection  # type: ignore[return-value]

    def _get_lock_key(self, purpose: str) -> str:
        return f"{zlib.crc32(f'recdb {purpose}'.encode()) >> 1}, {zlib.crc32(self.schema.encode()) >> 1}"


@contextmanager
def _send_heartbeats(connection: psycopg.Connection[Any]) -> Iterator[None]:
    """Keep a transaction from reaching a pooler's idle_transaction_timeout, which no SQL setting overrides."""
    is_done = threading.Event()

    def send_until_done() -> None:
        with suppress(psycopg.Error):  # If the lock is lost, publishing detects any concurrent job.
            while not is_done.wait(_HEARTBEAT_SECONDS):
                execute_script(connection, "SELECT 1")

    (thread := threading.Thread(target=send_until_done, daemon=True)).start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()
