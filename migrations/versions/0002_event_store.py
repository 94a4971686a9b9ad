"""One row per event in place of one per pair; event types, tombstones, item groups, and what a build fits."""

import logging
import secrets
from typing import Any

import sqlalchemy as sa
from alembic import op
from alembic.util import CommandError

revision = "0002"
down_revision = "0001"

TIMESTAMP = sa.DateTime(timezone=True).with_variant(sa.BigInteger, "sqlite")
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")
INTEGERS, FLOATS = (sa.ARRAY(one).with_variant(sa.LargeBinary, "sqlite") for one in (sa.Integer, sa.REAL))
ZERO, EMPTY = sa.text("0"), sa.text("''")
UNKNOWN_ORIGIN, ALL_EVENTS, USER_ERASED = 2, 1, 2
USERS_PER_BATCH = 50_000
PARAMETER_BY_COLUMN = {
    "like_from": "like_from",
    "like_top": "like_top",
    "half_life": "half_life",
    "decay_origin": "origin",
}
# A placeholder for each Postgres view that depends on what is dropped. It keeps the view's grants and dependents.
PLACEHOLDER_COLUMNS = {
    "ratings": "user_id text, item_id text, rating float8, rated_at timestamptz",
    "likings": "user_id text, item_id text, liking float8",
    "builds": "build_id int, built_at timestamptz, method text, settings text, chosen text, users int8, items int8, "
    "ratings int8, seconds float8",
    "recommendations": "user_id text, rank int, item_id text, score float8, source text, because_item_id text",
}


def upgrade() -> None:
    is_postgres = op.get_bind().dialect.name == "postgresql"
    if is_postgres:
        # Writers lock a view before its tables. Taking the views first makes them wait, instead of deadlocking.
        op.execute("DROP TRIGGER write_rating ON ratings; DROP TRIGGER insert_item ON items")
        op.execute("DROP TRIGGER write_tag ON item_tags; LOCK user_keys, item_keys, rating_rows IN EXCLUSIVE MODE")
    else:
        op.execute("PRAGMA writable_schema = ON")  # ALTER TABLE then tolerates a user's view that does not compile.
    create_event_rows(is_postgres)
    create_other_tables()
    if is_postgres:
        prepare_postgres()
    else:
        prepare_sqlite()
    alter_tables()
    op.drop_table("rating_rows")


def downgrade() -> None:
    raise CommandError("Format 0001 cannot hold events. Restore the backup from before the upgrade.")


