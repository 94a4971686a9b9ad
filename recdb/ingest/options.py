"""The options for reading a source. Each is declared here once, for Python and for the commands."""

from dataclasses import dataclass
from typing import Any, Literal
from uuid import UUID

from recdb.common.identifiers import parse_id
from recdb.errors import InputError
from recdb.options import declare_option

DateOrder = Literal["day-first", "month-first"]
LONG_LAYOUT_OPTIONS = ("item", "rating", "time", "event_type", "order", "as_user")


def _declare_column(description: str) -> Any:
    return declare_option(None, description, "COL")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. A column is given by its name or its position from 1; None infers it."""

    user: str | int | None = _declare_column("The user column, by name or by position from 1.")
    item: str | int | None = _declare_column("The item column.")
    rating: str | int | None = _declare_column("The rating column, or none.")
    time: str | int | None = _declare_column("The time column, or none.")
    event_type: str | int | None = _declare_column("The event type column (view, purchase, ...), or none.")
    order: str | int | None = _declare_column("The order id column, or none.")
    title: str | int | None = _declare_column("The title column, or none.")
    tags: str | int | None = _declare_column("Items: the tags column, or none.")
    available: str | int | None = _declare_column("Items: the availability column, or none.")
    group: str | int | None = _declare_column("Items: the column of a variant's parent product, or none.")
    default_event_type: str | None = declare_option(None, "The event type of rows that have none.", "NAME")
    layout: Literal["long", "wide"] | None = declare_option(None, "One row per event, or per user.", "long|wide")
    missing: str | float | None = declare_option(None, "The value that marks a missing rating.", "VALUE")
    as_user: str | int | UUID | None = declare_option(None, "The user of every row, for a personal export.", "ID")
    date_order: DateOrder | None = declare_option(None, "How to read 01/02/2024.", "day-first|month-first")
    encoding: str | None = declare_option(None, "The text encoding. By default it is detected.", "NAME")
    skip_invalid: bool = declare_option(False, "Load the valid rows and count the invalid ones.")

    def __post_init__(self) -> None:
        for name in LONG_LAYOUT_OPTIONS:
            if self.layout == "wide" and getattr(self, name) is not None:
                raise InputError(f"`{name}` does not apply to `layout='wide'`, which has a column per item. Omit one.")
        if self.as_user is not None and self.user is not None:
            raise InputError("`user` and `as_user` are mutually exclusive. Omit one.")
        for name, kind in (("as_user", "user id"), ("default_event_type", "event type")):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, parse_id(value, kind))
        try:
            "".encode(self.encoding or "utf-8")  # This also rejects codecs that are not for text, such as base64.
        except LookupError, ValueError:
            raise InputError(f"`encoding` must be a codec such as cp1251, got {self.encoding!r:.60}.") from None
