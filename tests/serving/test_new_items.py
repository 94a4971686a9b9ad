"""Items that have a title or tags, and few or no events."""

import pandas as pd
import pytest

from tests.helpers import compute_live_list, get_ids, read_stored_list

TITLE, STAR_WARS = "Star Wars: Episode X", {"1", "2", "3", "4", "5"}


@pytest.mark.parametrize("job", ["refresh", "build"])
def test_described_item_gets_content_neighbours_until_users_arrive(films, store, job):
    store.execute("INSERT INTO recdb.items (item_id, title) VALUES ('new', ?)", TITLE)
    getattr(films, job)()
    neighbours = films.similar("new", 3)
    assert set(get_ids(neighbours)) < STAR_WARS
    query = "SELECT neighbour_id, support, source FROM recdb.neighbours WHERE item_id = 'new' ORDER BY rank LIMIT 3"
    assert store.execute(query) == [(row.item_id, 0, row.source) for row in neighbours]
    assert {row.source for row in neighbours} == {"content"}
    assert films.recommend(items=[1], among=["new"])[0][3:] == ("neighbours", "1")

    for user in "abc":
        for item in ("new", 60, 1):
            films.rate(user, item, 5)
        assert films.refresh().new_items == 1
        assert read_stored_list(store, user) == compute_live_list(films, user)
    assert {(row.item_id, row.source) for row in films.similar("new")} == {("1", "behaviour"), ("60", "behaviour")}


@pytest.mark.parametrize("job", ["refresh", "build"])
def test_described_item_in_a_basket_leads_the_list(films, store, job):
    store.execute("INSERT INTO recdb.items (item_id, title) VALUES ('new', ?)", TITLE)
    getattr(films, job)()
    assert films.recommend(items=["new"])[0].item_id in STAR_WARS


def test_each_way_of_describing_an_item_reaches_the_refresh(films, store):
    def count_neighbours():
        films.refresh()
        return len(films.similar("new"))

    store.execute("INSERT INTO recdb.item_tags VALUES ('new', 'Comedy')")
    assert count_neighbours() == 10
    store.execute("DELETE FROM recdb.item_tags WHERE item_id = 'new'")
    assert count_neighbours() == 0
    films.ingest_items(pd.DataFrame({"id": ["new"], "tags": ["Comedy"]}), refresh=False)
    assert count_neighbours() == 10
    store.execute("UPDATE recdb.items SET title = ? WHERE item_id = 'new'", TITLE)
    films.refresh()
    assert films.similar("new")[0].item_id in STAR_WARS


def test_many_changed_texts_rebuild_ridge_but_not_a_classic_method(films):
    def rename_items(prefix):
        return films.ingest_items(pd.DataFrame({"id": range(1, 30), "title": [f"{prefix} {n}" for n in range(29)]}))

    assert rename_items("First").refresh.action == "build"
    films.build(method="cosine")
    assert rename_items("Second").refresh.action == "refresh"
