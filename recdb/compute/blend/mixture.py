"""The coefficients that mix the weight matrices, the decays of a history and the measures of popularity.

weight(j -> i) = boost(i) * sum of matrix_weight * matrix(j, i)
prior(i)       = boost(i) * sum of prior_weight * share(i)
boost(i)       = exp(sum of boost_exponent * feature(i))
"""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor, run_tasks
from recdb.common.history_constants import DECAY_NAMES
from recdb.common.ragged import split_batches
from recdb.compute.blend.candidates import Candidates, collect_candidates, rank_candidates, score_candidates
from recdb.compute.blend.loss import Coefficient, ScoreFunction, Scores, minimise_loss
from recdb.compute.blend.timeline import Timeline
from recdb.compute.kernels.csr import CsrMatrix, create_empty_matrix, stack_rows
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.history_encoder import HistoryFeatures
from recdb.compute.scoring.ranking import Prior, WeightGraph

MIN_QUERY_COUNT = 50
MATRIX_WEIGHTS = {"ridge": 3.0, "transitions": 1.5, "content": 0.2}
_DECAY_WEIGHTS = 0.5, 0.4, 0.4, 0.4
_PRIOR_WEIGHTS = {"shortest": 0.2, "long": 0.7, "users": 0.3}
_BOOST_EXPONENTS = {"short": 0.1, "active": 0.15, "users": -0.1, "idle": -0.12}
_PRIOR_EXPONENTS = Coefficient(2.0, 0.01, 12.0), Coefficient(-0.3, 15.0), Coefficient(0.2, 15.0)
_CENTRAL_LOG_LENGTH = 2.0
_CANDIDATES_PER_RANKING = 80
_EDGES_PER_BLOCK = 1_000_000

# Weights are fitted as logarithms, which keeps them positive.
_GROUPS = [
    *(
        [Coefficient(np.log(weight), 0.2, 12.0) for weight in weights]
        for weights in (MATRIX_WEIGHTS.values(), _DECAY_WEIGHTS, _PRIOR_WEIGHTS.values())
    ),
    [Coefficient(exponent, 15.0) for exponent in _BOOST_EXPONENTS.values()],
    list(_PRIOR_EXPONENTS),
]
_COEFFICIENTS = [coefficient for group in _GROUPS for coefficient in group]


class Components(NamedTuple):
    """What a mixture combines."""

    matrices: list[CsrMatrix]  # source by target, in the order of MATRIX_WEIGHTS
    timeline: Timeline


class Mixture(NamedTuple):
    """Float64 arrays of fitted coefficients."""

    matrix_weights: np.ndarray
    decay_weights: np.ndarray
    prior_weights: np.ndarray
    boost_exponents: np.ndarray
    prior_exponents: np.ndarray  # the prior's logarithmic scale: an intercept, and the slopes for length and idle time

    @classmethod
    def from_values(cls, values: np.ndarray) -> Mixture:
        """Return the mixture for the optimiser's variables."""
        groups = np.split(values, np.cumsum([len(group) for group in _GROUPS[:-1]]))
        return cls(*map(np.exp, groups[:3]), *groups[3:])

    def compute_boost(self, timeline: Timeline, trend: float = 1.0) -> np.ndarray:
        """Return the float64 factor of each item's incoming weights and prior. `trend` scales its logarithm."""
        return np.exp(np.clip(trend * np.einsum("f,fi", self.boost_exponents, _stack_features(timeline)), -20, 20))

    def compute_prior(self, timeline: Timeline, trend: float = 1.0) -> np.ndarray:
        """Return the float32 prior of each item, times `trend`."""
        intercept, length_slope, _ = self.prior_exponents
        prior = self.compute_boost(timeline, trend) * np.einsum("f,fi", self.prior_weights, _stack_shares(timeline))
        return (trend * np.exp(intercept - _CENTRAL_LOG_LENGTH * length_slope) * prior).astype(np.float32)

    def merge_matrices(self, components: Components, trend: float = 1.0) -> CsrMatrix:
        """Return the source-by-target weights."""
        matrices, boost = components.matrices, self.compute_boost(components.timeline, trend).astype(np.float32)

        def merge_block(start: int, stop: int) -> CsrMatrix:
            terms = zip(self.matrix_weights.astype(np.float32), matrices, strict=True)
            first, *others = (weight * one.slice_rows(start, stop).to_scipy(np.float32) for weight, one in terms)
            block = CsrMatrix.from_scipy(sum(others, first))
            return block.replace_data(block.data * boost[block.indices])

        edge_counts = np.sum([matrix.count_row_entries() for matrix in matrices], axis=0)
        return stack_rows(run_tasks(merge_block, split_batches(edge_counts, _EDGES_PER_BLOCK)), len(boost))

    def compute_shares(self, components: Components) -> dict[str, float]:
        """Return build parameters with each matrix's fraction of the weight that users' histories lead to."""
        user_counts = components.timeline.user_counts
        totals = self.matrix_weights * [(one.compute_sums().rows * user_counts).sum() for one in components.matrices]
        return {
            f"{name}_share": float(one / (totals.sum() or 1)) for name, one in zip(MATRIX_WEIGHTS, totals, strict=True)
        }

    def to_parameters(self, timeline: Timeline, has_fixed_decay: bool) -> dict[str, float]:
        """Return the build parameters of the history. Dividing it by the prior's scale gives all users one prior."""
        parameters = {
            f"{name}_matrix_weight": one for name, one in zip(MATRIX_WEIGHTS, self.matrix_weights, strict=True)
        }
        if not has_fixed_decay:
            parameters |= {
                f"{name}_decay_weight": one for name, one in zip(DECAY_NAMES, self.decay_weights, strict=True)
            }
            parameters["length_exponent"], parameters["idle_exponent"] = -self.prior_exponents[1:]
            parameters["idle_factor"] = timeline.scales.medium / timeline.scales.short
        return {name: float(value) for name, value in parameters.items()}


