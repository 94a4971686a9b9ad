"""Parsing of a time column to microseconds since 1970. A time with no zone is UTC, whatever the machine's zone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recdb.common.timestamps import NO_TIME
from recdb.ingest.parsing import cells
from recdb.ingest.parsing.cells import NUMBER, match_pattern
from recdb.ingest.parsing.dates import convert_to_timestamps, parse_dates, parse_iso_dates
from recdb.ingest.parsing.ratings import MILLIONS, parse_numbers

_SECOND = 10**6
_MIN_TIME, _MAX_TIME = -62_135_596_800 * _SECOND, 253_402_300_800 * _SECOND  # the years 1 to 9999, as in databases
SERIAL_1970, SERIAL_2100 = 25_569, 73_051  # Spreadsheets count days from 1900.
_YEAR_LAST = r"^[0-9]{1,2}[-/. ]+[0-9]{1,2}[-/. ]+[0-9]{2}"
_UNDATED = r"^(?i:|null|none|n/?a|nat|\\N|\(not set\)|0000-00-00[ 0:]*)$"
_OVER_12 = "(?:1[3-9]|2[0-9]|3[01])"
_ORDER_PATTERNS = {"day-first": rf"^{_OVER_12}[-/. ]", "month-first": rf"^[0-9]+[-/. ]+{_OVER_12}[-/. ]"}

type NumberConverter = Callable[[np.ndarray], np.ndarray]


class ParsedTimes(NamedTuple):
    values: np.ndarray  # int64; NO_TIME where blank or invalid
    is_invalid: np.ndarray
    proven_orders: frozenset[str] = frozenset()  # 31/01/2024 proves "day-first"
    month_first_values: np.ndarray | None = None  # Set if no order is proven. `values` is then day-first.


def parse_times(column: pa.Array, convert_numbers: NumberConverter, date_order: str | None) -> ParsedTimes:
    """Parse a column of timestamps, numbers or text. `convert_numbers` converts numbers to timestamps."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _validate_range(convert_to_timestamps(column), np.array(column.is_valid()))
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)
        return _validate_range(convert_numbers(numbers), ~np.isnan(numbers))
    text = cells.convert_to_text(column)
    is_filled, nullable = cells.get_lengths(text) > 0, cells.convert_blanks_to_nulls(text)
    for number_type in (pa.int64(), pa.float64()):
        if (cast := cells.try_cast(nullable, number_type)) is not None:
            return _validate_range(convert_numbers(cast.to_numpy(zero_copy_only=False)), is_filled)
    if (values := parse_iso_dates(text)) is not None:
        return _validate_range(values, is_filled)
    encoded = text.dictionary_encode()  # The remaining formats are slow, and dates repeat.
    times, rows = _parse_mixed_formats(encoded.dictionary, convert_numbers, date_order), encoded.indices.to_numpy()
    month_first_values = None if times.month_first_values is None else times.month_first_values[rows]
    return ParsedTimes(times.values[rows], times.is_invalid[rows], times.proven_orders, month_first_values)


def convert_numeric_times(numbers: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Convert `numbers` in the format of the majority of `sample`, so that an invalid value cannot change it."""
    if len(sample) and np.mean((sample >= SERIAL_1970) & (sample < SERIAL_2100)) >= 2 / 3:
        return _convert_serial_days(numbers)
    if len(sample) and np.mean(_convert_compact_dates(sample) != NO_TIME) >= 1 / 2:
        return _convert_compact_dates(numbers)
    return _convert_epoch_times(numbers)


def _convert_epoch_times(numbers: np.ndarray) -> np.ndarray:
    """The magnitude selects seconds, milliseconds, microseconds or nanoseconds."""
    if numbers.dtype == np.int64 and numbers.min(initial=0) >= 0 and numbers.max(initial=0) < 1e11:
        return numbers * _SECOND
    magnitude = np.abs(numbers.astype(np.float64))
    values = numbers * np.select([magnitude < 1e11, magnitude < 1e14, magnitude < 1e17], [1e6, 1e3, 1], 1e-3)
    return np.where(np.abs(values) < _MAX_TIME, np.round(values), NO_TIME).astype(np.int64)


def _convert_serial_days(numbers: np.ndarray) -> np.ndarray:
    values = np.round((numbers - float(SERIAL_1970)) * 86_400) * _SECOND
    return np.where((numbers >= 1) & (numbers < SERIAL_2100), values, NO_TIME).astype(np.int64)


def _convert_compact_dates(numbers: np.ndarray) -> np.ndarray:
    """Convert 20240131 and 20240131235959."""
    integers = np.where(np.abs(numbers) < 1e14, numbers, 0).astype(np.int64)
    integers = np.where(integers < 10**8, integers * 10**6, integers)
    times = pc.strptime(pa.array(integers).cast(pa.string()), "%Y%m%d%H%M%S", "us", error_is_null=True)
    is_same_day = pc.day(times).fill_null(-1).to_numpy() == integers // 10**6 % 100  # strptime accepts 30 February.
    return np.where(is_same_day & np.isin(integers // 10**12, (19, 20)), convert_to_timestamps(times), NO_TIME)


def _parse_mixed_formats(text: pa.Array, convert_numbers: NumberConverter, date_order: str | None) -> ParsedTimes:
    is_year_last = match_pattern(text, _YEAR_LAST)
    proofs = {order: match_pattern(text, pattern, among=is_year_last) for order, pattern in _ORDER_PATTERNS.items()}
    orders = frozenset(order for order, is_proof in proofs.items() if is_proof.any() and date_order is None)
    is_number = match_pattern(text, f"^{NUMBER}$|{MILLIONS}", among=~is_year_last)

    def parse_in_order(order: str) -> np.ndarray:
        values = parse_dates(pc.if_else(is_number, "", text), day_first=order == "day-first")
        if is_number.any():
            values[is_number] = convert_numbers(parse_numbers(text.filter(is_number)))
        if date_order is not None:  # dateutil would silently swap the day and month of these.
            values[proofs["month-first" if order == "day-first" else "day-first"]] = NO_TIME
        return values

    values = parse_in_order(date_order or min(orders, default="day-first"))
    times = _validate_range(values, ~match_pattern(text, _UNDATED, among=values == NO_TIME))
    is_ambiguous = is_year_last.any() and not orders and date_order is None
    return ParsedTimes(*times[:2], orders, parse_in_order("month-first") if is_ambiguous else None)


def _validate_range(values: np.ndarray, is_filled: np.ndarray) -> ParsedTimes:
    is_valid = (values >= _MIN_TIME) & (values < _MAX_TIME)
    return ParsedTimes(values if is_valid.all() else np.where(is_valid, values, NO_TIME), is_filled & ~is_valid)
