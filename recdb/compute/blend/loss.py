"""A differentiable stand-in for nDCG, and its minimisation.

With p = (score / top score + 0.01) ** 16, the smooth rank of a target t is 0.5 + the sum of p_c / (p_c + p_t) over the
candidates c. It gains 40 / (10 + rank), times its query's weight. Only ratios of scores matter, as in a list.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize
lazy from threadpoolctl import threadpool_limits

from recdb.compute.blend.candidates import Candidates
from recdb.compute.kernels.jit import inline_fastmath, kernel

type Scores = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
"""The candidates' scores, and the function from their gradient to that of the coefficients."""
type ScoreFunction = Callable[[np.ndarray], Scores]

_SHARPNESS, _SCORE_OFFSET, _RANK_OFFSET, _MAX_GAIN = 16, 0.01, 10.0, 4.0
_MAX_ITERATIONS = 40


class Coefficient(NamedTuple):
    """One fitted number. The loss adds penalty * (value - initial) ** 2, so thin data stays near `initial`."""

    initial: float
    penalty: float
    max_change: float = 3.0


def minimise_loss(compute_scores: ScoreFunction, candidates: Candidates, coefficients: list[Coefficient]) -> np.ndarray:
    """Return the values of `coefficients` that rank the targets of `candidates` best, by L-BFGS."""
    initial, penalties, max_changes = np.array(coefficients).T
    # Scaling the variables and the loss gives the curvature of each about the same size.
    steps, normaliser = 1 / np.sqrt(2 * penalties + 0.3), candidates.query_weights.sum() / 20

    def compute_objective(position: np.ndarray) -> tuple[float, np.ndarray]:
        changes = position * steps
        scores, backpropagate = compute_scores(initial + changes)
        loss, gradient = compute_loss(scores, candidates)
        penalised = loss + penalties @ changes**2
        return penalised / normaliser, (backpropagate(gradient) + 2 * penalties * changes) * steps / normaliser

    bounds = np.column_stack([-max_changes / steps, max_changes / steps])
    options = {"maxiter": _MAX_ITERATIONS, "maxfun": _MAX_ITERATIONS + 8, "ftol": 1e-5}
    solve, start = minimize, np.zeros(len(initial))  # SciPy's BLAS must be loaded before its threads can be limited.
    with threadpool_limits(1):  # The order of BLAS's sums depends on its thread count.
        return initial + steps * solve(compute_objective, start, jac=True, bounds=bounds, options=options).x


def compute_loss(scores: np.ndarray, candidates: Candidates) -> tuple[float, np.ndarray]:
    """Return the negated gain, and its float32 gradient for `scores`, which are shaped like `candidates.items`."""
    is_scored = (candidates.items >= 0) & (scores > 0)
    scores = (scores * is_scored).astype(np.float32, copy=False)
    best = np.arange(len(scores)), scores.argmax(axis=1)
    top_scores = np.maximum(scores[best], np.float32(1e-30))[:, None]
    shifted, gradient = scores / top_scores + np.float32(_SCORE_OFFSET), np.zeros_like(scores)
    powers = np.exp(_SHARPNESS * np.log(shifted)) * (candidates.items >= 0)
    loss = _sum_gains(powers, candidates.is_target, candidates.query_weights, np.empty_like(scores[0]), gradient)
    gradient *= _SHARPNESS / (shifted * top_scores)
    gradient[best] += _SCORE_OFFSET * gradient.sum(axis=1)  # Without this term, every scale would drift upwards.
    return -loss, gradient * is_scored


@kernel
def _sum_gains(
    powers: np.ndarray, is_target: np.ndarray, query_weights: np.ndarray, slopes: np.ndarray, gradient: np.ndarray
) -> float:
    """Return the gain, and add to `gradient` that of its negation for the logarithms of `powers`."""
    total = 0.0
    for query in range(len(powers)):
        for target in range(powers.shape[1]):
            if is_target[query, target]:
                rank, slope_sum = _compute_smooth_rank(powers[query], powers[query, target], slopes)
                gain = _MAX_GAIN * query_weights[query] * _RANK_OFFSET / (_RANK_OFFSET + rank)
                total, scale = total + gain, np.float32(gain / (_RANK_OFFSET + rank))
                slopes[target] -= slope_sum
                for column in range(np.uint64(len(slopes))):
                    gradient[query, column] += scale * slopes[column]
    return total


@inline_fastmath
def _compute_smooth_rank(powers: np.ndarray, target_power: float, slopes: np.ndarray) -> tuple[float, float]:
    rank, slope_sum = np.float32(0.5), np.float32(0)
    for column in range(np.uint64(len(powers))):
        probability = powers[column] / (powers[column] + target_power)
        slopes[column] = slope = probability * (np.float32(1) - probability)
        rank, slope_sum = rank + probability, slope_sum + slope
    return rank, slope_sum  # type: ignore[return-value]
