"""Parallel execution on local threads. Every thread pool in recdb is created here, within `limit_threads`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from itertools import repeat, takewhile
from typing import Any, Protocol

lazy from threadpoolctl import threadpool_limits

from recdb.options import check_integer

_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


class Executor(Protocol):
    """Runs the tasks of a job, on threads or on a Dask cluster."""

    worker_count: int

    def broadcast[T](self, value: T) -> T:
        """Send a large value to every worker once, and return the handle to pass in the arguments of `map`."""

    def map[T](self, task: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """Yield task(*call) for each call, in order, with a bounded number of results computed in advance."""


class ThreadExecutor:
    """An Executor with `worker_count` threads. The default is `get_thread_count()`."""

    def __init__(self, worker_count: int | None = None) -> None:
        self.worker_count = worker_count or get_thread_count()

    def broadcast[T](self, value: T) -> T:
        return value

    def map[T](self, task: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        # A task's own pools get one thread, or nested pools would multiply the limit.
        with (
            ThreadPoolExecutor(self.worker_count, initializer=_thread_limit.set, initargs=(1,)) as pool,
            closing(pool.map(lambda call: task(*call), calls, buffersize=self.worker_count + 1)) as results,  # type: ignore[type-var]
        ):
            yield from results


def get_thread_count() -> int:
    """Return the limit set by `limit_threads`, else the number of cores that this process may use."""
    return _thread_limit.get() or os.process_cpu_count() or 1


@contextmanager
def limit_threads(threads: int | None) -> Iterator[None]:
    """Limit recdb's pools, and those of BLAS, to `threads` within the block. None sets no limit."""
    if threads is None:
        yield
        return
    with _thread_limit.set(check_integer("threads", threads, 1, 1024)), threadpool_limits(int(threads)):
        yield


def run_tasks[T](task: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
    """Return task(*call) for each call, computed on local threads unless there is only one call."""
    return [task(*calls[0])] if len(calls) == 1 else list(ThreadExecutor().map(task, calls))


def prefetch_values[T](values: Iterator[T], buffer_size: int = 2) -> Iterator[T]:
    """Yield `values` in order, computing `buffer_size` in advance on a background thread. None ends the iteration."""
    if get_thread_count() == 1:
        yield from values
        return
    with ThreadPoolExecutor(1, initializer=_thread_limit.set, initargs=(get_thread_count(),)) as pool:
        results = pool.map(next, repeat(values), repeat(None), buffersize=buffer_size)
        yield from takewhile(lambda value: value is not None, results)
