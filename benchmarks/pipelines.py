"""Time and memory from a file to stored lists, measured on whole processes."""

import json
import sys
from contextlib import ExitStack
from subprocess import DEVNULL, Popen

import numpy as np
lazy import distributed

from benchmarks import custom_pipeline
from benchmarks.harness import BenchmarkContext, BenchmarkDatabase, print_row, run_process
from benchmarks.kernels import read_ratings, time_compute_stages
from recdb.common.dask_executor import open_executor


def compare_pipelines(context: BenchmarkContext, shape: str) -> None:
    for database in context.list_databases():
        peer_database = database if database.is_postgres else BenchmarkDatabase(f"{database.address}.peer")
        peer_database.clear(custom_pipeline.SCHEMA)
        peer_result = run_process("benchmarks.custom_pipeline", context.get_ratings_file(shape), peer_database.address)
        print_row(shape, database, "custom pipeline", peer_result, "")
        for method, *options in (("cosine", "--neighbours", custom_pipeline.NEIGHBOURS), ("ridge",)):
            database.clear()
            ingest = database.run_command("ingest", context.get_ratings_file(shape), "--no-refresh")
            build = database.run_command("build", "--method", method, *options, "--top", custom_pipeline.TOP)
            if method == "cosine":
                _check_neighbours(database, peer_database)
            ratio = peer_result.seconds / (ingest.seconds + build.seconds)
            print_row(shape, database, method, f"ingest {ingest}; build {build}", f"**{ratio:.1f}x**")
        peer_database.clear(custom_pipeline.SCHEMA)


def measure_pipeline(context: BenchmarkContext, shape: str) -> None:
    """Measure recdb only, for extreme shapes and for sizes at which the custom pipeline runs out of memory."""
    for database in context.list_databases():
        database.clear()
        ingest = database.run_command("ingest", context.get_ratings_file(shape), "--no-refresh")
        build = database.run_command("build", "--format", "json")
        print_row(shape, database, f"ingest {ingest}", f"build {build}", _parse_stage_seconds(build.output))


def measure_cluster(context: BenchmarkContext, shape: str) -> None:
    """Time the model fit and the ranking of every user, on threads and on single-threaded workers."""
    ratings, seconds = read_ratings(context.get_ratings_file(shape)), {}
    with open_executor(2, None) as executor:
        seconds["2 threads"], expected = min(
            (time_compute_stages(ratings, executor) for _ in range(2)), key=lambda run: run[0]
        )
    with ExitStack() as stack:
        local_cluster = stack.enter_context(
            distributed.LocalCluster(n_workers=0, dashboard_address=None, host="127.0.0.1")
        )
        client = stack.enter_context(distributed.Client(local_cluster))
        for worker_count in (1, 2):
            flags = ["--nthreads", "1", "--no-nanny", "--no-dashboard", "--host", "127.0.0.1", "--memory-limit", "0"]
            worker = stack.enter_context(
                Popen([sys.executable, "-m", "dask", "worker", local_cluster.scheduler_address, *flags], stderr=DEVNULL)
            )
            stack.callback(worker.kill)
            client.wait_for_workers(worker_count)
            with open_executor(None, client) as executor:
                time_compute_stages(read_ratings(context.get_ratings_file("films-1m")), executor)  # loads the kernels
                seconds[f"{worker_count} workers"], scores = time_compute_stages(ratings, executor)
            assert np.array_equal(scores, expected)
    print_row(shape, *(f"{name}: {duration:.1f} s" for name, duration in seconds.items()))


def _parse_stage_seconds(output: str) -> dict[str, float]:
    return json.loads(output[output.index("{") : output.rindex("}") + 1])["seconds"]


def _check_neighbours(database: BenchmarkDatabase, peer_database: BenchmarkDatabase) -> None:
    """Compare similarities rather than ids, because ties may be broken differently."""
    for item in range(1, 3000, 100):
        similarities = database.fetch_rows(f"SELECT similarity FROM neighbours WHERE item_id = '{item}' ORDER BY rank")
        peer_similarities = peer_database.fetch_rows(
            f"SELECT score FROM neighbours WHERE owner_id = {item} AND item_id <> {item} ORDER BY 1 DESC",
            custom_pipeline.SCHEMA,
        )
        assert np.allclose(similarities, peer_similarities[: custom_pipeline.NEIGHBOURS], atol=1e-4), item
