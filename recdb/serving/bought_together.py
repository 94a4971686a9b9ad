"""The items that are bought together with one item or a cart."""

import numpy as np

from recdb.results import ScoredItem
from recdb.serving.eligibility import select_items
from recdb.serving.item_lists import create_scored_items
from recdb.serving.request import ListRequest
from recdb.storage.schema import bought_together_lists
from recdb.storage.session import Session
from recdb.storage.tables import builds, catalogue, lists
from recdb.storage.tables.ids import ITEMS


def list_bought_together(session: Session, item_ids: list[str], request: ListRequest) -> list[ScoredItem]:
    """Rank by the sum of the cart's stored scores, without its own items and their variants. Raises NotBuiltError."""
    build_id, cart = builds.read_build(session).build_id, np.unique(ITEMS.find_keys(session, item_ids))
    _, entry_keys, entry_scores = lists.read_lists(
        session, bought_together_lists, build_id, cart, item_keys="i4", scores="f4"
    )
    keys, indices = np.unique(entry_keys, return_inverse=True)
    labels = catalogue.read_labels(session, np.union1d(keys, cart).tolist())
    cart_keys = set(cart.tolist())
    cart_groups = {labels[key].group_id for key in cart_keys & labels.keys()} - {None}
    candidates = sorted(
        (-score, labels[key].item_id, key)
        for key, score in zip(keys.tolist(), np.bincount(indices, entry_scores).tolist(), strict=True)
        if key in labels and key not in cart_keys and labels[key].group_id not in cart_groups
    )
    keys, scores = np.array([row[2] for row in candidates], np.int32), -np.array([row[0] for row in candidates])
    return create_scored_items(select_items(session, request, lambda limit: (keys[:limit], scores[:limit])))
