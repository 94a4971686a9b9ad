"""From users' events to the inputs of their scores. The SQL macro select_history has the same formulas."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recdb.common.history_constants import AGE_OFFSET, DECAY_NAMES, PARAMETER_DEFAULTS, TYPE_WEIGHT_PREFIX
from recdb.common.timestamps import NO_TIME
from recdb.compute.event_log import EventLog, EventTypes
from recdb.compute.interactions import CONVERTED, DISMISSED, Interactions
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.liking import Liking
from recdb.compute.scoring.recency import Recency, compute_recency


class ItemFactors(NamedTuple):
    """What a ridge build fits for each item, as float32 arrays. They are empty for any other build."""

    prior: np.ndarray
    repeat_factor: np.ndarray  # of the own-item term, for a user who has converted it
    interest_factor: np.ndarray  # likewise, for one who has only shown interest
    basket_factor: np.ndarray


NO_FACTORS = ItemFactors(*np.empty((4, 0), np.float32))


class HistoryFeatures(NamedTuple):
    """The parts of the formulas that no fitted coefficient affects. Arrays have one value per entry of `pairs`."""

    pairs: Interactions
    likings: np.ndarray  # negative for a dislike, times the largest weight among the types of the pair's events
    counts: np.ndarray  # the sum of those weights, or 0 unless the item is liked
    is_converted: np.ndarray
    recency: Recency


class HistoryEncoder(NamedTuple):
    """The per-user formulas of one build. Create it with `create`."""

    liking: Liking
    parameters: Mapping[str, float]
    factors: ItemFactors
    interest_is_seen: bool  # The build saw no conversion, so interest counts as one.

    @classmethod
    def create(cls, parameters: Mapping[str, float], factors: ItemFactors, interest_is_seen: bool) -> HistoryEncoder:
        """Return the encoder for a build's `parameters`, where each that is absent takes its default."""
        return cls(Liking.from_parameters(parameters), {**PARAMETER_DEFAULTS, **parameters}, factors, interest_is_seen)

    def encode(self, log: EventLog, include_seen: bool) -> Histories:
        """Return the ranking inputs for each row of `log`, which must have all of that user's events."""
        return self.encode_features(self.compute_features(log), include_seen)

    def encode_features(self, features: HistoryFeatures, include_seen: bool) -> Histories:
        """Like `encode`, for the result of `compute_features`."""
        matrix, parameters = features.pairs.matrix, self.parameters
        user_scales, likings = matrix.repeat_per_row(self.compute_user_scales(features.recency)), features.likings
        if any(decay_weights := [parameters[f"{name}_decay_weight"] for name in DECAY_NAMES]):
            # BLAS would round differently, depending on the size of the batch.
            likings = likings * sum(map(np.multiply, decay_weights, features.recency.decays, strict=True))
        is_hidden = features.pairs.find_hidden(include_seen, self.interest_is_seen)
        own_scores = np.zeros(len(likings), np.float32)
        for role in ("repeat", "interest") if not is_hidden.all() else ():
            if weight := parameters[f"{role}_weight"]:
                own_scores += weight * user_scales * self._compute_own_terms(features, role, ~is_hidden)
        return Histories(matrix.replace_data(likings * user_scales), is_hidden, own_scores)

    def encode_basket(self, items: np.ndarray, item_count: int, is_hidden: bool, history_total: float) -> Histories:
        """Return one row for the ascending int32 indices `items`, with likings that outweigh the history and the prior.

        `history_total` is the sum of the absolute likings in the user's history.
        """
        factors = _get_values(self.factors.basket_factor, items, self.parameters["basket_factor"])
        likings = (1 + factors * (self.parameters["basket_offset"] + history_total)).astype(np.float32)
        return Histories.from_likings(CsrMatrix(np.array([0, len(items)]), items, likings, item_count), is_hidden)

    def compute_repeat_scores(self, log: EventLog) -> CsrMatrix:
        """Return the liked, converted items of each row of `log`, with a positive score of how likely a repeat is.

        It orders one user's items, for any build. Without a fit it is count * (age + 0.1) ** -0.3.
        """
        features = self.compute_features(log)
        scores = features.pairs.matrix.replace_data(self._compute_own_terms(features, "repeat", features.is_converted))
        return scores.filter_entries(scores.data > 0)

    def compute_features(self, log: EventLog) -> HistoryFeatures:
        """Return the features of each pair of `log`."""
        pairs = log.aggregate_pairs()
        assert pairs.times is not None
        states = np.full(len(pairs.times), CONVERTED) if pairs.states is None else pairs.states
        is_counted, origin = states != DISMISSED, self.parameters.get("origin", float(NO_TIME))
        counts, max_weights = log.weigh_pairs(self._get_type_weights(log.event_types))
        likings = self.liking.transform(pairs.matrix.data, pairs.times, with_dislikes=True) * is_counted * max_weights
        is_converted = is_counted if self.interest_is_seen else states == CONVERTED
        recency = compute_recency(pairs.matrix.indptr, pairs.times, is_counted, origin, self.parameters["time_scale"])
        return HistoryFeatures(pairs, likings, counts * (likings > 0), is_converted, recency)

    def compute_user_scales(self, recency: Recency) -> np.ndarray:
        """Return how much each user's history counts, relative to the prior."""
        idleness = 1 + self.parameters["idle_factor"] * recency.idle_ages
        return recency.lengths ** self.parameters["length_exponent"] * idleness ** self.parameters["idle_exponent"]

    def _compute_own_terms(self, features: HistoryFeatures, role: str, mask: np.ndarray) -> np.ndarray:
        """Return the term of `role`, before its weight, for the entries in `mask` that have the role. Others get 0."""
        matrix, terms = features.pairs.matrix, np.zeros(len(mask))
        entries = np.flatnonzero(mask & (features.is_converted == (role == "repeat")) & (features.counts > 0))
        terms[entries] = (
            _get_values(getattr(self.factors, f"{role}_factor"), matrix.indices[entries], 1.0)
            * features.counts[entries] ** self.parameters[f"{role}_count_exponent"]
            * (features.recency.ages[entries] + AGE_OFFSET) ** self.parameters[f"{role}_age_exponent"]
            * matrix.repeat_per_row(features.recency.lengths ** self.parameters[f"{role}_length_exponent"])[entries]
        )
        return terms

    def _get_type_weights(self, types: EventTypes) -> np.ndarray:
        fitted = [self.parameters.get(TYPE_WEIGHT_PREFIX + name, 1.0) for name in types.names]
        return np.where(np.isnan(types.weights), fitted, types.weights)


def _get_values(values: np.ndarray, items: np.ndarray, default: float) -> np.ndarray:
    """Return values[items] as float64, with `default` for the items that are newer than the build."""
    result, is_built = np.full(len(items), default), items < len(values)
    result[is_built] = values[items[is_built]]
    return result
