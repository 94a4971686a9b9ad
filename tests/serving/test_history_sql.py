"""The SQL macros for a user's scoring inputs, against HistoryEncoder."""

from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from recdb.serving.dataset import create_log
from recdb.storage.sql import render_template
from recdb.storage.tables import events
from recdb.storage.tables.ids import ITEMS, USERS
from tests.conftest import only_sqlite
from tests.helpers import simulate_shop

USER_IDS = ["u1", "u2", "u3", "u4", "long", "mixed", "undated"]


def run_macro(store, query):
    dialect = "postgresql" if store.is_postgres else "sqlite"
    sql = render_template(f'<%namespace file="macros.sql" import="*"/>{query}', dialect)
    with closing(store.connect()) as connection:
        if store.is_postgres:
            connection.execute("SET search_path = recdb")
        return connection.execute(sql).fetchall()


def add_unusual_histories(db, store):
    """These are written after the build, so some events are later than its origin and some items are new."""
    for day in range(45):
        db.record_event("long", f"i{day:03}", "view", at=datetime(2023, 11 + day // 30, 1 + day % 30, tzinfo=UTC))
    for item, event_type in [
        ("i001", "view"),
        ("i001", "dismiss"),
        ("i002", "dismiss"),
        ("i002", "purchase"),
        ("i003", "dismiss"),
        ("i004", "remove_from_cart"),
        ("new", "cart"),
        ("new", "unknown type"),
        ("i008", "free"),
    ]:
        db.record_event("mixed", item, event_type)
    store.execute("UPDATE recdb.event_types SET weight = 0 WHERE event_type = 'free'")
    store.execute("UPDATE recdb.event_types SET weight = 2.5 WHERE event_type = 'cart'")
    for item, rating in (("i005", 0), ("i006", 2.5), ("i007", 4.5)):
        db.rate("mixed", item, rating)
    db.ingest(pd.DataFrame({"user": ["undated", "undated", "u1"], "item": ["i010", "i011", "i012"]}), refresh=False)


@pytest.mark.parametrize(
    ("extra_columns", "options"),
    [
        (["event_type", "timestamp"], {}),
        (["timestamp", "rating"], {"half_life": 20}),
        (["timestamp", "rating"], {"method": "cosine"}),
        (["event_type"], {}),
    ],
    ids=str,
)
def test_sql_inputs_equal_pythons(db, store, extra_columns, options):
    frame = simulate_shop()
    db.ingest(
        frame.assign(rating=np.resize([5, 4, 1, 3, 5], len(frame)))[["user_id", "item_id", *extra_columns]],
        refresh=False,
    )
    db.build(include_seen=True, **options)
    add_unusual_histories(db, store)
    for user_id in USER_IDS:
        with db._backend.open_snapshot() as session:
            [key] = keys = USERS.find_keys(session, [user_id])
            rows = events.read_user_events(session, keys)
            model = db._recommender.cache.load_model(session).add_items(session, rows.items)
            log = create_log(session, rows, keys, model.items)
            item_ids = ITEMS.find_ids(session, rows.items.tolist())
        history, repeats = model.encoder.encode(log, include_seen=True), model.encoder.compute_repeat_scores(log)
        repeat_scores = repeats.to_scipy().toarray()[0, history.likings.indices]
        item_keys = model.items.keys[history.likings.indices]
        expected = np.column_stack(
            [item_keys, history.likings.data, history.own_scores, repeat_scores, history.is_hidden]
        )
        columns = "item_key, liking, own_score, repeat_score, is_hidden"
        query = f"SELECT {columns} FROM (${{select_history('{key}')}}) AS history"
        actual = np.array(sorted(run_macro(store, query)), float)
        np.testing.assert_allclose(actual, expected[np.argsort(item_keys)], rtol=1e-5)

        likings = dict(zip(map(item_ids.get, item_keys.tolist()), history.likings.data, strict=True))
        rated_ids = store.execute("SELECT item_id FROM recdb.ratings WHERE user_id = ?", user_id)
        shown = dict(store.execute("SELECT item_id, liking FROM recdb.likings WHERE user_id = ?", user_id))
        assert shown == pytest.approx({item_id: likings[item_id] for (item_id,) in rated_ids}, rel=1e-5)

        basket = model.encoder.encode_basket(history.likings.indices, len(model.items), True, history_total=2.5)
        terms = ", ".join(f"${{get_basket_liking('{item_key}', '2.5')}}" for item_key in item_keys)
        assert run_macro(store, f"SELECT {terms}")[0] == pytest.approx(basket.likings.data, rel=1e-5)


def test_public_relations_add_up_to_the_score(films, store):
    query = """
        SELECT (SELECT prior FROM recdb.priors WHERE item_id = ?) + coalesce(sum(liking * weight), 0)
        FROM recdb.likings AS l JOIN recdb.weights AS w ON w.from_item_id = l.item_id
        WHERE l.user_id = '42' AND w.item_id = ?"""
    for row in films.recommend(42, 5):
        assert store.execute(query, row.item_id, row.item_id) == [(pytest.approx(row.score, rel=1e-5),)]


@only_sqlite
@pytest.mark.parametrize("query", ["likings WHERE user_id = '42'", "priors WHERE item_id = '1'"])
def test_lookup_scans_no_large_table(films, store, query):
    steps = [row[3] for row in store.execute(f"EXPLAIN QUERY PLAN SELECT * FROM recdb.{query}")]
    assert not [step for step in steps if step.startswith("SCAN") and ("_rows" in step or "_keys" in step)]
    assert any("item_id=?" in step or "user_id=?" in step for step in steps)
