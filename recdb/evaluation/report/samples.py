"""Sample items and users, with the lists that the current build serves for them."""

from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from recdb.compute.scoring.liking import Liking
from recdb.results import Neighbour
from recdb.serving.dataset import Dataset
from recdb.serving.recommender import Recommender
from recdb.serving.request import ListRequest
from recdb.storage.session import Session
from recdb.storage.tables import catalogue
from recdb.storage.tables.ids import ITEMS, USERS

_LIST_LENGTH = 5
# The quantile of each sample in descending order of rating count.
_ITEM_QUANTILES = {"Most rated": 0.0, "Often rated": 0.03, "Well known": 0.15, "Typical": 0.5}
_USER_QUANTILES = {"Very active": 0.02, "Active": 0.2, "Typical": 0.5, "Light": 0.85}


class SampleItem(NamedTuple):
    category: str
    name: str
    rating_count: int
    neighbours: list[Neighbour]


class SampleUser(NamedTuple):
    category: str
    label: str  # A report gets shared, and a user id may be personal data, such as an email address.
    rating_count: int
    likes: list[str]
    recommendations: list[tuple[str, str | None]]  # each item's name, and its reason's unless it is a fallback


def sample_items(
    session: Session, data: Dataset, is_available: np.ndarray, recommender: Recommender
) -> list[SampleItem]:
    """Return up to four available items with different rating counts. `is_available` is a bool per item of `data`."""
    counts, samples = data.interactions.matrix.count_column_entries() * is_available, []
    for item, category in _select_quantiles(counts, _ITEM_QUANTILES).items():
        for item_id, title, *_ in catalogue.read_labels(session, [int(data.items.keys[item])]).values():
            neighbours = recommender.get_neighbours(item_id, ListRequest(_LIST_LENGTH))
            samples.append(SampleItem(category, title or item_id, int(counts[item]), neighbours))
    return samples


def sample_users(session: Session, data: Dataset, recommender: Recommender, liking: Liking) -> list[SampleUser]:
    """Return up to four users with different rating counts, labelled "User A" and so on."""
    likings, samples = data.interactions.compute_likings(liking), []
    quantiles = _select_quantiles(likings.count_row_entries(), _USER_QUANTILES)
    for letter, (user, category) in zip(ascii_uppercase, quantiles.items(), strict=False):
        history = likings.slice_rows(user, user + 1)
        order = np.argsort(-history.data, kind="stable")[: min(_LIST_LENGTH, np.count_nonzero(history.data))]
        likes = list(_read_item_names(session, data.items.keys[history.indices[order]]).values())
        for user_id in USERS.find_ids(session, [int(data.users.keys[user])]).values():  # None if deleted meanwhile.
            rows = recommender.recommend(user_id, ListRequest(_LIST_LENGTH))
            reason_ids = [row.because_item_id for row in rows if row.because_item_id]
            names = _read_item_names(session, ITEMS.find_keys(session, reason_ids))
            recommendations = [(row.title or row.item_id, names.get(row.because_item_id or "")) for row in rows]
            samples.append(SampleUser(category, f"User {letter}", len(history.data), likes, recommendations))
    return samples


def _read_item_names(session: Session, keys: np.ndarray) -> dict[str, str]:
    """Return each item's title, or else its id, by id and in the order of `keys`."""
    rows = catalogue.read_labels(session, keys.tolist())
    return {rows[key][0]: rows[key][1] or rows[key][0] for key in keys.tolist() if key in rows}


def _select_quantiles(counts: np.ndarray, quantiles: dict[str, float]) -> dict[int, str]:
    """Return the category of each selected index. Selection depends only on `counts`, never on list quality."""
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    categories: dict[int, str] = {}
    for category, quantile in quantiles.items() if len(order) else ():
        categories.setdefault(int(order[int(quantile * len(order))]), category)
    return categories