def fit_mixture(
    components: Components,
    histories: HistoryFeatures,
    targets: CsrMatrix,
    has_fixed_decay: bool,
    executor: Executor,
) -> Mixture | None:
    """Return the mixture that ranks `targets` best, or None if under MIN_QUERY_COUNT queries have one in reach.

    `targets` has a row for each history.
    With `has_fixed_decay`, the likings have decayed by a half-life, and no other recency is fitted.
    """
    timeline, pairs, recency = components.timeline, histories.pairs.matrix, histories.recency
    initial = Mixture.from_values(np.array([coefficient.initial for coefficient in _COEFFICIENTS]))
    idleness = recency.idle_ages * timeline.scales.medium / timeline.scales.short
    user_features = np.array(
        [np.ones(pairs.row_count), np.log(recency.lengths) - _CENTRAL_LOG_LENGTH, np.log1p(idleness)]
    )
    inputs = (histories.likings * recency.decays).astype(np.float32)
    if has_fixed_decay:
        inputs, user_features[1:] = histories.likings[None].astype(np.float32), 0

    likings = pairs.replace_data(np.einsum("f,fe", initial.decay_weights[: len(inputs)], inputs))
    prior, item_count = Prior.from_values(initial.compute_prior(timeline)), pairs.column_count
    graphs = (
        WeightGraph.from_weights(initial.merge_matrices(components)),
        WeightGraph.from_weights(create_empty_matrix(item_count, item_count), prior),
    )
    queries, is_known = Histories.from_likings(likings, is_hidden=True), timeline.user_counts > 0
    rankings = [rank_candidates(queries, graph, is_known, _CANDIDATES_PER_RANKING, executor) for graph in graphs]
    del graphs
    if len((candidates := collect_candidates(targets, *rankings)).queries) < MIN_QUERY_COUNT:
        return None
    sums = [score_candidates(candidates, pairs, inputs, matrix, executor) for matrix in components.matrices]
    compute_scores = create_score_function(candidates, sums, timeline, user_features[:, candidates.queries])
    mixture = Mixture.from_values(minimise_loss(compute_scores, candidates, _COEFFICIENTS))
    if not has_fixed_decay:
        return mixture
    matrix_weights, prior_exponents = (
        mixture.matrix_weights * mixture.decay_weights[0],
        mixture.prior_exponents * [1, 0, 0],
    )
    return mixture._replace(matrix_weights=matrix_weights, prior_exponents=prior_exponents)


def create_score_function(
    candidates: Candidates, sums_by_matrix: list[np.ndarray], timeline: Timeline, user_features: np.ndarray
) -> ScoreFunction:
    """Return the scores as a function of the coefficients. `sums_by_matrix` has results of `score_candidates`."""
    sums, decay_count = np.concatenate(sums_by_matrix, axis=1), sums_by_matrix[0].shape[1]
    items, columns = np.unique(candidates.items, return_inverse=True)
    shares, features = _stack_shares(timeline)[:, items], _stack_features(timeline)[:, items]

    def sum_by_item(values: np.ndarray) -> np.ndarray:
        return np.bincount(columns.ravel(), values.ravel())

    def compute_scores(values: np.ndarray) -> Scores:
        mixture = Mixture.from_values(values)
        products = np.outer(mixture.matrix_weights, mixture.decay_weights[:decay_count]).astype(np.float32)
        boost = np.exp(mixture.boost_exponents @ features).astype(np.float32)[columns]
        prior = (mixture.prior_weights @ shares).astype(np.float32)[columns]
        prior_scales = np.exp(mixture.prior_exponents @ user_features).astype(np.float32)[:, None]
        scores = boost * (products.ravel() @ sums + prior_scales * prior)

        def backpropagate(gradient: np.ndarray) -> np.ndarray:
            boosted = gradient * boost
            by_product = products * (sums @ boosted[:, :, None]).sum(axis=0, dtype=float).reshape(products.shape)
            by_decay = np.pad(by_product.sum(axis=0), (0, len(DECAY_NAMES) - decay_count))
            boosted *= prior_scales
            by_prior = mixture.prior_weights * (shares @ sum_by_item(boosted))
            by_boost, by_user = features @ sum_by_item(gradient * scores), user_features @ (boosted * prior).sum(axis=1)
            return np.concatenate([by_product.sum(axis=1), by_decay, by_prior, by_boost, by_user])

        return scores, backpropagate

    return compute_scores


def _stack_shares(timeline: Timeline) -> np.ndarray:
    return np.array([timeline.shares[name] for name in _PRIOR_WEIGHTS])


def _stack_features(timeline: Timeline) -> np.ndarray:
    return np.array([timeline.features[name] for name in _BOOST_EXPONENTS])
