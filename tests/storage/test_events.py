"""Events, their types and their roles, through SQL and Python."""

from datetime import datetime

import pandas as pd
import pytest

import recdb
from recdb.common.event_roles import ROLE_BY_SPELLING, find_role
from tests.helpers import compute_live_list, get_ids, read_stored_list

INSERT_EVENT = "INSERT INTO recdb.events (user_id, item_id, event_type) VALUES "


def read_events(store):
    rows = store.execute("SELECT * FROM recdb.events")
    return [(*row[:3], row[3] and pd.to_datetime(row[3], utc=True).day, row[4]) for row in rows]


def list_shown_items(db, store, user):
    """Return the items that each interface offers the user."""
    lists = db.recommend(user, 20), db.recommend(user, 200), db.recommend(user, 200, items=["2"])
    return [get_ids(rows) for rows in (*lists, read_stored_list(store, user))] + [
        [*db.recommend_many([user], 20).item_id]
    ]


def test_every_event_is_kept_and_ratings_has_one_row_per_pair(db, store):
    for day, event_type, order in ((1, "view", None), (2, "purchase", 7), (2, "purchase", 8), (2, "purchase", 8)):
        db.record_event("u", "a", event_type, at=datetime(2024, 1, day), order=order)
    db.rate("u", "a", 4, at=datetime(2024, 1, 1, 12))
    db.record_event("u", "b", "dislike", at=datetime(2024, 1, 3))
    db.record_event("u", "c", "remove_from_cart", at=datetime(2024, 1, 4))
    assert [
        row[1:]
        for row in sorted(store.execute("SELECT user_id, item_id, event_type, order_id FROM recdb.events"), key=str)
    ] == [
        ("a", "purchase", "7"),
        ("a", "purchase", "8"),
        ("a", "view", None),
        ("a", None, None),
        ("b", "dislike", None),
        ("c", "remove_from_cart", None),
    ]
    [(*pair, rated_at)] = store.read_relation("ratings")
    assert (pair, pd.to_datetime(rated_at, utc=True).day, db.status().ratings) == (["u", "a", 4], 2, 1)


def test_delete_removes_only_the_matching_events(db, store):
    for day in (1, 2):
        db.record_event("u", "a", "view", at=datetime(2024, 1, day, 0, 0, 0, 123456))
        db.record_event("u", "a", "purchase", at=datetime(2024, 1, day), order=f"o{day}")
    db.ingest(pd.DataFrame({"user": ["u"], "item": ["undated"]}), refresh=False)
    store.execute("DELETE FROM recdb.events WHERE event_type = 'view' OR order_id = 'o1' OR occurred_at IS NULL")
    assert read_events(store) == [("u", "a", "purchase", 2, "o2")]


def test_sql_and_python_recognise_the_same_spellings(db, store):
    names = [*ROLE_BY_SPELLING, "Product Viewed", "ADD_TO_CART", "not-interested", "Order.Completed", "something else"]
    db.migrate()
    store.execute("INSERT INTO recdb.event_types (event_type) VALUES " + ", ".join(["(?)"] * len(names)), *names)
    roles = dict(store.execute("SELECT event_type, role FROM recdb.event_types"))
    assert roles == {name: find_role(name) or "interest" for name in names}
    expected = {"pv": "interest", "Product Viewed": "interest", "transaction": "conversion", "dislike": "negative"}
    assert roles.items() >= expected.items()


def test_event_types_are_writable(db, store):
    db.record_event("u", "a", "meh")
    store.execute("INSERT INTO recdb.event_types VALUES ('meh', 'negative', NULL), ('tap', NULL, 0.5)")
    store.execute("UPDATE recdb.event_types SET weight = 2 WHERE event_type = 'meh'")
    assert store.read_relation("event_types") == [("meh", "negative", 2), ("tap", "interest", 0.5)]
    assert store.read_relation("ratings") == []
    for statement in (
        "UPDATE recdb.event_types SET role = 'bad'",
        "UPDATE recdb.event_types SET role = NULL",
        "UPDATE recdb.event_types SET weight = -1",
        "UPDATE recdb.event_types SET event_type = 'other' WHERE event_type = 'tap'",
        "DELETE FROM recdb.event_types WHERE event_type = 'meh'",
        INSERT_EVENT + "('u', 'a', '')",
        "INSERT INTO recdb.events (user_id, item_id, order_id) VALUES ('u', 'a', ' 1')",
        "INSERT INTO recdb.events (user_id, item_id, occurred_at) VALUES ('u', 'a', '2024-02-31')",
    ):
        with pytest.raises(store.error):
            store.execute(statement)
            pytest.fail(statement)
    store.execute("DELETE FROM recdb.event_types WHERE event_type = 'tap'")
    assert store.read_relation("event_types") == [("meh", "negative", 2)]


