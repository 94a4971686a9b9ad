"""Storing a build's trending lists."""

import numpy as np

from recdb.common.timestamps import get_current_timestamp
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.groups import find_best_variants
from recdb.compute.scoring.liking import Liking
from recdb.compute.trending import count_recent_users
from recdb.serving.dataset import Dataset
from recdb.storage.backend import Backend
from recdb.storage.schema import TRENDING_DAYS, trending_rows
from recdb.storage.tables import builds


def store_trending(
    backend: Backend, build_id: int, data: Dataset, liking: Liking, popular: np.ndarray, groups: np.ndarray
) -> None:
    """Rank by the users in each window, then in the longer ones, then by `popular`. `groups` is an index per item."""
    counts = count_recent_users(data.interactions, liking, TRENDING_DAYS, get_current_timestamp())
    order = popular
    for days, window_counts in reversed(list(zip(TRENDING_DAYS, counts, strict=True))):
        order = order[np.argsort(-window_counts[order], kind="stable")][: np.count_nonzero(window_counts)]
        ranking = CsrMatrix(np.array([0, len(order)]), order, window_counts[order], len(window_counts))
        columns = {
            "days": np.full(len(order), days),
            "rank": np.arange(1, len(order) + 1),
            "item_key": data.items.keys[order],
        }
        columns |= {"user_count": ranking.data, "is_best_variant": find_best_variants(ranking, groups)}
        builds.insert_rows(
            backend, trending_rows, build_id, **{name: one.astype(np.int32) for name, one in columns.items()}
        )
