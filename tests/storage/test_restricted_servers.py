"""Databases with an administrator's restrictions: timeouts on Postgres, and a read-only directory on SQLite."""

import os
import shutil
import time

import pytest

import recdb
from tests.conftest import SEEDS, only_postgres
from tests.jobs.safety.processes import ChildProcess
from tests.jobs.safety.scenarios import OLD_RATINGS
from tests.servers import create_server_directory, get_server_account


@only_postgres
def test_jobs_outlast_transaction_timeouts(store):
    [(version,)] = store.execute("SELECT current_setting('server_version_num')::integer")
    for name in ["idle_in_transaction_session_timeout"] + ["transaction_timeout"] * (version >= 170000):
        store.execute(f"ALTER ROLE CURRENT_USER SET {name} = '300ms'")
    with recdb.connect(store.address, progress=lambda *_: time.sleep(0.4)) as db:
        assert db.ingest(OLD_RATINGS).refresh.action == "build"


def read_as_other_user(_db, path):
    """Read, let the owner write, and read again on the same object."""
    with recdb.connect(path) as db:
        counts = []
        for _ in range(2):
            os.seteuid(get_server_account()["user"])
            counts.append((db.status().ratings, len(db.recommend(42))))
            with pytest.raises(recdb.DatabaseError, match="writable"):
                db.rate("reader", "1")
            os.seteuid(0)
            with recdb.connect(path) as owner:
                owner.rate("owner", len(counts))
        return counts


@pytest.mark.skipif(os.geteuid() != 0, reason="Switching between the file's owner and a reader needs root.")
def test_closed_sqlite_file_is_readable_in_a_read_only_directory():
    directory = create_server_directory()
    try:
        os.chown(directory, 0, 0)
        directory.chmod(0o755)
        with recdb.connect(path := directory / "recdb.db") as db:
            rating_count = db.ingest(SEEDS / "ratings.csv").new
        counts = ChildProcess(":memory:", read_as_other_user, path).wait_for_result()
        assert counts == [(rating_count, 10), (rating_count + 1, 10)]
    finally:
        shutil.rmtree(directory)
