"""The tables, as the latest migration leaves them. The public relations are views over these, defined in sql/.

Ids map to integer keys that are never reused. There are no foreign keys, which would slow bulk loads: views join
the id tables, so a deleted id disappears from all of them.
"""

from enum import IntEnum
from typing import Any

from sqlalchemy import (
    ARRAY,
    REAL,
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    Table,
    Text,
    false,
    text,
    true,
)

from recdb.storage.expressions import Timestamp

VERSION_TABLE = "recdb_version"
TRENDING_DAYS = 1, 7, 30
MAX_TYPE_KEY = 2**15 - 1
CHUNK_SIZE = 50  # the maximum number of entries in one row of a list table


class ChangeKind(IntEnum):
    """What a row of `changes` reports, and what its subject_key refers to."""

    USER_EVENTS = 0  # The user's events changed.
    ALL_EVENTS = 1  # No stored list is current. There is no subject.
    USER_ERASED = 2
    ITEM_WITHDRAWN = 3
    ITEM_DELETED = 4
    ITEM_DESCRIBED = 5  # The item's title or tags changed.
    ITEM_REGROUPED = 6  # Its group changed, or it has one and its availability changed. No stored list is current.


# Lists are packed: arrays on Postgres, fixed-width digits on SQLite.
_INTEGERS = ARRAY(Integer).with_variant(LargeBinary, "sqlite")
_FLOATS = ARRAY(REAL).with_variant(LargeBinary, "sqlite")
_SERIAL = BigInteger().with_variant(Integer, "sqlite")
_SQLITE_ONLY, _POSTGRES_ONLY = {"dialect": "sqlite"}, {"dialect": "postgresql"}

metadata = MetaData()


def _define_key(name: str, column_type: Any = Integer, **options: Any) -> Column[Any]:
    return Column(name, column_type, primary_key=True, autoincrement=False, **options)


def _define_required(name: str, column_type: Any, **options: Any) -> Column[Any]:
    return Column(name, column_type, nullable=False, **options)


def _define_clustered_table(name: str, *elements: Any) -> Table:
    return Table(name, metadata, *elements, sqlite_with_rowid=False)


def _define_id_table(name: str, key: str, id_column: str, *columns: Column[Any]) -> Table:
    """On Postgres, pending_key is nonzero until the transaction that created the id commits: see sql/."""
    return Table(
        name,
        metadata,
        Column(key, Integer, primary_key=True),
        _define_required(id_column, Text),
        *columns,
        _define_required("pending_key", Integer, server_default=text("0"), info=_POSTGRES_ONLY),
        Index(f"{name}_by_id", id_column, unique=True, info=_SQLITE_ONLY),
        Index(f"{name}_by_pending_id", id_column, "pending_key", unique=True, info=_POSTGRES_ONLY),
        Index(f"{name}_pending", key, postgresql_where=text("pending_key <> 0"), info=_POSTGRES_ONLY),
        sqlite_autoincrement=True,
    )


def _define_list_table(name: str, *elements: Any) -> Table:
    keys = (_define_key(key) for key in ("build_id", "owner_key", "chunk_index"))
    return _define_clustered_table(name, *keys, _define_required("item_keys", _INTEGERS), *elements)


user_keys = _define_id_table("user_keys", "user_key", "user_id")
item_keys = _define_id_table(
    "item_keys",
    "item_key",
    "item_id",
    Column("title", Text),
    _define_required("available", Boolean, server_default=true()),
    # Made unavailable by a sync, which may therefore restore it.
    _define_required("delisted", Boolean, server_default=false()),
    Column("group_id", Text),
)
# Key 0, whose name is empty, is the type of untyped events.
type_keys = _define_id_table(
    "type_keys", "type_key", "event_type", _define_required("role", Text), Column("weight", Double)
)
tag_rows = _define_clustered_table(
    "tag_rows", _define_key("item_key"), _define_key("tag", Text), Index("tag_rows_by_tag", "tag", "item_key")
)
# A key cannot be NULL, so an undated event has the lowest timestamp, and one with no order has the empty string.
event_rows = _define_clustered_table(
    "event_rows",
    _define_key("user_key"),
    _define_key("item_key"),
    _define_key("occurred_at", Timestamp),
    _define_key("type_key", SmallInteger, server_default=text("0")),
    _define_key("order_id", Text, server_default=text("''")),
    _define_required("origin", SmallInteger, server_default=text("0")),
    Column("rating", Double),
)
# Ids that were forgotten or merged. SQLite has no hash function, so its trigger leaves user_id for a job to hash.
tombstones = Table(
    "tombstones",
    metadata,
    Column("tombstone_id", _SERIAL, primary_key=True),
    Column("user_hash", Text),
    Column("user_id", Text),
    _define_required("deleted_at", Timestamp),
    Column("target_key", Integer),  # the user that the id was merged into
    Index("tombstones_by_hash", "user_hash"),
    Index("tombstones_by_target", "target_key"),
    sqlite_autoincrement=True,
)
changes = Table(
    "changes",
    metadata,
    Column("change_id", _SERIAL, primary_key=True),
    _define_required("subject_key", Integer),
    _define_required("row_count", Integer),
    _define_required("kind", Integer, server_default=text("0")),
    Index("changes_by_subject", "kind", "subject_key"),
    sqlite_autoincrement=True,
)

