"""Merging of ingested rows into one row for each user and item."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

import recdb
from recdb.jobs import merge_events
from tests.conftest import SEEDS


def create_frame(*rows):
    """Return a DataFrame from (user, item, rating, day of January 2024) tuples."""
    table = pd.DataFrame(rows, columns=["user_id", "item_id", "rating", "rated_at"])
    days = [day and f"2024-01-{day:02}" for _, _, _, day in rows]
    return table.assign(rating=table.rating.astype(float), rated_at=pd.to_datetime(days, utc=True))


def read_ratings(store):
    return [(*row[:3], row[3] and pd.to_datetime(row[3], utc=True).day) for row in store.read_relation("ratings")]


def get_counts(summary):
    return summary.new, summary.changed, summary.unchanged, summary.repeated, summary.removed


@pytest.mark.parametrize("single_source", [True, False])
def test_merge_rules_apply_within_and_across_sources(db, store, single_source):
    cases = {
        "latest time wins": ((5, 9), (1, 2), (5, 9)),
        "later row breaks a tie": ((5, 9), (1, 9), (1, 9)),
        "later row wins undated": ((5, None), (1, None), (1, None)),
        "undated stores NULL": ((5, 9), (1, None), (1, None)),
        "an event keeps the rating": ((5, 2), (None, 9), (5, 9)),
        "an older rating joins an event": ((None, 9), (4, 2), (4, 9)),
        "a bare event adds nothing": ((5, 2), (None, None), (5, 2)),
        "zero is a rating": ((5, 2), (0, 3), (0, 3)),
    }
    first, second, expected = ([("u", name, *case[index]) for name, case in cases.items()] for index in range(3))
    for rows in [first + second] if single_source else [first, second]:
        db.ingest(create_frame(*rows), refresh=False)
    assert read_ratings(store) == sorted(expected)


def test_ingest_is_idempotent(films, store):
    before = store.read_relation("ratings"), store.read_model(), store.read_relation("builds")
    repeated, items = films.ingest(SEEDS / "ratings.csv"), films.ingest_items(SEEDS / "films.csv")
    assert (get_counts(repeated), get_counts(items), repeated.refresh.action) == (
        (0, 0, repeated.rows, 0, 0),
        (0, 0, 120, 0, 0),
        "none",
    )
    assert (store.read_relation("ratings"), store.read_model(), store.read_relation("builds")) == before


def test_batched_merge_equals_naive_merge(db, store, monkeypatch):
    monkeypatch.setattr(merge_events, "_ROWS_PER_BATCH", 50)
    monkeypatch.setattr(merge_events, "LARGE_FIRST_LOAD", 50)
    rng, expected = np.random.default_rng(0), {}
    for _ in range(3):
        values = rng.choice([-0.1, 0, 1 / 3, 3.7, 1e12], 600).tolist()
        rows = [(f"u{rng.integers(40)}", f"i{rng.integers(30)}", value, int(rng.integers(1, 5))) for value in values]
        before = dict(expected)
        for user, item, rating, day in rows:
            if day >= expected.get((user, item), (0, 0))[1]:
                expected[user, item] = rating, day
        summary = db.ingest(create_frame(*rows), refresh=False)
        assert read_ratings(store) == sorted((*pair, *values) for pair, values in expected.items())
        assert (summary.new, summary.changed) == (
            len(expected) - len(before),
            sum(expected[pair] != before[pair] for pair in before),
        )
        assert sum(get_counts(summary)) == 600
        assert get_counts(db.ingest(create_frame(*rows), refresh=False))[:2] == (0, 0)


def test_ids_are_exact_text(db, store):
    names = ["007", "7", "NA", "null", "a'b", 'a"b', "50%", "?", "é", "x\\y", "a,b", "{a}", "18446744073709551617"]
    db.ingest(
        pd.DataFrame([(user, item) for user in names for item in names if user != item], columns=["user", "item"])
    )
    assert [row[0] for row in store.read_relation("users")] == sorted(names)
    for name in names:
        assert db.recommend(name)[0].item_id == db.recommend(items=set(names) - {name})[0].item_id == name


def test_invalid_row_aborts_the_ingest(films, store, tmp_path):
    (tmp_path / "bad.csv").write_text("user,item,rating\nnew,1,5\nnew,2,great\n")
    with pytest.raises(recdb.InputError, match="great"):
        films.ingest(tmp_path / "bad.csv")
    assert store.execute("SELECT * FROM recdb.users WHERE user_id = 'new'") == []
    assert films.ingest(tmp_path / "bad.csv", skip_invalid=True).new == 1


def test_dry_run_reports_the_same_counts_and_stores_nothing(db, store):
    rows = [("u", "a", 1, 1), ("u", "b", 1, 1), ("v", "a", 1, 1)]
    assert get_counts(db.ingest(create_frame(*rows), dry_run=True)) == (3, 0, 0, 0, 0)
    with pytest.raises(recdb.NotBuiltError):
        db.status()
    db.ingest(create_frame(*rows))
    later = create_frame(
        rows[0], ("u", "b", 2, 2), ("u", "c", 1, 1), ("u", "d", 1, 1), ("w", "c", 1, 1), ("w", "c", 2, 1)
    )
    assert get_counts(db.ingest(later, sync=True, dry_run=True)) == (3, 1, 1, 1, 1)
    assert (read_ratings(store), len(store.read_relation("users"))) == (rows, 2)
    assert get_counts(db.ingest(later, sync=True)) == (3, 1, 1, 1, 1)


def test_sync_makes_the_store_equal_the_source(db, store):
    db.ingest(create_frame(("u", "a", 5, 9), ("u", "b", 5, 9), ("u", "c", 5, 9), ("v", "a", 5, 9)))
    source = [("u", "a", 1, 2), ("u", "c", 5, 9), ("w", "a", 3, None)]
    assert db.ingest(create_frame(*source), sync=True).removed == 2
    assert read_ratings(store) == source


def test_sync_requires_force_to_remove_more_than_half(films, store):
    single_row, before = create_frame(("1", "1", 5, 1)), store.read_relation("ratings")
    for source in (single_row, single_row[:0]):
        with pytest.raises(recdb.InputError, match="force"):
            films.ingest(source, sync=True)
    assert store.read_relation("ratings") == before
    films.ingest(single_row[:0], sync=True, force=True)
    assert store.read_relation("ratings") == []
    assert [row.source for row in films.recommend(1, 2)] == ["popular"] * 2


def test_sync_with_as_user_keeps_other_users(db, store):
    db.ingest(create_frame(("me", "a", 5, None), ("me", "b", 5, None), ("you", "b", 5, None)))
    db.ingest(pd.DataFrame({"item": ["a"], "rating": [4]}), as_user="me", sync=True)
    assert read_ratings(store) == [("me", "a", 4, None), ("you", "b", 5, None)]


def test_absent_item_column_keeps_stored_values(db, store):
    db.ingest_items(
        pd.DataFrame({"id": ["a", "b"], "title": ["A", "B"], "tags": ["x|y", "y"], "available": [True, False]})
    )
    assert get_counts(db.ingest_items(pd.DataFrame({"id": ["a", "b", "c"], "tags": ["z", "y", ""]}))) == (1, 1, 1, 0, 0)
    assert [row[:3] for row in store.read_relation("items")] == [("a", "A", True), ("b", "B", False), ("c", None, True)]
    assert store.read_relation("item_tags") == [("a", "z"), ("b", "y")]


@pytest.mark.parametrize(("cell", "sync", "expected"), [("", False, [("a", "x")]), ("[]", False, []), ("", True, [])])
def test_blank_cell_removes_tags_only_in_a_sync(db, store, cell, sync, expected):
    db.ingest_items(pd.DataFrame({"id": ["a"], "tags": ["x"]}))
    db.ingest_items(pd.DataFrame({"id": ["a"], "tags": [cell]}), sync=sync)
    assert store.read_relation("item_tags") == expected


def test_item_sync_restores_only_items_that_it_made_unavailable(db, store):
    def sync_items(names):
        db.ingest_items(pd.DataFrame({"id": list(names), "title": list(names)}), sync=True)
        return "".join(row[0] for row in store.read_relation("items") if row[2])

    sync_items("abcp")
    store.execute("UPDATE recdb.items SET available = false WHERE item_id = 'p'")
    assert (sync_items("abp"), sync_items("abcp")) == ("ab", "abc")
    with pytest.raises(recdb.InputError, match="force"):
        sync_items("a")


def test_event_titles_apply_only_to_untitled_items(db, store):
    db.ingest_items(pd.DataFrame({"id": ["b"], "title": ["Proper"]}))
    db.ingest(pd.DataFrame({"user": list("uvwx"), "sku": list("baaa"), "description": ["Rough", "Typo", "Mug", "Mug"]}))
    assert db.titles("ab") == {}
    assert db.titles(["a", "b"]) == {"a": "Mug", "b": "Proper"}


def test_query_ingest_adds_new_orders(db, store, tmp_path):
    shop = store if store.is_postgres else type(store)(tmp_path / "shop.db")
    orders = "public.orders" if store.is_postgres else "recdb.orders"
    shop.execute(f"CREATE TABLE {orders} (customer_id integer, sku text)")
    source = {"query": "SELECT * FROM orders", "from_": None if store.is_postgres else shop.address}
    for customer in (1, 2):
        shop.execute(f"INSERT INTO {orders} VALUES (?, '007')", customer)
        assert db.ingest(**source).new == 1
    assert read_ratings(store) == [("1", "007", None, None), ("2", "007", None, None)]


@pytest.mark.parametrize("write_order", ["in one file", "latest first", "by rate"])
def test_reorders_count_as_hits_only_with_include_seen(db, write_order):
    early = [(f"u{user}", f"{user % 10}-{item}", None, 1) for user in range(40) for item in range(4)]
    repeated = [(user, item, None, 20) for user, item, _, _ in early[::4]]
    new = [("u0", "1-0", None, 20)]
    for rows in {
        "in one file": [early + repeated + new],
        "latest first": [repeated + new, early],
        "by rate": [early + new],
    }[write_order]:
        db.ingest(create_frame(*rows), refresh=False)
    for user, item, _, _ in repeated if write_order == "by rate" else []:
        db.rate(user, item, at=datetime(2024, 1, 20))
    assert get_counts(db.ingest(create_frame(*early), refresh=False)) == (0, 0, 160, 0, 0)
    with_reorders, without = (db.evaluate(split="time", n=4, include_seen=seen)[0] for seen in (True, False))
    assert (with_reorders.users, with_reorders.hit_rate, without.users) == (40, 1, 1)


@pytest.mark.parametrize("by_rate", [True, False])
def test_later_view_does_not_block_an_earlier_rating_change(db, store, by_rate):
    db.ingest(create_frame(("u", "a", 5, 10)), refresh=False)
    db.rate("u", "a", at=datetime(2024, 1, 20)) if by_rate else db.ingest(
        create_frame(("u", "a", None, 20)), refresh=False
    )
    for rating, day, expected_rating in ((1, 5, 5), (2, 15, 2), (3, 12, 2)):
        db.ingest(create_frame(("u", "a", rating, day)), refresh=False)
        assert read_ratings(store) == [("u", "a", expected_rating, 20)]
