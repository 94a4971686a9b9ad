"""nDCG@10 on later events, as in docs/evaluation.md: recdb with no options, recent popularity and time-decayed EASE.

    python -m benchmarks.temporal DIRECTORY [SET...]

Each peer has its best setting in hindsight. A SET is a subdirectory of DIRECTORY: one of the downloads below, or any
with events.parquet (user_id, item_id, timestamp in epoch seconds) and optionally items.parquet (item_id, title, tags).
"""

import argparse
import sqlite3
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import recdb
from benchmarks import public_data
from benchmarks.later_events import LIST_LENGTH, TASKS, Fold, compute_ndcg, create_folds
from benchmarks.temporal_peers import Scorer, generate_decayed_ease_scorers, generate_popularity_scorers

MIN_QUERY_COUNT = 100
PEERS = {"recent popularity": generate_popularity_scorers, "decayed EASE": generate_decayed_ease_scorers}


def measure_recdb(folds: list[Fold], items: pd.DataFrame | None) -> dict[str, float]:
    """Build at each cutoff, then write each history through SQL just before asking for its list."""
    ndcgs = defaultdict(list)
    for fold in folds:
        rows, training = fold.events[["user_id", "item_id", "timestamp"]].to_numpy(), fold.training
        item_by_id = dict(zip(training.item_id, training.item, strict=True))
        is_stored = (fold.events.timestamp < fold.cutoff).to_numpy().copy()
        with tempfile.TemporaryDirectory() as directory, recdb.connect(path := Path(directory) / "recdb.db") as db:
            db.ingest(training[["user_id", "item_id", "timestamp"]], refresh=False)
            if items is not None:
                db.ingest_items(items[items.item_id.isin(training.item_id)], refresh=False)
            db.build()
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("PRAGMA synchronous = OFF")
                for task, query in [(name, one) for name in TASKS for one in fold.queries[name]]:
                    new_rows, is_stored[query.rows] = rows[query.rows[~is_stored[query.rows]]].tolist(), True
                    with connection:
                        connection.executemany(
                            "INSERT INTO events (user_id, item_id, occurred_at) VALUES (?, ?, ?)", new_rows
                        )
                    ranked = [item_by_id[row.item_id] for row in db.recommend(rows[query.rows[0], 0], LIST_LENGTH)]
                    ndcgs[task].append(compute_ndcg(ranked, query.targets))
    return {task: float(np.mean(values)) for task, values in ndcgs.items() if len(values) >= MIN_QUERY_COUNT}


def measure_peer(folds: list[Fold], generate_scorers: Callable[[Fold], Iterator[Scorer]]) -> dict[str, float]:
    """Return each task's nDCG under the setting that is best for it."""
    ndcgs = defaultdict(lambda: defaultdict(list))
    for fold in folds:
        items = fold.events.item.to_numpy()
        for setting, score_queries in enumerate(generate_scorers(fold)):
            for task, queries in fold.queries.items():
                for query, scores in zip(queries, score_queries(queries), strict=True):
                    scores[items[query.rows]] = -np.inf
                    top = np.argpartition(-scores, LIST_LENGTH)[:LIST_LENGTH]
                    ndcgs[task][setting].append(compute_ndcg(top[np.argsort(-scores[top])].tolist(), query.targets))
    return {task: float(max(map(np.mean, by_setting.values()))) for task, by_setting in ndcgs.items()}


def parse_arguments() -> argparse.Namespace:
    sources = "\n".join(f"{name}\n    {source}" for name, source in public_data.EVENT_LOGS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=sources, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path, help="the directory of the downloads")
    parser.add_argument("sets", nargs="*", default=list(public_data.EVENT_LOGS), help="default: all those below")
    parser.add_argument("--no-ease", action="store_true", help="skip EASE, which takes minutes for each set")
    return parser.parse_args()


def main() -> None:
    arguments, ratios = parse_arguments(), []
    peers = {name: peer for name, peer in PEERS.items() if not (arguments.no_ease and name == "decayed EASE")}
    for name in arguments.sets:
        try:
            events, items = public_data.read_event_log(arguments.directory, name)
        except FileNotFoundError as error:
            print(f"{name}: skipped, since {error.filename} is missing. --help says where to get it.")
            continue
        folds = create_folds(events)
        peer_ndcgs = {peer: measure_peer(folds, generate_scorers) for peer, generate_scorers in peers.items()}
        for task, ndcg in measure_recdb(folds, items).items():
            ratios.append(ndcg / max(ndcgs[task] for ndcgs in peer_ndcgs.values()))
            others = ", ".join(f"{peer} {ndcgs[task]:.4f}" for peer, ndcgs in peer_ndcgs.items())
            print(f"{name} {task}: recdb {ndcg:.4f}, {others}, {ratios[-1]:.2f}x the best peer", flush=True)
    if ratios:
        print(f"geometric mean: {statistics.geometric_mean(ratios):.3f}x the best peer")


if __name__ == "__main__":
    main()
