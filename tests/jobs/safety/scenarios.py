"""Jobs to interrupt, on data small enough for hundreds of runs, and functions that inspect their connections."""

from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from typing import NamedTuple

import pandas as pd

import recdb
from tests.jobs.safety.processes import wait_until


def create_ratings(users, shift=0):
    rows = [
        (f"u{user}", f"i{item}", 1 + (user * item + shift) % 5)
        for user in users
        for item in range(16)
        if (user * user + item * (user % 5 + 1) + shift) % 7 < 3
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating"])


OLD_RATINGS, NEW_RATINGS = create_ratings(range(24)), create_ratings(range(4, 32), shift=1)


def run_ingest(db, frame=NEW_RATINGS):
    return db.ingest(frame, sync=True, force=True, refresh=False)


def run_build(db):
    return db.build(top=4, neighbours=5)


def run_refresh(db):
    return db.refresh()


def serve_requests(db, user):
    """Rate, recommend and refresh as a web worker would, while other workers do the same."""
    for item in ("i1", "i2", "i3"):
        db.rate(user, item, 5)
        item_ids = [row.item_id for row in db.recommend(user, 5)]
        assert len(set(item_ids)) == 5
        assert item not in item_ids
        assert len(db.recommend("u5", 3)) == 3
        db.refresh()


def _prepare_ingest(db):
    run_ingest(db, OLD_RATINGS)


def _prepare_build(db):
    db.build(top=3, neighbours=3)


def _prepare_refresh(db):
    db.rate("new user", "new item")
    db.forget(user="new user")
    db.forget(item="new item")
    _prepare_build(db)
    for item in ("i1", "i2", "new item"):
        db.rate("new user", item, 5)


def _read_ratings(store):
    return store.read_relation("ratings")


def _read_model(store):
    return store.read_model()


class Job(NamedTuple):
    reset: Callable  # restores the state before the job
    run: Callable
    read_state: Callable

    def compute_states(self, db, store):
        """Return the states before and after an uninterrupted run."""
        db.ingest(OLD_RATINGS)
        self.reset(db)
        old_state = self.read_state(store)
        self.run(db)
        new_state = self.read_state(store)
        assert old_state != new_state
        return old_state, new_state


JOBS = {
    "ingest": Job(_prepare_ingest, run_ingest, _read_ratings),
    "build": Job(_prepare_build, run_build, _read_model),
    "refresh": Job(_prepare_refresh, run_refresh, _read_model),
}


def _prepare_events(db):
    for user in ("visitor", "account"):
        db.record_event(user, "i1", "view", at=datetime(2024, 1, 1))
        db.forget(user=user)
    _ingest_events(db, range(6))
    db.build(top=3, neighbours=3)


def _ingest_events(db, days=range(3, 9)):
    rows = [("visitor", f"i{day}", ["view", "purchase"][day % 2], f"2024-01-{day + 1:02}", f"o{day}") for day in days]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "event_type", "occurred_at", "order_id"])
    db.ingest(frame, sync=True, force=True, remove_app_writes=True, restore_forgotten=True, refresh=False)


def _merge_visitor(db):
    db.merge_users("visitor", "account")


def _forget_visitor(db):
    with suppress(recdb.UnknownIdError):
        db.forget(user="visitor")


def _prepare_forgetting(db):
    db.record_event("visitor", "i1", "view", at=datetime(2024, 1, 1))
    db.build(top=3, neighbours=3)


def _prepare_merge(db):
    _prepare_forgetting(db)
    db.record_event("account", "i2")
    db.forget(user="account")


def _prepare_withdrawal(db):
    db.ingest_items(pd.DataFrame({"item_id": ["i3"], "available": [True]}), refresh=False)
    db.build(top=3, neighbours=3)
    db.ingest_items(pd.DataFrame({"item_id": ["i3"], "available": [False]}), refresh=False)


def _read_events(store):
    return sorted(store.execute("SELECT * FROM recdb.events"), key=str), store.read_relation("users")


EVENT_JOBS = {
    "typed sync": Job(_prepare_events, _ingest_events, _read_events),
    "merge_users": Job(_prepare_merge, _merge_visitor, _read_events),
    "forget": Job(_prepare_forgetting, _forget_visitor, _read_events),
    "withdrawal": Job(_prepare_withdrawal, run_refresh, _read_model),
}


def connect_with_lock_timeout(store):
    """Return a connection with a lock timeout, because a paused job never releases its locks."""
    connection = store.connect()
    connection.execute("SET lock_timeout = '20s'" if store.is_postgres else "PRAGMA busy_timeout = 20000")
    return closing(connection)


def terminate_connections(store, condition="true"):
    """Terminate recdb's connections that match the SQL `condition`, wait until they close, and return their count."""
    recdb_sessions = (
        f"FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'recdb' AND {condition}"
    )
    with closing(store.connect()) as connection:
        pids = [pid for pid, _ in connection.execute(f"SELECT pid, pg_terminate_backend(pid) {recdb_sessions}")]
        wait_until(lambda: not connection.execute(f"SELECT 1 {recdb_sessions} AND pid = ANY(%s)", [pids]).fetchall())
    return len(pids)


def has_lock_waiter(store):
    """Return whether a connection to this Postgres database is waiting for a lock."""
    return store.execute(
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )
