"""Every behaviour test that takes `store` or `db` runs on real SQLite and on real Postgres."""

import os
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

import recdb
from tests.jobs.safety.processes import kill_child_processes
from tests.servers import Cluster, find_postgres_binaries

SEEDS = Path(__file__).parent.parent / "seeds"


def skip_or_fail(reason):
    """Skip the test for a missing dependency, or fail it when CI is set."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def child_processes(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SEEDS.parent), prepend=os.pathsep)  # for the fork server
    yield
    kill_child_processes()


@pytest.fixture(scope="session")
def real_data():
    if not (directory := os.environ.get("RECDB_TEST_DATA")):
        pytest.skip("Real data was skipped: RECDB_TEST_DATA is not set.")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a Postgres role with CREATEROLE and CREATEDB."""
    if url := os.environ.get("RECDB_TEST_POSTGRES"):
        yield url
        return
    if not find_postgres_binaries():
        skip_or_fail("Postgres was skipped: install PostgreSQL, or set RECDB_TEST_POSTGRES.")
    with Cluster("fsync=off") as cluster:
        yield cluster.url


@pytest.fixture
def postgres_url(postgres_server):
    """The URL of an empty database, for its unprivileged owner."""
    name = f"recdb_test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'; GRANT {name} TO CURRENT_USER")
        admin.execute(f"CREATE DATABASE {name} OWNER {name}")
        url = make_url(postgres_server).set(username=name, password="secret", database=name)
        yield url.render_as_string(hide_password=False)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"DROP ROLE {name}")


class Store:
    """Plain SQL access to a database, on connections that are independent of recdb's."""

    def __init__(self, address):
        self.address = str(address)
        self.is_postgres = self.address.startswith("postgres")
        self.error = psycopg.Error if self.is_postgres else sqlite3.Error

    def connect(self):
        """Return a connection in autocommit mode, on which the relations have the prefix `recdb.`."""
        if self.is_postgres:
            return psycopg.connect(self.address, autocommit=True, prepare_threshold=None)
        connection = sqlite3.connect(":memory:", isolation_level=None, timeout=30, check_same_thread=False)
        connection.execute("ATTACH ? AS recdb", (self.address,))
        return connection

    def execute(self, statement, *parameters):
        with closing(self.connect()) as connection:
            statement = statement.replace("?", "%s") if self.is_postgres else statement
            cursor = connection.execute(statement, parameters or (None if self.is_postgres else ()))
            return cursor.fetchall() if cursor.description else []

    def read_relation(self, relation):
        return sorted(self.execute(f"SELECT * FROM recdb.{relation}"), key=lambda row: row[:2])

    def read_model(self):
        """Return the rows of every relation that a build publishes."""
        return {
            relation: self.read_relation(relation)
            for relation in ("neighbours", "weights", "recommendations", "popular", "trending", "bought_together")
        }


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    return Store(request.getfixturevalue("postgres_url") if request.param == "postgres" else tmp_path / "recdb.db")


@pytest.fixture
def db(store):
    with recdb.connect(store.address) as database:
        yield database


@pytest.fixture
def films(db):
    """`db`, with the demo's data ingested and built."""
    db.ingest_items(SEEDS / "films.csv")
    db.ingest(SEEDS / "ratings.csv")
    return db


only_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
only_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
