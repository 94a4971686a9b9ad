"""One object from `connect`, shared by threads and forks."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import recdb
from tests.conftest import only_postgres
from tests.helpers import (
    compute_live_list,
    read_stored_list,
)
from tests.jobs.safety.processes import TIMEOUT_SECONDS, ChildProcess, start_fork, wait_until
from tests.jobs.safety.scenarios import OLD_RATINGS, run_build, serve_requests, terminate_connections


def test_threads_share_one_database_object(db, store):
    db.ingest(OLD_RATINGS)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: serve_requests(db, f"worker {number}"), range(6)))
    assert len(store.read_relation("ratings")) == len(OLD_RATINGS) + 18


def preload_and_fork(db):
    serve_requests(db, "master")
    workers = [start_fork(lambda name=f"worker {number}": serve_requests(db, name)) for number in range(3)]
    serve_requests(db, "master again")
    return [wait_for_success() for wait_for_success in workers]


def test_forks_share_one_database_object(db, store):
    db.ingest(OLD_RATINGS)
    assert ChildProcess(store.address, preload_and_fork).wait_for_result() == [True] * 3
    assert len(store.read_relation("ratings")) == len(OLD_RATINGS) + 15


def fork_during_stage(_db, address, stage, fork_hook):
    """Fork while an ingest thread is paused at the progress `stage`. It resumes at the at-fork hook `fork_hook`."""
    stage_reached, fork_reached = threading.Event(), threading.Event()

    def pause_at_stage(current_stage, _fraction):
        if current_stage == stage and not stage_reached.is_set():
            stage_reached.set()
            fork_reached.wait(TIMEOUT_SECONDS)

    db = recdb.connect(address, progress=pause_at_stage)
    os.register_at_fork(**{fork_hook: fork_reached.set})
    with ThreadPoolExecutor() as pool:
        ingest_future = pool.submit(db.ingest, OLD_RATINGS)
        assert stage_reached.wait(TIMEOUT_SECONDS)
        wait_for_success = start_fork(
            lambda: (db.rate("child", "i1", 5), wait_until(lambda: db.status().build_id), db.build())
        )
        ingest_future.result()
    return wait_for_success()


@pytest.mark.parametrize(
    ("stage", "fork_hook"),
    [("Storing ratings", "before"), ("Finding neighbours", "after_in_parent")],
    ids=["writing", "building"],
)
def test_fork_does_not_inherit_locks_of_another_thread(db, store, stage, fork_hook):
    assert ChildProcess(store.address, fork_during_stage, store.address, stage, fork_hook).wait_for_result()
    assert len(store.read_relation("ratings")) == len(OLD_RATINGS) + 1


def test_build_by_another_process_invalidates_the_cache(films, store):
    before = compute_live_list(films, "7")
    ChildProcess(store.address, build_with_cosine).wait_for_result()
    assert compute_live_list(films, "7") == read_stored_list(store, "7") != before


def build_with_cosine(db):
    db.build(method="cosine")


@only_postgres
def test_dropped_connection_is_replaced(db, store):
    db.ingest(OLD_RATINGS)
    before = db.recommend("u5", 3)
    for task in (lambda: db.recommend("u5", 3) == before, lambda: db.rate("u5", "x") is None, lambda: run_build(db)):
        assert terminate_connections(store)
        assert task()
