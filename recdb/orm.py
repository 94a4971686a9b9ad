"""Read-only SQLAlchemy mappings of the public relations, for joins with an application's own models.

They use the schema `recdb` on Postgres, and none on SQLite. For another Postgres schema or an attached SQLite file,
give the engine the execution option `schema_translate_map={"recdb": NAME}`.
"""

from datetime import datetime
from typing import Any, ClassVar

from sqlalchemy import DateTime, Double, Table, Text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.sql.compiler import SQLCompiler

_SCHEMA = "recdb"


class _View(Table):
    inherit_cache = True


@compiles(_View, "sqlite")
def _compile_view(view: _View, compiler: SQLCompiler, **options: Any) -> str:
    return str(compiler.visit_table(view, **options, use_schema=_SCHEMA in (compiler.schema_translate_map or {})))


class _Relation(DeclarativeBase):
    """Its metadata is its own, so an application's `create_all` and migrations do not see these views."""

    type_annotation_map: ClassVar = {str: Text, float: Double, datetime: DateTime(timezone=True)}

    @classmethod
    def __table_cls__(cls, name: str, *arguments: Any, **options: Any) -> Any:
        """The alias keeps `items` apart from an application's table of that name."""
        return _View(name, *arguments, schema=_SCHEMA, **options).alias(f"recdb_{name}")


class Item(_Relation):
    __tablename__ = "items"
    item_id: Mapped[str] = mapped_column(primary_key=True)
    title: Mapped[str | None]
    available: Mapped[bool]
    group_id: Mapped[str | None]


class ItemTag(_Relation):
    __tablename__ = "item_tags"
    item_id: Mapped[str] = mapped_column(primary_key=True)
    tag: Mapped[str] = mapped_column(primary_key=True)


class Rating(_Relation):
    __tablename__ = "ratings"
    user_id: Mapped[str] = mapped_column(primary_key=True)
    item_id: Mapped[str] = mapped_column(primary_key=True)
    rating: Mapped[float | None]
    rated_at: Mapped[datetime | None]


class _UserEntry:
    user_id: Mapped[str] = mapped_column(primary_key=True)
    item_id: Mapped[str] = mapped_column(primary_key=True)
    rank: Mapped[int]
    score: Mapped[float]


class _ExplainedEntry(_UserEntry):
    source: Mapped[str]
    because_item_id: Mapped[str | None]


class Recommendation(_ExplainedEntry, _Relation):
    __tablename__ = "recommendations"


class LiveRecommendation(_ExplainedEntry, _Relation):
    __tablename__ = "live_recommendations"


class BuyAgain(_UserEntry, _Relation):
    __tablename__ = "buy_again"


class Neighbour(_Relation):
    __tablename__ = "neighbours"
    item_id: Mapped[str] = mapped_column(primary_key=True)
    neighbour_id: Mapped[str] = mapped_column(primary_key=True)
    rank: Mapped[int]
    similarity: Mapped[float]
    support: Mapped[int]
    source: Mapped[str]


class BoughtTogether(_Relation):
    __tablename__ = "bought_together"
    item_id: Mapped[str] = mapped_column(primary_key=True)
    other_item_id: Mapped[str] = mapped_column(primary_key=True)
    rank: Mapped[int]
    score: Mapped[float]
    order_count: Mapped[int]


class Trending(_Relation):
    __tablename__ = "trending"
    days: Mapped[int] = mapped_column(primary_key=True)
    item_id: Mapped[str] = mapped_column(primary_key=True)
    rank: Mapped[int]
    score: Mapped[float]


class Popular(_Relation):
    __tablename__ = "popular"
    item_id: Mapped[str] = mapped_column(primary_key=True)
    rank: Mapped[int]
    score: Mapped[float]


class Prior(_Relation):
    __tablename__ = "priors"
    item_id: Mapped[str] = mapped_column(primary_key=True)
    prior: Mapped[float]
