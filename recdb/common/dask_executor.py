"""Parallel execution on an existing Dask cluster."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from recdb.common.executor import Executor, ThreadExecutor, limit_threads
from recdb.errors import InputError, RecdbError, import_extra
from recdb.version import VERSION

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 30  # how long to wait for a worker after the last one died
_MAX_ATTEMPTS = 5
# Evaluated on workers as text, so that it also runs where recdb is not installed.
_GET_VERSION = "__import__('recdb').__version__ if __import__('importlib.util').util.find_spec('recdb') else None"


@contextmanager
def open_executor(threads: int | None, scheduler: Any) -> Iterator[Executor]:
    """Yield an executor on `threads` local threads or, given a Dask address or Client as `scheduler`, on a cluster."""
    if scheduler is None:
        with limit_threads(threads):
            yield ThreadExecutor()
        return
    if threads is not None:
        raise InputError("`threads` applies only to a local build. With `scheduler`, each worker sets its own count.")
    distributed = import_extra("distributed", "dask")
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, distributed.Client):
            try:
                client = stack.enter_context(
                    distributed.Client(str(scheduler), timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
                )
            except (OSError, ValueError) as error:
                raise RecdbError(f"Cannot reach a Dask scheduler at {scheduler}: {error}. Check `scheduler`.") from None
        yield DaskExecutor(client)


@dataclass
class _Broadcast:
    """A value with a separate key on each worker. Dask would drop idle replicas of one key, and copy them again.

    The driver keeps `value`, to send it to a worker that joins or restarts.
    """

    value: Any
    future_by_worker: dict[str, Any] = field(default_factory=dict)


class DaskExecutor:
    """An Executor on the workers of a `distributed.Client`. Raises RecdbError unless all run this recdb version."""

    def __init__(self, client: Any) -> None:
        self._client, self._task_count = client, 0
        with _translate_errors():
            self._wait_for_worker(CONNECT_TIMEOUT_SECONDS)
            self._check_versions()
            self.worker_count: int = sum(client.nthreads().values())

    def broadcast[T](self, value: T) -> T:
        return _Broadcast(value)  # type: ignore[return-value]

    def map[T](self, task: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        pending: deque[tuple[tuple[Any, ...], Any]] = deque()
        with _translate_errors():
            for call in calls:
                pending.append((call, self._submit_task(task, call)))
                if len(pending) > 2 * self.worker_count:
                    yield self._wait_for_result(task, *pending.popleft())
            while pending:
                yield self._wait_for_result(task, *pending.popleft())

    def _submit_task(self, task: Callable[..., Any], call: tuple[Any, ...]) -> Any:
        key = f"recdb-{task.__name__}-{uuid.uuid4().hex}"
        for _ in range(_MAX_ATTEMPTS):
            self._wait_for_worker(WORKER_TIMEOUT_SECONDS)
            with suppress(OSError, IndexError):  # A worker has died, and the scheduler has not detected it yet.
                return self._client.submit(_run_task, task, *self._scatter_arguments(call), key=key)
            time.sleep(1)
        raise RecdbError("Cannot send data to the Dask workers. Check that this machine can reach their addresses.")

    def _scatter_arguments(self, call: tuple[Any, ...]) -> tuple[Any, dict[str, Any]]:
        """Send the arguments directly to the next worker. Embedded in the task, they would pass the scheduler."""
        threads = [worker for worker, count in sorted(self._client.nthreads().items()) for _ in range(count)]
        self._task_count += 1
        worker, broadcasts = threads[self._task_count % max(len(threads), 1)], {}

        def scatter_value(value: Any) -> Any:
            return self._client.scatter(
                _Opaque(value), [worker], hash=False, direct=True, timeout=CONNECT_TIMEOUT_SECONDS
            )

        for index, handle in enumerate(call):
            if isinstance(handle, _Broadcast):
                if worker not in handle.future_by_worker or handle.future_by_worker[worker].status != "finished":
                    handle.future_by_worker[worker] = scatter_value(handle.value)
                broadcasts[str(index)] = handle.future_by_worker[worker]
        return scatter_value([None if isinstance(value, _Broadcast) else value for value in call]), broadcasts

    def _wait_for_result[T](self, task: Callable[..., T], call: tuple[Any, ...], future: Any) -> T:
        """Dask reruns a dead worker's tasks, but cancels those whose scattered arguments were lost with it."""
        for _ in range(_MAX_ATTEMPTS):
            try:
                while True:
                    try:
                        return future.result(timeout=2).value
                    except TimeoutError:
                        self._wait_for_worker(WORKER_TIMEOUT_SECONDS)
            except CancelledError:
                future = self._submit_task(task, call)
        raise RecdbError(
            f"The cluster lost a task's data {_MAX_ATTEMPTS} times. The published build is unchanged. "
            "Check the workers' memory."
        )

    def _wait_for_worker(self, timeout: float) -> None:
        try:
            self._client.wait_for_workers(1, timeout=timeout)
        except TimeoutError:
            raise RecdbError("The Dask cluster has no workers. Start some with `dask worker ADDRESS`.") from None

    def _check_versions(self) -> None:
        for worker, version in self._client.run(eval, _GET_VERSION).items():
            if version != VERSION:
                installed = f"recdb {version}" if version else "no recdb"
                raise RecdbError(f"The Dask worker at {worker} has {installed}. Install recdb {VERSION} there.")


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except RecdbError:
        raise
    except Exception as error:  # Dask's errors and those raised on workers have no narrower base class.
        raise RecdbError(
            f"The cluster failed ({type(error).__name__}: {error}). The published build is unchanged. "
            "Check the workers' logs."
        ) from error


class _Opaque:
    """Stops Dask from traversing a tuple in search of nested tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run_task(task: Callable[..., Any], arguments: _Opaque, broadcasts: dict[str, _Opaque]) -> _Opaque:
    values = list(arguments.value)
    for index, handle in broadcasts.items():
        values[int(index)] = handle.value
    return _Opaque(task(*values))
