"""The similarity of any two items by a method's definition, in float64 and without a build."""

import numpy as np

from recdb.common.event_rows import EventRows
from recdb.common.ragged import KeyIndex
from recdb.compute.similarity.methods import Method, get_method
from recdb.serving.dataset import create_log
from recdb.settings import Settings
from recdb.storage.session import Session
from recdb.storage.tables import events


def compute_pair_similarity(session: Session, item_keys: list[int], settings: Settings) -> float:
    """Return the similarity of two items. Raises InputError if the method is not pairwise, or lacks ratings."""
    method = get_method(settings.method)
    method.check_pairwise()
    rows, items = events.read_item_events(session, item_keys), KeyIndex(np.unique(item_keys))
    if method.needs_ratings and rows.row_count:
        method.check_ratings(events.has_ratings(session))
    user_keys = np.unique(rows.users)
    users, columns, ratings = _select_ratings(session, rows, user_keys, items, method)
    raters, users = np.unique(users, return_inverse=True)
    vectors = np.full((len(items), events.count_raters(session) if settings.unrated_as_zero else len(raters)), np.nan)
    vectors[columns, users] = ratings

    def compute_user_means() -> np.ndarray:
        rows = events.read_user_events(session, user_keys[raters])
        users, _, ratings = _select_ratings(session, rows, user_keys[raters], KeyIndex(np.unique(rows.items)), method)
        return np.bincount(users, ratings) / np.bincount(users)

    return method.compare_pair(vectors[items.get_indices(item_keys)], settings, compute_user_means)


def _select_ratings(
    session: Session, rows: EventRows, user_keys: np.ndarray, items: KeyIndex, method: Method
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the user index, item index and float64 value of each pair that `method` compares."""
    # A log holds float32, so each rating passes through it as its index among the distinct ones.
    values, codes = np.unique(rows.ratings, return_inverse=True)
    coded = rows._replace(ratings=np.where(np.isnan(rows.ratings), np.nan, codes))
    pairs = create_log(session, coded, user_keys, items).aggregate_pairs().drop_dismissed().matrix
    is_rated = ~np.isnan(pairs.data)
    ratings = method.fill_unrated(np.where(is_rated, values[np.where(is_rated, pairs.data, 0).astype(int)], np.nan))
    is_kept = ~np.isnan(ratings)
    return pairs.compute_row_indices()[is_kept], pairs.indices[is_kept], ratings[is_kept]
