"""Selection of the backend for a path, a URL or an Engine."""

import os
import re
from urllib.parse import unquote, urlsplit

from sqlalchemy import Engine

from recdb.errors import InputError, import_extra
from recdb.storage.backend import Backend
lazy from recdb.storage.dialects.postgres import PostgresBackend
lazy from recdb.storage.dialects.sqlite import SqliteBackend

type Address = str | os.PathLike[str] | Engine

DEFAULT_PATH, DEFAULT_SCHEMA = "recdb.db", "recdb"
_URL = re.compile(r"(?P<scheme>[A-Za-z]\w+)(\+\w+)?://(?P<rest>.*)", re.DOTALL)
_LIBPQ_KEYWORDS = re.compile(r"(^|\s)(host|dbname|password)\s*=")


def create_backend(address: Address | None = None, schema: str | None = None) -> Backend:
    """Return the backend for `address`, without connecting. Raises InputError if the address is malformed."""
    if address is None:
        address = os.environ.get("RECDB_URL") or DEFAULT_PATH
    if isinstance(address, str | os.PathLike):
        text, engine = os.fspath(address), None
    elif isinstance(address, Engine):
        text, engine = address.url.render_as_string(hide_password=False), address
    else:
        raise InputError(f"`address` must be a path, a URL or a SQLAlchemy Engine, got {type(address).__name__}.")

    url = _URL.fullmatch(text.strip())
    if url and url["scheme"].lower() in ("postgres", "postgresql"):
        return _create_postgres_backend("postgresql://" + url["rest"], schema, engine)
    if url and url["scheme"].lower() != "sqlite":
        raise InputError(
            f"recdb supports SQLite and Postgres, not {url['scheme']}. Pass a path or a postgresql:// URL."
        )
    if not url and _LIBPQ_KEYWORDS.search(text):
        return _create_postgres_backend(text, schema, None)
    if not url and re.search(r"://|:[^\\/].*@|^postgres(ql)?:", text):  # A mistyped URL must not become a file name.
        raise InputError("The database URL is malformed. Write it as postgresql://user:password@host:5432/name.")

    if schema not in (None, DEFAULT_SCHEMA):
        raise InputError("`schema` applies only to Postgres. On SQLite, use a separate file for each recommender.")
    if engine is not None:
        return SqliteBackend(_get_sqlite_path(engine))
    return SqliteBackend((url["rest"].removeprefix("/").partition("?")[0] or ":memory:") if url else text)


def _get_sqlite_path(engine: Engine) -> str:
    path = engine.url.database or ":memory:"  # The rendered URL would have it escaped.
    if engine.url.query.get("uri"):
        path = unquote(urlsplit(path).path)
    if path == ":memory:" or engine.url.query.get("mode") == "memory":
        raise InputError("recdb cannot share an in-memory SQLite engine. Pass a file, or the path ':memory:'.")
    return path


def _create_postgres_backend(url: str, schema: str | None, engine: Engine | None) -> Backend:
    import_extra("psycopg", "postgres")
    return PostgresBackend(
        url, (os.environ.get("RECDB_SCHEMA") or DEFAULT_SCHEMA) if schema is None else schema, engine
    )
