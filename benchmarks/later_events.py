"""The protocol of the temporal benchmark: train on every event before a cutoff, then predict later events.

The cutoffs are the 90th and 95th percentiles of event time, and each horizon is the next 5% of events. Targets are
items that had an event before the cutoff and that the user does not have yet. Only users with a history are scored.
It shares no code with recdb's own evaluation, so that a bug there cannot affect it.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

FOLDS = (0.9, 0.95), (0.95, 1.0)
TASKS = "list", "next"
LIST_LENGTH = 10
_QUERIES_PER_FOLD, _NEXT_QUERIES_PER_USER = 2000, 3
_DISCOUNTS = 1 / np.log2(np.arange(LIST_LENGTH) + 2)


class Query(NamedTuple):
    time: int
    rows: np.ndarray  # the history, as indices into the events, oldest first
    targets: set[int]


class Fold(NamedTuple):
    events: pd.DataFrame  # sorted by timestamp, with `user` and `item` numbered by first appearance
    cutoff: int
    queries: dict[str, list[Query]]  # by task, in order of time

    @property
    def training(self) -> pd.DataFrame:
        return self.events[self.events.timestamp < self.cutoff]


def create_folds(events: pd.DataFrame) -> list[Fold]:
    """Return the folds of a frame of user_id, item_id and timestamp (epoch seconds)."""
    events = events.sort_values("timestamp", kind="stable").reset_index(drop=True)
    events = events.assign(user=pd.factorize(events.user_id)[0], item=pd.factorize(events.item_id)[0])
    times, folds = np.append(events.timestamp, events.timestamp.max() + 1), []
    for shares in FOLDS:
        cutoff, end = (int(times[int(len(events) * share)]) for share in shares)
        folds.append(Fold(events, cutoff, {task: _sample_queries(events, cutoff, end, task) for task in TASKS}))
    return folds


def compute_ndcg(items: list[int], targets: set[int]) -> float:
    """Return the nDCG of one list."""
    return float(_DISCOUNTS[: len(items)] @ [item in targets for item in items] / _DISCOUNTS[: len(targets)].sum())


def _sample_queries(events: pd.DataFrame, cutoff: int, end: int, task: str) -> list[Query]:
    """`list` has one query per user, for the whole horizon. `next` has up to three, each for one timestamp."""
    times, items = events.timestamp.to_numpy(), events.item.to_numpy()
    known = events[(times < end) & (items <= items[times < cutoff].max())]
    known = known[known.user.isin(known.user[known.timestamp >= cutoff])]
    groups = [known.index.to_numpy()[positions] for _, positions in sorted(known.groupby("user").indices.items())]
    rng, queries = np.random.default_rng(0), []
    for rows in (groups[index] for index in rng.permutation(len(groups))):
        spans = [(cutoff, end)]
        if task == "next":
            later_times = np.unique(times[rows][(times[rows] >= cutoff) & (times[rows] > times[rows[0]])])
            spans = [(time, time + 1) for time in rng.permutation(later_times)[:_NEXT_QUERIES_PER_USER]]
        for start, stop in spans:
            history = rows[times[rows] < start]
            targets = set(items[rows[times[rows] < stop]].tolist()) - set(items[history].tolist())
            if len(history) and targets:
                queries.append(Query(int(start), history, targets))
        if len(queries) >= _QUERIES_PER_FOLD:
            break
    return sorted(queries, key=lambda query: query.time)
