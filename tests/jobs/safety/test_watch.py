"""`recdb refresh --watch`."""

import os
import signal
import sqlite3
import sys
from contextlib import closing, contextmanager, redirect_stderr

import psycopg
import pytest

import recdb
from recdb.cli import main
from tests.conftest import SEEDS, Store, only_sqlite
from tests.helpers import compute_live_list, read_stored_list
from tests.jobs.safety.processes import ChildProcess, wait_until


def run_watch_command(_db, address, log):
    sys.argv = ["recdb", "refresh", "--watch", "--interval", "0.02", "--db", address]
    with log.open("w", buffering=1) as file, redirect_stderr(file), pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code


@contextmanager
def start_watch(store, directory):
    """Yield a function that reads the worker's standard error. On exit, check that SIGTERM stops it with code 0."""
    (log := directory / "worker.log").touch()
    worker = ChildProcess(store.address, run_watch_command, store.address, log)
    wait_until(lambda: "Watching" in log.read_text())
    yield log.read_text
    os.kill(worker.pid, signal.SIGTERM)
    assert worker.wait_for_result() == 0
    assert log.read_text().endswith("Stopped.\n")


def rate_and_wait_for_refresh(db, store, user):
    db.rate(user, "1", 5)
    wait_until(lambda: read_stored_list(store, user) and read_stored_list(store, user) == compute_live_list(db, user))


def test_watch_retries_until_the_database_exists(db, store, tmp_path):
    with start_watch(store, tmp_path) as read_log:
        wait_until(lambda: "Retrying" in read_log())
        db.ingest(SEEDS / "ratings.csv", refresh=False)
        for user in ("first", "second", "third"):
            rate_and_wait_for_refresh(db, store, user)


def test_watch_recovers_from_a_server_crash(dedicated_cluster, tmp_path):
    with psycopg.connect(dedicated_cluster.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE crashing")
    store = Store(dedicated_cluster.url.removesuffix("postgres") + "crashing")
    with recdb.connect(store.address) as db:
        db.ingest(SEEDS / "ratings.csv")
        with start_watch(store, tmp_path) as read_log:
            rate_and_wait_for_refresh(db, store, "before")
            db.rate("acknowledged", "1", 5)
            dedicated_cluster.stop()
            try:
                wait_until(lambda: "Retrying" in read_log())
            finally:
                dedicated_cluster.start()
            rate_and_wait_for_refresh(db, store, "after")
        assert read_stored_list(store, "acknowledged") == read_stored_list(store, "after")


@only_sqlite
def test_watch_stops_while_waiting_for_a_write_lock(films, store, tmp_path):
    films.rate("new user", "1", 5)
    with closing(store.connect()) as app:
        app.execute("BEGIN IMMEDIATE")
        with start_watch(store, tmp_path):
            wait_until(lambda: is_job_running(store))
    assert films.refresh().users == 1


def is_job_running(store):
    with closing(sqlite3.connect(f"{store.address}-lock", timeout=0)) as lock:
        try:
            lock.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False
