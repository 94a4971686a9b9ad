"""A fault at any step leaves either the old state or the new state, and the next run needs no repair."""

import os
import resource
import signal
import subprocess
from contextlib import suppress
from itertools import count

import psycopg
import pytest
from sqlalchemy import Engine, event

import recdb
from tests.conftest import Store, only_postgres, only_sqlite
from tests.jobs.safety.processes import ChildProcess
from tests.jobs.safety.scenarios import (
    EVENT_JOBS,
    JOBS,
    OLD_RATINGS,
    create_ratings,
    run_build,
    run_ingest,
    terminate_connections,
)
from tests.servers import create_server_directory, get_server_account

parametrize_jobs = pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)


def inject_fault_at_every_step(db, store, job, inject_fault):
    """Return the number of steps at which a fault left the old state.

    `inject_fault(process)` causes the fault, and returns whether the job reported success.
    """
    old_state, new_state = job.compute_states(db, store)
    states, failure_count = [], 0
    for step in count(1):
        job.reset(db)
        process = ChildProcess(store.address, job.run, stepped=True)
        if not process.advance(step):
            break
        succeeded = inject_fault(process)
        states.append(job.read_state(store))
        assert states[-1] in ([new_state] if succeeded else [old_state, new_state]), f"step {step}"
        failure_count += not succeeded
        job.run(db)
        assert job.read_state(store) == new_state, f"after step {step}"
    assert new_state in states
    assert failure_count
    assert store.execute("SELECT count(DISTINCT build_id) FROM recdb.weight_lists") == [(1,)]
    return states.count(old_state)


def check_success(process):
    with suppress(recdb.DatabaseError):
        process.wait_for_result()
        return True
    return False


@pytest.mark.parametrize("job", (JOBS | EVENT_JOBS).values(), ids=JOBS | EVENT_JOBS)
def test_job_is_atomic_under_sigkill(db, store, job):
    assert inject_fault_at_every_step(db, store, job, lambda process: bool(process.kill()))


@only_postgres
@parametrize_jobs
def test_job_is_atomic_under_dropped_connection(db, store, job):
    def inject_fault(process):
        assert terminate_connections(store)
        return check_success(process)

    assert inject_fault_at_every_step(db, store, job, inject_fault)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Limiting another process's files needs Linux.")
@only_sqlite
@parametrize_jobs
def test_job_is_atomic_under_write_errors(db, store, job):
    def inject_fault(process):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, 0))
        return check_success(process)

    assert inject_fault_at_every_step(db, store, job, inject_fault)


@pytest.fixture
def small_disk():
    directory = create_server_directory()
    options = "size=32m" + "".join(f",uid={account['user']}" for account in [get_server_account()] if account)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", directory], capture_output=True).returncode:
        directory.rmdir()
        pytest.skip("A full disk was skipped: this account may not mount a tmpfs.")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)
    directory.rmdir()


@pytest.fixture(params=["sqlite", "postgres"])
def small_store(request, small_disk):
    if request.param == "sqlite":
        yield Store(small_disk / "recdb.db")
        return
    url = request.getfixturevalue("dedicated_cluster").url
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE TABLESPACE small LOCATION '{small_disk}'")
        admin.execute("CREATE DATABASE small TABLESPACE small")
        yield Store(url.removesuffix("postgres") + "small")
        admin.execute("DROP DATABASE small WITH (FORCE)")
        admin.execute("DROP TABLESPACE small")


def ingest_large_frame(db):
    return db.ingest(create_ratings(range(3000)), refresh=False)


def test_full_disk_keeps_the_old_state(small_store, small_disk):
    """Each job writes far more than fits in the free pages of the tables."""
    with recdb.connect(small_store.address) as db:
        db.ingest(OLD_RATINGS)
        for job, read_state in (
            (ingest_large_frame, lambda: small_store.read_relation("ratings")),
            (run_build, small_store.read_model),
        ):
            old_state = read_state()
            db.close()  # Removes SQLite's write-ahead log, which has reusable space.
            db.status()
            with (small_disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
                while True:
                    filler.write(bytes(1 << 16))
            with pytest.raises(recdb.DatabaseError, match="disk"):
                ChildProcess(small_store.address, job).wait_for_result()
            assert len(db.recommend("u1", 5)) == 5
            (small_disk / "filler").unlink()
            assert read_state() == old_state
            job(db)
            assert read_state() != old_state


def kill_own_process(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def migrate_and_kill(db, statement):
    event.listen(
        Engine, "after_cursor_execute", lambda _connection, _cursor, sql, *_: statement in sql and kill_own_process()
    )
    db.migrate()


def test_first_migration_is_atomic_under_sigkill(db, store):
    for statement in ("CREATE TABLE rating_rows", "CREATE VIEW popular", "INSERT INTO recdb_version"):
        with pytest.raises(EOFError):
            ChildProcess(store.address, migrate_and_kill, statement).wait_for_result()
        with pytest.raises(recdb.NotBuiltError, match="recdb ingest"):
            db.status()
    assert run_ingest(db, OLD_RATINGS).new == len(OLD_RATINGS)


def rate_and_kill(db):
    db.rate("u1", "last", 5)
    kill_own_process()


def test_acknowledged_rating_survives_sigkill(db, store):
    db.migrate()
    with pytest.raises(EOFError):
        ChildProcess(store.address, rate_and_kill).wait_for_result()
    assert store.execute("SELECT user_id, item_id, rating FROM recdb.ratings") == [("u1", "last", 5)]
