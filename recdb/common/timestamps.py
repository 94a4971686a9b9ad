"""Timestamps, which recdb holds as int64 microseconds since 1970 in UTC."""

import time
from datetime import UTC, datetime, timedelta

from recdb.errors import InputError

NO_TIME = -(2**63)  # marks an undated event; the same bits as NumPy's NaT
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECONDS_PER_DAY = 86_400_000_000


def convert_to_datetime(timestamp: int) -> datetime:
    """Return the UTC datetime of a timestamp."""
    return EPOCH + timedelta(microseconds=timestamp)


def convert_to_timestamp(value: datetime) -> int:
    """Return the timestamp of a timezone-aware datetime."""
    return (value - EPOCH) // timedelta(microseconds=1)


def get_current_timestamp() -> int:
    """Return the timestamp of this machine's clock."""
    return time.time_ns() // 1000


def parse_datetime(value: object) -> datetime | None:
    """Return the argument `at` as a timezone-aware datetime, or None for None. A naive one is in UTC."""
    if value is None:
        return None
    if not isinstance(value, datetime) or value != value:  # pandas' NaT is not equal to itself.
        raise InputError(f"`at` must be a datetime, got {value!r:.60}.")
    return value.replace(tzinfo=UTC) if value.tzinfo is None else value
