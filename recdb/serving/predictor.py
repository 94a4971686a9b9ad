"""Predicted ratings from the published model."""

from functools import partial
from typing import NamedTuple

import numpy as np

from recdb.common.ragged import KeyIndex
from recdb.compute.kernels import gram
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.biases import Baseline
from recdb.compute.scoring.prediction import PredictionBatch, Predictions, predict_from_nearest, predict_from_stored
from recdb.compute.similarity.measures import Measure
from recdb.compute.similarity.methods import get_method
from recdb.errors import InputError
from recdb.options import check_integer
from recdb.serving.dataset import read_dataset
from recdb.serving.model_cache import LoadedModel, ModelCache
from recdb.storage.backend import Backend
from recdb.storage.schema import neighbour_lists
from recdb.storage.tables import builds, changes
from recdb.storage.tables.ids import ITEMS, USERS

AGGREGATIONS = ("centred", "mean")


class TargetPairs(NamedTuple):
    """Target n is user_ids[users[n]] and item_ids[items[n]]. The ids are distinct."""

    user_ids: list[str]
    item_ids: list[str]
    users: np.ndarray
    items: np.ndarray


class _AllRatings(NamedTuple):
    """Every rating, in the layout for comparing any item with all others. The last row and column are empty."""

    version: object
    users: KeyIndex
    items: KeyIndex
    ratings: CsrMatrix
    tiles: gram.Tiles
    measure: Measure


class Predictor:
    """Rating predictions for one database. It is safe to share across threads."""

    def __init__(self, backend: Backend, cache: ModelCache) -> None:
        self._backend, self._cache = backend, cache
        self._all_ratings: _AllRatings | None = None

    def predict(self, pairs: TargetPairs, k: int | None, aggregation: str) -> Predictions:
        """Predict from at most `k` neighbours. Raises InputError if the build saw no ratings, or NotBuiltError."""
        if aggregation not in AGGREGATIONS:
            raise InputError(f"`aggregation` must be one of {', '.join(AGGREGATIONS)}, got {aggregation!r:.60}.")
        k, centred = None if k is None else check_integer("k", k, 1), aggregation == "centred"
        with self._backend.open_snapshot() as session:
            model = self._cache.load_model(session)
            if (baseline := model.baseline) is None:
                raise InputError("Predicting needs ratings, but the build saw only purchases or views. Use recommend.")
            user_keys = USERS.find_keys(session, pairs.user_ids)[pairs.users]
            item_keys = ITEMS.find_keys(session, pairs.item_ids)[pairs.items]
            if k is not None and get_method(model.build.resolved_settings.method).is_pairwise:
                version = builds.read_state(session), changes.summarise_changes(session)
                predict = partial(self._predict_from_nearest, version, k)
            else:
                owners = KeyIndex(np.unique(item_keys))
                column = "affinities" if centred and model.has_affinities else "similarities"
                weights = model.read_lists(session, neighbour_lists, owners.keys, column)
                predict = partial(self._predict_from_stored, weights, owners.get_indices(item_keys), k)
        # Events are read on several connections, which a pooler may only have once this one is released.
        return predict(model, baseline, user_keys, item_keys, centred)

    def _predict_from_stored(
        self,
        weights: CsrMatrix,
        weight_rows: np.ndarray,
        k: int | None,
        model: LoadedModel,
        baseline: Baseline,
        user_keys: np.ndarray,
        item_keys: np.ndarray,
        centred: bool,
    ) -> Predictions:
        users = KeyIndex(np.unique(user_keys))
        ratings = _pad_matrix(read_dataset(self._backend, users, model.items).interactions.select_ratings())
        targets = users.get_indices(user_keys), _get_indices_or_last(model.items, item_keys)
        batch = PredictionBatch.create(ratings, baseline, *targets, centred)
        return predict_from_stored(batch._replace(items=weight_rows), weights, k)

    def _predict_from_nearest(
        self,
        version: object,
        k: int,
        model: LoadedModel,
        baseline: Baseline,
        user_keys: np.ndarray,
        item_keys: np.ndarray,
        centred: bool,
    ) -> Predictions:
        if (data := self._all_ratings) is None or data.version != version:
            self._all_ratings = data = self._read_all_ratings(model, version)
        item_bias = baseline.item_bias[np.append(model.items.get_indices(data.items.keys), -1)]
        targets = _get_indices_or_last(data.users, user_keys), _get_indices_or_last(data.items, item_keys)
        batch = PredictionBatch.create(data.ratings, baseline._replace(item_bias=item_bias), *targets, centred)
        return predict_from_nearest(batch, data.tiles, data.measure, k)

    def _read_all_ratings(self, model: LoadedModel, version: object) -> _AllRatings:
        (_, interactions, users, items), settings = read_dataset(self._backend), model.build.resolved_settings
        active = _pad_matrix(interactions.filter_active_users(settings.min_user_ratings).drop_dismissed().matrix)
        method = get_method(settings.method)
        vectors = method.create_vectors(active, active)
        tiles, measure = gram.create_tiles(vectors, pairs_per_tile=0), method.create_measure(vectors, settings)
        return _AllRatings(version, users, items, _pad_matrix(interactions.select_ratings()), tiles, measure)


def _pad_matrix(matrix: CsrMatrix) -> CsrMatrix:
    """Add an empty row and an empty column, which stand for unknown ids."""
    return matrix._replace(indptr=np.append(matrix.indptr, matrix.indptr[-1]), column_count=matrix.column_count + 1)


def _get_indices_or_last(index: KeyIndex, keys: np.ndarray) -> np.ndarray:
    indices = index.get_indices(keys)
    return np.where(indices < 0, np.int32(len(index)), indices)
