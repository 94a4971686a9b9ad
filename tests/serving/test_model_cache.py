"""A long-lived process caches weights and ids, and must return the same results as a new process."""

import sqlite3
from contextlib import closing

import pytest

import recdb
from recdb.serving import model_cache, scorer
from recdb.serving.request import ListRequest
from tests.conftest import only_sqlite

BASKETS = [["1", "19"], ["2", "sequel"], ["19", "19", "40", "103"], []]


def recommend_for_baskets(db):
    return [db.recommend(items=basket, **options) for basket in BASKETS for options in ({}, {"exclude": ["3"]})]


def recommend_from_cache(db, basket):
    """Return the result of the cached path alone, or None for a cache miss."""
    return scorer.recommend_from_cache(db._backend, db._recommender.cache.latest, ListRequest(10, basket=basket))


def test_cached_results_follow_every_kind_of_change(films, store):
    def rate_and_refresh(db, users, items):
        for user in users:
            for item in items:
                db.rate(user, item, 5)
        db.refresh()

    changes = [
        lambda db: store.execute("UPDATE recdb.items SET available = false WHERE item_id IN ('1', '2', '4', '5')"),
        lambda db: store.execute("UPDATE recdb.items SET available = true, title = 'Renamed'"),
        lambda db: rate_and_refresh(db, "abcdefgh", ["1", "sequel"]),
        lambda db: rate_and_refresh(db, "ijklmnop", ["2", "a prequel", "sequel"]),
        lambda db: db.forget(item="19"),
        lambda db: rate_and_refresh(db, "qrstuvwx", ["19", "103"]),
        lambda db: db.build(method="cosine"),
    ]
    for change in changes:
        before = recommend_for_baskets(films)
        assert recommend_for_baskets(films) == before
        with recdb.connect(store.address) as other_db:
            change(other_db)
            expected = recommend_for_baskets(other_db)
        assert expected != before
        expected_lists = list(zip(BASKETS, expected[::2], strict=True))
        # A stale cache may miss, but must not return a stale list.
        for basket, expected_list in expected_lists:
            assert recommend_from_cache(films, basket) in (None, expected_list)
        assert recommend_for_baskets(films) == expected
        # Those calls refilled the cache, so it must now serve every basket of known items, unless it lacks spare
        # candidates to replace unavailable ones.
        if store.execute("SELECT 1 FROM recdb.items WHERE NOT available"):
            continue
        for basket, expected_list in expected_lists:
            if films.titles(basket).keys() == set(basket):
                assert recommend_from_cache(films, basket) == expected_list, basket


@pytest.mark.parametrize("limit", [0, 10**6])
def test_repeated_cache_misses_prefetch_weights_within_the_limit(films, monkeypatch, limit):
    monkeypatch.setattr(model_cache, "_MAX_PREFETCHED_WEIGHTS", limit)
    for item in range(1, 5):
        films.recommend(items=[item])
        assert (recommend_from_cache(films, ["103"]) is not None) == (item == 4 and limit > 0)
    expected = films.recommend(items=["103"], among=range(200))
    assert recommend_from_cache(films, ["103"]) == expected


@only_sqlite
def test_cache_detects_key_reuse_after_a_restore(films, store):
    def add_item(item):
        for user in "abcde":
            films.rate(user, item, 5)
            films.rate(user, "1", 5)
        films.refresh()
        assert films.recommend(items=[item])[0].item_id == "1"

    with closing(sqlite3.connect(store.address)) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        add_item("lost")
        backup.backup(live)
    films.recommend(items=["1"])
    add_item("kept")
    assert films.recommend(items=["lost"]) == films.recommend(items=[])
