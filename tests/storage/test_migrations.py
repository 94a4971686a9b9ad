"""Schema creation, format checks, and isolation from other programs' tables."""

import gc
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData, NullPool, create_engine, inspect, make_url

import recdb
from recdb.jobs import merge_events
from recdb.storage.addresses import create_backend
from recdb.storage.schema import VERSION_TABLE, exists_in_dialect, metadata
from recdb.version import FORMAT_VERSION
from tests.conftest import SEEDS, only_postgres
from tests.helpers import (
    ROOT,
)

READS = [
    lambda db: db.recommend("1"),
    lambda db: db.recommend(items=["1"]),
    lambda db: db.similar("1"),
    lambda db: db.predict("1", "1"),
    lambda db: db.status(),
    lambda db: db.refresh(),
    lambda db: db.build(),
    lambda db: db.forget(user="1"),
]
WRITES = [lambda db: db.migrate(), lambda db: db.rate("1", "1"), lambda db: db.ingest(SEEDS / "ratings.csv")]


def run_module(module, *arguments):
    return subprocess.run([sys.executable, "-m", module, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_format_version_is_the_latest_revision():
    assert ScriptDirectory(str(ROOT / "migrations")).get_heads() == [FORMAT_VERSION]


def test_migrations_match_the_schema(db, store):
    db.migrate()
    with closing(create_backend(store.address)) as backend, backend.open_migration_transaction() as connection:

        def is_expected(element, *_details):
            return exists_in_dialect(element, connection.dialect.name)

        options = {"version_table": VERSION_TABLE, "compare_server_default": True, "include_object": is_expected}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        for table in filter(is_expected, metadata.tables.values()):  # Alembic does not compare primary keys.
            inspector = inspect(connection)
            assert inspector.get_pk_constraint(table.name)["constrained_columns"] == table.primary_key.columns.keys()
            stored_names = {column["name"] for column in inspector.get_columns(table.name)}
            assert stored_names == {column.name for column in filter(is_expected, table.columns)}


def test_alembic_command_migrates(db, store):
    for command in (["upgrade", "head"], ["check"]):
        process = run_module("alembic", "-x", f"db={store.address}", *command)
        assert process.returncode == 0, process.stderr
    assert db.migrate() is False


def test_migrate_command_is_idempotent(store):
    results = [run_module("recdb", "migrate", "--db", store.address, "--format", "json").stdout for _ in range(2)]
    assert [json.loads(result)["migrated"] for result in results] == [True, False]


def test_newer_format_is_rejected(db, store):
    db.migrate()
    db.close()
    store.execute("UPDATE recdb.recdb_version SET version_num = '9999'")
    for call in READS + WRITES:
        with pytest.raises(recdb.DatabaseError, match="newer"):
            call(db)
    assert store.read_relation("recdb_version") == [("9999",)]


def test_reads_do_not_create_a_database(db, store, tmp_path):
    for call in READS:
        with pytest.raises(recdb.NotBuiltError, match="recdb ingest"):
            call(db)
    assert list(tmp_path.iterdir()) == []
    assert not store.is_postgres or store.execute("SELECT to_regnamespace('recdb')") == [(None,)]


@pytest.mark.parametrize("content", ["tables", "text"])
def test_foreign_file_is_rejected_unmodified(tmp_path, content):
    path = tmp_path / "app.db"
    if content == "text":
        path.write_text("user,item\n" * 100)
    else:
        with closing(sqlite3.connect(path)) as app:
            app.execute("CREATE TABLE users (name)")
    before = path.read_bytes()
    for call in READS + WRITES:
        with recdb.connect(path) as db, pytest.raises(recdb.DatabaseError, match="untouched"):
            call(db)
    gc.collect()  # Reports a connection that a failed call left open, here rather than in a later test.
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


@only_postgres
def test_foreign_schema_is_rejected_unmodified(db, store):
    store.execute("CREATE SCHEMA recdb CREATE TABLE users (name text)")
    for call in READS + WRITES:
        with pytest.raises(recdb.DatabaseError, match="untouched"):
            call(db)
    assert store.execute(
        "SELECT relname FROM pg_class WHERE relkind = 'r' AND relnamespace = 'recdb'::regnamespace"
    ) == [("users",)]


@only_postgres
def test_schemas_are_isolated_from_application_tables(store, monkeypatch):
    application_tables = "users", "items", "ratings", "alembic_version"
    for table in application_tables:
        store.execute(f"CREATE TABLE {table} AS SELECT 'mine' AS version_num")
    with recdb.connect(store.address) as films, recdb.connect(store.address, schema="Other-one") as other:
        other.rate("u", "i", 5)
        other.ingest(SEEDS / "ratings.csv")
        films.ingest(SEEDS / "ratings.csv")
        store.execute("""INSERT INTO "Other-one".ratings (user_id, item_id) VALUES ('u', '1')""")
        assert other.status().ratings == films.status().ratings + 2
        assert len(other.recommend("u")) == 10
    monkeypatch.setenv("RECDB_SCHEMA", "Other-one")
    with recdb.connect(store.address) as named:
        assert named.forget(user="u") == 2
    assert [store.execute(f"SELECT * FROM {table}") for table in application_tables] == [[("mine",)]] * 4


@only_postgres
def test_documented_alembic_filter_excludes_recdb(db, store):
    db.migrate()
    namespace = {}
    page = (ROOT / "docs" / "production.md").read_text()
    exec(page[page.index("def include_name") : page.index("context.configure")], namespace)

    url = make_url(store.address).set(drivername="postgresql+psycopg")

    def compare_schemas(**options):
        with create_engine(url, poolclass=NullPool).connect() as connection:
            return compare_metadata(MigrationContext.configure(connection, opts=options), MetaData())

    assert compare_schemas(include_schemas=True)
    assert compare_schemas() == compare_schemas(include_schemas=True, include_name=namespace["include_name"]) == []


@only_postgres
def test_large_first_ingest_recreates_dropped_indexes(db, store, monkeypatch):
    db.migrate()
    indexes = """SELECT pg_get_indexdef(oid), oid FROM pg_class
                 WHERE relkind = 'i' AND relnamespace = 'recdb'::regnamespace ORDER BY 1"""
    before = store.execute(indexes)
    monkeypatch.setattr(merge_events, "LARGE_FIRST_LOAD", 50)
    db.ingest(SEEDS / "ratings.csv", refresh=False)
    assert [definition for definition, _ in store.execute(indexes)] == [definition for definition, _ in before]
    assert len(set(store.execute(indexes)) - set(before)) == 3
