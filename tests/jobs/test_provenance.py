"""An ingest never undoes what the application wrote, forgot or merged."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

import recdb

LOG = pd.DataFrame(
    [
        ("a", "x", "view", "2024-01-01 10:00:00.5", None),
        ("a", "x", "Order Completed", "2024-01-02 00:00:00.0", "=o1"),
        ("a", "y", "Order Completed", "2024-01-02 00:00:00.0", "=o1"),
        ("b", "x", "view", "2024-01-03 00:00:00.0", None),
        ("b", "x", "view", "2024-01-04 00:00:00.0", None),
        ("b", "y", "dislike", None, None),
        ("b", "z", None, "2024-01-05 00:00:00.0", "é" * 300),
    ],
    columns=["user_id", "item_id", "event_type", "occurred_at", "order_id"],
)


def read_events(store):
    return sorted(store.execute("SELECT * FROM recdb.events"), key=str)


def read_ratings(store):
    return [row[:3] for row in store.read_relation("ratings")]


def create_rating(rating, **columns):
    return pd.DataFrame([{"user": "a", "item": "x", "rating": rating, **columns}])


def test_summary_counts_each_type_and_a_second_load_changes_nothing(db, store):
    summary = db.ingest(pd.concat([LOG, LOG[:1]]))
    assert (summary.new, summary.repeated) == (7, 1)
    assert summary.event_types == {
        "view": {"count": 4, "role": "interest"},
        "Order Completed": {"count": 2, "role": "conversion"},
        "dislike": {"count": 1, "role": "negative"},
    }
    before, summary = read_events(store), db.ingest(LOG, sync=True)
    assert (summary.unchanged, summary.removed, summary.refresh.action, read_events(store)) == (7, 0, "none", before)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_exported_events_ingest_back_unchanged(db, store, tmp_path, suffix):
    db.ingest(LOG, refresh=False)
    db.rate("-5", "'@x", 1 / 3)
    path = tmp_path / f"events.{suffix}"
    assert db.export("events", path) == 8
    assert db.ingest(path, refresh=False).unchanged == 8
    with recdb.connect(tmp_path / "copy.db") as copy:
        copy.ingest(path, refresh=False)
        copy.export("events", copy_path := tmp_path / "copy.parquet")
    db.export("events", original_path := tmp_path / "original.parquet")
    original, copied = (sorted(map(str, pd.read_parquet(one).to_dict("records"))) for one in (original_path, copy_path))
    assert copied == original


AMBIGUOUS_IDS = ["NULL", "\\N", "(not set)", "#N/A", '="007"', "'=x", "-1", 'a, "b"', "a::b", "a\nb", "Total"]
NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)
STORED_CONTENTS = {  # (user, item, event type, order, rating)
    "empty": [],
    "sentinel ratings": [("u", str(rating), None, None, rating) for rating in (1, 2, 3, 4, 5, -1, 99)],
    "reversal types": [("u", "x", name, "o", None) for name in ("purchase", "refund", "cancelled")],
    "null markers": [(text, text, text, text, None) for text in AMBIGUOUS_IDS],
    "only a totals label": [("Total", "x", None, None, None)],
    "floats": [(text, text, text, text, None) for text in ("7.0", "7", "1e+05")],
    "dates": [(text, text, text, text, None) for text in ("2024-01-01", "2024-01-02")],
}


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("content", STORED_CONTENTS)
def test_exported_values_are_not_reinterpreted(db, tmp_path, content, suffix):
    db.migrate()
    for user, item, event_type, order, rating in STORED_CONTENTS[content]:
        if rating is None:
            db.record_event(user, item, event_type, at=NOON, order=order)
        else:
            db.rate(user, item, rating)
    db.export("events", path := tmp_path / f"events.{suffix}")
    with recdb.connect(tmp_path / "copy.db") as copy:
        assert copy.ingest(path, refresh=False).new == len(STORED_CONTENTS[content])
        copy.export("events", copy_path := tmp_path / "copy.csv")
    db.export("events", original_path := tmp_path / "original.csv")
    assert sorted(copy_path.read_text().splitlines()) == sorted(original_path.read_text().splitlines())


def test_sync_of_one_type_leaves_the_others(db, store):
    db.ingest(LOG, refresh=False)
    db.ingest(create_rating(5), refresh=False)
    views = LOG[LOG.event_type == "view"].drop(columns=["event_type", "order_id"])
    assert db.ingest(views[:2], default_event_type="view", sync=True, refresh=False).removed == 1
    assert len(read_events(store)) == 7


def test_sync_of_purchases_leaves_ratings(db, store):
    db.ingest(create_rating(5), refresh=False)
    assert db.ingest(pd.DataFrame({"user": ["b"], "item": ["y"]}), sync=True, refresh=False).removed == 0
    assert read_ratings(store) == [("a", "x", 5), ("b", "y", None)]


def test_source_without_times_keeps_the_stored_times(db, store):
    db.ingest(LOG, refresh=False)
    before, summary = read_events(store), db.ingest(LOG.drop(columns="occurred_at"), sync=True, refresh=False)
    assert (summary.new, summary.removed, read_events(store)) == (0, 0, before)


def test_sync_removes_application_writes_only_on_request(db, store):
    db.rate("app", "x", 5, at=datetime(2024, 1, 1))
    store.execute("INSERT INTO recdb.ratings VALUES ('sql', 'x', 5, '2024-01-01')")
    assert db.ingest(create_rating(4), sync=True, refresh=False).removed == 0
    with pytest.raises(recdb.InputError, match="sync"):
        db.ingest(create_rating(4), remove_app_writes=True)
    assert db.ingest(create_rating(4), sync=True, force=True, remove_app_writes=True, refresh=False).removed == 2
    assert read_ratings(store) == [("a", "x", 4)]


def test_application_write_that_a_source_confirms_becomes_the_sources(db):
    db.record_event("a", "x", "Order Completed", at=datetime(2024, 1, 2), order="=o1")
    assert db.ingest(LOG, refresh=False).unchanged == 1
    assert db.ingest(LOG.drop(index=1), sync=True, refresh=False).removed == 1


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("time", [None, "2024-01-01", "2100-01-01", "ahead"])
def test_reloading_a_source_keeps_later_edits(db, store, time, sync):
    time = (datetime.now(UTC) + timedelta(hours=9)).isoformat() if time == "ahead" else time
    source = create_rating(4, **({"time": time} if time else {}))
    for edit, expected in (
        (lambda: db.rate("a", "x", 1), 1),
        (lambda: store.execute("UPDATE recdb.ratings SET rating = 2"), 2),
        (lambda: store.execute("UPDATE recdb.ratings SET rating = NULL"), None),
    ):
        db.ingest(source, refresh=False)
        edit()
        assert db.ingest(source, sync=sync, refresh=False).unchanged == 1
        assert read_ratings(store) == [("a", "x", expected)]
        store.execute("DELETE FROM recdb.ratings")


def test_later_source_rating_replaces_the_applications(db, store):
    db.rate("a", "x", 1, at=datetime(2024, 1, 1))
    assert db.ingest(create_rating(4, time="2024-01-02"), refresh=False).changed == 1
    assert read_ratings(store) == [("a", "x", 4)]


def test_future_time_neither_blocks_nor_reverts_a_correction(db, store):
    wrong, corrected = create_rating(5, time="2100-01-01"), create_rating(1, time="2024-01-01")
    for source, expected in ((wrong, 5), (corrected, 1), (wrong, 1), (pd.concat([corrected, wrong]), 1)):
        db.ingest(source, refresh=False)
        assert read_ratings(store) == [("a", "x", expected)]


@pytest.mark.parametrize("by_sql", [False, True])
def test_forgotten_user_stays_forgotten(db, store, by_sql):
    source = LOG.replace({"user_id": {"b": "secret@example.com"}})
    db.ingest(source)
    if by_sql:
        store.execute("DELETE FROM recdb.users WHERE user_id = 'secret@example.com'")
    else:
        db.forget(user="secret@example.com")
    for dry_run in (True, False):
        assert db.ingest(source, dry_run=dry_run).skipped == {"forgotten user": 4}
    assert store.read_relation("users") == [("a",)]
    assert "secret" not in str(store.execute("SELECT * FROM recdb.tombstones"))
    later = source[3:4].assign(occurred_at=(datetime.now(UTC) + timedelta(seconds=1)).isoformat())
    assert db.ingest(later).new == 1
    assert db.ingest(source, restore_forgotten=True).new == 4
    assert db.ingest(source).skipped == {}


def test_user_forgotten_during_an_ingest_stays_forgotten(db, store):
    db.ingest(LOG, refresh=False)

    def forget_before_merge(stage, _fraction):
        if stage == "Waiting for other writers":
            db.forget(user="b")

    with recdb.connect(store.address, progress=forget_before_merge) as ingesting:
        assert ingesting.ingest(LOG, refresh=False).skipped == {"forgotten user": 4}
    assert store.read_relation("users") == [("a",)]


def test_refresh_removes_a_forgotten_history_from_the_neighbours(films, store):
    films.ingest(pd.DataFrame({"user": "secret", "item": ["rare 1", "rare 2", "1"], "rating": 5}))
    films.build()
    assert films.similar("rare 1")
    store.execute("DELETE FROM recdb.users WHERE user_id = 'secret'")
    films.refresh()
    assert films.similar("rare 1") == store.execute("SELECT * FROM recdb.weights WHERE from_item_id = 'rare 2'") == []


def test_reloaded_events_of_a_merged_user_go_to_the_account(db, store):
    db.ingest(LOG[:-1], refresh=False)
    db.merge_users("b", "first account")
    db.merge_users("first account", "a")
    summary = db.ingest(LOG, sync=True, refresh=False)
    assert (summary.new, summary.removed, store.read_relation("users")) == (1, 0, [("a",)])
    db.forget(user="a")
    assert db.ingest(LOG, refresh=False).skipped == {"forgotten user": 7}
