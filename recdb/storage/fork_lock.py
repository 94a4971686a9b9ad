"""A lock that delays a fork while other threads use SQLite connections.

SQLite records in memory which file locks its process holds. A child inherits the records but not the locks, so it
would wait forever for its parent's transaction, or read pages that no lock protects.
"""

# These modules acquire locks before a fork. Fork hooks run in reverse order of registration, and ours must run first.
import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401
import threading
import time

_TIMEOUT_SECONDS = 60  # A thread that holds the shared lock may itself be waiting for the forking thread.


class ForkLock:
    """A re-entrant shared lock as a context manager, and an exclusive lock through `acquire` and `release`."""

    def __init__(self) -> None:
        self._exclusive_lock = threading.RLock()
        self._holders: list[int] = []

    def __enter__(self) -> None:
        thread_id = threading.get_ident()
        if thread_id in self._holders:
            self._holders.append(thread_id)
        else:
            with self._exclusive_lock:
                self._holders.append(thread_id)

    def __exit__(self, *_error: object) -> None:
        self._holders.remove(threading.get_ident())

    def acquire(self) -> None:
        """Block new shared holders, and wait for the other threads to release theirs."""
        self._exclusive_lock.acquire()
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while set(self._holders) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.001)

    def release(self) -> None:
        self._exclusive_lock.release()


FORK_LOCK = ForkLock()
