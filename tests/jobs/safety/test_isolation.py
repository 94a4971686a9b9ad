"""Isolation of readers and writers from a job that is paused at each of its commits."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import recdb
from tests.conftest import only_postgres
from tests.helpers import (
    compute_live_list,
    read_stored_list,
)
from tests.jobs.safety.processes import ChildProcess
from tests.jobs.safety.scenarios import (
    JOBS,
    OLD_RATINGS,
    connect_with_lock_timeout,
    create_ratings,
    run_build,
    run_refresh,
    terminate_connections,
)

INSERT_RATING = "INSERT INTO recdb.ratings (user_id, item_id, rating) VALUES ('{}', '{}', 5)"
parametrize_build_and_refresh = pytest.mark.parametrize(
    "task", [recdb.Database.build, run_refresh], ids=["build", "refresh"]
)


@pytest.mark.parametrize("name", JOBS)
def test_readers_see_old_then_new_state_without_blocking(db, store, name):
    job = JOBS[name]
    old_state, new_state = job.compute_states(db, store)
    job.reset(db)
    process, state_indices = ChildProcess(store.address, job.run, stepped=True), []
    with connect_with_lock_timeout(store) as reader:
        for _ in process.iterate_steps():
            assert reader.execute("SELECT * FROM recdb.recommendations WHERE user_id = 'u5'").fetchall()
            assert len(db.recommend("u5", 6)) == 6
            state_indices.append([old_state, new_state].index(job.read_state(store)))
    process.wait_for_result()
    assert state_indices == sorted(state_indices)
    assert set(state_indices) == {0, 1}


def test_read_snapshot_keeps_its_build(db, store):
    db.ingest(OLD_RATINGS)
    old_state = store.read_relation("recommendations")
    with connect_with_lock_timeout(store) as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ" if store.is_postgres else "BEGIN")
        reader.execute("SELECT * FROM recdb.builds").fetchall()
        for _ in range(2):
            ChildProcess(store.address, run_build).wait_for_result()
        assert (
            sorted(reader.execute("SELECT * FROM recdb.recommendations"))
            == old_state
            != store.read_relation("recommendations")
        )


def test_application_view_reflects_new_builds(db, store):
    db.ingest(OLD_RATINGS)
    view = "own" if store.is_postgres else "recdb.own"
    source = "recdb.recommendations" if store.is_postgres else "recommendations"
    store.execute(f"CREATE VIEW {view} AS SELECT max(rank) FROM {source}")
    for top in (2, 3):
        db.build(top=top)
        assert store.execute(f"SELECT * FROM {view}") == [(top,)]


@parametrize_build_and_refresh
def test_concurrent_writes_do_not_block_and_reach_the_next_refresh(films, store, task):
    films.rate("1", "1", 5)
    process, users = ChildProcess(store.address, task, stepped=True), []
    with connect_with_lock_timeout(store) as writer:
        for step in process.iterate_steps():
            if step == "after" or store.is_postgres:  # SQLite has one writer at a time.
                users.append(f"late {len(users)}")
                writer.execute(INSERT_RATING.format(users[-1], len(users)))
    process.wait_for_result()
    assert films.refresh().action == "refresh"
    for user in users:
        assert read_stored_list(store, user) == compute_live_list(films, user)


@only_postgres
@parametrize_build_and_refresh
def test_late_commit_reaches_the_next_refresh(films, store, task):
    with closing(store.connect()) as app:
        app.execute("BEGIN")
        app.execute(INSERT_RATING.format("late", "1"))
        app.execute(INSERT_RATING.format("7", "30"))
        films.rate("7", "60", 5)  # A later row of the queue, for the same user, commits first.
        ChildProcess(store.address, task).wait_for_result()
        app.execute("COMMIT")
    assert films.refresh().users == 2
    for user in ("late", "7"):
        assert read_stored_list(store, user) == compute_live_list(films, user)


@only_postgres
def test_build_that_lost_its_lock_does_not_publish(films, store):
    process = ChildProcess(store.address, recdb.Database.build, stepped=True)
    process.advance_until(lambda: store.execute("SELECT 1 FROM recdb.build_rows WHERE built_at IS NULL"))
    assert terminate_connections(store, "state = 'idle in transaction'") == 1
    films.rate("late", "1", 5)
    films.refresh()
    with pytest.raises(recdb.DatabaseError, match="Concurrent update"):
        process.wait_for_result()
    assert read_stored_list(store, "late") == compute_live_list(films, "late")


@parametrize_build_and_refresh
def test_running_job_does_not_restore_forgotten_ids(films, store, task):
    for user in range(1, 41):
        films.rate(user, "new item", 5)
    keys = dict(store.execute("SELECT user_id, user_key FROM recdb.user_keys"))
    process, forgotten_ids = ChildProcess(store.address, task, stepped=True), set()
    for step in process.iterate_steps():
        if step == "after":
            forgotten_ids.add(name := str(len(forgotten_ids) + 1))
            films.forget(user=name)
            if len(forgotten_ids) % 2:
                films.forget(item=name)
            else:
                store.execute("DELETE FROM recdb.items WHERE item_id = ?", name)
    process.wait_for_result()

    for relation, rows in (
        store.read_model() | {name: store.read_relation(name) for name in ("users", "items", "ratings")}
    ).items():
        assert rows
        assert not forgotten_ids & {cell for row in rows for cell in row}, relation
    assert not forgotten_ids & {row.item_id for row in films.recommend("100", 200) + films.similar("50", 200)}
    owners = """SELECT owner_key FROM recdb.recommendation_lists UNION SELECT user_key FROM recdb.new_item_users
                UNION SELECT user_key FROM recdb.event_rows"""
    assert not {(keys[user],) for user in forgotten_ids} & set(store.execute(owners))
    films.rate("100", "new item", 5)
    films.refresh()
    assert read_stored_list(store, "100") == compute_live_list(films, "100")


def test_database_works_after_forgetting_every_id(db, store):
    db.ingest(OLD_RATINGS)
    for user in set(OLD_RATINGS.user_id):
        db.forget(user=user)
    db.refresh()
    assert store.read_relation("recommendations") == store.read_relation("neighbours") == []
    for item in set(OLD_RATINGS.item_id):
        db.forget(item=item)
    db.rate("u", "i")
    db.forget(user="u")
    db.forget(item="i")
    db.refresh()
    assert db.recommend("u1") == []
    db.ingest(OLD_RATINGS, restore_forgotten=True)
    assert len(db.recommend("u1", 5)) == 5


def test_sync_keeps_concurrent_ratings(db, store):
    db.ingest(OLD_RATINGS)
    user, item, _ = OLD_RATINGS.iloc[0]
    db.rate("earlier", "i1", 5, at=datetime.now(UTC) - timedelta(minutes=1))
    concurrent_rows = [("concurrent", "i1", 0.5), (user, "other", 0.5), (user, item, 0.5)]

    def rate_concurrently(stage, _fraction):
        if stage == "Waiting for other writers":
            for row in concurrent_rows:
                db.rate(*row, at=datetime.now(UTC))

    with recdb.connect(store.address, progress=rate_concurrently) as sync_db:
        assert sync_db.ingest(OLD_RATINGS, sync=True, remove_app_writes=True).removed == 1
    assert set(store.execute("SELECT user_id, item_id, rating FROM recdb.ratings WHERE rating < 1")) == set(
        concurrent_rows
    )


def test_database_size_is_bounded_across_builds(db, store):
    db.ingest(create_ratings(range(400)))
    postgres_size_query = """SELECT sum(pg_total_relation_size(oid)) FROM pg_class
                  WHERE relkind = 'r' AND relnamespace = 'recdb'::regnamespace"""
    if store.is_postgres:  # A build skips its own VACUUM while autovacuum holds the table's lock.
        for (table,) in store.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'recdb'"):
            store.execute(f"ALTER TABLE recdb.{table} SET (autovacuum_enabled = false)")
    sizes = []
    for _ in range(2):
        for _ in range(25):
            db.build()
        sizes.append(
            float(store.execute(postgres_size_query if store.is_postgres else "PRAGMA recdb.page_count")[0][0])
        )
    assert sizes[1] <= 1.25 * sizes[0]  # Keeping old builds would nearly double it.
