"""Trending items, repeat items and search."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

import recdb
from tests.helpers import get_ids, set_availability, simulate_shop


@pytest.mark.parametrize("days", [1, 7, 30])
def test_trending_counts_the_users_in_the_window(shop, store, days):
    events = simulate_shop(300)
    recent = events[events.timestamp > events.timestamp.max() - days * 86400]
    rows = shop.get_trending_items(1000, days, max_per_group=0)
    assert {row.item_id: row.score for row in rows} == recent.groupby("item_id").user_id.nunique().to_dict()
    assert [row.score for row in rows] == sorted((row.score for row in rows), reverse=True)

    set_availability(store, [next(row.item_id for row in rows if row.item_id >= "i060")], available=False)
    stored = store.execute("SELECT item_id, score FROM recdb.trending WHERE days = ? ORDER BY rank", days)
    assert stored == [(row.item_id, row.score) for row in shop.get_trending_items(1000, days)]


def test_trending_ignores_dislikes_low_ratings_and_future_times(db):
    now = datetime.now(UTC)
    for user in range(5):
        db.rate(user, "liked", 5, at=now - timedelta(days=3))
        db.rate(user, "hated", 1, at=now)
        db.record_event(user, "dismissed", "dislike", at=now)
    db.rate(0, "misdated", 5, at=datetime(2100, 1, 1))
    db.build()
    assert db.get_trending_items() == [("liked", None, 5)]
    assert db.get_trending_items(days=1) == []
    with pytest.raises(recdb.InputError, match="1, 7, 30"):
        db.get_trending_items(days=2)


def test_undated_data_has_no_trending_items(db):
    db.ingest(pd.DataFrame({"user_id": [1, 1, 2], "item_id": ["a", "b", "a"]}))
    assert db.get_trending_items() == []


def test_repeat_items_are_purchases_by_count_and_recency(shop):
    now = datetime.now(UTC)
    for weeks in range(6):
        shop.record_event("buyer", "i100", "purchase", at=now - timedelta(weeks=weeks))
    for item, event_type in [("i101", "purchase"), ("i102", "view"), ("i103", "purchase")]:
        shop.record_event("buyer", item, event_type, at=now - timedelta(weeks=9))
    shop.record_event("buyer", "i103", "not_interested")
    assert get_ids(shop.get_repeat_items("buyer")) == ["i100", "i101"]
    assert shop.get_repeat_items("unknown") == []


def test_search_ignores_case_accents_and_word_order(db):
    titles = ["Star Wars (1977)", "The Wars of a Star", "Starship Warsaw", "Amélie", "ÉCOLE", "100% wool", "千と千尋"]
    db.ingest_items(pd.DataFrame({"item_id": list("abcdefg"), "title": titles}))
    expected = {
        "star wars": "abc",
        "WARS, star": "abc",
        "amelie": "d",
        "école": "e",
        "100%": "f",
        "千尋": "g",
        "zz": "",
    }
    assert {text: "".join(get_ids(db.search_items(text))) for text in expected} == expected
    assert db.search_items("c", 1) == [("c", "Starship Warsaw")]
    with pytest.raises(recdb.InputError, match="words"):
        db.search_items("%")
