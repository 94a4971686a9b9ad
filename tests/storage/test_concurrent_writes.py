"""On Postgres, concurrent transactions get a plain table's result or a serialization failure, and no deadlock."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pandas as pd
import psycopg
import pytest

from tests.conftest import Store
from tests.jobs.safety.processes import wait_until
from tests.jobs.safety.scenarios import OLD_RATINGS, has_lock_waiter

INSERT_EVENT = "INSERT INTO recdb.events (user_id, item_id, event_type) VALUES (%s, %s, %s)"


@pytest.fixture
def store(postgres_url):
    return Store(postgres_url)


@pytest.fixture
def connections(db, store):
    db.migrate()
    with closing(store.connect()) as first, closing(store.connect()) as second:
        yield first, second


def test_increments_with_retries_add_up(db, store):
    def increment_rating(count):
        with closing(store.connect()) as connection:
            while count:
                with suppress(psycopg.errors.SerializationFailure):
                    count -= connection.execute("UPDATE recdb.ratings SET rating = rating + 1").rowcount

    db.rate("u", "i", 0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_rating, [50] * 4))
    assert store.execute("SELECT rating FROM recdb.ratings") == [(200,)]


@pytest.mark.parametrize(
    "first_statement", ["UPDATE recdb.ratings SET rating = 5", "INSERT INTO recdb.ratings VALUES ('u', 'i', 5)"]
)
@pytest.mark.parametrize(
    "second_statement",
    ["DELETE FROM recdb.ratings WHERE rating < 2", "UPDATE recdb.ratings SET rated_at = '2020-06-01'"],
)
def test_statement_that_read_a_changed_rating_fails(db, store, connections, first_statement, second_statement):
    db.rate("u", "i", 1)
    first, second = connections
    first.execute(f"BEGIN; {first_statement}")
    with ThreadPoolExecutor() as pool:
        future = pool.submit(second.execute, second_statement)
        wait_until(lambda: has_lock_waiter(store))
        first.execute("COMMIT")
        assert isinstance(future.exception(), psycopg.errors.SerializationFailure)
    assert store.execute("SELECT rating FROM recdb.ratings") == [(5,)]


def test_transactions_that_create_the_same_ids_in_opposite_orders_both_commit(db, store, connections):
    rows = [("u1", "i1", "view"), ("u2", "i2", "purchase")]
    for connection, step in zip(connections, (1, -1), strict=True):
        connection.execute("BEGIN; SET LOCAL lock_timeout = '5s'")
        for row in rows[::step]:
            connection.execute(INSERT_EVENT, row)
        assert len(connection.execute("SELECT * FROM recdb.events").fetchall()) == 2
    connections[1].execute("INSERT INTO recdb.items VALUES ('i1', 'Title', false, 'group')")
    connections[1].execute("INSERT INTO recdb.item_tags VALUES ('i1', 'tag')")
    connections[1].execute("INSERT INTO recdb.ratings VALUES ('u1', 'i2', 4)")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda connection: connection.execute("COMMIT"), connections))
    assert sorted(
        store.execute("SELECT user_id, item_id, event_type FROM recdb.events WHERE event_type <> ''")
    ) == sorted(2 * rows)
    assert store.read_relation("items") == [("i1", "Title", False, "group"), ("i2", None, True, None)]
    assert (store.read_relation("users"), store.read_relation("item_tags")) == ([("u1",), ("u2",)], [("i1", "tag")])
    assert (len(store.read_relation("event_types")), db.status().ratings, db.status().pending_users) == (2, 3, 2)


def test_many_checkouts_of_new_items_all_commit(db, store):
    def check_out(customer):
        with closing(store.connect()) as connection:
            for order in range(15):
                with connection.transaction():
                    for line in range(4):
                        connection.execute(
                            INSERT_EVENT, (customer, f"{order}-{(line * (1 + 2 * customer)) % 4}", "buy")
                        )

    db.migrate()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_out, range(4)))
    assert (db.status().items, len(store.read_relation("ratings"))) == (60, 240)


def test_creating_an_id_that_a_snapshot_cannot_see_is_a_serialization_failure(db, connections):
    connections[0].execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    connections[0].execute(INSERT_EVENT, ("u", "i", None))
    db.rate("u", "i")
    with pytest.raises(psycopg.errors.SerializationFailure):
        connections[0].execute("COMMIT")


def test_concurrent_first_ratings_give_one_row(db, store, connections):
    db.rate("u", "i")
    for connection, rating in zip(connections, (5, 2), strict=True):
        connection.execute(f"BEGIN; INSERT INTO recdb.ratings VALUES ('u', 'i', {rating})")
    for connection in connections:
        connection.execute("COMMIT")
    assert store.execute("SELECT rating FROM recdb.ratings") == [(2,)]


@pytest.mark.parametrize("deletion", ["items WHERE item_id = 'i1'", "users WHERE user_id = 'u1'"])
def test_deletion_under_repeatable_read_leaves_no_orphan(db, store, connections, tmp_path, deletion):
    db.ingest(OLD_RATINGS)
    connections[0].execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM recdb.items")
    db.record_event("u1", "i1", "purchase")
    connections[0].execute(f"DELETE FROM recdb.{deletion}; COMMIT")
    for relation in ("events", "ratings"):
        db.export(relation, tmp_path / "export.parquet")
        assert (
            len(pd.read_parquet(tmp_path / "export.parquet"))
            == len(store.read_relation(relation))
            == db.status().ratings
        )
    db.refresh()
    assert store.execute("SELECT count(*) FROM recdb.event_rows") == [(db.status().ratings,)]


def test_writes_follow_a_renamed_schema(db, store):
    db.rate("u", "i", 1)
    store.execute("ALTER SCHEMA recdb RENAME TO renamed")
    db.close()
    db.migrate()
    store.execute("INSERT INTO renamed.events (user_id, item_id, event_type) VALUES ('v', 'j', 'view')")
    store.execute("UPDATE renamed.ratings SET rating = 2; DELETE FROM renamed.items WHERE item_id = 'i'")
    assert store.execute("SELECT user_id, rating FROM renamed.ratings") == [("v", 2)]
    assert store.read_relation("ratings") == []
