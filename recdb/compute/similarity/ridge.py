"""The formulas of the ridge method. G is the Gram matrix of the item vectors; docs/methods.md gives the rationale."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.compute.interactions import Interactions
from recdb.compute.kernels.candidates import Neighbours
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.liking import Liking
from recdb.compute.similarity.neighbours import TileIndex
from recdb.compute.similarity.ridge_solver import solve_regressions
from recdb.settings import Settings

DAMPING = 5.0  # added to the denominator of the cosine
DEFAULT_SHRINKAGE = 15.0
_HISTORY_EXPONENT, _POPULARITY_EXPONENT = -0.3, -0.1
_CONSTANT_PENALTY, _RELATIVE_PENALTY = 25.0, 0.8
_TREND_HALF_LIFE_DIVISOR = 10
_DENSE_ENTRIES_PER_ITEM = 100
_SOLVER_BUDGET, _RANKING_BUDGET = 2e8, 3e8


class Regression(NamedTuple):
    """The inputs of the per-item regressions, apart from the neighbour lists."""

    tile_index: TileIndex
    squared_norms: np.ndarray  # float64 per item: G_jj
    multipliers: np.ndarray  # float64 per item, applied to its incoming weights

    def fit_weights(self, neighbours: CsrMatrix, settings: Settings, executor: Executor) -> np.ndarray:
        """Return the float32 weight(j -> i) for each entry (i, j) of `neighbours`."""
        weights = solve_regressions(self.tile_index, neighbours, _add_penalty(self.squared_norms, settings), executor)
        # Negative weights do not improve accuracy, and would make a liked item lower another item's score.
        return np.maximum(weights, 0) * neighbours.repeat_per_row(self.multipliers.astype(np.float32))


def estimate_weights(products: np.ndarray, squared_norms: np.ndarray, settings: Settings) -> np.ndarray:
    """Return weight(j -> i) before its multiplier, regressing on j alone, from parallel arrays of G_ji and G_jj."""
    return products / _add_penalty(squared_norms, settings)


def shrink_similarities(
    neighbours: Neighbours, shrinkage: float | None, min_similarity: float
) -> tuple[Neighbours, np.ndarray]:
    """Return the lists with `shrinkage` applied and sorted again, and the index of each entry in `neighbours`."""
    similarity, support = neighbours.similarity, neighbours.support.astype(np.float32)
    if shrinkage:
        similarity = similarity.replace_data(similarity.data * support / (support + shrinkage))
    similarity = similarity.take_entries(order := similarity.argsort_rows())
    is_kept = similarity.data > np.float32(min_similarity)
    return Neighbours(similarity.filter_entries(is_kept), neighbours.support[order[is_kept]]), order[is_kept]


def compute_multipliers(vectors: CsrMatrix, data: Interactions, liking: Liking, popularity: np.ndarray) -> np.ndarray:
    """Return each item's novelty times, with time decay, its trend. `popularity` is as in Model."""
    novelty = compute_novelty(vectors.count_column_entries())
    if not liking.half_life:
        return novelty
    fast_decay = liking._replace(half_life=liking.half_life / _TREND_HALF_LIFE_DIVISOR)
    return novelty * compute_trend(popularity, data.compute_likings(fast_decay).compute_sums().columns)


def compute_trend(popularity: np.ndarray, recent: np.ndarray) -> np.ndarray:
    """Return a factor per item, above 1 if its share of `recent` popularity exceeds its share of `popularity`."""
    expected = popularity * recent.sum() / (popularity.sum() or 1)
    return np.sqrt((recent + 1) / (expected + 1))


def scale_by_history_length(likings: CsrMatrix) -> CsrMatrix:
    """Scale down long rows, where a co-occurrence is weaker evidence. The total sum of squares is preserved."""
    squares, scale = likings.compute_sums().row_squares, np.maximum(likings.count_row_entries(), 1) ** _HISTORY_EXPONENT
    scale *= squares.sum() / ((scale * squares).sum() or 1)
    return likings.replace_data(likings.data * likings.repeat_per_row(np.sqrt(scale).astype(np.float32)))


def choose_neighbour_count(likings: CsrMatrix, minimum: int) -> int:
    """Return the default k. Dense data benefits from more, but solving costs k**2 per item and ranking k per entry."""
    item_count, entry_count = int(np.count_nonzero(likings.compute_sums().columns)) or 1, max(len(likings.data), 1)
    maximum = 150 if entry_count / item_count >= _DENSE_ENTRIES_PER_ITEM else 100
    within_budget = min((_SOLVER_BUDGET / item_count) ** 0.5, _RANKING_BUDGET / entry_count)
    return int(np.clip(within_budget, minimum, maximum)) // 10 * 10


def _add_penalty(squared_norms: np.ndarray, settings: Settings) -> np.ndarray:
    return squared_norms + (settings.regularisation or 1.0) * (_CONSTANT_PENALTY + _RELATIVE_PENALTY * squared_norms)


def compute_novelty(user_counts: np.ndarray) -> np.ndarray:
    """Return the factor per item that offsets the regression's slight bias towards popular items."""
    return np.maximum(user_counts, 1) ** _POPULARITY_EXPONENT
