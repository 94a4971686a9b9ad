"""Database addresses, and the passwords in them."""

import traceback
from urllib.parse import quote

import pytest
from sqlalchemy import URL, create_engine, event, make_url

import recdb
from recdb.storage.dialects.urls import parse_connection_url
from tests.conftest import Store
from tests.servers import find_free_port

RESERVED_CHARACTER_PASSWORDS = [
    "hunter@swordfish",
    "hunter/swordfish",
    "hunter%swordfish",
    "hunter:sword?fish#",
    "1/hunter swordfish[",
]


def can_store_rating(address):
    with recdb.connect(address) as db:
        db.rate("u", "i", 5)
        return db.status().ratings == 1


def test_postgres_url_forms_connect(postgres_url):
    url, rest = make_url(postgres_url), postgres_url.partition("://")[2]
    for address in (
        f"postgres://{rest}",
        f"postgresql+psycopg2://{rest}",
        f" postgresql+asyncpg://{rest}\n",
        f"postgres://{rest}{'&' if url.query else '?'}pgbouncer=true&application_name=me@work",
        f"host={url.host} port={url.port or 5432} dbname={url.database} user={url.username} password={url.password}",
    ):
        assert can_store_rating(address), address


def test_postgres_engine_is_used_without_modification(postgres_url):
    engine, connect_events = create_engine(make_url(postgres_url).set(drivername="postgresql+psycopg"), pool_size=1), []
    engine.connect().close()
    event.listen(
        engine,
        "connect",
        lambda connection, _: connect_events.append(connection.execute("SET timezone = 'Asia/Tokyo'")),
    )
    assert can_store_rating(engine)
    assert connect_events
    with engine.connect() as connection:
        assert connection.connection.autocommit is False
    engine.dispose()


def test_sqlite_address_forms_connect(tmp_path):
    path = tmp_path / "100% my shop #1.db"
    uri_engine = create_engine(URL.create("sqlite", database=f"file:{quote(str(path))}", query={"uri": "true"}))
    for address in (
        path,
        str(path),
        f"sqlite:///{path}",
        create_engine(URL.create("sqlite", database=str(path))),
        uri_engine,
    ):
        assert can_store_rating(address)
        assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "address",
    [
        "mysql://me:hunter@localhost/shop",
        "postgres:/me:hunter@localhost/shop",
        "me:hunter@localhost/shop",
        "postgres://me:hunter/shop",
        "postgres://me:hunter@localhost/shop?colour=red",
        "",
        5,
    ],
)
def test_invalid_address_error_omits_the_password(address):
    with pytest.raises(recdb.InputError) as error_info:
        recdb.connect(address)
    assert "hunter" not in str(error_info.value)


@pytest.mark.parametrize("password", RESERVED_CHARACTER_PASSWORDS)
@pytest.mark.parametrize("escape", [str, lambda text: quote(text, safe="")], ids=["unescaped", "escaped"])
def test_password_is_parsed_whole_and_never_shown(password, escape):
    port = find_free_port()
    url = f"postgresql://me:{escape(password)}@127.0.0.1:{port}/shop?application_name=me@work"
    expected = {"user": "me", "password": password, "host": "127.0.0.1", "port": str(port), "dbname": "shop"}
    assert expected.items() <= parse_connection_url(url).items()
    db = recdb.connect(url)
    for call in (db.status, db.migrate, lambda: db.ingest(query="SELECT 1")):
        with pytest.raises(recdb.DatabaseError) as error_info:
            call()
        output = "".join(traceback.format_exception(error_info.value)) + repr(db)
        assert "hunter" not in output
        assert "fish" not in output


def test_password_with_reserved_characters_authenticates(postgres_url):
    Store(postgres_url).execute("ALTER ROLE CURRENT_USER PASSWORD 'hunter@sword/fish'")
    assert can_store_rating(postgres_url.replace(":secret@", ":hunter@sword/fish@"))


@pytest.mark.parametrize(
    "query", ["supa=base-pooler.x", "schema=public&connection_limit=1&pgbouncer=true&pool_timeout=5"]
)
def test_parameters_for_other_clients_are_ignored(query):
    parameters = parse_connection_url(f"postgresql://me:hunter@localhost/shop?{query}&sslmode=require")
    assert parameters == parse_connection_url("postgresql://me:hunter@localhost/shop?sslmode=require")


def test_unknown_parameter_is_named():
    with pytest.raises(recdb.InputError, match="'colour'"):
        recdb.connect("postgresql://me:hunter@localhost/shop?sslmode=require&colour=red")
