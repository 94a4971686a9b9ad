"""Queries over an application's own tables."""

import time

import pytest
import sqlalchemy as sa

from recdb.errors import InputError, RecdbError
from recdb.ingest import Query, ReadOptions, read_events
from tests.ingest.helpers import read_checked_events, read_rows


@pytest.fixture(params=["sqlite", "postgres"])
def engine(request, tmp_path):
    """One connection, in autocommit, so that a leaked setting or a write is observable."""
    if request.param == "sqlite":
        url = sa.make_url(f"sqlite:///{tmp_path / 'shop.db'}")
    else:
        url = sa.make_url(request.getfixturevalue("postgres_url")).set(drivername="postgresql+psycopg")
    engine = sa.create_engine(url, pool_size=1, max_overflow=0, isolation_level="AUTOCOMMIT")
    execute_sql(engine, "CREATE TABLE orders (customer_id INTEGER, sku TEXT, stars NUMERIC, created_at TIMESTAMP)")
    execute_sql(engine, "INSERT INTO orders VALUES (1, '007', 4.5, '2024-01-31 15:05:00'), (2, 'b', NULL, NULL)")
    execute_sql(engine, "INSERT INTO orders VALUES (NULL, 'b', 1, NULL)")
    yield engine
    engine.dispose()


def execute_sql(engine, sql):
    with engine.begin() as connection:
        connection.exec_driver_sql(sql)


def test_query_returns_current_rows(engine):
    query = Query("SELECT * FROM orders;", engine)
    assert read_rows(query) == [("1", "007", 4.5, "2024-01-31 15:05:00"), ("2", "b", None, None)]
    execute_sql(engine, "INSERT INTO orders VALUES (3, 'c', 2, NULL)")
    assert read_rows(query)[-1] == ("3", "c", 2, None)


def test_percent_and_colon_are_not_parameters(engine):
    query = Query("SELECT ':a %s %%' AS user_id, sku FROM orders WHERE sku LIKE '0%'", engine)
    assert read_rows(query) == [(":a %s %%", "007")]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM orders",
        "DELETE FROM orders RETURNING customer_id, sku",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "SELECT * FROM orders; COMMIT; DELETE FROM orders",
        "SELECT * FROM nowhere",
        " ",
    ],
)
def test_query_is_read_only(engine, sql):
    with pytest.raises(InputError, match="Give one SELECT"):
        read_checked_events(Query(sql, engine))
    execute_sql(engine, "INSERT INTO orders VALUES (3, 'c', 2, NULL)")
    assert read_checked_events(Query("SELECT * FROM orders", engine)).statistics.row_count == 4


def test_reads_empty_result(engine):
    assert read_rows(Query("SELECT * FROM orders WHERE 1 = 0", engine)) == []


def test_error_omits_password(tmp_path):
    pytest.importorskip("psycopg")
    engine = sa.create_engine(f"postgresql+psycopg://app:hunter2@/shop?host={tmp_path}/hunter2")
    with pytest.raises(RecdbError, match="Cannot open") as raised:
        read_checked_events(Query("SELECT 1", engine))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
@pytest.mark.parametrize("date_style", ["SQL, DMY", "German", "Postgres, MDY"])
def test_times_do_not_depend_on_session_settings(engine, date_style):
    execute_sql(engine, f"SET DateStyle = '{date_style}'; SET TimeZone = 'Asia/Kolkata'")
    query = Query("SELECT 1 AS user_id, 2 AS sku, timestamptz '2024-02-01 15:05+00' AS created_at", engine)
    assert read_rows(query) == [("1", "2", "2024-02-01 15:05:00")]
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SHOW DateStyle").scalar_one().startswith(date_style)


@pytest.mark.parametrize("engine", ["postgres"], indirect=True)
def test_slow_reader_outlasts_transaction_timeouts(engine):
    timeouts = "('idle_in_transaction_session_timeout', 'transaction_timeout')"
    execute_sql(engine, f"SELECT set_config(name, '500', false) FROM pg_settings WHERE name IN {timeouts}")
    events = read_events(Query("SELECT * FROM orders", engine), ReadOptions(), lambda _: time.sleep(1))
    assert len(events.users) == 2
    with engine.connect() as connection:  # A terminated session would be replaced by one with the default.
        assert connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar_one() == "500ms"
