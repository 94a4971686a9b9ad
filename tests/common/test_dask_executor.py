"""Builds on a real Dask scheduler, with worker processes on loopback, against Postgres."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import distributed
import pytest

import recdb
from recdb.common.dask_executor import DaskExecutor
from recdb.settings import METHODS
from tests.conftest import Store
from tests.helpers import create_order_events, simulate_orders
from tests.servers import find_free_port


@pytest.fixture
def store(postgres_url):
    return Store(postgres_url)


@contextmanager
def start_dask(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", "dask", *arguments], stderr=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def client():
    port = find_free_port()
    scheduler = start_dask(
        "scheduler", "--host", "127.0.0.1", "--port", str(port), "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    )
    with scheduler, distributed.Client(f"tcp://127.0.0.1:{port}", timeout=120, set_as_default=False) as client:
        yield client


@contextmanager
def start_worker(client, **options):
    count = len(client.nthreads())
    flags = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1", "--memory-limit", "0"]
    with start_dask("worker", client.scheduler.address, *flags, **options) as process:
        client.wait_for_workers(count + 1, timeout=120)
        yield process


def test_cluster_build_equals_local_build_for_every_method(films, store, client):
    with start_worker(client), start_worker(client):
        for method in METHODS:
            films.build(method=method)
            local_model = store.read_model()
            with distributed.get_task_stream(client) as stream:
                films.build(scheduler=client.scheduler.address if method == "ridge" else client)
            assert store.read_model() == local_model
            assert any("rank_log" in task["key"] for task in stream.data)


def test_cluster_build_has_the_same_bought_together_lists(db, store, client):
    db.ingest(create_order_events(simulate_orders(1500)))
    local_rows = store.read_relation("bought_together")
    with start_worker(client), start_worker(client):
        db.build(scheduler=client)
    assert store.read_relation("bought_together") == local_rows != []


def test_build_survives_a_killed_worker(films, store, client, monkeypatch):
    local_model, submit, killed_pids = store.read_model(), DaskExecutor._submit_task, []

    def submit_then_kill(executor, task, call):
        future = submit(executor, task, call)
        if not killed_pids:
            busiest_worker = max(keys_by_worker := client.has_what(), key=lambda address: len(keys_by_worker[address]))
            killed_pids.append(client.run(os.getpid, workers=[busiest_worker])[busiest_worker])
            os.kill(killed_pids[0], signal.SIGKILL)
        return future

    monkeypatch.setattr(DaskExecutor, "_submit_task", submit_then_kill)
    with start_worker(client), start_worker(client):
        assert films.build(scheduler=client).build_id == 2
    assert killed_pids
    assert store.read_model() == local_model


def test_unusable_cluster_raises_and_keeps_the_published_build(films, client, tmp_path, monkeypatch):
    monkeypatch.setattr("recdb.common.dask_executor.CONNECT_TIMEOUT_SECONDS", 1)
    with pytest.raises(recdb.RecdbError, match="Cannot reach a Dask scheduler"):
        films.build(scheduler=f"tcp://127.0.0.1:{find_free_port()}")
    with pytest.raises(recdb.RecdbError, match="no workers"):
        films.build(scheduler=client)
    (tmp_path / "recdb.py").write_text("__version__ = '0.0.1'")
    with start_worker(client, cwd=tmp_path):
        with pytest.raises(recdb.RecdbError, match=r"has recdb 0\.0\.1"):
            films.build(scheduler=client)
        client.run(exec, "import sys; sys.modules['recdb'] = None")
        with pytest.raises(recdb.RecdbError, match="has no recdb"):
            films.build(scheduler=client)
    assert films.status().build_id == 1


def test_broadcast_value_survives_replica_reduction(client):
    with start_worker(client), start_worker(client):
        executor = DaskExecutor(client)
        handle = executor.broadcast([1, 2, 3])
        assert list(executor.map(sum, [(handle,)] * 4)) == [6] * 4
        client.amm.run_once()
        holders = client.who_has(list(handle.future_by_worker.values()))
        assert sorted(map(list, holders.values())) == [[worker] for worker in sorted(client.nthreads())]
