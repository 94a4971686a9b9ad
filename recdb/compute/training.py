"""Fitting a model, stage by stage. docs/methods.md describes each."""

from dataclasses import replace

import numpy as np

from recdb.common.executor import Executor
from recdb.compute.blend.assembly import extend_ridge_model
from recdb.compute.blend.timeline import compute_time_scales, sample_times
from recdb.compute.blend.validation_set import ValidationSet, create_validation_set
from recdb.compute.model import Model, TrainingData
from recdb.compute.scoring.biases import Baseline, compute_affinities
from recdb.compute.scoring.liking import choose_origin
from recdb.compute.search import NeighbourSearch, search_neighbours
from recdb.compute.similarity.cold_start import ESTABLISHED_USER_COUNT, add_content_neighbours
from recdb.compute.similarity.content import find_content_neighbours
from recdb.compute.similarity.methods import get_method, get_neighbour_count
from recdb.compute.similarity.ridge import shrink_similarities
from recdb.settings import Settings


def fit_model(data: TrainingData, settings: Settings, executor: Executor, now: int) -> Model:
    """Fit the neighbours, the ranking weights and, if there are ratings, the rating predictor.

    `now` is a timestamp in microseconds; later events do not advance the origin of ages. The result does not depend on
    `executor`. Raises InputError if no user has `min_user_ratings` entries, if the method needs ratings and there are
    none, or if `neighbours` is too large for the item count.
    """
    search, validation = start_fit(data, settings, executor, now)
    model = create_base_model(data, search, executor)
    del search  # Its index is as large as the data.
    return complete_model(_add_predictor(model, data, executor), data, validation, executor)


def start_fit(
    data: TrainingData, settings: Settings, executor: Executor, now: int
) -> tuple[NeighbourSearch, ValidationSet | None]:
    """Run the first stage of `fit_model`. There is a validation set if the method is ridge and the data allows one."""
    pairs, validation = data.interactions, None
    if get_method(settings.method).uses_regression:
        validation = create_validation_set(data, settings, choose_origin(pairs.times, settings.half_life, now))
    is_withheld = validation.find_withheld_pairs(pairs) if validation else None
    return search_neighbours(pairs, settings, executor, now, is_withheld), validation


def create_base_model(data: TrainingData, search: NeighbourSearch, executor: Executor) -> Model:
    """Return the model that has only the neighbours' weights."""
    weights, liking = search.fit_weights(executor), search.liking
    parameters, interest_is_seen = liking.to_parameters(), not data.interactions.has_conversions()
    if liking.origin is not None and len(times := sample_times(data.log, liking.origin)) and times[0] < times[-1]:
        parameters["time_scale"] = compute_time_scales(times).medium
    per_item = search.popularity, search.squared_norms
    multipliers = search.regression.multipliers if search.regression else None
    return Model(search.settings, parameters, interest_is_seen, search.neighbours, *per_item, weights, multipliers)


def complete_model(model: Model, data: TrainingData, validation: ValidationSet | None, executor: Executor) -> Model:
    """Add time, content and support shrinkage to the result of `create_base_model`, if the method is ridge."""
    if not get_method(model.settings.method).uses_regression:
        return model
    user_counts = data.interactions.matrix.count_column_entries()
    # Only a blend uses the content of established items.
    items = np.flatnonzero((user_counts < ESTABLISHED_USER_COUNT) | (validation is not None))
    content = find_content_neighbours(data.texts, items, model.popularity, executor)
    model = extend_ridge_model(model, content, data, validation, executor)
    neighbours, origins = shrink_similarities(model.neighbours, model.settings.shrinkage, model.settings.min_similarity)
    if len(content.data):
        k = get_neighbour_count(model.settings, content.column_count)
        neighbours, merged_origins = add_content_neighbours(neighbours, content, user_counts, k)
        origins = np.append(origins, np.int32(-1))[merged_origins]
    affinities = None if model.affinities is None else np.append(model.affinities, np.float32(0))[origins]
    return replace(model, neighbours=neighbours, affinities=affinities)


def _add_predictor(model: Model, data: TrainingData, executor: Executor) -> Model:
    ratings = data.interactions.filter_active_users(model.settings.min_user_ratings).select_ratings()
    if not len(ratings.data):
        return model
    baseline, affinities = Baseline.fit(ratings), None
    if get_method(model.settings.method).uses_affinities:
        residuals = baseline.compute_residuals(baseline.clip_ratings(ratings))
        affinities = compute_affinities(residuals, model.neighbours.similarity, executor)
    return replace(model, baseline=baseline, affinities=affinities)
