"""Concurrent operations wait for each other, and never abort an application's transaction."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.conftest import only_postgres
from tests.jobs.safety.processes import ChildProcess, run_concurrently, wait_until
from tests.jobs.safety.scenarios import (
    JOBS,
    NEW_RATINGS,
    OLD_RATINGS,
    has_lock_waiter,
    run_build,
    run_ingest,
    run_refresh,
)

INSERT_RATING = "INSERT INTO recdb.ratings (user_id, item_id, rating) VALUES (%s, %s, 5)"


@pytest.mark.parametrize("name", JOBS)
def test_concurrent_jobs_equal_a_single_run(db, store, name):
    job = JOBS[name]
    _, new_state = job.compute_states(db, store)
    job.reset(db)
    run_concurrently(store, job.run, job.run, job.run)
    assert job.read_state(store) == new_state


def test_concurrent_first_ingests_migrate_and_store_once(store):
    assert sorted(summary.new for summary in run_concurrently(store, run_ingest, run_ingest, run_ingest)) == [
        0,
        0,
        len(NEW_RATINGS),
    ]
    assert len(store.read_relation("recdb_version")) == 1
    assert len(store.read_relation("ratings")) == len(NEW_RATINGS)


def run_with_log_file(db, path, task):
    logging.basicConfig(filename=path, level=logging.INFO, force=True)
    return task(db)


@pytest.mark.parametrize("second_job", [run_build, run_refresh])
def test_second_job_logs_its_wait_and_runs_after_the_first_is_killed(db, store, tmp_path, second_job):
    db.ingest(OLD_RATINGS)
    db.rate("new user", "i1", 5)
    first_process = ChildProcess(store.address, run_build, stepped=True)
    first_process.advance(2)
    (log := tmp_path / "log").touch()
    second_process = ChildProcess(store.address, run_with_log_file, log, second_job)
    wait_until(lambda: "Waiting" in log.read_text())
    assert db.status().pending_changes == 1
    first_process.kill()
    second_process.wait_for_result()
    assert db.status().pending_changes == 0


@only_postgres
@pytest.mark.parametrize(
    "first_statement",
    ["UPDATE recdb.items SET title = 'x' WHERE item_id = 'i1'", INSERT_RATING % ("'u5'", "'i1'")],
    ids=["item", "rating"],
)
def test_ingest_does_not_abort_an_application_transaction(db, store, first_statement):
    db.ingest(OLD_RATINGS)
    with closing(store.connect()) as app:
        app.execute("BEGIN")
        app.execute(first_statement)
        process = ChildProcess(store.address, run_ingest)
        for user in ("u20", "u6", "u31"):  # Not the order in which the ingest locks them.
            wait_until(lambda: has_lock_waiter(store))
            app.execute(INSERT_RATING, (user, "i2"))
        assert app.execute("COMMIT").statusmessage == "COMMIT"
    assert process.wait_for_result().rows == len(NEW_RATINGS)


@only_postgres
def test_forget_waits_for_a_transaction_and_removes_its_ratings(db, store):
    db.ingest(OLD_RATINGS)
    with closing(store.connect()) as app, ThreadPoolExecutor() as pool:
        app.execute("BEGIN")
        assert app.execute("DELETE FROM recdb.ratings WHERE user_id = 'u1'").rowcount
        forget_future = pool.submit(db.forget, user="u1")
        wait_until(lambda: has_lock_waiter(store))
        app.execute(INSERT_RATING, ("u1", "i2"))
        app.execute("COMMIT")
        assert forget_future.result() == 1
    assert db.status().ratings == len(store.read_relation("ratings")) == (OLD_RATINGS.user_id != "u1").sum()


def rate_new_ids(db):
    for number in range(20):
        db.rate(f"user {number}", f"item {number}", 3)


def test_concurrent_writers_share_new_ids(db, store):
    run_concurrently(store, rate_new_ids, rate_new_ids, rate_new_ids)
    status = db.status()
    assert (status.users, status.items, status.ratings) == (20, 20, 20)
