"""The share of content in the neighbours and weights of an item with few users. It falls to 0 as users arrive."""

import numpy as np

from recdb.common.ratings import CONTENT_SUPPORT
from recdb.compute.kernels.candidates import Neighbours
from recdb.compute.kernels.csr import CsrMatrix

ESTABLISHED_USER_COUNT = 3
COLD_WEIGHT = 0.1  # of an identical text, relative to the strongest outgoing weight of a typical item


def compute_cold_weights(content: CsrMatrix, user_counts: np.ndarray, typical_weight: float) -> CsrMatrix:
    """Return the weight, in both directions, between each row's item and its neighbours in `content`.

    `user_counts` has one value per row. The rows of established items are empty.
    """
    weights = _scale_by_coldness(content.replace_data(content.data**2), user_counts)
    return weights.replace_data(weights.data * (COLD_WEIGHT * typical_weight))


def add_content_neighbours(
    neighbours: Neighbours, content: CsrMatrix, user_counts: np.ndarray, k: int
) -> tuple[Neighbours, np.ndarray]:
    """Merge the rows of `content` into those of `neighbours`, keeping the `k` most similar.

    Also returns the index of each resulting entry in `neighbours`, or -1 for a content neighbour.
    """
    behaviour, content = neighbours.similarity, _scale_by_coldness(content, user_counts)
    cold = behaviour.filter_entries(behaviour.repeat_per_row(content.count_row_entries() > 0))
    content = content.filter_entries(~np.isin(content.ravel_indices(), cold.ravel_indices()))
    # Each row gets its content entries at its end.
    ends = content.repeat_per_row(behaviour.indptr[1:])
    indices, data = np.insert(behaviour.indices, ends, content.indices), np.insert(behaviour.data, ends, content.data)
    origins = np.insert(np.arange(len(behaviour.data), dtype=np.int32), ends, -1)
    merged = CsrMatrix(behaviour.indptr + content.indptr, indices, data, behaviour.column_count)
    order = merged.argsort_rows()
    merged, origins = merged.take_entries(order), origins[order][merged.find_row_prefixes(k)]
    support = np.append(neighbours.support, np.int32(CONTENT_SUPPORT))[origins]
    return Neighbours(merged.truncate_rows(k), support), origins


def _scale_by_coldness(content: CsrMatrix, user_counts: np.ndarray) -> CsrMatrix:
    shares = content.repeat_per_row((1 - user_counts / ESTABLISHED_USER_COUNT).astype(np.float32))
    return content.replace_data(content.data * shares).filter_entries(shares > 0)
