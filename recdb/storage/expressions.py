"""SQLAlchemy types and expressions that compile differently on SQLite and Postgres."""

import json
from collections.abc import Callable
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, DateTime, Dialect, TypeDecorator, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine, UserDefinedType

from recdb.common.timestamps import convert_to_datetime, convert_to_timestamp


class Timestamp(TypeDecorator[int]):
    """Microseconds since 1970 in Python and on SQLite, and timestamptz on Postgres."""

    impl = BigInteger
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return BigInteger() if dialect.name == "sqlite" else DateTime(timezone=True)

    def process_bind_param(self, value: int | None, dialect: Dialect) -> Any:
        return value if value is None or dialect.name == "sqlite" else convert_to_datetime(value)

    def process_result_value(self, value: Any, dialect: Dialect) -> int | None:
        return value if value is None or dialect.name == "sqlite" else convert_to_timestamp(value)


def match_any(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """Test `column` against the list bound to `parameter`. Unlike `in_`, it binds one value, however long the list."""
    return _MatchAny(column, bindparam(parameter, type_=_List())).as_comparison(1, 2)


class Utf8Order(FunctionElement[str]):
    """A text column that sorts by its UTF-8 bytes, which is the same order in every database."""

    inherit_cache = True


class ByteLength(FunctionElement[int]):
    """The length of a text in UTF-8 bytes."""

    inherit_cache = True


class _MatchAny(FunctionElement[bool]):
    inherit_cache = True


class _List(UserDefinedType[list[Any]]):
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        if dialect.name == "sqlite":
            return json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
        # psycopg would inspect and convert each integer separately, at several times the cost of an array literal.
        return lambda values: f"{{{repr(values)[1:-1]}}}" if values and type(values[0]) is int else values


def _register_templates(element_type: type[FunctionElement[Any]], **templates: str) -> None:
    @compiles(element_type)
    def compile_element(element: FunctionElement[Any], compiler: SQLCompiler, **options: Any) -> str:
        return templates[compiler.dialect.name].format(*(compiler.process(one, **options) for one in element.clauses))


_register_templates(_MatchAny, sqlite="{} IN (SELECT value FROM json_each({}))", postgresql="{} = ANY({})")
_register_templates(Utf8Order, sqlite="{}", postgresql='{} COLLATE "C"')
_register_templates(ByteLength, sqlite="length(CAST({} AS BLOB))", postgresql="octet_length({})")
