"""The lists that SQL computes when they are read, against Python's."""

import json
import random
import uuid

import psycopg
import pytest

from tests.conftest import only_postgres
from tests.helpers import drop_titles, get_ids, set_availability
from tests.serving.test_rules import ITEM_IDS, draw_rules


def call_recommend_items(connection, user, **arguments):
    if "boost" in arguments:
        arguments["boost"] = json.dumps(arguments["boost"])
    arguments |= {} if user is None else {"user_id": user}
    query = f"SELECT * FROM recdb.recommend_items({', '.join(f'{name} => %({name})s' for name in arguments)})"
    return connection.execute(query, arguments).fetchall()


def assert_same_list(actual, expected):
    """Compare rows that start with an item id and a score."""
    assert [(row[0], *row[2:]) for row in actual] == [(row[0], *row[2:]) for row in expected]
    assert [row[1] for row in actual] == pytest.approx([row[1] for row in expected], rel=1e-4, abs=1e-7)


def write_after_build(shop, store):
    set_availability(store, ITEM_IDS[::13], available=False)
    store.execute("INSERT INTO recdb.items (item_id) VALUES ('new')")
    for index in range(0, 40, 3):
        shop.record_event(f"u{index}", ITEM_IDS[index], ("view", "purchase", "dislike")[index // 3 % 3])
    shop.record_event("u1", "added", "purchase")


@only_postgres
@pytest.mark.parametrize("options", [{}, {"method": "cosine", "neighbours": 5}, {"include_seen": True}], ids=str)
def test_recommend_items_equals_python(shop, store, options):
    shop.build(**options)
    rng = random.Random(2)
    with store.connect() as connection:
        for index in range(160):
            if index == 60:
                write_after_build(shop, store)
            if index == 120:
                shop.refresh()
            user, arguments = rng.choice([f"u{index % 40}"] * 6 + ["unknown", None]), draw_rules(rng)
            if user is None or rng.random() < 0.25:
                arguments["items"] = rng.sample([*ITEM_IDS, "unknown"], rng.randint(0, 3))
            if rng.random() < 0.2:
                arguments["include_seen"] = rng.random() < 0.5
            arguments["n"] = rng.choice([0, 5, 5, 12, 30, 200])
            expected, rows = shop.recommend(user, **arguments), call_recommend_items(connection, user, **arguments)
            assert_same_list([(row[1], *row[3:]) for row in rows], drop_titles(expected))
            ranked_titles = enumerate((row.title for row in expected), arguments.get("skip", 0) + 1)
            assert [(row[0], row[2]) for row in rows] == list(ranked_titles)


@pytest.mark.parametrize("options", [{}, {"method": "cosine", "neighbours": 5, "top": 30}], ids=str)
def test_live_views_equal_python(shop, store, options):
    shop.build(**options)
    write_after_build(shop, store)
    for user in (f"u{index}" for index in range(25)):
        query = "SELECT item_id, score{} FROM recdb.{} WHERE user_id = ? ORDER BY rank"
        live = store.execute(query.format(", source, because_item_id", "live_recommendations"), user)
        assert_same_list(live, drop_titles(shop.recommend(user, options.get("top", 20))))
        repeats = store.execute(query.format("", "buy_again"), user)
        assert_same_list(repeats, [(row.item_id, row.score) for row in shop.get_repeat_items(user, 200)])


@only_postgres
def test_user_id_may_be_an_integer_or_a_uuid(shop, store):
    with store.connect() as connection:
        for user, item in [(7, "i010"), (2**40, "i070"), (uuid.UUID(int=5), "i100")]:
            shop.record_event(str(user), item, "purchase")
            rows = call_recommend_items(connection, user)
            assert [row[1] for row in rows] == get_ids(shop.recommend(str(user))) != get_ids(shop.recommend("unknown"))


@only_postgres
def test_recommend_items_needs_only_select_on_recommendations(shop, store, postgres_server):
    role = f"reader_{uuid.uuid4().hex[:8]}"
    admin_url = psycopg.conninfo.make_conninfo(postgres_server, dbname=store.address.rsplit("/", 1)[1].split("?")[0])
    with psycopg.connect(admin_url) as admin, admin.transaction(force_rollback=True):
        admin.execute(f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA recdb TO {role}")
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="SELECT privilege"), admin.transaction():
            admin.execute(f"SET LOCAL ROLE {role}")
            call_recommend_items(admin, "u1")
        admin.execute(f"GRANT SELECT ON recdb.recommendations TO {role}")
        admin.execute(f"SET LOCAL ROLE {role}; SET LOCAL transaction_read_only = on")
        rows = call_recommend_items(admin, "u1", items=["i001"])
        assert admin.execute("SHOW search_path").fetchone() == ('"$user", public',)
    assert [row[1] for row in rows] == get_ids(shop.recommend("u1", items=["i001"]))


@only_postgres
def test_recommend_items_names_the_cause_of_an_error(db, store):
    db.rate("u", "a")
    with store.connect() as connection:
        with pytest.raises(psycopg.Error, match="recdb build"):
            call_recommend_items(connection, "u")
        assert store.execute("SELECT * FROM recdb.live_recommendations") == []
        store.execute("INSERT INTO recdb.item_tags VALUES ('a', 'Sale'), ('a', 'Kitchen')")
        db.build()
        for name, value in [("n", -1), ("skip", None), ("boost", {"Sale": "high"}), ("boost", [1])]:
            with pytest.raises(psycopg.errors.InvalidParameterValue, match=name):
                call_recommend_items(connection, "u", **{name: value})
        hints = []
        connection.add_notice_handler(lambda notice: hints.append(notice.message_hint))
        assert call_recommend_items(connection, "u", tags=["kitchn"]) == []
        assert hints == ["Did you mean 'Kitchen'?"]
