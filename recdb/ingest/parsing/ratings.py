"""Parsing of ratings and other numbers, and detection of a value that stands for a missing rating."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recdb.common.ratings import MAX_RATING
from recdb.ingest.parsing import cells
from recdb.ingest.parsing.cells import NUMBER, convert_to_text, format_cell, match_pattern

MAX_SCALE = 100  # No usual rating scale is wider.
MILLIONS = r"^[1-9][0-9]{0,2}(?:[,.' \x{a0}\x{202f}][0-9]{3}){2,}$"  # Two separators can only group thousands.
_THOUSANDS = r"^[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?$"  # 1,234 and 1,234,567.5
_AMBIGUOUS_COMMA = r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$"  # 1,234 could be 1234 or 1.234.
_BOOLEANS = {"true|t|yes|y": "1", "false|f|no|n": "0"}
_UNRATED = {"", "na", "n/a", "none", *map(str.lower, cells.UNTYPED_NULL_MARKERS)}


def parse_ratings(column: pa.Array, missing: str | float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the float64 values, with NaN for a blank, a null marker or `missing`, and a mask of the invalid ones."""
    marker, rows = format_cell(missing).lower(), None
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type):
        values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        is_unrated = np.isnan(values)
    else:
        encoded = convert_to_text(column).dictionary_encode()  # Few ratings are distinct, so each is parsed once.
        values, rows = parse_numbers(encoded.dictionary), encoded.indices.to_numpy()
        is_unrated = np.array(pc.is_in(pc.utf8_lower(encoded.dictionary), pa.array({marker, *_UNRATED})))
    if marker:
        is_unrated |= values == parse_numbers(pa.array([marker]))[0]
    values, is_invalid = np.where(is_unrated, np.nan, values), ~is_unrated & ~(np.abs(values) <= MAX_RATING)
    if rows is None:
        return values, is_invalid
    return values.take(rows), is_invalid.take(rows) if is_invalid.any() else np.zeros(len(rows), bool)


def get_rating_advice(value: str) -> str:
    """Return the next step for an error about the invalid rating `value`."""
    if match_pattern(pa.array([value]), _AMBIGUOUS_COMMA)[0]:
        return "Its comma could separate decimals or thousands: write it without one"
    if len(value) <= 4 and value.isprintable() and not any(map(str.isdigit, value)):
        return f"Correct it, pass `missing={value!r}` if it means no rating"
    return "Give a finite number"


def find_sentinel(ratings: np.ndarray, include_typos: bool) -> float | None:
    """Return an extreme outside the scale of the other `ratings`: -1, all nines or, with `include_typos`, any."""
    low, high = np.fmin.reduce(ratings, initial=0), np.fmax.reduce(ratings, initial=0)
    for value in (extreme for extreme in (high, low) if not 0 <= extreme <= 10):
        sentinels = (value, -value) if abs(value) > MAX_SCALE else (value,)  # 999 must not hide -999.
        others = ratings[~np.isin(ratings, sentinels) & ~np.isnan(ratings)]
        if not len(others) or (largest := np.abs(others).max()) > MAX_SCALE:
            continue
        is_nines, is_varied = set(f"{abs(value):g}") == {"9"}, others.min() < others.max()
        is_far = abs(value) >= 4 * max(largest, 10) and largest <= (20 if abs(value) <= MAX_SCALE else MAX_SCALE)
        if is_far and (is_nines or (is_varied and len(others) >= 4 and include_typos)):
            return float(value)
        if (value == -1 or (value < 0 and is_nines)) and is_varied and others.min() >= 0 and largest >= 3:
            return float(value)
    return None


def parse_numbers(text: pa.Array) -> np.ndarray:
    """Return trimmed text as float64, with NaN for a value that is not a number."""
    if (numbers := cells.try_cast(cells.convert_blanks_to_nulls(text), pa.float64())) is None:
        text = _normalise_numbers(text)
        numbers = pc.if_else(match_pattern(text, f"^{NUMBER}$".replace(",", "")), text, None).cast(pa.float64())
    return numbers.to_numpy(zero_copy_only=False)


def _normalise_numbers(text: pa.Array) -> pa.Array:
    """Rewrite full-width digits, typographic minus signs, booleans and commas for Arrow's cast."""
    text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")
    for words, number in _BOOLEANS.items():
        text = pc.replace_substring_regex(text, f"(?i)^(?:{words})$", number)
    has_thousands, is_ambiguous = match_pattern(text, _THOUSANDS), match_pattern(text, _AMBIGUOUS_COMMA)
    if (match_pattern(text, "^[-+]?[0-9]*,[0-9]+(?:[eE].*)?$") & ~is_ambiguous).any():  # 3,5 proves a decimal comma.
        return pc.replace_substring(text, ",", ".")
    if (has_thousands & ~is_ambiguous).any():
        text = pc.if_else(has_thousands, pc.replace_substring(text, ",", ""), text)
    return pc.if_else(match_pattern(text, MILLIONS), pc.replace_substring_regex(text, "[^0-9]", ""), text)
