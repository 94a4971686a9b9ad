"""The fit of the own-item term, which scores an item by the user's earlier events on that same item."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.common.history_constants import AGE_OFFSET, PARAMETER_DEFAULTS
from recdb.compute.blend.candidates import collect_candidates, rank_candidates, score_candidates
from recdb.compute.blend.loss import Coefficient, Scores, minimise_loss
from recdb.compute.blend.timeline import Timeline
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.history_encoder import HistoryEncoder, HistoryFeatures
from recdb.compute.scoring.ranking import WeightGraph

_MIN_QUERY_COUNT = 10
_OWN_CANDIDATES, _OTHER_CANDIDATES = 120, 40
_PAIR_EXPONENTS = "count_exponent", "age_exponent", "length_exponent"
_ITEM_EXPONENTS = {"active": 0.1, "users": -0.1, "repeat_rate": 0.4, "conversion_rate": 0.5}
_INITIAL_EXPONENTS = *(PARAMETER_DEFAULTS[f"repeat_{name}"] for name in _PAIR_EXPONENTS), *_ITEM_EXPONENTS.values()
_COEFFICIENTS = [Coefficient(2.0, 0.01, 12.0), *(Coefficient(exponent, 5.0) for exponent in _INITIAL_EXPONENTS)]


class OwnTerm(NamedTuple):
    """weight * count ** a * (age + 0.1) ** b * length ** c * exp(the sum of item_exponent * feature)."""

    weight: float
    pair_exponents: np.ndarray
    item_exponents: np.ndarray

    def to_parameters(self, role: str) -> dict[str, float]:
        """Return the build parameters for `role`, which is "repeat" or "interest"."""
        values = zip(("weight", *_PAIR_EXPONENTS), (self.weight, *self.pair_exponents), strict=True)
        return {f"{role}_{name}": float(value) for name, value in values}

    def compute_item_factors(self, timeline: Timeline) -> np.ndarray:
        """Return the float32 factor of each item."""
        return np.exp(np.einsum("f,fi", self.item_exponents, _stack_item_features(timeline))).astype(np.float32)


def fit_own_term(
    histories: HistoryFeatures,
    is_own: np.ndarray,
    targets: CsrMatrix,
    encoder: HistoryEncoder,
    graph: WeightGraph,
    timeline: Timeline,
    executor: Executor,
) -> OwnTerm | None:
    """Fit the term of the history entries in the mask `is_own`, with the scores of `encoder` and `graph` fixed.

    `targets` has a row for each history. Returns None if too few of them have an own item as a target.
    """
    pairs, is_own = histories.pairs.matrix, is_own & (histories.counts > 0)
    own_pairs = pairs.filter_entries(is_own)
    if (
        len(np.unique(targets.compute_row_indices()[own_pairs.find_entries(targets.ravel_indices()) >= 0]))
        < _MIN_QUERY_COUNT
    ):
        return None
    counts, ages = histories.counts[is_own], histories.recency.ages[is_own] + AGE_OFFSET
    pair_features = np.log([counts, ages, own_pairs.repeat_per_row(histories.recency.lengths)])
    features = np.vstack([np.ones(len(counts)), pair_features, _stack_item_features(timeline)[:, own_pairs.indices]])
    own_ranking = own_pairs.replace_data(np.exp(np.einsum("f,fe", _INITIAL_EXPONENTS, features[1:])))
    own_ranking = own_ranking.take_entries(own_ranking.argsort_rows()).truncate_rows(_OWN_CANDIDATES)

    likings = encoder.encode_features(histories, include_seen=False).likings
    queries = Histories.from_likings(likings, is_hidden=True)
    ranking = rank_candidates(queries, graph, timeline.user_counts > 0, _OTHER_CANDIDATES, executor)
    candidates = collect_candidates(targets, own_ranking, ranking)
    if not len(candidates.queries):
        return None
    base_scores = score_candidates(candidates, pairs, likings.data[None], graph.outgoing, executor)[:, 0]
    user_scales = encoder.compute_user_scales(histories.recency)[candidates.queries, None]
    base_scores = (base_scores + graph.prior.values[candidates.items]) / user_scales
    unit = float(np.median(base_scores.max(axis=1))) or 1.0  # The initial weight is relative to a typical top score.
    entries = own_pairs.find_entries(candidates.queries[:, None] * pairs.column_count + candidates.items)
    has_entry = (entries >= 0) & (candidates.items >= 0)
    features, base_scores = features[:, entries[has_entry]], (base_scores / unit).astype(np.float32)

    def compute_scores(values: np.ndarray) -> Scores:
        own_scores, scores = np.exp(np.minimum(values @ features, 40)), base_scores.copy()
        scores[has_entry] += own_scores
        return scores, lambda gradient: features @ (gradient[has_entry] * own_scores)

    values = minimise_loss(compute_scores, candidates, _COEFFICIENTS)
    return OwnTerm(unit * np.exp(values[0]), *np.split(values[1:], [len(_PAIR_EXPONENTS)]))


def _stack_item_features(timeline: Timeline) -> np.ndarray:
    return np.array([timeline.features[name] for name in _ITEM_EXPONENTS])
