"""Availability, seen items and request filters."""

from tests.helpers import compute_live_list, get_ids, read_stored_list, set_availability


def test_availability_applies_to_every_read_path(films, store):
    def check_read_paths():
        python = [films.recommend(42, 20), films.recommend(42, 200), films.recommend("new", 200), films.similar(1, 200)]
        python += [films.recommend(items=[1], n=200), films.recommend(42, among=[item])]
        columns = {
            "recommendations": "item_id",
            "neighbours": "neighbour_id",
            "weights": "item_id",
            "popular": "item_id",
        }
        sql = [store.execute(f"SELECT {column} FROM recdb.{relation}") for relation, column in columns.items()]
        return {item in get_ids(rows) for rows in python + sql}

    item, before = films.recommend(42)[0].item_id, films.recommend(42, 20)
    set_availability(store, [item], available=False)
    assert check_read_paths() == {False}
    assert len(films.recommend(42, 20)) == 20
    films.build()
    assert check_read_paths() == {False}
    assert len(read_stored_list(store, 42)) == 20
    set_availability(store, [item], available=True)
    assert check_read_paths() == {True}
    assert films.recommend(42, 20) == before


def test_list_is_exact_after_items_become_available(films, store):
    films.build(top=3)
    before, unavailable_items = films.recommend(42, 10), get_ids(films.recommend(42, 30))
    set_availability(store, unavailable_items, available=False)
    films.build()
    assert len(read_stored_list(store, 42)) == 3
    assert read_stored_list(store, 42) == compute_live_list(films, 42, 3)
    set_availability(store, unavailable_items[5:], available=True)
    assert films.recommend(42, 3) == before[5:8]


def test_because_item_is_null_when_unavailable(films, store):
    because_item = films.recommend(42)[0].because_item_id
    set_availability(store, [because_item], available=False)
    assert read_stored_list(store, 42) == compute_live_list(films, 42)
    assert films.recommend(42)[0][3:] == ("neighbours", None)


def test_filters_apply_before_truncation(films, store):
    full_list = films.recommend(42, 200)
    tagged = set(get_ids(store.execute("SELECT item_id FROM recdb.item_tags WHERE tag IN ('Romance', 'Animation')")))
    last_items = get_ids(full_list[-4:])
    assert (
        films.recommend(42, 8, tags=["Romance", "Animation"]) == [row for row in full_list if row.item_id in tagged][:8]
    )
    assert films.recommend(42, among=[*last_items, "nothing"]) == full_list[-4:]
    assert films.recommend(42, exclude=get_ids(full_list[:30])) == full_list[30:40]
    assert films.recommend(42, among=[]) == films.recommend(42, tags=["No such tag"]) == []
    assert len(films.recommend(42, 200, include_seen=True)) == 120


def test_unrated_item_ranks_last(films, store):
    films.build(method="cosine")
    store.execute("INSERT INTO recdb.item_tags VALUES ('fresh', 'New')")
    assert get_ids(films.recommend(42, tags="New")) == get_ids(films.recommend(42, 200)[-1:]) == ["fresh"]


def test_include_seen_keeps_seen_items_in_stored_lists(films, store):
    seen = set(get_ids(store.execute("SELECT item_id FROM recdb.ratings WHERE user_id = '42'")))
    films.build(include_seen=True)
    assert seen & set(get_ids(read_stored_list(store, 42)))
    assert get_ids(films.recommend(42, 20)) == get_ids(read_stored_list(store, 42))
    assert not seen & set(get_ids(films.recommend(42, include_seen=False)))
    assert not {"1", "2"} & set(get_ids(films.recommend(items=[1, 2])))
