"""From ridge's weights to the default model: one merged matrix, a few numbers per item, and named parameters."""

from dataclasses import replace

import numpy as np

from recdb.common.executor import Executor
from recdb.compute.blend.fitting import Blend, fit_blend
from recdb.compute.blend.pruning import prune_edges
from recdb.compute.blend.type_weights import fit_type_weights
from recdb.compute.blend.validation_set import ValidationSet
from recdb.compute.event_log import CONVERSION
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.model import Model, TrainingData
from recdb.compute.scoring.history_encoder import ItemFactors
from recdb.compute.search import search_neighbours
from recdb.compute.similarity.cold_start import compute_cold_weights

_BASKET_DOMINANCE, _MAX_BASKET_FACTOR = 5.0, 1000.0
_NEW_ITEM_FACTOR = 100.0  # for an item newer than the build, whose strongest edge may be a weak one from content
_DEFAULT_TYPICAL_WEIGHT = 0.1  # for a model without weights


def extend_ridge_model(
    model: Model, content: CsrMatrix, data: TrainingData, validation: ValidationSet | None, executor: Executor
) -> Model:
    """Return `model` with type weights, cold items' weights, own-item and basket terms and, if possible, a blend.

    `content` is the result of `find_content_neighbours`.
    """
    item_count = model.weights.row_count
    factors = ItemFactors(np.zeros(item_count, np.float32), *np.ones((3, item_count), np.float32))
    model = replace(model, parameters=model.parameters | fit_type_weights(data.log), factors=factors)
    if validation is not None:
        model = _add_blend(model, content, data, validation, executor)
    own_length_exponent = 0.0 if "constant_decay_weight" in model.parameters else 0.5  # as the other scores grow

    user_counts = data.interactions.matrix.count_column_entries()
    typical_weight, weights = _find_typical_weight(model.weights, user_counts), model.weights
    if len((cold := compute_cold_weights(content, user_counts, typical_weight)).data):
        both_ways = cold.to_scipy(np.float32).maximum(cold.transpose().to_scipy(np.float32))
        weights = weights.add_matrix(CsrMatrix.from_scipy(both_ways))

    # A basket item's strongest edge then outscores what a typical one gives the whole history, and every prior.
    basket_factors = typical_weight / np.maximum(weights.compute_row_maxima(), typical_weight / _MAX_BASKET_FACTOR)
    basket_offset = _BASKET_DOMINANCE * float(model.factors.prior.max(initial=0)) / typical_weight
    parameters = {"typical_weight": typical_weight, "basket_factor": _NEW_ITEM_FACTOR, "basket_offset": basket_offset}
    for role in ("repeat", "interest") if _has_repeats(data, model.interest_is_seen) else ("interest",):
        parameters |= {f"{role}_weight": typical_weight, f"{role}_length_exponent": own_length_exponent}
    factors = model.factors._replace(basket_factor=basket_factors)
    return replace(model, weights=weights, parameters=parameters | model.parameters, factors=factors)


def _add_blend(
    model: Model, content: CsrMatrix, data: TrainingData, validation: ValidationSet, executor: Executor
) -> Model:
    def fit_earlier_ridge() -> CsrMatrix:
        if validation.shares_regression:
            return model.weights
        earlier = data.log.filter_events(data.log.times < validation.cutoff).aggregate_pairs()
        min_count = min(model.settings.min_user_ratings, int(earlier.matrix.count_row_entries().max()))
        settings = replace(model.settings, min_user_ratings=min_count)
        return search_neighbours(earlier, settings, executor, validation.cutoff).fit_weights(executor)

    matrices = model.weights, content.replace_data(content.data**2)
    blend = fit_blend(data.log, validation, model.create_encoder(), matrices, fit_earlier_ridge, executor)
    return model if blend is None else _apply_blend(model, blend)


def _apply_blend(model: Model, blend: Blend) -> Model:
    (mixture, own_terms, components, query_count), trend = blend, model.settings.trend
    timeline = components.timeline
    weights = prune_edges(mixture.merge_matrices(components, trend), model.weights, timeline.user_counts)
    parameters = model.parameters | mixture.to_parameters(timeline, bool(model.settings.half_life))
    parameters |= {"time_scale": timeline.scales.medium, "validation_queries": float(query_count)}
    parameters |= mixture.compute_shares(components)
    if trend:
        recent_share = float(mixture.prior_weights[0] / mixture.prior_weights.sum())
        parameters |= {"recent_prior_share": recent_share, "recent_time_scale": timeline.scales.shortest}
        parameters["rebuild_time_scale"] = timeline.scales.short
    factors = model.factors._replace(prior=mixture.compute_prior(timeline, trend))
    for role, term in own_terms.items():
        parameters |= term.to_parameters(role)
        factors = factors._replace(**{f"{role}_factor": term.compute_item_factors(timeline)})
    multipliers = model.multipliers * mixture.matrix_weights[0] * mixture.compute_boost(timeline, trend)
    return replace(model, weights=weights, parameters=parameters, factors=factors, multipliers=multipliers)


def _find_typical_weight(weights: CsrMatrix, user_counts: np.ndarray) -> float:
    """Return the median, over the pairs, of their item's strongest outgoing weight."""
    maxima = weights.compute_row_maxima()
    if not (counts := user_counts * (maxima > 0)).any():
        return _DEFAULT_TYPICAL_WEIGHT
    return float(np.quantile(maxima, 0.5, weights=counts, method="inverted_cdf"))


def _has_repeats(data: TrainingData, interest_is_seen: bool) -> bool:
    log = data.log
    if data.interactions.first_times is None:
        return False
    if log.types is not None and not interest_is_seen:
        log = log.filter_events(log.compute_roles() == CONVERSION)
    return bool(log.find_repeats().any())
