"""The accuracy figures in docs/evaluation.md: recdb against dense EASE and Surprise, on random splits.

    python -m benchmarks.accuracy DIRECTORY [SET...]

A SET is one of the downloads below, or films-1m, which is simulated.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import recdb
from benchmarks import peers, public_data, shapes
from benchmarks.harness import check_optional_peer

LIST_LENGTH = 10
MAX_USERS = 6100
DENSE_SET = "films-1m"
ALL_SETS = [*public_data.SETS, DENSE_SET]

type Lists = dict[str, list[str]]


@contextmanager
def build_database(events: pd.DataFrame) -> Iterator[recdb.Database]:
    with tempfile.TemporaryDirectory() as directory, recdb.connect(Path(directory) / "recdb.db") as db:
        db.ingest(events)
        yield db


def get_relevant_items(training: pd.DataFrame, test: pd.DataFrame) -> dict[str, set[str]]:
    """Return the test items of the first MAX_USERS users, for users and items that are in the training set."""
    items_by_user = test[test.item_id.isin(training.item_id)].groupby("user_id").item_id.agg(set).to_dict()
    evaluated_users = [user for user in training.user_id.unique() if user in items_by_user][:MAX_USERS]
    return {user: items_by_user[user] for user in evaluated_users}


def compute_ndcg(lists: Lists, relevant_items: dict[str, set[str]]) -> float:
    """Return the mean nDCG. It is independent of recdb's implementation, so that a bug there cannot affect it."""
    discounts = [1 / np.log2(rank + 1) for rank in range(1, LIST_LENGTH + 1)]
    per_user = [
        sum(discount for discount, item in zip(discounts, lists[user], strict=False) if item in items)
        / sum(discounts[: len(items)])
        for user, items in relevant_items.items()
    ]
    return float(np.mean(per_user))


def compute_recdb_ndcg(db: recdb.Database, relevant_items: dict[str, set[str]]) -> float:
    return compute_ndcg(
        db.recommend_many(relevant_items, n=LIST_LENGTH).groupby("user_id").item_id.agg(list).to_dict(), relevant_items
    )


def compute_ranking_metrics(training: pd.DataFrame, test: pd.DataFrame, with_peers: bool) -> dict[str, float]:
    relevant_items = get_relevant_items(training, test)
    with build_database(training[["user_id", "item_id"]]) as db:
        metrics = {"ndcg": compute_recdb_ndcg(db, relevant_items)}
    if with_peers:
        grid = (
            peers.compute_ease_lists(training, list(relevant_items), penalty, LIST_LENGTH)
            for penalty in peers.EASE_PENALTIES
        )
        metrics["ease"] = max(compute_ndcg(lists, relevant_items) for lists in grid)
    return metrics


def compute_rating_metrics(training: pd.DataFrame, test: pd.DataFrame, with_peers: bool) -> dict[str, float]:
    with build_database(training[["user_id", "item_id", "rating"]]) as db:
        predicted = db.predict_many(test[["user_id", "item_id"]]).prediction.to_numpy()
        metrics = {"rmse": float(np.sqrt(np.mean((predicted - test.rating.to_numpy()) ** 2)))}
        if training.rating.max() == 5:
            metrics["liked"] = compute_recdb_ndcg(db, get_relevant_items(training, test[test.rating >= 4]))
            metrics["disliked"] = compute_recdb_ndcg(db, get_relevant_items(training, test[test.rating <= 2]))
    if with_peers and check_optional_peer("surprise"):
        metrics["surprise"] = peers.compute_surprise_rmse(training, test)
    return metrics


def evaluate_random_split(events: pd.DataFrame, seed: int, with_peers: bool) -> dict[str, float]:
    is_test = np.random.default_rng(seed).random(len(events)) < 0.2
    arguments = events[~is_test], events[is_test], with_peers
    return compute_ranking_metrics(*arguments) | (compute_rating_metrics(*arguments) if "rating" in events else {})


def read_data_set(directory: Path, name: str) -> pd.DataFrame:
    if name != DENSE_SET:
        return public_data.read_data_set(directory, name)
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = shapes.ensure_ratings_file(Path(temporary_directory), name, seed=0)
        return pd.read_csv(path, header=0, usecols=[0, 1], names=["user_id", "item_id"], dtype=str)


def parse_arguments() -> argparse.Namespace:
    sources = "\n".join(
        f"DIRECTORY/{name}/{data_set.file}\n    {data_set.source}" for name, data_set in public_data.SETS.items()
    )
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=sources, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path, help="the directory of the downloads")
    parser.add_argument("sets", nargs="*", default=ALL_SETS, help="default: all of them")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random split")
    parser.add_argument("--no-peers", action="store_true", help="skip EASE and Surprise, which take many minutes")
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(ALL_SETS):
        parser.error(f"There is no set {min(unknown)}. Choose from {', '.join(ALL_SETS)}.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    for name in arguments.sets:
        try:
            events = read_data_set(arguments.directory, name)
        except FileNotFoundError as error:
            print(f"{name}: skipped, since {error.filename} is missing. --help says where to get it.")
            continue
        metrics = evaluate_random_split(events, arguments.seed, not arguments.no_peers)
        print(f"{name}: {', '.join(f'{label} {value:.4f}' for label, value in metrics.items())}", flush=True)


if __name__ == "__main__":
    main()
