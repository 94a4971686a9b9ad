"""Everything works through PgBouncer in transaction mode, with fewer server connections than clients."""

import shutil
import socket
import subprocess
import time

import pytest
from sqlalchemy import make_url

import recdb
from tests.conftest import Store, skip_or_fail
from tests.jobs.safety.processes import run_concurrently, wait_until
from tests.jobs.safety.scenarios import NEW_RATINGS, run_build, run_ingest, run_refresh, serve_requests
from tests.servers import create_server_directory, find_free_port, get_server_account

PGBOUNCER_CONFIG = """
[databases]
* = host={url.host} port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
idle_transaction_timeout = {idle_timeout}
"""
ADVISORY_LOCK_QUERY = """SELECT 1 FROM pg_locks JOIN pg_database ON oid = database
                         WHERE locktype = 'advisory' AND datname = current_database()"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pooled_store(postgres_url, request):
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        skip_or_fail("PgBouncer was skipped: install it.")
    url, directory, port = make_url(postgres_url), create_server_directory(), find_free_port()
    (directory / "users.txt").write_text(f'"{url.username}" "{url.password}"\n')
    settings = {"url": url, "server_port": url.port or 5432, "port": port, "idle_timeout": getattr(request, "param", 0)}
    (directory / "pgbouncer.ini").write_text(PGBOUNCER_CONFIG.format(**settings))
    with subprocess.Popen([program, "--quiet", "pgbouncer.ini"], cwd=directory, **get_server_account()) as pooler:
        try:
            wait_until(lambda: is_listening(port))
            yield Store(url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False))
        finally:
            pooler.kill()
    shutil.rmtree(directory)


def test_all_operations_work_in_transaction_mode(pooled_store):
    run_concurrently(pooled_store, run_ingest, run_ingest, run_ingest, run_ingest)
    run_concurrently(pooled_store, run_build, run_build, run_refresh, run_build)
    with recdb.connect(pooled_store.address) as db:
        for name in ("one", "two", "three"):  # Enough repetitions for psycopg to prepare statements.
            serve_requests(db, name)
        assert db.forget(user="one") == 3
        assert db.ingest(query="SELECT 'u1' AS user_id, 'queried' AS item_id").new == 1
        assert db.ingest_items(query="SELECT 'i1' AS item_id, 'A title' AS title").changed == 1
        assert db.similar("i1")
        assert db.status().ratings == len(NEW_RATINGS) + 7
    assert pooled_store.execute(ADVISORY_LOCK_QUERY) == []


@pytest.mark.parametrize("pooled_store", [3], indirect=True)
def test_job_lock_outlasts_the_idle_transaction_timeout(pooled_store):
    def check_lock_after_timeout(stage, _fraction):
        if stage == "Finding neighbours":
            time.sleep(4)
            locks.extend(pooled_store.execute(ADVISORY_LOCK_QUERY))

    locks = []
    with recdb.connect(pooled_store.address, progress=check_lock_after_timeout) as db:
        run_ingest(db)
        db.build()
    assert locks
