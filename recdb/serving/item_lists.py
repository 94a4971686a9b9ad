"""The lists other than recommendations. Each takes the same rules, through `select_items`."""

from functools import partial

import numpy as np

from recdb.common.ratings import CONTENT_SUPPORT
from recdb.errors import InputError
from recdb.results import Neighbour, ScoredItem, create_neighbours
from recdb.serving.eligibility import SelectedItem, select_items
from recdb.serving.request import ListRequest
from recdb.storage.schema import TRENDING_DAYS, neighbour_lists
from recdb.storage.session import Session
from recdb.storage.tables import builds, events, lists, stored_lists
from recdb.storage.tables.ids import USERS
lazy from recdb.serving.dataset import create_log  # needs numba
lazy from recdb.serving.model_cache import LoadedModel


def list_trending_items(session: Session, days: int, request: ListRequest) -> list[ScoredItem]:
    """Return the items with the most users in the last `days`. Raises InputError or NotBuiltError."""
    if days not in TRENDING_DAYS or isinstance(days, bool):
        raise InputError(f"`days` must be one of {', '.join(map(str, TRENDING_DAYS))}, got {days!r:.60}.")
    read_candidates = partial(stored_lists.read_trending, session, builds.read_build(session).build_id, int(days))
    return create_scored_items(select_items(session, request, read_candidates))


def list_repeat_items(session: Session, model: LoadedModel, user_id: str, request: ListRequest) -> list[ScoredItem]:
    """Return the items that the user has converted, by how likely a repeat is. An unknown user has none."""
    user_keys = USERS.find_keys(session, [user_id])
    rows = events.read_user_events(session, user_keys)
    model = model.add_items(session, rows.items)
    scores = model.encoder.compute_repeat_scores(create_log(session, rows, user_keys, model.items))
    order = np.argsort(-scores.data, kind="stable")
    keys, values = model.items.keys[scores.indices[order]], scores.data[order]
    return create_scored_items(select_items(session, request, lambda limit: (keys[:limit], values[:limit])))


def list_neighbours(session: Session, build_id: int, item_key: int, request: ListRequest) -> list[Neighbour]:
    """Return an item's stored neighbours. A boost changes their order, but not the similarities that they show."""
    dtypes = {"item_keys": "i4", "similarities": "f4", "supports": "i4"}
    _, keys, similarities, supports = lists.read_lists(
        session, neighbour_lists, build_id, np.array([item_key]), **dtypes
    )
    selected = select_items(session, request, lambda limit: (keys[:limit], similarities[:limit]))
    evidence = [
        (0, "content") if support == CONTENT_SUPPORT else (support, "behaviour") for support in supports.tolist()
    ]
    return create_neighbours(
        (*item[1:3], float(similarities[item.position]), *evidence[item.position]) for item in selected
    )


def create_scored_items(items: list[SelectedItem]) -> list[ScoredItem]:
    return [ScoredItem(*item[1:]) for item in items]
