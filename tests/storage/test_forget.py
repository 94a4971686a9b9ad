"""Erasure of users and items."""

import pytest

import recdb
from recdb.settings import METHODS
from tests.helpers import get_ids


def test_forget_user_removes_it_from_every_relation(films, store):
    assert films.forget(user=42) > 0
    for relation in ("users", "ratings", "recommendations"):
        assert store.execute(f"SELECT * FROM recdb.{relation} WHERE user_id = '42'") == []
    assert films.recommend(42) == films.recommend("nobody")
    assert films.refresh().action == "build"
    with pytest.raises(recdb.UnknownIdError):
        films.forget(user=42)


@pytest.mark.parametrize("by_sql", [False, True])
def test_forget_item_removes_it_from_every_relation(films, store, by_sql):
    films.recommend(items=[2])  # Fills the model cache, which the deletion must invalidate.
    store.execute("DELETE FROM recdb.items WHERE item_id = '1'") if by_sql else films.forget(item=1)
    for _ in range(2):
        for relation in ("items", "item_tags", "ratings", "popular", "recommendations", "weights", "neighbours"):
            assert store.execute(f"SELECT * FROM recdb.{relation} WHERE item_id = '1'") == []
        assert "1" not in get_ids(films.similar(2, 200)) + get_ids(films.recommend(items=[2], n=200))
        assert store.execute("SELECT * FROM recdb.recommendations WHERE because_item_id = '1'") == []
        assert len(films.recommend(items=[2], n=200)) == 118
        films.refresh()


def test_provisional_item_keeps_rank_after_its_only_user_is_forgotten(films, store):
    films.rate(42, "new", 5)
    films.refresh()
    source = films.similar("new")[0].item_id
    before = films.recommend(items=[source], n=200)
    films.forget(user=42)
    with recdb.connect(store.address) as new_db:
        assert new_db.recommend(items=[source], among=["new"]) == [row for row in before if row.item_id == "new"]
        assert new_db.recommend(items=[source], n=200) == before


@pytest.mark.parametrize("method", METHODS)
def test_deleting_all_items_gives_an_empty_build(films, store, method):
    films.build(method=method)
    store.execute("DELETE FROM recdb.items")
    assert (films.refresh().action, films.recommend(42), films.recommend(items=[1])) == ("build", [], [])
