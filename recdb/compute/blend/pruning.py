"""Limits on the merged matrix, relative to ridge's alone. Weaker edges add no accuracy, but cost as much as any."""

import numpy as np

from recdb.compute.kernels.csr import CsrMatrix

_EDGES_PER_RIDGE_EDGE = 1.5
# Ranking every user *visits* each edge once per user of its source. Below the minimum, that takes about a second.
_VISITS_PER_RIDGE_VISIT, _MIN_VISIT_BUDGET = 0.8, 1e9
_SAMPLE_SIZE = 500_000


def prune_edges(weights: CsrMatrix, ridge: CsrMatrix, user_counts: np.ndarray) -> CsrMatrix:
    """Return `weights` within the limits on storage and on ranking time. Both matrices are source by target."""
    if 0 < (edge_count := int(_EDGES_PER_RIDGE_EDGE * len(ridge.data))) < len(weights.data):
        importance = weights.data * weights.repeat_per_row(np.sqrt(user_counts, dtype=np.float32))
        weights = weights.filter_entries(importance >= np.partition(importance, -edge_count)[-edge_count])
    visits, ridge_visits = ((one.count_row_entries() * user_counts).sum() for one in (weights, ridge))
    if visits <= (budget := max(_VISITS_PER_RIDGE_VISIT * ridge_visits, _MIN_VISIT_BUDGET)):
        return weights
    sample = slice(None, None, 1 + len(weights.data) // _SAMPLE_SIZE)
    costs = user_counts[weights.compute_row_indices()[sample]]
    threshold = np.quantile(weights.data[sample], 1 - budget / visits, weights=costs, method="inverted_cdf")
    return weights.filter_entries(weights.data >= threshold)
