"""Functions that tests of several packages share."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from recdb.serving.request import ListRequest

ROOT = Path(__file__).parent.parent


def get_ids(rows):
    """Return the first column of SQL rows or result tuples."""
    return [row[0] for row in rows]


def drop_titles(recommendations):
    """Return each Recommendation in the form of a row of `read_stored_list`."""
    return [(row.item_id, row.score, row.source, row.because_item_id) for row in recommendations]


def read_stored_list(store, user):
    """Return the user's rows of the `recommendations` view, in rank order."""
    query = "SELECT item_id, score, source, because_item_id FROM recdb.recommendations WHERE user_id = ? ORDER BY rank"
    return store.execute(query, str(user))


def compute_live_list(db, user, n=20):
    """Return the user's list from the live scorer, in the form of `read_stored_list`.

    It calls the scorer directly. `recommend` may serve any request from the stored list, and a test would then
    compare that list with itself.
    """
    with db._backend.open_snapshot() as session:
        return drop_titles(db._recommender._create_scorer(session).recommend([str(user)], ListRequest(n))[0])


def set_availability(store, items, available):
    placeholders = ", ".join("?" * len(items))
    store.execute(f"UPDATE recdb.items SET available = ? WHERE item_id IN ({placeholders})", available, *items)


def create_two_group_ratings(high_rating, low_rating):
    """Return ratings by two user groups, one for items a0..a4 and one for b0..b4. "critic" likes a0 and dislikes b0."""
    rows = [
        (f"{group}-user{user}", f"{group}{item}", high_rating)
        for group in "ab"
        for user in range(8)
        for item in range(5)
    ]
    rows += [(f"a-user{user}", "disliked", low_rating) for user in range(4)]
    rows += [("critic", "a0", high_rating), ("critic", "b0", low_rating)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "rating"])


def get_search_path():
    """Return a value for PATH on which `recdb` is the command of this Python environment."""
    return f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def create_order_events(orders):
    """Return one purchase for each item of each order. Each order has its own user and timestamp."""
    rows = [(f"u{number}", item, 1_700_000_000 + 60 * number) for number, items in enumerate(orders) for item in items]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])


def simulate_orders(order_count=300, item_count=40):
    """Return orders of two random items and, usually, the partner of the first: i00 with i01, i02 with i03."""
    rng, orders = np.random.default_rng(0), []
    for _ in range(order_count):
        first, second = rng.choice(item_count, 2, replace=False)
        orders.append([f"i{item:02}" for item in sorted({first, second, first ^ (rng.random() < 0.8)})])
    return orders


def simulate_shop(user_count=500, seed=0):
    """Return 100 days of typed events on the items i000 to i142.

    A user usually moves on to the next item number, buys one staple repeatedly, and buys what they carted. The items
    from i140 on are launched in the last ten days, one after another, and then draw a third of the views.
    """
    rng, rows = np.random.default_rng(seed), []
    for user in range(user_count):
        item, staple = rng.integers(140, size=2)
        for day in np.sort(rng.uniform(0, 100, rng.integers(4, 30))):
            item = (item + 1) % 140 if rng.random() < 0.7 else rng.integers(140)
            if day > 90 and rng.random() < 0.35:
                rows.append((user, 140 + int(day - 90) // 4, "view", day))
            elif rng.random() < 0.2:
                rows.append((user, staple, "purchase", day))
            elif rng.random() < 0.3:
                rows += [(user, item, "cart", day), (user, item, "purchase", min(day + rng.uniform(0, 2), 100))]
            else:
                rows.append((user, item, "view", day))
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "event_type", "timestamp"])
    times = (1_700_000_000 + frame.timestamp * 86400).astype(int)
    return frame.assign(
        user_id=frame.user_id.map("u{}".format), item_id=frame.item_id.map("i{:03}".format), timestamp=times
    )
