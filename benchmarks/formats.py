"""Read throughput for the same ratings in each file format."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks.harness import BenchmarkContext, print_row, time_call
from recdb.ingest import ReadOptions, read_events


def _create_date_writer(date_format: str) -> Callable[[pd.DataFrame, Path], None]:
    def write_file(events: pd.DataFrame, path: Path) -> None:
        events.assign(timestamp=pd.to_datetime(events.timestamp, unit="s").dt.strftime(date_format)).to_csv(
            path, index=False
        )

    return write_file


_WRITERS: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    "plain.csv": lambda events, path: events.to_csv(path, index=False),
    "gzipped.csv.gz": lambda events, path: events.to_csv(
        path, index=False, compression={"method": "gzip", "compresslevel": 1}
    ),
    "excel.txt": lambda events, path: events.to_csv(path, index=False, sep="\t", decimal=",", encoding="utf-16"),
    "iso-dates.csv": _create_date_writer("%Y-%m-%d %H:%M:%S"),
    "day-first-dates.csv": _create_date_writer("%d/%m/%Y %H:%M"),
    "columns.parquet": lambda events, path: events.to_parquet(path),
    "objects.jsonl": lambda events, path: events.to_json(path, orient="records", lines=True),
}


def measure_formats(context: BenchmarkContext, shape: str) -> None:
    """Time only the read, because the later stages do not depend on the format."""
    events = pd.read_csv(context.get_ratings_file(shape), engine="pyarrow")
    for name, write_file in _WRITERS.items():
        write_file(events, path := context.directory / name)
        seconds, parsed = time_call(lambda path=path: read_events(path, ReadOptions(), None))
        assert (parsed.ratings == events.rating).all() and (parsed.times // 60_000_000 == events.timestamp // 60).all()
        print_row(shape, f"reading {name}", f"{len(events) / seconds / 1e6:.1f} million rows per second")
        path.unlink()
