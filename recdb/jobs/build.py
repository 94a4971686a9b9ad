"""A full build: read every event, fit the model, store its lists unpublished, and publish them in one update."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest

import numpy as np

from recdb.common.executor import Executor, prefetch_values
from recdb.common.ragged import invert_permutation, split_batches
from recdb.common.ratings import CONTENT_SUPPORT
from recdb.common.timestamps import get_current_timestamp
from recdb.compute.description import describe_parameters, explain_missing_neighbours
from recdb.compute.model import Model
from recdb.compute.scoring.batches import rank_users
from recdb.compute.scoring.ranking import ELIGIBLE, RankingRules, WeightGraph
from recdb.compute.training import fit_model
from recdb.errors import DatabaseError
from recdb.jobs.bought_together import store_bought_together
from recdb.jobs.list_encoder import ListEncoder, read_stored_rules
from recdb.jobs.trending import store_trending
from recdb.results import BuildSummary, Progress
from recdb.serving.dataset import Dataset, read_dataset, read_training_data
from recdb.settings import Settings
from recdb.storage import schema
from recdb.storage.backend import Backend
from recdb.storage.schema import ChangeKind
from recdb.storage.session import Session
from recdb.storage.tables import builds, changes, events, tombstones
from recdb.storage.tables.lists import EncodedLists

_PAIRS_PER_BATCH = 300_000


class _StageTimer:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(("read", "neighbours", "rank", "write"), 0.0)

    @contextmanager
    def measure(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start


def run_build(backend: Backend, settings: Settings, executor: Executor, progress: Progress) -> BuildSummary:
    """Build and publish a model. The caller holds the job lock."""
    timer = _StageTimer()
    progress("Reading ratings", None)
    with timer.measure("read"):
        with backend.open_snapshot() as session:
            state, change_ids = builds.read_state(session), changes.read_change_ids(session)
            deletions = read_deletions(session)
        data = read_dataset(backend)
        training_data = read_training_data(backend, data)

    progress("Finding neighbours", None)
    with timer.measure("neighbours"):
        model = fit_model(training_data, settings, executor, get_current_timestamp())
    warnings = (
        []
        if (model.neighbours.support != CONTENT_SUPPORT).any()
        else [explain_missing_neighbours(model, data.interactions)]
    )
    for warning in warnings:
        logging.getLogger("recdb").warning(warning)

    with timer.measure("write"):
        popular = model.rank_popular_items()
        build_id = builds.create_build(backend, _collect_item_arrays(model, data, popular))
        builds.delete_old_builds(backend, build_id)
        columns = {"rank": np.arange(1, len(popular) + 1, dtype=np.int32), "item_key": data.items.keys[popular]}
        builds.insert_rows(backend, schema.popular_rows, build_id, **columns, score=model.popularity[popular])
        _store_item_factors(backend, build_id, model, data.items.keys)
        with backend.open_snapshot() as session:
            rules = read_stored_rules(session, model.settings, data.items, popular)
        store_trending(backend, build_id, data, model.liking, popular, rules.groups)
    lists = _ListStream(ListEncoder(backend, build_id, data.items), model, data, rules, executor)
    _store_lists(backend, build_id, lists, timer, progress)
    progress("Finding items that are bought together", None)
    with timer.measure("neighbours"):
        store_bought_together(backend, build_id, data, model.liking, rules.groups, executor)

    counts = len(data.users), len(data.items), len(data.interactions.matrix.data)
    with timer.measure("write"):
        fitted = model.settings, model.parameters, model.interest_is_seen
        build = builds.Build(build_id, get_current_timestamp(), settings, *fitted, *counts, sum(timer.seconds.values()))
        with backend.open_write_transaction() as session:
            builds.publish_build(session, build, state)
            builds.delete_removed_users(session, build_id)
            finish_deletions(backend, session, *deletions)
        progress("Deleting the previous build", None)
        _delete_obsolete_rows(backend, build_id, change_ids)
    return BuildSummary(
        build_id,
        model.settings.method,
        model.settings.to_options(),
        model.liking.like_from,
        *counts,
        neighbours=len(model.neighbours.support),
        recommendations=lists.recommendation_count,
        seconds={stage: round(seconds, 3) for stage, seconds in timer.seconds.items()},
        learned=describe_parameters(model.parameters),
        warnings=warnings,
    )


def read_deletions(session: Session) -> tuple[list[int], list[int]]:
    """Return the keys of the users and of the items whose deletion is in the queue."""
    users, items = (changes.read_subjects(session, kind) for kind in (ChangeKind.USER_ERASED, ChangeKind.ITEM_DELETED))
    return users.tolist(), items.tolist()


def finish_deletions(backend: Backend, session: Session, user_keys: list[int], item_keys: list[int]) -> None:
    """Do what the triggers that deleted these users and items could not."""
    tombstones.hash_pending_ids(session)
    if backend.has_concurrent_writers:
        events.delete_orphans(session, user_keys, item_keys)


def _collect_item_arrays(model: Model, data: Dataset, popular: np.ndarray) -> dict[str, np.ndarray]:
    """Return what `LoadedModel` needs besides the lists."""
    arrays = {"keys": data.items.keys, "popular": popular, "squares": model.squared_norms}
    arrays["rated"] = data.interactions.matrix.count_column_entries() > 0
    if model.multipliers is not None:
        arrays |= {"multipliers": model.multipliers, "factors": np.array(model.factors)}
        arrays["has_content"] = ~arrays["rated"] & (model.weights.count_row_entries() > 0)
    if model.baseline:
        arrays |= {"scale": np.array(model.baseline[:3]), "item_bias": model.baseline.item_bias}
    return arrays


def _store_item_factors(backend: Backend, build_id: int, model: Model, keys: np.ndarray) -> None:
    """SQL reads these rows, and Python the same numbers in one array."""
    if len(model.factors.prior):
        order, ranks = np.argsort(keys), invert_permutation(np.argsort(-model.factors.prior, kind="stable")) + 1
        columns = {name: values[order].astype(float) for name, values in model.factors._asdict().items()}
        builds.insert_rows(
            backend, schema.item_factors, build_id, item_key=keys[order], prior_rank=ranks[order], **columns
        )


def _delete_obsolete_rows(backend: Backend, build_id: int, change_ids: np.ndarray) -> None:
    """The build is published by now, so a failure here does not fail it."""
    try:
        changes.delete_changes_in_batches(backend, change_ids)
        builds.delete_old_builds(backend, build_id)
    except DatabaseError as error:
        logging.getLogger("recdb").warning("The build is published. The next will delete the obsolete rows. %s", error)
    else:
        backend.analyze_tables(
            [*builds.BUILD_TABLES, schema.build_rows, schema.state, schema.changes], vacuum=build_id > 1
        )


class _ListStream:
    """Encodes a build's lists in key order, which is the fastest to insert."""

    def __init__(
        self, encoder: ListEncoder, model: Model, data: Dataset, rules: RankingRules, executor: Executor
    ) -> None:
        self._encoder, self._model, self._data, self._rules, self._executor = encoder, model, data, rules, executor
        self.completed_fraction, self.recommendation_count = 0.0, 0

    def __iter__(self) -> Iterator[EncodedLists]:
        graph = self._model.create_graph()
        # Alternating keeps the database busy with the item lists while the cores rank.
        for batches in zip_longest(self._encode_user_lists(graph), self._encode_item_lists(graph)):
            yield from filter(None, batches)

    def _encode_user_lists(self, graph: WeightGraph) -> Iterator[EncodedLists]:
        (log, _, users, _), model, rules = self._data, self._model, self._rules
        inputs = log, np.argsort(users.keys), model.create_encoder(), model.settings.include_seen
        for rows, ranked in rank_users(*inputs, graph, rules, self._executor):
            self.completed_fraction += len(rows) / len(users)
            self.recommendation_count += int(np.count_nonzero(rules.states[ranked.scores.indices] == ELIGIBLE))
            yield self._encoder.encode_recommendations(users.keys[rows], ranked, rules)

    def _encode_item_lists(self, graph: WeightGraph) -> Iterator[EncodedLists]:
        order, model = np.argsort(self._data.items.keys), self._model
        for span in split_batches(model.neighbours.similarity.count_row_entries()[order], _PAIRS_PER_BATCH):
            items = order[slice(*span)]
            yield self._encoder.encode_neighbours(items, items, model.neighbours, model.affinities)
        for span in split_batches(graph.outgoing.count_row_entries()[order], 2 * _PAIRS_PER_BATCH):
            items = order[slice(*span)]
            yield self._encoder.encode_weights(items, graph.outgoing.take_rows(items))


def _store_lists(backend: Backend, build_id: int, lists: _ListStream, timer: _StageTimer, progress: Progress) -> None:
    """Ranking and writing overlap. Only the time spent waiting for lists counts as ranking."""
    earlier_write_seconds = timer.seconds["write"]
    with timer.measure("rank"):
        for encoded in prefetch_values(iter(lists)):
            progress("Ranking and storing", min(lists.completed_fraction, 1))
            with timer.measure("write"), builds.open_build_transaction(backend, build_id) as session:
                encoded.insert(session)
    timer.seconds["rank"] -= timer.seconds["write"] - earlier_write_seconds
