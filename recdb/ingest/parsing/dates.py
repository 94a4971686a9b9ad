"""Parsing of textual dates. Arrow parses a column's most common formats, and dateutil the remaining values."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser  # type: ignore[import-untyped]

from recdb.common.timestamps import NO_TIME, convert_to_timestamp
from recdb.ingest.parsing.cells import convert_blanks_to_nulls, get_lengths, match_pattern, try_cast

_YEAR_FIRST = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y")
_DAY_FIRST = ("%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%y")
_MONTH_FIRST = ("%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y", "%m/%d/%y", "%m.%d.%y", "%m-%d-%y")
_TIMES = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H:%M:%SZ", "%H:%M:%S UTC", "%H:%M:%S %z")
_TIME_SUFFIXES = ("", *(separator + time for separator in (" ", ", ", "T") for time in _TIMES))
_MAIL_AND_WEB = ("%a, %d %b %Y %H:%M:%S GMT", "%a, %d %b %Y %H:%M:%S %z", "%a %b %d %H:%M:%S %z %Y")
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.]+"
_ZONE_AFTER_OFFSET = r"(:[0-9.]+ ?(?:GMT|UTC)?(?:[-+][0-9:]+|Z))(?: [A-Z]{3,5}| [-+][0-9]+| ?\(.*\)|\[.*\])$"
_MAX_FORMATS_PER_BATCH = 4
_MAX_DATE_LENGTH = 64
_ZONE_HOURS = {"UTC": 0, "GMT": 0, "Z": 0, "CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "PST": -8, "PDT": -7}


def parse_iso_dates(text: pa.Array) -> np.ndarray | None:
    """Return timestamps if every value is blank or ISO 8601, and all or none have a zone. Otherwise return None."""
    if len(text) and match_pattern(text[:20], r":[0-9.]+ (?:UTC|[-+])").any():
        for spaced, joined in ((" UTC", "Z"), (" +", "+"), (" -", "-")):
            text = pc.replace_substring(text, spaced, joined)
    for unit, zone in product(("us", "ns"), (None, "UTC")):
        if (times := try_cast(convert_blanks_to_nulls(text), pa.timestamp(unit, zone))) is not None:
            return convert_to_timestamps(times)
    return None


def convert_to_timestamps(times: pa.Array) -> np.ndarray:
    """Return Arrow dates or timestamps as int64 microseconds since 1970, with NO_TIME for a null."""
    times = times.cast(pa.timestamp("us", getattr(times.type, "tz", None)), safe=False)
    return times.cast(pa.int64()).fill_null(NO_TIME).to_numpy()


def parse_dates(text: pa.Array, day_first: bool) -> np.ndarray:
    """Return the timestamps of dates in any mix of formats, with NO_TIME for a value that is not a date."""
    values, pending = np.full(len(text), NO_TIME), np.flatnonzero(get_lengths(text))
    if match_pattern(text.take(pending[:20]), _ZONE_AFTER_OFFSET).any():
        text = pc.replace_substring_regex(text, _ZONE_AFTER_OFFSET, r"\1")
    for _ in range(_MAX_FORMATS_PER_BATCH):
        formats = (_find_format(date, day_first) for date in text.take(pending[:3]).to_pylist())
        if (date_format := next(filter(None, formats), None)) is None:
            break
        values[pending] = _parse_with_format(text.take(pending), date_format)
        pending = pending[values[pending] == NO_TIME]
    for suffix in ("$", " ?(?:Z|UTC|[-+][0-9:]+)$"):
        rows = pending[match_pattern(text.take(pending), _ISO + suffix)]
        if (iso_values := parse_iso_dates(text.take(rows))) is not None:
            values[rows] = iso_values
    pending = pending[values[pending] == NO_TIME]
    values[pending] = [parse_date(date, day_first) for date in text.take(pending).to_pylist()]
    return values


@lru_cache(maxsize=1 << 14)
def parse_date(date: str, day_first: bool = False) -> int:
    """Return the timestamp of one date, or NO_TIME if it is invalid or has no year."""
    # dateutil would also swap the day and month of 2024-01-02, and read GMT+1 as POSIX does, an hour behind UTC.
    day_first = day_first and not re.match(r"\d{4}", date)
    if len(date := re.sub(r"(?:GMT|UTC)(?=[-+]\d)", "", re.sub(_ZONE_AFTER_OFFSET, r"\1", date))) > _MAX_DATE_LENGTH:
        return NO_TIME
    try:
        time = parser.parse(date, default=datetime(1, 1, 1), dayfirst=day_first, tzinfos=_get_utc_offset)
        return NO_TIME if time.year == 1 else convert_to_timestamp(time.replace(tzinfo=time.tzinfo or UTC))
    except ValueError, ArithmeticError, KeyError:
        return NO_TIME


def _find_format(date: str, day_first: bool) -> str | None:
    formats = _list_formats(_extract_punctuation(date), day_first)
    return next((option for option in formats if _parse_with_format(pa.array([date]), option)[0] != NO_TIME), None)


@lru_cache(maxsize=64)
def _list_formats(punctuation: str, day_first: bool) -> list[str]:
    dates = (*(_DAY_FIRST if day_first else _MONTH_FIRST), *_YEAR_FIRST, *_MONTH_NAMED)
    formats = (*map("".join, product(dates, _TIME_SUFFIXES)), *_MAIL_AND_WEB)
    return [date_format for date_format in formats if _extract_punctuation(date_format) == punctuation]


def _extract_punctuation(text: str) -> str:
    return re.sub(r"[^/.,: ]", "", text)


def _parse_with_format(text: pa.Array, date_format: str) -> np.ndarray:
    """C's strptime reads 24 as the year 24, and 30 February as a day in March. Both become NO_TIME."""
    times = pc.strptime(text, date_format, "us", error_is_null=True)
    values = convert_to_timestamps(times).copy()
    if times.null_count < len(times):
        values[pc.year(times).fill_null(0).to_numpy() < 1000] = NO_TIME
        early = np.flatnonzero(pc.day(times).fill_null(4).to_numpy() <= 3)
        values[early[match_pattern(text.take(early), "(?:^|[^0-9:])(?:29|30|31)(?:[^0-9:]|$)")]] = NO_TIME
    return values


def _get_utc_offset(name: str | None, offset: int | None) -> int:
    """Return seconds east of UTC. An unknown name raises KeyError, or dateutil would use the machine's zone."""
    return offset if offset is not None else _ZONE_HOURS[name or "UTC"] * 3600
