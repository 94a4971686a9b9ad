"""Synthetic event logs with realistic skew: a few very active users, a long tail of items, and genre preferences."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv


class Shape(NamedTuple):
    user_count: int
    item_count: int
    event_count: int  # before duplicates are dropped
    has_ratings: bool
    transform: Callable[[pa.Table], pa.Table] | None = None


def _add_crawler(events: pa.Table) -> pa.Table:
    """Add one user with events on 100,000 items."""
    return _append_rows(events, np.zeros(100_000), np.arange(1, 100_001))


def _add_universal_item(events: pa.Table) -> pa.Table:
    users = np.unique(events["user"])
    return _append_rows(events, users, np.zeros(len(users)))


def _append_rows(events: pa.Table, users: np.ndarray, items: np.ndarray) -> pa.Table:
    return pa.concat_tables([events, pa.table({"user": users.astype(np.int32), "item": items.astype(np.int32)})])


def _convert_ids_to_uuids(events: pa.Table) -> pa.Table:
    ids = pa.array([str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(np.max(events["user"]) + 1)])
    return pa.table({name: ids.take(events[name]) for name in ("user", "item")})


SHAPES = {
    "films-1m": Shape(6_000, 3_700, 1_200_000, True),
    "films-5m": Shape(35_000, 15_000, 6_000_000, True),
    "films-20m": Shape(138_000, 27_000, 23_500_000, True),
    "films-100m": Shape(690_000, 27_000, 116_000_000, True),
    "shop-1m": Shape(150_000, 40_000, 1_030_000, False),
    "shop-10m": Shape(1_000_000, 200_000, 10_300_000, False),
    "crawler": Shape(150_000, 40_000, 1_030_000, False, _add_crawler),
    "universal-item": Shape(150_000, 40_000, 1_030_000, False, _add_universal_item),
    "uuids": Shape(150_000, 40_000, 1_030_000, False, _convert_ids_to_uuids),
    "million-items": Shape(1_000_000, 1_100_000, 10_300_000, False),
}
_USERS_PER_BATCH = 20_000


def ensure_ratings_file(directory: Path, name: str, seed: int) -> Path:
    """Return the path of the shape's CSV file in `directory`, generating it if it does not exist."""
    path = directory / f"{name}.csv"
    if not path.exists():
        shape, rng = SHAPES[name], np.random.default_rng(seed)
        table = pa.concat_tables(_generate_batches(shape, rng))
        table = shape.transform(table) if shape.transform else table
        table = table.take(rng.permutation(len(table)))  # A log is ordered by time, not by user.
        table = table.append_column("timestamp", [np.linspace(1.5e9, 1.7e9, len(table)).astype(np.int64)])
        pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_header="none"))
    return path


def _generate_batches(shape: Shape, rng: np.random.Generator) -> list[pa.Table]:
    min_length, genre_count = (20, 25) if shape.has_ratings else (1, 400)
    activity = rng.lognormal(sigma=1.2 if shape.has_ratings else 1.3, size=shape.user_count)
    lengths = min_length + np.round(
        activity * (shape.event_count - min_length * shape.user_count) / activity.sum()
    ).astype(int)
    popularity_ranks = np.arange(shape.item_count)
    popularity = (
        (popularity_ranks + shape.item_count / 30) ** -2.2 if shape.has_ratings else (popularity_ranks + 40.0) ** -0.95
    )
    ids, quality = rng.permutation(shape.item_count) + 1, rng.normal(3.5, 0.45, shape.item_count)
    batches = []
    for start in range(0, shape.user_count, _USERS_PER_BATCH):
        batch_lengths = np.minimum(lengths[start : start + _USERS_PER_BATCH], shape.item_count // 2)
        users = np.repeat(np.arange(len(batch_lengths)), batch_lengths)
        items = rng.choice(shape.item_count, len(users), p=popularity / popularity.sum())
        # An item's genre is its rank modulo genre_count. 30% of events move to a nearby rank in a preferred genre.
        favourite = rng.integers(genre_count, size=(len(batch_lengths), 3))[users, rng.integers(3, size=len(users))]
        items = np.where(
            rng.random(len(users)) < 0.3, (items - items % genre_count + favourite) % shape.item_count, items
        )
        users, items = np.divmod(np.unique(users * shape.item_count + items), shape.item_count)
        batch = {"user": (start + users + 1).astype(np.int32), "item": ids[items].astype(np.int32)}
        if shape.has_ratings:
            raw_ratings = (
                quality[items] + rng.normal(0, 0.4, len(batch_lengths))[users] + rng.normal(0, 0.85, len(users))
            )
            batch["rating"] = (np.round(2 * raw_ratings) / 2).clip(0.5, 5).astype(np.float32)
        batches.append(pa.table(batch))
    return batches
