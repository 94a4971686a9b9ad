"""Incremental refreshes, and the conditions that trigger a full build."""

import pandas as pd
import pytest

import recdb
from tests.helpers import compute_live_list, read_stored_list


@pytest.mark.parametrize(
    "options", [{}, {"method": "cosine", "top": 60}, {"half_life": 30, "include_seen": True}], ids=str
)
def test_refresh_rewrites_only_changed_users(films, store, options):
    top = films.build(**options).settings.get("top", 20)
    other_rows = [row for row in store.read_relation("recommendations") if row[0] not in ("7", "42", "new")]
    films.rate("new", 1, 5)
    films.rate(42, 2, 1)
    store.execute("DELETE FROM recdb.ratings WHERE user_id = '7'")
    expected = {user: compute_live_list(films, user, top) for user in ("new", 42, 7)}
    assert films.refresh() == recdb.RefreshSummary("refresh", users=3)
    assert {user: read_stored_list(store, user) for user in expected} == expected
    assert [row for row in store.read_relation("recommendations") if row[0] not in ("7", "42", "new")] == other_rows
    assert films.refresh().action == "none"


@pytest.mark.parametrize("method", ["ridge", "pearson"])
def test_refresh_gives_new_items_provisional_neighbours(films, store, method):
    films.build(method=method)
    films.ingest_items(pd.DataFrame({"id": ["sequel"], "title": ["A Sequel"]}))
    unchanged_list = read_stored_list(store, 42)
    for users, extra_items in ((["a"], []), (["b", "c"], ["prequel"]), (["d"], ["prequel", 2])):
        for user in users:
            for item in (1, "sequel", *extra_items):
                films.rate(user, item, 5)
        assert films.refresh().new_items == 1 + bool(extra_items)
        assert [read_stored_list(store, user) for user in users] == [compute_live_list(films, user) for user in users]
    assert {(row.item_id, row.support) for row in films.similar("sequel")} == {("1", 4), ("2", 1), ("prequel", 3)}
    assert {row.item_id for row in films.recommend(items=["sequel"]) if row.source == "neighbours"} == {
        "1",
        "2",
        "prequel",
    }
    assert films.recommend(items=[1], among=["sequel"])[0][3:] == ("neighbours", "1")
    assert store.execute("SELECT count(*) FROM recdb.weights GROUP BY from_item_id, item_id HAVING count(*) > 1") == []
    assert read_stored_list(store, 42) == unchanged_list
    assert films.recommend(42, 200)[:20] == films.recommend(42, 20)
    assert 1 <= films.predict("a", "prequel") <= 5


def test_accumulated_changes_trigger_build_with_same_options(films):
    films.build(neighbours=7)
    batches = (
        pd.DataFrame({"user": [f"{batch}-{n}" for n in range(200)], "item": 1, "rating": 4}) for batch in range(3)
    )
    refreshes = [films.ingest(batch).refresh for batch in batches]  # The third exceeds 5% of the 10,427 ratings.
    assert [refresh.action for refresh in refreshes] == ["refresh", "refresh", "build"]
    assert refreshes[-1].build.settings["neighbours"] == 7


def test_ingest_reports_stored_rows_when_refresh_fails(db, store):
    db.ingest(pd.DataFrame({"user": ["u", "u"], "item": ["a", "b"]}))
    db.build(min_user_ratings=2)
    db.forget(user="u")
    with pytest.raises(recdb.InputError, match=r"stored.*min.user.ratings"):
        db.ingest(pd.DataFrame({"user": ["v"], "item": ["a"]}))
    assert len(store.read_relation("ratings")) == 1
