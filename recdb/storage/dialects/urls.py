"""Conversion of a Postgres URL, as people paste it, to libpq parameters. No error may quote part of a password."""

import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from recdb.errors import InputError

_DEFAULTS = {
    "connect_timeout": 10,
    "fallback_application_name": "recdb",
    "client_encoding": "utf8",
    # An unreachable server is detected in a minute, not in two hours.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
# Hosted URLs carry these for other clients. `schema` is the application's schema, not recdb's.
_IGNORED_PARAMETERS = {
    *("supa", "pgbouncer", "schema", "currentSchema", "workaround", "uselibpqcompat"),
    *("connection_limit", "pool", "pool_timeout", "socket_timeout", "statement_cache_size", "prepareThreshold"),
}
# Passwords often contain an unescaped @, / or %, and libpq would quote the fragments in its errors.
_CREDENTIALS = re.compile(
    r"""(?<=^postgresql://) (?P<user>[^:/?\[]*) :
        (?! \d+ (,[^@/?]*)? (/[^@?]*)? \?\w+= )  # not a port, with an @ somewhere in the query
        (?P<password>.*?) @
        (?= [^@/?]* (/[^@?]*)? (\?(\w+=.*)?)? $ )  # the host, name and query""",
    re.DOTALL | re.VERBOSE,
)
_MALFORMED = "The database URL is malformed. Write it as postgresql://user:password@host:5432/name?sslmode=require."


def parse_connection_url(url: str) -> dict[str, Any]:
    """Return keywords for `psycopg.connect` from a URL or a libpq keyword string, or raise InputError."""
    parameters: dict[str, Any] = dict(_DEFAULTS)
    if match := _CREDENTIALS.search(url):
        parameters |= {name: unquote(match[name]) for name in ("user", "password") if match[name]}
        url = url[: match.start()] + url[match.end() :]
    if url.startswith("postgresql://"):
        url = _filter_query(url)
    try:
        parameters |= conninfo_to_dict(url)
    except psycopg.Error, UnicodeError:
        raise InputError(_MALFORMED) from None
    if not re.fullmatch(r"[\d,]*", parameters.get("port", "")):  # Without a host, the password is parsed as the port.
        raise InputError(_MALFORMED)
    return parameters


def _filter_query(url: str) -> str:
    base, _, query = url.partition("?")
    known_names = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()} | {"ssl", "requiressl"}
    kept: list[str] = []
    for parameter in filter(None, query.split("&")):
        name, separator, _ = parameter.partition("=")
        if name in known_names:
            kept.append(parameter)
        elif name not in _IGNORED_PARAMETERS:
            may_be_password = not (separator and name.isidentifier()) or any(
                one.startswith("password=") for one in kept
            )
            problem = f"The database URL has the parameter {name!r}, which Postgres does not accept. Remove it."
            raise InputError(_MALFORMED if may_be_password else problem)
    return f"{base}?{'&'.join(kept)}" if kept else base
