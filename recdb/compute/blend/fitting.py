"""Fitting a blend: hold out the latest events, model the earlier ones, and learn which mixture predicts the rest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.compute.blend.mixture import MIN_QUERY_COUNT, Components, Mixture, fit_mixture
from recdb.compute.blend.own_items import OwnTerm, fit_own_term
from recdb.compute.blend.timeline import Timeline, create_timeline
from recdb.compute.blend.validation_set import ValidationSet
from recdb.compute.event_log import EventLog
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.history_encoder import HistoryEncoder, HistoryFeatures
from recdb.compute.scoring.ranking import Prior, WeightGraph
from recdb.compute.similarity.transitions import compute_transitions


class Blend(NamedTuple):
    """The fitted coefficients, with the components that they apply to, which come from all events."""

    mixture: Mixture
    own_terms: dict[str, OwnTerm]  # by role, "repeat" or "interest", if it had enough targets
    components: Components
    query_count: int


def fit_blend(
    log: EventLog,
    validation: ValidationSet,
    encoder: HistoryEncoder,
    matrices: tuple[CsrMatrix, CsrMatrix],
    fit_earlier_ridge: Callable[[], CsrMatrix],
    executor: Executor,
) -> Blend | None:
    """Return the blend, or None if too few queries of `validation` have a target.

    `encoder` has the liking and the type weights. `matrices` are the source-by-target ridge and content weights, and
    `fit_earlier_ridge` returns ridge weights that have not seen the targets.
    """
    (ridge, content), liking, (origin, cutoff, queries, is_included, _) = matrices, encoder.liking, validation
    earlier = create_timeline(log, liking, is_included, origin, end=cutoff)
    clock = {"origin": float(earlier.origin), "time_scale": earlier.scales.medium}
    encoder = encoder._replace(
        liking=liking._replace(origin=earlier.origin), parameters={**encoder.parameters, **clock}
    )
    histories, futures = map(encoder.compute_features, queries.split_log(log))
    is_target = (futures.likings > 0) & (earlier.user_counts > 0)[futures.pairs.matrix.indices]
    earlier_entries = histories.pairs.matrix.find_entries(futures.pairs.matrix.ravel_indices())
    targets = futures.pairs.matrix.filter_entries(is_target & (earlier_entries < 0))
    if np.count_nonzero(targets.count_row_entries()) < MIN_QUERY_COUNT:
        return None

    components = _create_components(fit_earlier_ridge(), content, earlier, executor)
    mixture = fit_mixture(components, histories, targets, bool(liking.half_life), executor)
    if mixture is None:
        return None
    parameters = {**encoder.parameters, **mixture.to_parameters(earlier, bool(liking.half_life))}
    conversions = is_target & futures.is_converted
    is_repeat = np.append(histories.is_converted, False)[earlier_entries]
    masks = {"repeat": conversions, "interest": conversions & ~is_repeat}
    targets_by_role = {role: futures.pairs.matrix.filter_entries(mask) for role, mask in masks.items()}
    own_terms = {}
    if (conversions & (earlier_entries >= 0)).any():
        own_terms = _fit_own_terms(
            histories, targets_by_role, encoder._replace(parameters=parameters), mixture, components, executor
        )
    del components, histories
    timeline = create_timeline(log, liking, is_included, origin, end=None)
    return Blend(mixture, own_terms, _create_components(ridge, content, timeline, executor), len(queries.users))


def _create_components(ridge: CsrMatrix, content: CsrMatrix, timeline: Timeline, executor: Executor) -> Components:
    users, items, times = timeline.recent_pairs
    return Components([ridge, compute_transitions(users, items, times, ridge.row_count, executor), content], timeline)


def _fit_own_terms(
    histories: HistoryFeatures,
    targets_by_role: dict[str, CsrMatrix],
    encoder: HistoryEncoder,
    mixture: Mixture,
    components: Components,
    executor: Executor,
) -> dict[str, OwnTerm]:
    prior = Prior.from_values(mixture.compute_prior(components.timeline))
    graph, terms = WeightGraph.from_weights(mixture.merge_matrices(components), prior), {}
    for role, targets in targets_by_role.items():
        is_own = histories.is_converted == (role == "repeat")
        if term := fit_own_term(histories, is_own, targets, encoder, graph, components.timeline, executor):
            terms[role] = term
    return terms
