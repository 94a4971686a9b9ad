"""A query over an application's tables, streamed in a read-only transaction."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, islice

lazy from sqlalchemy.exc import SQLAlchemyError

from recdb.errors import DatabaseError, InputError
from recdb.ingest.formats.frames import PYTHON_ROWS_PER_BATCH, create_row_loaders
from recdb.ingest.formats.tables import SAMPLE_ROWS, Table
from recdb.ingest.parsing.cells import format_cell
from recdb.ingest.records import Query

_ADVICE = "Give one SELECT, which may only read."
# psycopg parses timestamptz only in the ISO style. The transaction idles while a batch is converted, and lasts for the
# whole read. Each setting is local to it, and pg_settings omits those that the server's version lacks.
_POSTGRES_SETTINGS = """
    SELECT set_config(name, CASE name WHEN 'DateStyle' THEN 'ISO' ELSE '0' END, true) FROM pg_settings
    WHERE name IN ('DateStyle', 'idle_in_transaction_session_timeout', 'transaction_timeout')"""


@contextmanager
def open_query(query: Query) -> Iterator[Table]:
    """Yield the result as a table. Raises DatabaseError if the connection fails, and InputError if the query does."""
    if not query.sql.strip() or "\0" in query.sql:
        raise InputError(f"The query is empty or contains a NUL. {_ADVICE}")
    connection = None
    try:
        with query.engine.connect() as connection, ExitStack() as stack:
            execute = connection.exec_driver_sql
            if connection.dialect.name == "postgresql":
                # Setting a level ends autocommit mode, in which there is no transaction to restrict.
                connection.execution_options(isolation_level="READ COMMITTED", postgresql_readonly=True)
                execute(_POSTGRES_SETTINGS)
            elif connection.dialect.name == "sqlite":  # Any other database relies on the final rollback.
                stack.callback(execute, f"PRAGMA query_only = {execute('PRAGMA query_only').scalar_one()}")
                execute("PRAGMA query_only = ON")
            # With no parameters, the driver does not interpret % and :.
            with execute(query.sql, execution_options={"stream_results": True, "no_parameters": True}) as result:
                if not result.returns_rows:
                    raise InputError(f"The query returns no columns. {_ADVICE}")
                rows = chain.from_iterable(result.partitions(PYTHON_ROWS_PER_BATCH))
                first_rows, header = list(islice(rows, SAMPLE_ROWS)), list(result.keys())
                sample = [list(map(format_cell, row)) for row in first_rows]
                create_loaders = partial(create_row_loaders, "the query", chain(first_rows, rows), 0)
                yield Table("the query", header, lambda: sample, len(header), create_loaders)
    except SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")
        if password := query.engine.url.password or query.engine.url.query.get("password"):
            cause = cause.replace(str(password), "***")
        if connection is None:
            raise DatabaseError(f"Cannot open the database to query: {cause}. Check its URL.") from None
        raise InputError(f"The query failed: {cause}. {_ADVICE}") from None
