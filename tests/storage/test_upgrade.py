"""A database that release 0.2.0 wrote, in format 0001, migrates whole."""

import gzip
import json
import logging
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from sqlalchemy import make_url

import recdb
from tests.conftest import Store, only_postgres
from tests.helpers import compute_live_list, read_stored_list
from tests.jobs.safety.processes import ChildProcess
from tests.jobs.safety.test_crashes import migrate_and_kill

FIXTURES = Path(__file__).parent / "format_0001"
COLUMNS_BY_RELATION = {
    "items": "item_id, title, available",
    "neighbours": "item_id, rank, neighbour_id, similarity, support",
    **dict.fromkeys(["users", "item_tags", "ratings", "recommendations", "weights", "popular", "builds"], "*"),
}


@pytest.fixture(autouse=True)
def old_database(store):
    if store.is_postgres:
        store.execute(gzip.decompress((FIXTURES / "postgresql.sql.gz").read_bytes()).decode())
    else:
        Path(store.address).write_bytes(gzip.decompress((FIXTURES / "sqlite.db.gz").read_bytes()))


def read_relations(store):
    return {
        name: sorted(store.execute(f"SELECT {columns} FROM recdb.{name}"), key=lambda row: row[:2])
        for name, columns in COLUMNS_BY_RELATION.items()
    }


def test_reads_ask_for_the_migration(db):
    with pytest.raises(recdb.DatabaseError, match="recdb migrate"):
        db.recommend("u1")


def test_relations_and_lists_are_unchanged(db, store, caplog):
    before, likings = read_relations(store), store.read_relation("likings")
    with caplog.at_level(logging.INFO, "recdb"):
        assert db.migrate()
    assert "Migrating" in caplog.text
    assert read_relations(store) == before
    assert [row[2] for row in store.read_relation("likings")] == pytest.approx([row[2] for row in likings])
    for user, expected in json.loads((FIXTURES / "lists.json").read_text()).items():
        rows = db.recommend(items=["i1", "new item"], n=8) if user == "basket" else db.recommend(user, 8)
        assert [list(row) for row in rows] == expected, user


def test_first_and_latest_times_become_events(db, store):
    db.migrate()
    rows = store.execute("SELECT item_id, occurred_at FROM recdb.events WHERE user_id = 'buyer'")
    days = sorted((item, 0 if time is None else pd.to_datetime(time, utc=True).day) for item, time in rows)
    assert days == [("i1", 2), ("i1", 20), ("i2", 3), ("i2", 21), ("i3", 0)]


def test_pending_changes_and_settings_carry_over(db, store):
    assert db.refresh() == recdb.RefreshSummary("refresh", users=1)
    assert read_stored_list(store, "u2") == compute_live_list(db, "u2", 6)
    assert db.build().settings.items() >= {"top": 6, "half_life": 20, "neighbours": 8}.items()


def test_sync_removes_a_migrated_row_only_after_a_source_has_confirmed_it(db, store):
    purchase = pd.DataFrame({"user": ["buyer"], "item": "i1", "time": "2024-01-02"})
    assert db.ingest(purchase, sync=True, refresh=False).removed == 0
    assert db.ingest(purchase[:0], sync=True, force=True, refresh=False).removed == 1
    assert len(store.execute("SELECT * FROM recdb.events WHERE user_id = 'buyer'")) == 4


def test_typed_event_replaces_the_migrated_one_at_the_same_time(db, store):
    views = pd.DataFrame({"user": "buyer", "item": "i1", "time": ["2024-01-02", "2024-01-20"], "event": "view"})
    assert db.ingest(views, refresh=False).new == 0
    assert (
        store.execute("SELECT event_type FROM recdb.events WHERE user_id = 'buyer' AND item_id = 'i1'")
        == [("view",)] * 2
    )


def test_application_views_keep_working(db, store):
    prefix, view = ("recdb.", "own") if store.is_postgres else ("", "recdb.own")
    joins = " NATURAL JOIN ".join(prefix + name for name in ("users", "ratings", "likings", "items"))
    store.execute(
        f"CREATE VIEW {view} AS SELECT count(*), (SELECT max(rank) FROM {prefix}recommendations) FROM {joins}"
    )
    before = store.execute(f"SELECT * FROM {view}")
    db.migrate()
    assert store.execute(f"SELECT * FROM {view}") == before


@only_postgres
def test_grants_keep_working(db, store, postgres_server):
    url = make_url(store.address)
    role = f"{url.database}_app"
    admin = Store(make_url(postgres_server).set(database=url.database).render_as_string(hide_password=False))
    admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'; GRANT {role} TO CURRENT_USER")
    try:
        store.execute(f"GRANT USAGE ON SCHEMA recdb TO {role}; GRANT SELECT ON ALL TABLES IN SCHEMA recdb TO {role}")
        store.execute(f"GRANT INSERT ON recdb.ratings TO {role}")
        db.migrate()
        address = url.set(username=role).render_as_string(hide_password=False)
        assert read_relations(Store(address)) == read_relations(store)
        with recdb.connect(address) as application:
            application.rate("u3", "i1", 5)
            assert len(application.recommend("u3", 5)) == 5
            db.build()
            assert len(application.recommend(items=["i1"], n=5)) == 5
            assert application.status().pending_changes == 0
    finally:
        admin.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_killed_migration_leaves_the_old_format(db, store):
    before = read_relations(store)
    for statement in (
        "INSERT INTO event_rows",
        "DROP TABLE rating_rows",
        "UPDATE recdb_version",
        "write_tag()" if store.is_postgres else "TRIGGER item_tags_update",
    ):
        with pytest.raises(EOFError):
            ChildProcess(store.address, migrate_and_kill, statement).wait_for_result()
        assert (store.read_relation("recdb_version"), read_relations(store)) == ([("0001",)], before)
    with closing(store.connect()) as application:
        application.execute("INSERT INTO recdb.ratings (user_id, item_id) VALUES ('late', 'i1')")
    assert db.migrate()
    assert len(store.read_relation("ratings")) == len(before["ratings"]) + 1