build_rows = Table(
    "build_rows",
    metadata,
    Column("build_id", Integer, primary_key=True),
    Column("built_at", Timestamp),  # NULL until it is published
    *(Column(name, Text) for name in ("method", "settings", "chosen")),
    *(Column(name, BigInteger) for name in ("users", "items", "ratings")),
    Column("seconds", Double),
    sqlite_autoincrement=True,
)
# One row. Setting its build_id publishes a build.
state = Table(
    "state",
    metadata,
    _define_key("state_id"),
    Column("build_id", Integer),
    _define_required("include_seen", Boolean),
    _define_required("revision", BigInteger),  # counts changes to provisional neighbours
    _define_required("ratings_changed", BigInteger),  # applied by refreshes since the build
    _define_required("interest_is_seen", Boolean, server_default=false()),  # The build saw no conversion.
    _define_required("salt", Text, server_default=text("''")),  # for tombstones
)
build_arrays = Table(
    "build_arrays", metadata, _define_key("build_id"), _define_key("name", Text), _define_required("data", LargeBinary)
)
build_parameters = _define_clustered_table(
    "build_parameters", _define_key("build_id"), _define_key("name", Text), _define_required("value", Double)
)
popular_rows = _define_clustered_table(
    "popular_rows",
    _define_key("build_id"),
    _define_key("rank"),
    _define_required("item_key", Integer),
    _define_required("score", Double),
)
trending_rows = _define_clustered_table(
    "trending_rows",
    *map(_define_key, ("build_id", "days", "rank")),
    *(_define_required(name, Integer) for name in ("item_key", "user_count", "is_best_variant")),
)
# What a ridge build fitted for each item. prior_rank orders the items by descending prior, and then by id.
item_factors = _define_clustered_table(
    "item_factors",
    _define_key("build_id"),
    _define_key("item_key"),
    _define_required("prior_rank", Integer),
    *(_define_required(name, Double) for name in ("prior", "repeat_factor", "interest_factor", "basket_factor")),
    Index("item_factors_by_prior", "build_id", "prior_rank"),
)
# The users of each item that the published build does not know.
new_item_users = _define_clustered_table(
    "new_item_users", _define_key("build_id"), _define_key("item_key"), _define_key("user_key")
)
neighbour_lists = _define_list_table(
    "neighbour_lists",
    _define_required("similarities", _FLOATS),
    _define_required("supports", _INTEGERS),
    _define_required("affinities", _FLOATS),
)
# is_exact is 0 if the list had no room for an unavailable item that would be in it once available.
recommendation_lists = _define_list_table(
    "recommendation_lists",
    _define_required("scores", _FLOATS),
    _define_required("reasons", _INTEGERS),
    _define_required("is_exact", Integer),
)
bought_together_lists = _define_list_table(
    "bought_together_lists", _define_required("scores", _FLOATS), _define_required("order_counts", _INTEGERS)
)
# A negative chunk_index marks provisional weights, and is minus the key of the new item that they belong to.
_PROVISIONAL = text("chunk_index < 0")
weight_lists = _define_list_table(
    "weight_lists",
    _define_required("weights", _FLOATS),
    Index("weight_lists_provisional", "chunk_index", sqlite_where=_PROVISIONAL, postgresql_where=_PROVISIONAL),
)

# SQLite's views unpack lists with these: the indices within a chunk, and the meaning of a float32's top 9 bits.
Table("entry_indices", metadata, _define_key("entry_index"), info=_SQLITE_ONLY)
Table(
    "float_steps",
    metadata,
    _define_key("head"),
    _define_required("base", Double),
    _define_required("step", Double),
    info=_SQLITE_ONLY,
)


def exists_in_dialect(element: Any, dialect: str) -> bool:
    """Return whether a table, column or index of `metadata` exists in databases of this dialect."""
    return element.info.get("dialect", dialect) == dialect
