"""What the benchmarks share: data files, empty databases, timing functions and output."""

import importlib.util
import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
lazy import psycopg

import recdb
from benchmarks.shapes import ensure_ratings_file

SCHEMA = "recdb_benchmark"
# A child inherits its parent's peak memory figure, so a small intermediate process starts it.
_LAUNCHER = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=2).pid, 0)
print(usage.ru_maxrss); sys.exit(status != 0)"""


class ProcessResult(NamedTuple):
    seconds: float
    peak_gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gigabytes:.2f} GB"


@dataclass(frozen=True)
class BenchmarkDatabase:
    """A database that the benchmarks may fill and empty."""

    address: str

    @property
    def is_postgres(self) -> bool:
        return "://" in self.address

    def __str__(self) -> str:
        return "Postgres" if self.is_postgres else "SQLite"

    def clear(self, schema: str = SCHEMA) -> None:
        if self.is_postgres:
            with psycopg.connect(self.address) as connection:
                connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        else:
            for suffix in ("", "-wal", "-shm", "-lock"):
                Path(self.address + suffix).unlink(missing_ok=True)

    def connect(self) -> recdb.Database:
        return recdb.connect(self.address, schema=SCHEMA if self.is_postgres else None)

    def connect_driver(self, schema: str = SCHEMA) -> Any:
        """Return a driver connection, on which the relations need no prefix."""
        if self.is_postgres:
            return psycopg.connect(self.address, autocommit=True, options=f"-c search_path={schema}")
        return sqlite3.connect(self.address)

    def fetch_rows(self, select: str, schema: str = SCHEMA) -> list[tuple[Any, ...]]:
        with closing(self.connect_driver(schema)) as connection:
            return connection.execute(select).fetchall()

    def run_command(self, *arguments: object) -> ProcessResult:
        return run_process(
            "recdb", *arguments, "--db", self.address, *(["--schema", SCHEMA] if self.is_postgres else [])
        )


@dataclass(frozen=True)
class BenchmarkContext:
    directory: Path
    postgres_url: str | None
    seed: int

    def get_ratings_file(self, shape: str) -> Path:
        return ensure_ratings_file(self.directory, shape, self.seed)

    def list_databases(self) -> list[BenchmarkDatabase]:
        return [
            BenchmarkDatabase(address)
            for address in (str(self.directory / "benchmark.db"), self.postgres_url)
            if address
        ]

    def load_ratings(self, database: BenchmarkDatabase, shape: str) -> None:
        database.clear()
        database.run_command("ingest", self.get_ratings_file(shape))


def run_process(module: str, *arguments: object) -> ProcessResult:
    """Run `python -m module arguments`, and return its wall time, peak memory and output."""
    os.sync()  # Flushes earlier writes, which would add to the measured time.
    start = time.perf_counter()
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, "-m", module, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return ProcessResult(
        time.perf_counter() - start,
        int(process.stdout) * (1 if sys.platform == "darwin" else 1024) / 1e9,
        process.stderr,
    )


def time_call(function: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that `function()` takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def measure_latency_ms(function: Callable[[Any], Any], arguments: Iterable[Any], percentile: int = 50) -> float:
    """Return a percentile of the milliseconds that `function` takes for each of `arguments`."""
    return 1000 * float(
        np.percentile(
            [time_call(lambda argument=argument: function(argument))[0] for argument in arguments], percentile
        )
    )


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_comparison(recdb_seconds: float, peer_seconds: float, peer_name: str) -> str:
    return (
        f"{recdb_seconds:.2f} s against {peer_seconds:.2f} s for {peer_name}: **{peer_seconds / recdb_seconds:.1f}x**"
    )


def check_optional_peer(module: str) -> bool:
    """Return whether a peer of the `benchmark-peers` extra is installed. If not, say so on standard error."""
    if importlib.util.find_spec(module):
        return True
    advice = 'To install it, run: IMPLICIT_DISABLE_CUDA=1 pip install ".[benchmark-peers]"'
    print(f"Skipped the comparison with {module}, which is not installed. {advice}", file=sys.stderr)
    return False
