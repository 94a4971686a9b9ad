"""The thread limit of recdb's pools and of BLAS."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import recdb
from recdb.common.executor import get_thread_count, limit_threads, prefetch_values, run_tasks
from tests.conftest import SEEDS


def get_blas_thread_counts():
    np.ones((2, 2)) @ np.ones((2, 2))  # Ensures that BLAS is loaded.
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def get_thread_id_after_delay():
    time.sleep(0.02)  # A pool starts another thread only while its existing threads are busy.
    return threading.get_ident()


@pytest.fixture
def many_cores(monkeypatch):
    """Makes the default thread count 8, so that an ignored limit is detected on a machine with one core too."""
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    monkeypatch.setattr("os.cpu_count", lambda: 8)


@pytest.mark.parametrize("threads", [1, 3])
def test_limit_threads_bounds_run_tasks(many_cores, threads):
    with limit_threads(threads):
        assert len(set(run_tasks(get_thread_id_after_delay, [()] * 12))) <= threads
    assert get_thread_count() == 8


def test_nested_pool_has_one_thread():
    with limit_threads(3):
        assert run_tasks(get_thread_count, [(), ()]) == [1, 1]


def test_limit_threads_limits_and_restores_blas():
    if not get_blas_thread_counts():
        pytest.skip("threadpoolctl cannot control this BLAS.")
    with threadpool_limits(2):
        with limit_threads(1):
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}


@pytest.mark.parametrize(("threads", "uses_caller_thread"), [(1, True), (2, False)])
def test_prefetch_values_uses_a_thread_only_within_the_limit(threads, uses_caller_thread):
    with limit_threads(threads):
        values = list(prefetch_values((index, threading.get_ident()) for index in range(5)))
    assert [index for index, _ in values] == list(range(5))
    assert {thread_id == threading.get_ident() for _, thread_id in values} == {uses_caller_thread}


@pytest.mark.parametrize("method", ["ridge", "svd"])
def test_threads_option_limits_every_pool_of_a_build(db, many_cores, monkeypatch, method):
    db.ingest(SEEDS / "ratings.csv", refresh=False)
    pool_sizes, blas_thread_counts, submit = set(), set(), ThreadPoolExecutor.submit

    def record_pool_size(pool, *arguments, **keywords):
        pool_sizes.add(pool._max_workers)
        blas_thread_counts.update(get_blas_thread_counts())
        return submit(pool, *arguments, **keywords)

    monkeypatch.setattr(ThreadPoolExecutor, "submit", record_pool_size)
    db.build(method=method, threads=1)
    assert pool_sizes == {1}
    assert blas_thread_counts <= {1}
    db.build(method=method)
    assert max(pool_sizes) == 8


@pytest.mark.parametrize("threads", [0, 1025, 1.5])
def test_limit_threads_rejects_an_invalid_count(threads):
    with pytest.raises(recdb.InputError, match="`threads`"), limit_threads(threads):
        pass