@pytest.mark.parametrize("include_seen", [False, True])
def test_negative_event_hides_the_item_at_commit_until_a_conversion(films, store, include_seen):
    films.build(include_seen=include_seen)
    item = films.recommend(42)[0].item_id
    store.execute(INSERT_EVENT + "('42', ?, 'not_interested'), ('42', ?, 'view')", item, item)
    for update in (films.refresh, films.build, films.refresh):
        assert not any(item in shown for shown in list_shown_items(films, store, "42"))
        assert item not in get_ids(films.recommend(42, 200, include_seen=True))
        update()
    films.record_event(42, item, "purchase", at=datetime.now().astimezone() + pd.Timedelta(seconds=1))
    assert item in get_ids(films.recommend(42, 200, include_seen=True))


@pytest.mark.parametrize("method", ["ridge", "cosine"])
def test_negative_event_is_never_a_like(films, store, method):
    for user in range(30):
        films.record_event(f"critic {user}", "1", "dislike")
        films.record_event(f"critic {user}", "flop", "dislike")
    films.build(method=method)
    assert store.execute("SELECT * FROM recdb.neighbours WHERE item_id = 'flop' AND support > 0") == []
    assert store.execute("SELECT score FROM recdb.popular WHERE item_id = 'flop'") == [(0,)]
    assert {row.because_item_id for row in films.recommend("critic 0")} == {None}


def test_viewed_item_is_eligible_only_if_the_data_has_conversions(db, store):
    db.ingest(
        pd.DataFrame(
            [(user, (user + step) % 9, "view") for user in range(90) for step in range(3)],
            columns=["user", "item", "event"],
        )
    )
    assert not any("0" in shown for shown in list_shown_items(db, store, "0"))
    db.record_event("9", "1", "purchase")
    db.refresh()
    assert all("0" in shown for shown in list_shown_items(db, store, "0"))
    assert not any("1" in shown for shown in list_shown_items(db, store, "9"))


def test_changing_a_role_takes_effect_at_commit(films, store):
    item = films.recommend(42)[0].item_id
    films.record_event(42, item, "meh")
    films.refresh()
    store.execute("UPDATE recdb.event_types SET role = 'negative'")
    assert not any(item in shown for shown in list_shown_items(films, store, "42"))
    assert films.refresh().action == "build"


@pytest.mark.parametrize("by_sql", [False, True])
def test_merge_users_moves_the_history(films, store, by_sql):
    films.record_event("visitor", "45", "view", at=datetime(2025, 1, 1))
    films.rate("visitor", "46", 1, at=datetime(2025, 1, 2))
    films.rate("account", "46", 5, at=datetime(2025, 1, 1))
    films.refresh()
    if by_sql:
        store.execute("UPDATE recdb.users SET user_id = 'account' WHERE user_id = 'visitor'")
    else:
        films.merge_users(source="visitor", target="account")
    films.merge_users(source="never seen", target="account")
    films.merge_users(source="account", target="account")
    query = "SELECT user_id, item_id, rating FROM recdb.ratings WHERE user_id IN ('visitor', 'account') ORDER BY 2"
    assert store.execute(query) == [("account", "45", None), ("account", "46", 1)]
    assert store.execute("SELECT * FROM recdb.users WHERE user_id = 'visitor'") == []
    assert films.refresh() == recdb.RefreshSummary("refresh", users=1)
    assert read_stored_list(store, "account") == compute_live_list(films, "account")


def test_update_of_a_rating_keeps_the_other_events(db, store):
    db.record_event("u", "a", "purchase", at=datetime(2024, 1, 5), order="o")
    db.record_event("u", "a", "view", at=datetime(2024, 1, 1))
    store.execute("UPDATE recdb.ratings SET rating = 3")
    db.rate("u", "a", 5, at=datetime(2024, 1, 3))
    store.execute("UPDATE recdb.ratings SET item_id = 'b', rating = rating - 1")
    assert [row[:3] for row in store.read_relation("ratings")] == [("u", "b", 4)]
    assert store.execute("SELECT item_id, order_id FROM recdb.events WHERE event_type = 'purchase'") == [("b", "o")]
    store.execute("UPDATE recdb.ratings SET rated_at = '2024-01-02 12:00:00+00:00'")
    assert pd.to_datetime(store.read_relation("ratings")[0][3], utc=True).day == 2
    assert len(store.execute("SELECT * FROM recdb.events")) == 3


def test_withdrawal_is_pending_and_a_refresh_refills_the_lists(films, store):
    items = get_ids(read_stored_list(store, 42))[:2]
    store.execute("UPDATE recdb.items SET available = false WHERE item_id IN (?, ?)", *items)
    assert films.status().pending_changes == 2
    assert films.refresh().action == "refresh"
    assert store.execute("SELECT DISTINCT count(*) FROM recdb.recommendations GROUP BY user_id") == [(20,)]
    assert read_stored_list(store, 42) == compute_live_list(films, 42)


def test_merge_users_keeps_one_rating_for_each_item(db, store):
    for user, item, rating, year in [
        ("v", "x", 1, 2021),
        ("a", "x", 2, 2020),
        ("v", "y", 3, 2100),
        ("a", "y", 4, 2020),
    ]:
        db.rate(user, item, rating, at=datetime(year, 1, 1))
    db.merge_users("v", "a")
    assert [row[:3] for row in store.read_relation("ratings")] == [("a", "x", 1), ("a", "y", 4)]
    assert len(store.read_relation("events")) == 2
