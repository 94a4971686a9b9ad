"""Plain SQL on the writable views behaves identically on both databases."""

from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.conftest import only_sqlite

INSERT_RATING = "INSERT INTO recdb.ratings (user_id, item_id, rating) VALUES "
INSERT_DATED_RATING = "INSERT INTO recdb.ratings VALUES "


@pytest.fixture(autouse=True)
def migrated_schema(db):
    db.migrate()


def read_ratings(store):
    return [row[:3] for row in store.read_relation("ratings")]


def read_timestamp(store):
    [(value,)] = store.execute("SELECT rated_at FROM recdb.ratings")
    return datetime.fromisoformat(value).replace(tzinfo=UTC) if isinstance(value, str) else value


def read_items(store):
    return [row[:3] for row in store.read_relation("items")]


def test_insert_upserts_and_creates_ids(db, store):
    store.execute(INSERT_RATING + "('u', '007', 1), ('u', 7, 0), (42, '7', NULL), ('u', '007', 2)")
    store.execute(INSERT_RATING + "('42', '7', '4.5'), ('u', '007', NULL)")
    assert read_ratings(store) == [("42", "7", 4.5), ("u", "007", 2), ("u", "7", 0)]
    assert store.read_relation("users") == [("42",), ("u",)]
    assert read_items(store) == [("007", None, True), ("7", None, True)]
    assert db.status().pending_users == 2


def test_update_and_delete_queue_affected_users(db, store):
    store.execute(INSERT_RATING + "('a', 'i', 1), ('a', 'j', 2), ('b', 'i', 3), ('c', 'i', 4), ('d', 'i', 5)")
    for statement, user_count in (
        ("UPDATE recdb.ratings SET rating = rating + 1 WHERE user_id = 'a'", 1),
        ("UPDATE recdb.ratings SET rating = NULL WHERE user_id = 'b'", 1),
        ("UPDATE recdb.ratings SET user_id = 'd' WHERE user_id = 'c'", 2),
        ("UPDATE recdb.ratings SET item_id = 'k' WHERE item_id = 'j'", 1),
        ("DELETE FROM recdb.ratings WHERE user_id = 'a' AND item_id = 'i'", 1),
    ):
        db.refresh()
        store.execute(statement)
        assert db.status().pending_users == user_count, statement
    assert read_ratings(store) == [("a", "k", 3), ("b", "i", None), ("d", "i", 4)]


@only_sqlite
@pytest.mark.parametrize("clause", ["INSERT OR REPLACE", "REPLACE", "INSERT OR IGNORE"])
def test_sqlite_conflict_clauses_preserve_rows(store, clause):
    store.execute(INSERT_RATING + "('u', 'i', 1), ('u', 'j', 2)")
    store.execute(f"{clause} INTO recdb.ratings (user_id, item_id, rating) VALUES ('u', 'i', 3), (42.0, 'i', 4)")
    store.execute(f"{clause} INTO recdb.items (item_id, title) VALUES ('i', 'I')")
    store.execute(f"{clause} INTO recdb.item_tags VALUES ('i', 't'), ('i', 't')")
    assert read_ratings(store) == [("42", "i", 4), ("u", "i", 3), ("u", "j", 2)]
    assert (read_items(store)[0], store.read_relation("item_tags")) == (("i", "I", True), [("i", "t")])


def test_rollback_discards_ids_and_queued_changes(db, store):
    with closing(store.connect()) as app:
        for statement in (
            "BEGIN",
            INSERT_RATING + "('u', 'i', 5)",
            "INSERT INTO recdb.item_tags VALUES ('j', 't')",
            "ROLLBACK",
        ):
            app.execute(statement)
    status = db.status()
    assert (status.users, status.items, status.ratings, status.pending_changes) == (0, 0, 0, 0)


