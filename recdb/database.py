"""The object that applications hold. It validates arguments and delegates to the other layers."""

import logging
import os
import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self, Unpack

import numpy as np
lazy import pandas as pd

from recdb.common.identifiers import Id, parse_id, parse_ids
from recdb.common.ratings import parse_rating
from recdb.common.timestamps import parse_datetime
from recdb.errors import InputError, RecdbError, UnknownIdError
from recdb.options import check_integer, parse_options
from recdb.results import (
    BuildSummary,
    Contribution,
    FoundItem,
    IngestSummary,
    Neighbour,
    Progress,
    Recommendation,
    RefreshSummary,
    Score,
    ScoredItem,
    Status,
    Tuning,
)
from recdb.serving.bought_together import list_bought_together
from recdb.serving.item_lists import list_repeat_items, list_trending_items
from recdb.serving.recommender import Recommender, get_item_keys
from recdb.serving.request import ListRequest, ListRules, parse_request
from recdb.serving.search import search_items
from recdb.serving.status import read_status
from recdb.settings import Settings
from recdb.storage.addresses import Address, create_backend
from recdb.storage.migrate import migrate_database
from recdb.storage.tables import builds, catalogue, changes, edits, events

# Reading a stored list must not wait for numba, pandas or pyarrow.
lazy from recdb.common.dask_executor import open_executor
lazy from recdb.evaluation.evaluator import evaluate_methods
lazy from recdb.evaluation.report.render import write_report
lazy from recdb.evaluation.tuning import tune_settings
lazy from recdb.ingest import ReadOptions, Source, read_targets
lazy from recdb.jobs.build import run_build
lazy from recdb.jobs.export import export_relation
lazy from recdb.jobs.ingest import ingest_catalogue, ingest_events, resolve_source
lazy from recdb.jobs.options import MergeOptions
lazy from recdb.jobs.refresh import run_refresh
lazy from recdb.jobs.staleness import has_expired
lazy from recdb.serving.pair_similarity import compute_pair_similarity
lazy from recdb.serving.predictor import Predictor, TargetPairs

type Ids = Iterable[Id] | None


def connect(address: Address | None = None, *, schema: str | None = None, progress: Progress | None = None) -> Database:
    """Return the recommender at a path, a URL or a SQLAlchemy Engine. The default is RECDB_URL, else recdb.db.

    `schema` is the Postgres schema, and `progress(stage, fraction)` is called during long jobs. Nothing is created
    until the first write. The result is safe across threads and forks. Raises InputError for a malformed address.
    """
    return Database(address, schema=schema, progress=progress)


def recommendations(
    path: Source, liked_item: Id, num_recoms: int, min_reviews: int, num_features: int, **options: Any
) -> list[str]:
    """Return the ids of the `num_recoms` items nearest to `liked_item`, by svd with `num_features` factors.

    The ratings at `path` are read with the `options` of `ingest` into a temporary database. Users with fewer than
    `min_reviews` ratings are excluded. Raises InputError or UnknownIdError.
    """
    with connect(":memory:") as db:
        db.ingest(path, refresh=False, **options)
        settings = {"factors": num_features, "min_user_ratings": min_reviews, "neighbours": num_recoms}
        db.build(method="svd", min_similarity=-1, top=1, **settings)
        return [neighbour.item_id for neighbour in db.similar(liked_item, num_recoms)]


