"""The public views that recdb itself writes through, so that Python and SQL share one set of write rules."""

from sqlalchemy import Column, MetaData, Table
from sqlalchemy.types import NullType

_metadata = MetaData()


def _describe_view(name: str, *columns: str) -> Table:
    return Table(name, _metadata, *(Column(column, NullType) for column in columns))


users = _describe_view("users", "user_id")
items = _describe_view("items", "item_id")
ratings = _describe_view("ratings", "user_id", "item_id", "rating", "rated_at")
events = _describe_view("events", "user_id", "item_id", "event_type", "occurred_at", "order_id")
