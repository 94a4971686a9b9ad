"""Normalisation of the user ids, item ids and tags that callers pass."""

import math
import numbers
from collections.abc import Iterable
from decimal import Decimal
from uuid import UUID

from recdb.errors import InputError

MAX_ID_BYTES = 1000  # A Postgres index entry is limited to about 2,700 bytes.
ID_PADDING = " \t\r\n\xa0"

type Id = str | int | UUID


def parse_id(value: object, kind: str) -> str:
    """Return the text of an id. 42, 42.0, Decimal("42.0") and "42" are the same id.

    Raises InputError, which names the value and its `kind` (such as "user id"), unless the text has 1 to 1,000 bytes.
    """
    if isinstance(value, str):
        text = value.strip(ID_PADDING)
    elif isinstance(value, int):
        text = str(int(value))
    elif isinstance(value, numbers.Real | Decimal) and math.isfinite(value):
        text = str(math.floor(value) if value == math.floor(value) else value)
    else:
        text = str(value) if isinstance(value, UUID) else ""
    if "\0" in text or not 0 < (len(text) if text.isascii() else _count_utf8_bytes(text)) <= MAX_ID_BYTES:
        raise InputError(f"{value!r:.60} is not a valid {kind}. Pass text or a number of 1 to {MAX_ID_BYTES} bytes.")
    return text


def parse_ids(values: object, kind: str) -> list[str] | None:
    """Apply `parse_id` to each of `values`. A scalar is a list of one, and None stays None."""
    if values is None:
        return None
    if isinstance(values, Iterable) and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) == 1:
        return [parse_id(value, kind) for value in values]
    return [parse_id(values, kind)]


def _count_utf8_bytes(text: str) -> int:
    """Return 0 for text that UTF-8 cannot encode, such as a lone surrogate."""
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        return 0