class Database:
    """One recommender. Create it with `connect`.

    Any method may raise InputError for an invalid argument, DatabaseError if the database fails, and NotBuiltError
    if it needs data or a model that does not exist yet.
    """

    def __init__(self, address: Address | None = None, *, schema: str | None = None, progress: Progress | None = None):
        self._backend = create_backend(address, schema)
        self._recommender = Recommender(self._backend)
        self._progress: Progress = progress or (lambda _stage, _fraction: None)
        weakref.finalize(self, self._backend.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<recdb.Database: {self._backend.label}>"

    def close(self) -> None:
        """Close the idle connections. A later call opens new ones."""
        self._backend.close()

    def migrate(self) -> bool:
        """Create or upgrade the tables, as every write does, and return whether anything changed."""
        return migrate_database(self._backend)

    def ingest(
        self,
        source: Source | None = None,
        *,
        query: str | None = None,
        from_: Address | None = None,
        refresh: bool = True,
        **options: Any,
    ) -> IngestSummary:
        """Store events from files, a DataFrame, or a `query` on the database `from_`, all or nothing. Then refresh.

        `options` are the command's: those of MergeOptions, such as `sync`, and of ReadOptions, such as `user`.
        """
        reading, merge = _parse_ingest_options(options)
        source = resolve_source(self._backend, source, query, from_)
        summary = ingest_events(self._backend, source, reading, merge, self._progress)
        return self._refresh_after(summary) if refresh else summary

    def ingest_items(
        self,
        source: Source | None = None,
        *,
        query: str | None = None,
        from_: Address | None = None,
        refresh: bool = True,
        **options: Any,
    ) -> IngestSummary:
        """Like `ingest`, for items' titles, tags, groups and availability. An absent column changes nothing."""
        reading, merge = _parse_ingest_options(options)
        summary = ingest_catalogue(self._backend, resolve_source(self._backend, source, query, from_), reading, merge)
        return self._refresh_after(summary) if refresh else summary

    def rate(self, user: Id, item: Id, rating: float | None = None, *, at: datetime | None = None) -> None:
        """Store a rating or, without one, an untyped event. `at` defaults to now, and is in UTC if it has no zone."""
        values = parse_id(user, "user id"), parse_id(item, "item id"), parse_rating(rating), parse_datetime(at)
        migrate_database(self._backend)
        with self._backend.open_write_transaction() as session:
            edits.insert_rating(session, *values)

    def record_event(
        self, user: Id, item: Id, event_type: str | None = None, at: datetime | None = None, order: Id | None = None
    ) -> None:
        """Store one event, such as a "view", "purchase" or "dislike". `order` is an order id; `at` is as in `rate`."""
        event_type = None if event_type is None else parse_id(event_type, "event type")
        order_id = None if order is None else parse_id(order, "order id")
        values = parse_id(user, "user id"), parse_id(item, "item id"), event_type, parse_datetime(at), order_id
        migrate_database(self._backend)
        with self._backend.open_write_transaction() as session:
            edits.insert_event(session, *values)

    def merge_users(self, source: Id, target: Id) -> None:
        """Move all events of the user `source` to `target`, and delete `source`. An unknown source changes nothing."""
        user_ids = parse_id(source, "user id"), parse_id(target, "user id")
        migrate_database(self._backend)
        with self._backend.open_write_transaction() as session:
            edits.merge_users(session, *user_ids)

    def forget(self, *, user: Id | None = None, item: Id | None = None) -> int:
        """Delete a user or an item everywhere, and return its number of ratings. Raises UnknownIdError."""
        if (user is None) == (item is None):
            raise InputError("Pass either `user` or `item`.")
        kind, forget = ("user", edits.forget_user) if item is None else ("item", edits.forget_item)
        id_text = parse_id(user if item is None else item, f"{kind} id")
        migrate_database(self._backend, create=False)
        with self._backend.open_write_transaction() as session:
            if (rating_count := forget(session, id_text)) is None:
                raise UnknownIdError(f"There is no {kind} {id_text!r}, so nothing was forgotten. Ids are exact text.")
        return rating_count

    def build(self, *, threads: int | None = None, scheduler: Any = None, **options: Any) -> BuildSummary:
        """Rebuild the model and every list. `options` are those of Settings, and persist for later builds.

        `threads` limits the local threads. `scheduler` is the address or Client of a Dask cluster to compute on.
        """
        migrate_database(self._backend, create=False)
        with open_executor(threads, scheduler) as executor, self._hold_job_lock():
            with self._backend.open_snapshot() as session:
                build = builds.find_build(session)
                if not events.has_events(session):
                    raise InputError("There are no ratings to build from. Load some with `recdb ingest FILE`.")
            settings = (build.requested_settings if build else Settings()).apply_options(**options)
            return run_build(self._backend, settings, executor, self._progress)

    def refresh(self, *, rebuild_interval: float | Literal["auto"] | None = None) -> RefreshSummary:
        """Rewrite the stored lists that changes have made stale, or run a full build if enough has changed.

        A build that is older than `rebuild_interval` hours is replaced if there is any new event. "auto" derives the
        interval from the pace of events.
        """
        migrate_database(self._backend, create=False)
        if not changes.has_changes(self._backend) and not self._has_expired(rebuild_interval):
            return RefreshSummary("none")
        with self._hold_job_lock():
            return run_refresh(self._backend, self._recommender.cache, self._progress, rebuild_interval)

    def recommend(
        self,
        user: Id | None = None,
        n: int = 10,
        *,
        items: Ids = None,
        include_seen: bool | None = None,
        **rules: Unpack[ListRules],
    ) -> list[Recommendation]:
        """Return the best `n` items for a user, a basket of `items`, or both. It reflects every write so far.

        `include_seen` allows the items that the user has, and defaults to the build's setting.
        """
        if items is None and user is None:
            raise InputError("Pass a user, or a basket as `items`. An empty basket gets the popular items.")
        request = parse_request(n, rules, include_seen, items)
        return self._recommender.recommend(None if user is None else parse_id(user, "user id"), request)

    def recommend_many(
        self, users: Iterable[Id], n: int = 10, *, include_seen: bool | None = None, **rules: Unpack[ListRules]
    ) -> pd.DataFrame:
        """Return `recommend` for each user as one frame of user_id, rank and the fields of Recommendation."""
        user_ids, request = parse_ids(users, "user id") or [], parse_request(n, rules, include_seen)
        lists = zip(user_ids, self._recommender.recommend_many(user_ids, request), strict=True)
        rows = [(user_id, rank, *row) for user_id, one in lists for rank, row in enumerate(one, 1 + request.skip)]
        columns = ["user_id", "rank", "item_id", "score", "source", "because_item_id", "title"]
        return pd.DataFrame(rows, columns=["user_id", "rank", *Recommendation._fields])[columns]

    def explain(self, user: Id | None, item: Id, *, items: Ids = None) -> list[Contribution]:
        """Return the terms of an item's score for a user or a basket, largest first. Raises UnknownIdError."""
        request = ListRequest(0, basket=parse_ids(items, "item id"))
        user_id = None if user is None else parse_id(user, "user id")
        return self._recommender.explain(user_id, request, parse_id(item, "item id"))

    def similar(self, item: Id, n: int = 10, **rules: Unpack[ListRules]) -> list[Neighbour]:
        """Return up to `n` of an item's stored neighbours, nearest first. Raises UnknownIdError."""
        return self._recommender.get_neighbours(parse_id(item, "item id"), parse_request(n, rules))

    def get_trending_items(self, n: int = 10, days: int = 7, **rules: Unpack[ListRules]) -> list[ScoredItem]:
        """Return the items that the most users liked in the last 1, 7 or 30 `days` of the build's events."""
        with self._backend.open_snapshot() as session:
            return list_trending_items(session, days, parse_request(n, rules))

    def get_bought_together(
        self, items: Id | Iterable[Id], n: int = 10, **rules: Unpack[ListRules]
    ) -> list[ScoredItem]:
        """Return the items that share orders with one item or a cart, as of the build. Unknown ids are ignored."""
        with self._backend.open_snapshot() as session:
            return list_bought_together(session, parse_ids(items, "item id") or [], parse_request(n, rules))

    def get_repeat_items(self, user: Id, n: int = 10, **rules: Unpack[ListRules]) -> list[ScoredItem]:
        """Return the user's own items, by how likely a reorder is. It reflects every write so far."""
        with self._backend.open_snapshot() as session:
            model = self._recommender.cache.load_model(session)
            return list_repeat_items(session, model, parse_id(user, "user id"), parse_request(n, rules))

    def search_items(self, text: str, n: int = 10) -> list[FoundItem]:
        """Return the items whose title has every word of `text`, best match first. It needs no build."""
        with self._backend.open_snapshot() as session:
            return search_items(session, text, check_integer("n", n, 0))

    def similarity(self, a: Id, b: Id, method: str = "cosine", *, unrated_as_zero: bool = False) -> float:
        """Return two items' cosine, adjusted cosine or Pearson's r, or 0 if it is undefined. Raises UnknownIdError."""
        settings = parse_options(Settings, {"method": method, "unrated_as_zero": unrated_as_zero})
        with self._backend.open_snapshot() as session:
            keys = get_item_keys(session, [parse_id(a, "item id"), parse_id(b, "item id")])
            return compute_pair_similarity(session, keys, settings)

    def predict(self, user: Id, item: Id, *, k: int | None = None, aggregation: str = "centred") -> float:
        """Return the rating that the user would give the item, from at most `k` neighbours."""
        pair = TargetPairs([parse_id(user, "user id")], [parse_id(item, "item id")], *np.zeros((2, 1), int))
        return float(self._predictor.predict(pair, k, aggregation).ratings[0])

    def predict_many(
        self, targets: Source, *, k: int | None = None, aggregation: str = "centred", **options: Any
    ) -> pd.DataFrame:
        """Return the rows of a frame, or the id columns of a file read with `options`, plus prediction and source."""
        rows = read_targets(targets, parse_options(ReadOptions, options))
        users, items = rows.user_ids.dictionary_encode(), rows.item_ids.dictionary_encode()
        ids = users.dictionary.to_pylist(), items.dictionary.to_pylist()
        predictions = self._predictor.predict(
            TargetPairs(*ids, users.indices.to_numpy(), items.indices.to_numpy()), k, aggregation
        )
        frame = (
            targets if isinstance(targets, pd.DataFrame) and len(targets) == len(users) else rows.id_columns.to_pandas()
        )
        return frame.assign(prediction=predictions.ratings, source=predictions.get_sources())

    def evaluate(self, method: str | Iterable[str] | None = None, **options: Any) -> list[Score]:
        """Score the current settings, or one, several or "all" methods, and the baselines. It writes nothing.

        `options` are those of EvaluationOptions, `threads`, and any of Settings to try.
        """
        return evaluate_methods(self._backend, self._progress, method, options)

    def tune(self, *, budget: float = 60, apply: bool = False, **options: Any) -> Tuning:
        """Search for better settings for about `budget` seconds, and build with them if `apply`. See `evaluate`."""
        tuning = tune_settings(self._backend, self._progress, budget, options)
        if apply:
            self.build(threads=options.get("threads"), **tuning.settings)
        return replace(tuning, applied=bool(apply))

    def report(self, path: str | os.PathLike[str] = "report.html", **options: Any) -> Path:
        """Write one HTML page of data statistics, accuracy and sample lists. `options` are those of `evaluate`."""
        return write_report(self._backend, self._recommender, self._progress, path, **options)

    def export(self, relation: str, output: str | os.PathLike[str] | BinaryIO, *, format: str | None = None) -> int:
        """Write events, ratings, neighbours or recommendations as "csv" or "parquet", and return the row count."""
        return export_relation(self._backend, relation, output, format)

    def titles(self, items: Iterable[Id]) -> dict[str, str | None]:
        """Return the title of each of `items` that is stored, by id."""
        return catalogue.read_titles(self._backend, parse_ids(items, "item id") or [])

    def status(self) -> Status:
        """Return the row counts, the pending changes, and the build's age and settings."""
        return read_status(self._backend)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self._backend, self._recommender.cache)

    def _refresh_after(self, summary: IngestSummary) -> IngestSummary:
        try:
            summary.refresh = None if summary.dry_run else self.refresh()
        except RecdbError as error:
            raise type(error)(f"The rows were stored, but the refresh after them failed. {error}") from None
        return summary

    def _has_expired(self, rebuild_interval: float | Literal["auto"] | None) -> bool:
        if rebuild_interval is None:
            return False
        with self._backend.open_snapshot() as session:
            return has_expired(session, rebuild_interval)

    def _hold_job_lock(self) -> AbstractContextManager[None]:
        log_once = cache(lambda: logging.getLogger("recdb").info("Waiting for another build or refresh to end."))
        return self._backend.hold_job_lock(on_wait=log_once)


def _parse_ingest_options(options: dict[str, Any]) -> tuple[ReadOptions, MergeOptions]:
    merge = {option.name: options.pop(option.name) for option in fields(MergeOptions) if option.name in options}
    return parse_options(ReadOptions, options), parse_options(MergeOptions, merge)
