"""The roles and grants of docs/production.md, run as written."""

import re
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

import recdb
from tests.conftest import SEEDS, Store

PAGE = Path(__file__).parents[2] / "docs" / "production.md"
ROLES = "recdb_owner", "sql_app", "python_app"
VIEWS = (
    "users",
    "items",
    "item_tags",
    "ratings",
    "events",
    "likings",
    "neighbours",
    "recommendations",
    "weights",
    "popular",
    "builds",
)


@pytest.fixture
def roles(postgres_server, postgres_url):
    """A Store for each role. The last build runs after the grants, to check that it preserves them."""
    url = make_url(postgres_url)
    names = {role: f"{url.database}_{role}" for role in ROLES}
    stores = {role: Store(url.set(username=name).render_as_string(hide_password=False)) for role, name in names.items()}
    page = re.sub("|".join(ROLES), lambda role: names[role[0]], PAGE.read_text())
    schema, grants = re.findall(r"```pgsql\n(.*?)```", page, re.DOTALL)
    admin = Store(make_url(postgres_server).set(database=url.database).render_as_string(hide_password=False))
    for name in names.values():
        admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'secret'; GRANT {name} TO CURRENT_USER")
    admin.execute(schema)
    with recdb.connect(stores["recdb_owner"].address) as db:
        db.migrate()
        stores["recdb_owner"].execute(grants)
        db.ingest_items(SEEDS / "films.csv")
        db.ingest(SEEDS / "ratings.csv")
        db.build()
    yield stores
    admin.execute(f"DROP SCHEMA recdb CASCADE; DROP ROLE {', '.join(names.values())}")


def test_sql_role_needs_privileges_only_on_views(roles):
    app = roles["sql_app"]
    for view in VIEWS:
        assert app.execute(f"SELECT * FROM recdb.{view} LIMIT 1"), view
    for statement in (
        "INSERT INTO recdb.ratings (user_id, item_id, rating) VALUES ('u', 'i', 5), ('u', 'j', 5)",
        "UPDATE recdb.ratings SET rating = 4 WHERE user_id = 'u'",
        "DELETE FROM recdb.ratings WHERE item_id = 'j'",
        "INSERT INTO recdb.items (item_id, title) VALUES ('k', 'K')",
        "UPDATE recdb.items SET available = false WHERE item_id = 'k'",
        "INSERT INTO recdb.item_tags VALUES ('k', 'new')",
        "DELETE FROM recdb.item_tags WHERE item_id = 'k'",
        "DELETE FROM recdb.items WHERE item_id = 'i'",
        "INSERT INTO recdb.events (user_id, item_id, event_type) VALUES ('v', 'k', 'tap')",
        "UPDATE recdb.event_types SET weight = 2",
        "UPDATE recdb.users SET user_id = 'w' WHERE user_id = 'v'",
        "DELETE FROM recdb.events WHERE user_id = 'w'",
        "DELETE FROM recdb.users WHERE user_id = 'w'",
    ):
        assert app.execute(f"{statement} RETURNING *"), statement
    assert app.execute("SELECT * FROM recdb.ratings WHERE user_id = 'u'") == []
    for statement in ("SELECT * FROM recdb.event_rows", "SELECT recdb.ensure_user_key('v')"):
        with pytest.raises(psycopg.Error):
            app.execute(statement)


def test_python_role_needs_insert_privilege_only_to_rate(roles):
    app = roles["python_app"]
    with recdb.connect(app.address) as db:
        db.rate("u", "1", 5)
        for call in (db.build, db.refresh, lambda: db.forget(user="u")):
            with pytest.raises(recdb.DatabaseError, match="Grant"):
                call()
    roles["recdb_owner"].execute(f"REVOKE INSERT ON recdb.ratings FROM {make_url(app.address).username}")
    app.execute("ALTER ROLE CURRENT_USER SET default_transaction_read_only = on")
    with recdb.connect(app.address) as db:
        assert len(db.recommend("1")) == len(db.recommend("u")) == len(db.recommend(items=["1"], tags=["Comedy"])) == 10
        assert db.explain("u", db.similar("1")[0].item_id)
        assert 1 <= db.predict("u", "2") <= 5
        assert db.status().pending_users == 1
        with pytest.raises(recdb.DatabaseError, match="Grant"):
            db.rate("u", "2", 5)