def test_invalid_value_aborts_the_statement(store):
    store.execute(INSERT_RATING + "('u', 'i', 1)")
    ids = "NULL", "''", "' u'", f"'{'é' * 501}'"
    times = "'yesterday-ish'", "'2024-02-31'", "'2024-13-01'", "'0000-01-01'", "'infinity'", "''"
    rows = [f"({value}, 'i', 1, NULL)" for value in ids] + [f"('u', {value}, 1, NULL)" for value in ids]
    rows += [f"('u', 'i', {value}, NULL)" for value in ("'five'", "'NaN'", "'Infinity'", "1e16", "''", "'4 stars'")]
    rows += [f"('u', 'i', 1, {value})" for value in times]
    statements = [f"{INSERT_DATED_RATING} ('good', 'good', 1, NULL), {row}" for row in rows] + [
        "UPDATE recdb.ratings SET rating = 1e300",
        "UPDATE recdb.ratings SET user_id = NULL",
        "INSERT INTO recdb.items (item_id) VALUES ('')",
        "INSERT INTO recdb.items (item_id, title, available) VALUES ('j', 'J', 'maybe')",
        "UPDATE recdb.items SET available = NULL",
        "UPDATE recdb.items SET item_id = 'j'",
        "INSERT INTO recdb.item_tags VALUES ('j', '')",
        "INSERT INTO recdb.item_tags VALUES ('j', NULL)",
    ]
    before = [store.read_relation(view) for view in ("users", "items", "item_tags", "ratings")]
    for statement in statements:
        with pytest.raises(store.error):
            store.execute(statement)
            pytest.fail(statement)
    assert [store.read_relation(view) for view in ("users", "items", "item_tags", "ratings")] == before


def test_other_relations_are_read_only(store):
    for view in ("builds", "neighbours", "recommendations", "weights", "popular", "likings"):
        with pytest.raises(store.error, match="view"):
            store.execute(f"DELETE FROM recdb.{view}")


def test_timestamps_keep_microsecond_precision(store):
    for text in (
        "2024-05-01 12:00:00+00:00",
        "2024-05-01T12:00:00Z",
        "2024-05-01T23:30:00.5-02:00",
        "2024-05-01 12:00:00.12345+00:00",
        "2024-05-01 12:00:00.999999+05:30",
        "1969-12-31 23:59:59.000001Z",
    ):
        store.execute(f"{INSERT_DATED_RATING} ('u', 'i', 1, '{text}')")
        store.execute("UPDATE recdb.ratings SET rating = 2")
        assert read_timestamp(store) == datetime.fromisoformat(text)


def test_timestamp_defaults_to_now_and_is_nullable(store):
    store.execute(f"{INSERT_DATED_RATING} ('u', 'i', 1, '2999-01-01')")
    store.execute(INSERT_RATING + "('u', 'i', 2)")
    assert abs(read_timestamp(store) - datetime.now(UTC)) < timedelta(minutes=20)
    store.execute("UPDATE recdb.ratings SET rated_at = NULL")
    assert store.read_relation("ratings") == [("u", "i", 2, None)]


def test_items_support_upsert_and_update(store):
    store.execute("INSERT INTO recdb.items (item_id, title, available) VALUES ('i', 'One', false), (2, 'Two', NULL)")
    store.execute("INSERT INTO recdb.items (item_id, title) VALUES ('i', 'Uno'), ('2', NULL)")
    assert read_items(store) == [("2", "Two", True), ("i", "Uno", False)]
    store.execute("UPDATE recdb.items SET title = NULL, available = NOT available")
    assert read_items(store) == [("2", None, False), ("i", None, True)]


def test_item_tags_support_insert_update_and_delete(store):
    store.execute("INSERT INTO recdb.item_tags VALUES ('i', 'a'), ('i', 'a'), ('i', 'b'), ('j', 'b'), ('j', 'c')")
    store.execute("UPDATE recdb.item_tags SET tag = 'a' WHERE tag = 'b'")
    store.execute("DELETE FROM recdb.item_tags WHERE tag = 'c'")
    assert store.read_relation("item_tags") == [("i", "a"), ("j", "a")]


def test_recreated_item_has_no_ratings_or_tags(db, store):
    store.execute(INSERT_RATING + "('u', 'i', 1), ('v', 'i', 2), ('w', 'j', 3)")
    store.execute("INSERT INTO recdb.item_tags VALUES ('i', 't')")
    db.refresh()
    store.execute("DELETE FROM recdb.items WHERE item_id = 'i'")
    store.execute("INSERT INTO recdb.items (item_id) VALUES ('i')")
    assert (read_ratings(store), store.read_relation("tag_rows")) == ([("w", "j", 3)], [])
    assert (db.status().ratings, db.status().pending_users) == (1, 2)
