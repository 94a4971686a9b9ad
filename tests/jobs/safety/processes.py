"""Child processes that a test can pause at each commit, limit or kill."""

import multiprocessing
import os
import signal
import time
import traceback

import recdb
from recdb.storage.session import Session

TIMEOUT_SECONDS = 120  # Only a test that hangs waits this long.

# Children are forked from a server that has loaded the kernels once and has none of pytest's threads.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.jobs.safety.preload"])
_processes = []


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {TIMEOUT_SECONDS} s."
        time.sleep(0.01)
    return value


class ChildProcess:
    """Runs `task(db, *arguments)` in another process. If `stepped`, it pauses before and after every commit."""

    def __init__(self, address, task, *arguments, stepped=False):
        self._pipe, child_pipe = _context.Pipe()
        self._process = _context.Process(target=_run_task, args=(child_pipe, address, task, arguments, stepped))
        self._process.start()
        child_pipe.close()
        self.pid, self._paused, self._outcome = self._process.pid, False, None
        _processes.append(self)

    def iterate_steps(self):
        """Yield "before" or "after" while the process is paused at a commit. Leaving the loop keeps it paused."""
        while self._outcome is None:
            if self._paused:
                self._pipe.send("resume")
            assert self._pipe.poll(TIMEOUT_SECONDS), f"The child process sent nothing for {TIMEOUT_SECONDS} s."
            kind, value = self._pipe.recv()
            self._paused = kind == "step"
            if self._paused:
                yield value
            else:
                self._outcome = kind, value

    def advance(self, step_count):
        """Resume the process for `step_count` steps. Return False if the task ends first."""
        return any(step_number == step_count for step_number, _ in enumerate(self.iterate_steps(), 1))

    def advance_until(self, condition):
        assert any(step == "after" and condition() for step in self.iterate_steps()), (
            "The task ended before the condition was true."
        )

    def wait_for_result(self):
        """Run the task to its end, then return its result or raise its exception."""
        for _ in self.iterate_steps():
            pass
        self._process.join(TIMEOUT_SECONDS)
        kind, value = self._outcome
        if kind == "raised":
            raise value
        return value

    def kill(self):
        self._process.kill()
        self._process.join()

    def close(self):
        self.kill()
        self._pipe.close()


def _run_after_barrier(db, barrier, task):
    barrier.wait()
    return task(db)


def run_concurrently(store, *tasks):
    barrier = _context.Barrier(len(tasks), timeout=TIMEOUT_SECONDS)
    return [
        process.wait_for_result()
        for process in [ChildProcess(store.address, _run_after_barrier, barrier, task) for task in tasks]
    ]


def kill_child_processes():
    while _processes:
        _processes.pop().close()


def start_fork(task):
    """Run `task()` after os.fork, as gunicorn does. Return a function that waits and returns whether it succeeded."""
    if pid := os.fork():
        return lambda: os.waitpid(pid, 0)[1] == 0
    try:
        signal.alarm(TIMEOUT_SECONDS)
        task()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _run_task(pipe, address, task, arguments, stepped):
    if stepped:
        _pause_at_commits(pipe)
    try:
        with recdb.connect(address) as db:
            outcome = "returned", task(db, *arguments)
    except recdb.RecdbError as error:
        outcome = "raised", error
    except Exception:
        outcome = "raised", AssertionError(traceback.format_exc())
    pipe.send(outcome)


def _pause_at_commits(pipe):
    commit = Session.commit

    def pause(step):
        pipe.send(("step", step))
        pipe.recv()

    def commit_with_pauses(session):
        pause("before")
        commit(session)
        pause("after")

    Session.commit = commit_with_pauses