def create_event_rows(is_postgres: bool) -> None:
    """A pair with an earlier_at becomes two events. Its rating, if any, belongs to the earlier one."""
    key = ["user_key", "item_key", "occurred_at", "type_key", "order_id"]
    op.create_table(
        "event_rows",
        define_required("user_key", sa.Integer),
        define_required("item_key", sa.Integer),
        define_required("occurred_at", TIMESTAMP),
        define_required("type_key", sa.SmallInteger, ZERO),
        define_required("order_id", sa.Text, EMPTY),
        define_required("origin", sa.SmallInteger, ZERO),
        sa.Column("rating", sa.Double),
        *([] if is_postgres else [sa.PrimaryKeyConstraint(*key)]),  # Postgres builds it faster afterwards.
        sqlite_with_rowid=False,
    )
    undated = "'-infinity'" if is_postgres else -(2**63)
    insert = "INSERT INTO event_rows (user_key, item_key, occurred_at, origin, rating) SELECT user_key, item_key"
    # An item that was deleted under REPEATABLE READ may have left rows behind. "+ 0" keeps the scan by user.
    source = "FROM rating_rows WHERE item_key + 0 IN (SELECT item_key FROM item_keys) AND user_key BETWEEN {} AND {}"
    last_key = op.get_bind().scalar(sa.text("SELECT max(user_key) FROM rating_rows")) or 0
    for start in range(1, last_key + 1, USERS_PER_BATCH):
        logging.getLogger("recdb").info("Migrating ratings to format 0002: %d%%", 100 * start // (last_key + 1))
        rows = source.format(start, start + USERS_PER_BATCH - 1)
        op.execute(f"{insert}, coalesce(earlier_at, rated_at, {undated}), {UNKNOWN_ORIGIN}, rating {rows}")
        op.execute(f"{insert}, rated_at, {UNKNOWN_ORIGIN}, NULL {rows} AND earlier_at < rated_at")
    if is_postgres:
        op.create_primary_key("event_rows_pkey", "event_rows", key)


def create_other_tables() -> None:
    op.create_table(
        "type_keys",
        sa.Column("type_key", sa.Integer, primary_key=True),
        define_required("event_type", sa.Text),
        define_required("role", sa.Text),
        sa.Column("weight", sa.Double),
        sqlite_autoincrement=True,
    )
    op.execute("INSERT INTO type_keys (type_key, event_type, role) VALUES (0, '', 'conversion')")
    op.create_table(
        "tombstones",
        sa.Column("tombstone_id", SERIAL, primary_key=True),
        sa.Column("user_hash", sa.Text),
        sa.Column("user_id", sa.Text),
        define_required("deleted_at", TIMESTAMP),
        sa.Column("target_key", sa.Integer),
        sa.Index("tombstones_by_hash", "user_hash"),
        sa.Index("tombstones_by_target", "target_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "build_parameters",
        sa.Column("build_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("name", sa.Text, primary_key=True),
        define_required("value", sa.Double),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "item_factors",
        sa.Column("build_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("item_key", sa.Integer, primary_key=True, autoincrement=False),
        define_required("prior_rank", sa.Integer),
        *(define_required(name, sa.Double) for name in ("prior", "repeat_factor", "interest_factor", "basket_factor")),
        sa.Index("item_factors_by_prior", "build_id", "prior_rank"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "trending_rows",
        *(sa.Column(name, sa.Integer, primary_key=True, autoincrement=False) for name in ("build_id", "days", "rank")),
        *(define_required(name, sa.Integer) for name in ("item_key", "user_count", "is_best_variant")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "bought_together_lists",
        *(
            sa.Column(name, sa.Integer, primary_key=True, autoincrement=False)
            for name in ("build_id", "owner_key", "chunk_index")
        ),
        define_required("item_keys", INTEGERS),
        define_required("scores", FLOATS),
        define_required("order_counts", INTEGERS),
        sqlite_with_rowid=False,
    )
    for column, name in PARAMETER_BY_COLUMN.items():
        op.execute(
            f"INSERT INTO build_parameters SELECT build_id, '{name}', {column} "
            f"FROM state JOIN build_rows USING (build_id) WHERE {column} IS NOT NULL"
        )


def prepare_postgres() -> None:
    for view, columns in PLACEHOLDER_COLUMNS.items():
        nulls = ", ".join("NULL::{1} AS {0}".format(*column.split()) for column in columns.split(", "))
        op.execute(f"CREATE OR REPLACE VIEW {view} AS SELECT {nulls}")
    op.execute("CREATE OR REPLACE VIEW users AS SELECT user_id FROM user_keys")
    op.execute("DROP FUNCTION user_key_for, item_key_for, checked_id")
    for view in ("neighbour_entries", "recommendation_entries"):
        op.execute(f"ALTER TABLE {view} RENAME piece TO chunk_index; ALTER TABLE {view} RENAME place TO entry_index")
    op.execute("ALTER TABLE recommendation_entries RENAME exact TO is_exact")
    op.drop_index("user_keys_by_id")
    op.drop_index("item_keys_by_id")
    for table, key, id_column in (
        ("user_keys", "user_key", "user_id"),
        ("item_keys", "item_key", "item_id"),
        ("type_keys", "type_key", "event_type"),
    ):
        op.add_column(table, define_required("pending_key", sa.Integer, ZERO))
        op.create_index(f"{table}_by_pending_id", table, [id_column, "pending_key"], unique=True)
        op.create_index(f"{table}_pending", table, [key], postgresql_where=sa.text("pending_key <> 0"))
    # As on the other list tables: truncation would lock readers out, and statistics on arrays help no query.
    op.execute(
        """ALTER TABLE bought_together_lists SET (vacuum_truncate = false), ALTER item_keys SET STATISTICS 0,
           ALTER scores SET STATISTICS 0, ALTER order_counts SET STATISTICS 0"""
    )
    # Whoever had privileges on the old table gets the same on the tables that replace it.
    op.execute(
        """DO $$ DECLARE acl record; BEGIN
             FOR acl IN SELECT (aclexplode(relacl)).* FROM pg_class WHERE oid = 'rating_rows'::regclass LOOP
               EXECUTE 'GRANT ' || acl.privilege_type || ' ON event_rows, type_keys, build_parameters, item_factors, '
                       || 'trending_rows, bought_together_lists, tombstones TO '
                       || CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END;
             END LOOP;
           END $$"""
    )
    op.execute("ANALYZE event_rows, type_keys")


def prepare_sqlite() -> None:
    op.execute("DROP VIEW new_ratings")
    op.execute("DROP VIEW new_ids")
    op.execute("DROP TABLE places")
    entry_indices = op.create_table("entry_indices", sa.Column("entry_index", sa.Integer, primary_key=True))
    op.bulk_insert(entry_indices, [{"entry_index": index} for index in range(1, 51)])
    op.create_index("type_keys_by_id", "type_keys", ["event_type"], unique=True)
    # Fixed statistics, like those of the other large tables.
    op.execute("INSERT INTO sqlite_stat1 VALUES ('event_rows', 'event_rows', '100000000 100 2 1 1 1')")
    op.execute("INSERT INTO sqlite_stat1 VALUES ('trending_rows', 'trending_rows', '300000 300000 100000 1')")
    op.execute(
        "INSERT INTO sqlite_stat1 VALUES ('bought_together_lists', 'bought_together_lists', '1000000 1000000 1 1')"
    )
    for index in ("item_factors", "item_factors_by_prior"):
        op.execute(f"INSERT INTO sqlite_stat1 VALUES ('item_factors', '{index}', '1000000 1000000 1')")


def alter_tables() -> None:
    op.add_column("item_keys", sa.Column("group_id", sa.Text))
    op.add_column("state", define_required("interest_is_seen", sa.Boolean, sa.false()))
    op.add_column("state", define_required("salt", sa.Text, EMPTY))
    op.execute(f"UPDATE state SET salt = '{secrets.token_hex(16)}'")
    for column in PARAMETER_BY_COLUMN:
        op.drop_column("build_rows", column)

    op.drop_index("changes_by_user")
    op.alter_column("changes", "user_key", new_column_name="subject_key")
    op.alter_column("changes", "ratings", new_column_name="row_count")
    op.add_column("changes", define_required("kind", sa.Integer, ZERO))
    op.execute(f"UPDATE changes SET kind = {USER_ERASED} WHERE row_count = 0")
    op.execute(f"UPDATE changes SET kind = {ALL_EVENTS} WHERE subject_key = 0")
    op.create_index("changes_by_subject", "changes", ["kind", "subject_key"])

    for table in ("neighbour_lists", "weight_lists", "recommendation_lists"):
        op.alter_column(table, "piece", new_column_name="chunk_index")
    op.alter_column("recommendation_lists", "exact", new_column_name="is_exact")
    op.rename_table("newcomer_ratings", "new_item_users")


def define_required(name: str, column_type: Any, default: Any = None) -> sa.Column[Any]:
    return sa.Column(name, column_type, nullable=False, server_default=default)
