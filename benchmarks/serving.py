"""Latency of single calls in a process with warm caches, and of commands as whole processes."""

import os
import tempfile
from contextlib import closing
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.harness import (
    BenchmarkContext,
    BenchmarkDatabase,
    measure_latency_ms,
    print_row,
    run_process,
    time_call,
)
from benchmarks.shapes import SHAPES

_QUERIES = {
    "recommend": "SELECT item_id, score FROM recommendations WHERE user_id = ? ORDER BY rank LIMIT 10",
    "similar": "SELECT neighbour_id, similarity FROM neighbours WHERE item_id = ? ORDER BY rank LIMIT 10",
}


def measure_serving(context: BenchmarkContext, shape: str) -> None:
    events = pd.read_csv(context.get_ratings_file(shape), engine="pyarrow", usecols=["user", "item"])
    rng = np.random.default_rng(context.seed)
    # Users are sampled uniformly and items by popularity, as in real traffic.
    users, items = (rng.choice(ids, 20_000).astype(str).tolist() for ids in (events.user.unique(), events.item))
    for database in context.list_databases():
        context.load_ratings(database, shape)
        for name, result in (
            _measure_stored_reads(database, users, items)
            | _measure_live_calls(database, users, items, SHAPES[shape].has_ratings)
        ).items():
            print_row(shape, database, name, result)


def measure_commands(context: BenchmarkContext, shape: str) -> None:
    lines = [
        *("recommend 42", "similar 1", "status", "recommend --items 1,2,3 --explain", "predict 42 1", "similarity 1 2"),
        *(f"export {relation} {context.directory}/export.parquet" for relation in ("ratings", "recommendations")),
        f"ingest {context.get_ratings_file(shape)}",
        *("forget --user 42", "forget --item 1", "evaluate", f"report {context.directory}/report.html", "build"),
        *(f"build --method {name}" for name in ("adjusted-cosine", "pearson", "svd")),
    ]
    for database in context.list_databases():
        context.load_ratings(database, shape)
        for line in lines:
            print_row(shape, database, line.replace(f"{context.directory}/", ""), database.run_command(*line.split()))


def measure_startup(_context: BenchmarkContext, _shape: str) -> None:
    print_row("recdb --help", f"{min(run_process('recdb', '--help').seconds for _ in range(5)):.2f} s")
    with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, NUMBA_CACHE_DIR=directory):
        print_row("the first recdb demo", run_process("recdb", "demo", "--db", f"{directory}/demo.db"))


def _measure_stored_reads(database: BenchmarkDatabase, users: list[str], items: list[str]) -> dict[str, str]:
    results = {}
    with database.connect() as db, closing(database.connect_driver()) as driver:
        for (name, query), ids in zip(_QUERIES.items(), (users[:3000], items[:3000]), strict=True):

            def run_query(
                key: str, query: str = query.replace("?", "%s" if database.is_postgres else "?")
            ) -> list[tuple]:
                return driver.execute(query, (key,)).fetchall()

            call = getattr(db, name)
            assert all([row[0] for row in call(key)] == [row[0] for row in run_query(key)] for key in ids)
            api_ms, sql_ms, sql_p99_ms = (
                measure_latency_ms(call, ids),
                measure_latency_ms(run_query, ids),
                measure_latency_ms(run_query, ids, 99),
            )
            results[f"stored `{name}`"] = (
                f"{api_ms:.3f} ms; plain SQL {sql_ms:.3f} ms, or {sql_p99_ms:.3f} ms at the 99th percentile"
            )
    return results


def _measure_live_calls(
    database: BenchmarkDatabase, users: list[str], items: list[str], has_ratings: bool
) -> dict[str, str]:
    baskets = [items[start : start + 20] for start in range(0, len(items), 20)]
    baskets, timed_baskets = baskets[300:], baskets[:300]
    with database.connect() as db:
        calls = {
            "a 20-item basket": (lambda basket: db.recommend(items=basket), timed_baskets),
            "`recommend` with a filter": (lambda user: db.recommend(user, exclude=items[:5]), users[:300]),
            "`explain`": (lambda user: db.explain(user, items[0]), users[:300]),
            "`predict`": (lambda user: db.predict(user, items[0]), users[:300]),
            "`rate` then `recommend`": (lambda user: (db.rate(user, items[1], 5), db.recommend(user)), users[300:600]),
        }
        if not has_ratings:
            del calls["`predict`"]
        for basket in baskets[:50]:  # Warms the cache with baskets that are not timed.
            db.recommend(items=basket)
        results = {name: f"{measure_latency_ms(*call):.2f} ms" for name, call in calls.items()}
        db.refresh()
        for user, item in zip(users[1000:2000], items, strict=False):
            db.rate(user, item, 4)
        seconds, summary = time_call(db.refresh)
        results["`refresh` after 1,000 ratings"] = f"{seconds:.2f} s ({summary.action})"
        results["`recommend_many`, 20,000 users"] = f"{time_call(lambda: db.recommend_many(users))[0]:.2f} s"
    return results
