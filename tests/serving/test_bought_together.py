"""The `bought_together` relation and `get_bought_together`, against plain definitions."""

from collections import Counter
from contextlib import closing
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import recdb
from recdb.compute.bought_together import LIST_LENGTH
from recdb.compute.orders import MAX_ORDER_SIZE
from recdb.settings import METHODS
from tests.conftest import Store
from tests.helpers import create_order_events, get_ids, set_availability, simulate_orders

START = 1_700_000_000
CART_QUERY = """
    SELECT other_item_id, sum(score) AS score FROM recdb.bought_together
    WHERE item_id IN (?, ?) AND other_item_id NOT IN (?, ?) GROUP BY other_item_id ORDER BY score DESC, other_item_id"""


def count_pairs(orders):
    return Counter(pair for items in orders for pair in permutations(set(items), 2))


def read_counts(store):
    rows = store.execute("SELECT item_id, other_item_id, order_count FROM recdb.bought_together")
    return {(item, other): count for item, other, count in rows}


def read_list(store, item):
    return get_ids(
        store.execute("SELECT other_item_id FROM recdb.bought_together WHERE item_id = ? ORDER BY rank", item)
    )


@pytest.mark.parametrize("order_ids", [[None], ["A", "B", "C"], ["A", "B", None]], ids=["none", "all", "mixed"])
def test_order_count_equals_its_definition(db, store, order_ids):
    rng, size = np.random.default_rng(1), 3000
    events = pd.DataFrame(
        {
            "user_id": rng.integers(60, size=size),
            "item_id": rng.integers(30, size=size).astype(str),
            "timestamp": rng.choice([START, START + 1, START + 86400, np.nan], size),
            "event_type": rng.choice(["purchase", "purchase", "view", "dislike"], size),
            "order_id": rng.choice(order_ids, size),
        }
    )
    db.ingest(events if any(order_ids) else events.drop(columns="order_id"))
    orders = {}
    query = "SELECT user_id, item_id, occurred_at, order_id FROM recdb.events WHERE event_type = 'purchase'"
    for user, item, timestamp, order_id in store.execute(query):
        if order_id or timestamp:
            orders.setdefault((user, order_id or timestamp), []).append(item)
    assert len(orders) > 100
    assert read_counts(store) == count_pairs(orders.values())


@pytest.mark.parametrize("method", METHODS)
def test_low_ratings_are_in_no_order_under_any_method(db, store, method):
    events = create_order_events([["a", "b", "disliked"], ["a", "b", "c"]])
    db.ingest(events.assign(rating=[5, 4, 1, 4, 5, 5]), refresh=False)
    db.build(method=method)
    assert read_counts(store) == count_pairs([["a", "b"], ["a", "b", "c"]])


@pytest.mark.parametrize("timestamps", [{}, {"timestamp": [START, START + 1]}], ids=["undated", "single_items"])
def test_data_without_orders_gives_an_empty_relation(db, store, timestamps):
    db.ingest(pd.DataFrame({"user_id": ["u", "u"], "item_id": ["a", "b"], **timestamps}))
    assert read_counts(store) == {}
    assert db.get_bought_together("a") == []


def test_oversized_order_is_ignored(db, store):
    db.ingest(create_order_events([["a", "b"], ["a", *map(str, range(MAX_ORDER_SIZE))]]))
    assert read_counts(store) == {("a", "b"): 1, ("b", "a"): 1}


def test_lists_are_truncated_and_small_orders_count_more(db, store):
    db.ingest(create_order_events([["a", "z"], ["a", *map(str, range(200))], *[["x", "y"]] * 10]))
    items = read_list(store, "a")
    assert (items[0], len(items)) == ("z", LIST_LENGTH)


@pytest.mark.parametrize(("order_count", "share"), [(300, 1.0), (300, 0.6), (1500, 0.9)])
def test_partner_ranks_first_and_postage_ranks_low(db, store, order_count, share):
    rng = np.random.default_rng(2)
    db.ingest(
        create_order_events([items + ["postage"] * (rng.random() < share) for items in simulate_orders(order_count)])
    )
    lists = [read_list(store, f"i{item:02}") for item in range(40)]
    assert [items[0] for items in lists] == [f"i{item ^ 1:02}" for item in range(40)]
    assert not any("postage" in items[:3] for items in lists)


