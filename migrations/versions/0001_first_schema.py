"""The first schema: tables here, and each database's views and triggers in the SQL files beside this one."""

from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import op
from alembic.util import CommandError

revision = "0001"
down_revision = None

INTEGERS = sa.ARRAY(sa.Integer).with_variant(sa.LargeBinary, "sqlite")
FLOATS = sa.ARRAY(sa.REAL).with_variant(sa.LargeBinary, "sqlite")
MOMENT = sa.DateTime(timezone=True).with_variant(sa.BigInteger, "sqlite")
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    connection = op.get_bind()
    create_data_tables()
    create_build_tables()
    if connection.dialect.name == "sqlite":
        create_unpacking_tables()
    script = Path(__file__).with_name(f"0001_{connection.dialect.name}.sql").read_text(encoding="utf-8")
    for statement in script.split(";\n\n"):
        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def downgrade() -> None:
    raise CommandError("There is no earlier format. To remove recdb, delete its file or drop its schema.")


def create_data_tables() -> None:
    numbered("user_keys", "user_key", sa.Integer, *required(user_id=sa.Text))
    op.create_index("user_keys_by_id", "user_keys", ["user_id"], unique=True)
    numbered(
        "item_keys",
        "item_key",
        sa.Integer,
        *required(item_id=sa.Text),
        *optional(title=sa.Text),
        sa.Column("available", sa.Boolean, nullable=False, server_default=sa.true()),
        sa.Column("delisted", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    op.create_index("item_keys_by_id", "item_keys", ["item_id"], unique=True)
    keyed("tag_rows", ["item_key"], sa.Column("tag", sa.Text, primary_key=True))
    op.create_index("tag_rows_by_tag", "tag_rows", ["tag", "item_key"])
    keyed("rating_rows", ["user_key", "item_key"], *optional(rating=sa.Double, rated_at=MOMENT, earlier_at=MOMENT))
    numbered("changes", "change_id", SERIAL, *required(user_key=sa.Integer, ratings=sa.Integer))
    op.create_index("changes_by_user", "changes", ["user_key"])


def create_build_tables() -> None:
    numbered(
        "build_rows",
        "build_id",
        sa.Integer,
        *optional(built_at=MOMENT, method=sa.Text, settings=sa.Text, chosen=sa.Text),
        *optional(users=sa.BigInteger, items=sa.BigInteger, ratings=sa.BigInteger, decay_origin=sa.BigInteger),
        *optional(seconds=sa.Double, like_from=sa.Double, like_top=sa.Double, half_life=sa.Double),
    )
    counters = required(include_seen=sa.Boolean, revision=sa.BigInteger, ratings_changed=sa.BigInteger)
    keyed("state", ["state_id"], *optional(build_id=sa.Integer), *counters, rowid=True)
    op.execute("INSERT INTO state VALUES (1, NULL, false, 0, 0)")
    name = sa.Column("name", sa.Text, primary_key=True)
    keyed("build_arrays", ["build_id"], name, *required(data=sa.LargeBinary), rowid=True)
    keyed("popular_rows", ["build_id", "rank"], *required(item_key=sa.Integer, score=sa.Double))
    keyed("newcomer_ratings", ["build_id", "item_key", "user_key"])

    piece = ["build_id", "owner_key", "piece"]
    pairs = required(item_keys=INTEGERS, similarities=FLOATS, supports=INTEGERS, affinities=FLOATS)
    keyed("neighbour_lists", piece, *pairs)
    keyed(
        "recommendation_lists", piece, *required(item_keys=INTEGERS, scores=FLOATS, reasons=INTEGERS, exact=sa.Integer)
    )
    keyed("weight_lists", piece, *required(item_keys=INTEGERS, weights=FLOATS))
    negative = sa.text("piece < 0")
    op.create_index(
        "weight_lists_provisional", "weight_lists", ["piece"], sqlite_where=negative, postgresql_where=negative
    )


def create_unpacking_tables() -> None:
    """What SQLite's views need to unpack a list: the places in a piece, and the meaning of a float32's top 9 bits."""
    op.bulk_insert(keyed("places", ["place"], rowid=True), [{"place": place} for place in range(50)])
    steps = []
    for head in range(512):
        sign, exponent = (-1) ** (head // 256), head % 256
        step = sign * 2.0 ** (max(exponent, 1) - 150)
        steps.append({"head": head, "base": step * 2**23 if exponent else 0.0, "step": step})
    op.bulk_insert(keyed("float_steps", ["head"], *required(base=sa.Double, step=sa.Double), rowid=True), steps)


def numbered(name: str, key: str, kind: Any, *columns: sa.Column[Any]) -> None:
    op.create_table(name, sa.Column(key, kind, primary_key=True), *columns, sqlite_autoincrement=True)


def keyed(name: str, keys: list[str], *columns: sa.Column[Any], rowid: bool = False) -> sa.Table:
    primary = (sa.Column(key, sa.Integer, primary_key=True, autoincrement=False) for key in keys)
    return op.create_table(name, *primary, *columns, sqlite_with_rowid=rowid)


def required(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in kinds.items()]


def optional(**kinds: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in kinds.items()]
