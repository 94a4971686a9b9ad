"""Bulk transfer on Postgres: binary COPY to write, and binary arrays to read."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np
import psycopg
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Executable,
    Integer,
    Select,
    Table,
    bindparam,
    cast,
    func,
    null,
    select,
)

from recdb.common.event_rows import EventRows
from recdb.common.timestamps import NO_TIME
from recdb.storage.dialects import postgres_codec
from recdb.storage.expressions import match_any
from recdb.storage.schema import event_rows
from recdb.storage.session import Columns, Session, assemble_events


class PostgresSession(Session):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._schema = f'"{connection.schema_for_object(event_rows)}"'
        self._frozen_table: Table | None = None

    def execute_script(self, sql: str) -> None:
        """Run statements that have no parameters, with `{schema}` filled in."""
        execute_script(self.driver_connection, sql.format(schema=self._schema))

    def fetch_integers(self, query: Select[Any], **parameters: Any) -> np.ndarray:
        return postgres_codec.decode_arrays([self.fetch_value(_select_array(query), **parameters)], "i8")

    def fetch_events(
        self, condition: ColumnElement[bool], with_types: bool, with_orders: bool, **parameters: Any
    ) -> EventRows:
        [row] = self.fetch_rows(_select_events(condition, with_types, with_orders), **parameters)
        pairs, times, ratings, labels, orders = row
        return assemble_events(
            postgres_codec.decode_arrays([pairs], "i8"),
            postgres_codec.decode_timestamps(times),
            postgres_codec.decode_arrays([ratings], "f8"),
            postgres_codec.decode_arrays([labels], "i4") if with_types else None,
            orders,
        )

    def delete_events(self, rows: EventRows) -> None:
        # Otherwise the planner may scan the whole table for each batch.
        self.execute_script("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off")
        times = np.where(
            rows.times == NO_TIME, "-infinity", np.datetime_as_string(rows.times.view("M8[us]"), None, "UTC")
        )
        literals = (
            f"{{{','.join(map(str, column.tolist()))}}}" for column in (rows.users, rows.items, times, rows.types)
        )
        self.driver_connection.execute(
            f"""DELETE FROM {self._schema}.event_rows
                USING unnest(%s::int4[], %s::int4[], %s::timestamptz[], %s::int2[], %s::text[]) AS d (u, i, t, k, o)
                WHERE (user_key, item_key, occurred_at, type_key, order_id) = (u, i, t, k, o)""",
            [*literals, rows.get_orders().tolist()],
        )

    def insert_columns(self, table: Table, columns: Columns) -> None:
        arrays = [column for column in columns.values() if isinstance(column, np.ndarray)]
        if len(arrays) == len(columns):
            self.insert_chunks(table, (list(columns), postgres_codec.encode_scalar_rows(arrays)))
            return
        lists = (column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values())
        with self._open_copy(table, columns, "text") as copy:
            for row in zip(*lists, strict=True):
                copy.write_row(row)

    def insert_chunks(self, table: Table, chunks: Any) -> None:
        names, blocks = chunks
        with self._open_copy(table, names, "binary") as copy:
            copy.write(postgres_codec.COPY_HEADER)
            for block in blocks:
                copy.write(block)
            copy.write(postgres_codec.COPY_TRAILER)

    def fetch_chunks(
        self, table: Table, dtypes: tuple[tuple[str, str], ...], build_id: int, owner_keys: list[int]
    ) -> list[np.ndarray]:
        rows = self.fetch_rows(_select_chunks(table, dtypes), build_id=build_id, owner_keys=owner_keys)
        owners, lengths, *fields = zip(*rows, strict=True) if rows else [()] * (2 + len(dtypes))
        entries = (
            postgres_codec.decode_arrays(arrays, dtype) for arrays, (_, dtype) in zip(fields, dtypes, strict=True)
        )
        return [np.array(owners, np.int32), np.array(lengths, np.int64), *entries]

    def reserve_keys(self, key_column: Column[int], count: int) -> int:
        sequence = func.pg_get_serial_sequence(f"{self._schema}.{key_column.table.name}", key_column.name)
        return self.fetch_value(select(func.setval(sequence, func.nextval(sequence) + count - 1))) - count + 1

    @contextmanager
    def defer_indexes(self) -> Iterator[None]:
        """Building indexes after the load is several times as fast. It needs table ownership and no current reader."""
        self.execute_script("SAVEPOINT defer_indexes")
        try:
            self.execute_script(
                """LOCK {schema}.user_keys, {schema}.event_rows NOWAIT; TRUNCATE {schema}.event_rows;
                   ALTER TABLE {schema}.event_rows DROP CONSTRAINT event_rows_pkey;
                   ALTER TABLE {schema}.user_keys DROP CONSTRAINT user_keys_pkey;
                   DROP INDEX {schema}.user_keys_by_pending_id"""
            )
        except psycopg.DatabaseError:
            self.execute_script("ROLLBACK TO defer_indexes")
            yield
            return
        # FREEZE is allowed after TRUNCATE, and saves the first reader from rewriting every page.
        self._frozen_table = event_rows
        yield
        self._frozen_table = None
        self.execute_script(
            """SET LOCAL maintenance_work_mem = '256MB';
               ALTER TABLE {schema}.event_rows ADD PRIMARY KEY (user_key, item_key, occurred_at, type_key, order_id);
               ALTER TABLE {schema}.user_keys ADD PRIMARY KEY (user_key);
               CREATE UNIQUE INDEX user_keys_by_pending_id ON {schema}.user_keys (user_id, pending_key)"""
        )

    def _open_copy(self, table: Table, names: Iterable[str], copy_format: str) -> AbstractContextManager[psycopg.Copy]:
        options = f"FORMAT {copy_format}, FREEZE {table is self._frozen_table}"
        statement = f"COPY {self._schema}.{table.name} ({', '.join(names)}) FROM STDIN ({options})"
        return psycopg.Cursor(self.driver_connection).copy(statement)


def execute_script(connection: psycopg.Connection[Any], sql: str) -> psycopg.Cursor[Any]:
    """Run statements through the simple query protocol, which allows several and leaves no portal open."""
    return psycopg.Cursor(connection).execute(sql, prepare=False)


@lru_cache(maxsize=128)
def _select_array(query: Select[Any]) -> Select[Any]:
    values = query.with_only_columns(cast(query.selected_columns[0], BigInteger), maintain_column_froms=True)
    return select(func.array_send(func.array(values.scalar_subquery())))


@cache
def _select_events(condition: ColumnElement[bool], with_types: bool, with_orders: bool) -> Executable:
    def pack_column(expression: ColumnElement[Any]) -> ColumnElement[Any]:
        return func.array_send(func.array_agg(expression))

    columns = event_rows.c
    return select(
        pack_column(cast(columns.user_key, BigInteger) * 2**32 + columns.item_key),
        pack_column(columns.occurred_at),
        pack_column(func.coalesce(columns.rating, np.nan)),
        pack_column(cast(columns.type_key, Integer) * 4 + columns.origin) if with_types else null(),
        func.json_agg(columns.order_id) if with_orders else null(),
    ).where(condition)


@cache
def _select_chunks(table: Table, dtypes: tuple[tuple[str, str], ...]) -> Executable:
    columns = table.c
    return (
        select(
            columns.owner_key, func.cardinality(columns.item_keys), *(func.array_send(columns[n]) for n, _ in dtypes)
        )
        .where(columns.build_id == bindparam("build_id"), match_any(columns.owner_key, "owner_keys"))
        .order_by(columns.owner_key, columns.chunk_index)
    )