def test_frequent_item_still_ranks_first_for_its_partner(db, store):
    db.ingest(create_order_events([["bread", "butter"]] * 30 + [["bread", "jam"]] * 10 + [["tea", "milk"]] * 10))
    assert read_list(store, "bread") == ["butter", "jam"]


def test_fitted_lists_do_not_depend_on_the_database_row_order_or_threads(db, store, tmp_path):
    events = create_order_events(simulate_orders(1500))
    # Users with several orders at one time leave only the order id to break ties.
    events = events.assign(
        order_id=events.user_id, user_id=events.user_id.str[-1], timestamp=events.timestamp // 6000 * 6000
    )
    db.ingest(events)
    with recdb.connect(tmp_path / "other.db") as other:
        other.ingest(events.sample(frac=1, random_state=0), refresh=False)
        other.build(threads=1)
    expected = Store(tmp_path / "other.db").read_relation("bought_together")
    assert len(expected) > 1000
    assert store.read_relation("bought_together") == expected


def test_cart_equals_the_sum_in_sql(db, store):
    db.ingest(create_order_events(simulate_orders()))
    expected = store.execute(CART_QUERY, *["i00", "i01"] * 2)
    rows = db.get_bought_together(["i00", "unknown", "i01", "i00"], n=100)
    assert [(row.item_id, row.score) for row in rows] == expected
    assert get_ids(db.get_bought_together("i00", n=100)) == read_list(store, "i00")
    page = db.get_bought_together(["i00", "i01"], n=2, skip=1, exclude=[rows[0].item_id])
    assert page == rows[2:4]
    assert db.get_bought_together(["unknown"]) == db.get_bought_together([]) == []


def test_unavailable_item_is_hidden_at_once_and_can_return(db, store):
    db.ingest(create_order_events(simulate_orders()))
    items = read_list(store, "i00")
    set_availability(store, items[:1], False)
    assert read_list(store, "i00") == get_ids(db.get_bought_together("i00", n=100)) == items[1:]
    db.build()
    set_availability(store, items[:1], True)
    assert read_list(store, "i00") == items


def test_lists_have_the_best_variant_of_other_groups_only(db, store):
    orders = [["red", "blue", "wool"]] * 3 + [["red", "cotton"], ["belt", "blue"]] + [["x", "y"]] * 20
    groups = {"red": "shirt", "blue": "shirt", "wool": "socks", "cotton": "socks"}
    db.ingest_items(pd.DataFrame({"item_id": list(groups), "group_id": list(groups.values())}))
    db.ingest(create_order_events(orders))
    assert read_list(store, "red") == ["wool"]
    assert get_ids(db.get_bought_together(["red", "belt"])) == ["wool"]
    store.execute("UPDATE recdb.items SET group_id = 'shirt' WHERE item_id = 'wool'")
    assert read_list(store, "red") == db.get_bought_together("red") == []


def test_rebuild_removes_a_forgotten_user_and_the_previous_lists(db, store):
    db.ingest(create_order_events([["a", "b"], ["a", "b", "c"]]))
    store.execute("DELETE FROM recdb.users WHERE user_id = 'u1'")
    db.build()
    assert read_counts(store) == count_pairs([["a", "b"]])
    assert store.execute("SELECT count(*) FROM recdb.bought_together_lists") == [(2,)]


def test_lookup_uses_the_owner_index(db, store):
    db.ingest(create_order_events(simulate_orders(item_count=400)))
    with closing(store.connect()) as connection:
        if store.is_postgres:  # The planner prefers sequential scans for tables this small.
            connection.execute("SET enable_seqscan = off")
        explain = "EXPLAIN" if store.is_postgres else "EXPLAIN QUERY PLAN"
        steps = connection.execute(f"{explain} SELECT * FROM recdb.bought_together WHERE item_id = 'i00'").fetchall()
    assert any("owner_key" in step[-1] and ("Index Cond" in step[-1] or "SEARCH" in step[-1]) for step in steps)
    assert not any("Seq Scan" in step[-1] or step[-1].startswith("SCAN") for step in steps)
