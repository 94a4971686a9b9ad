"""Conversion of any column to text, and the Arrow string operations that the parsers share."""

import html
import json
import math
import numbers
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recdb.common.files import FORMULA_PATTERN
from recdb.common.identifiers import ID_PADDING, parse_id

NUMBER = r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?"
NULL_MARKERS = frozenset({"\\N", "(not set)"})
UNTYPED_NULL_MARKERS = NULL_MARKERS | {"NULL", "(null)", "(NULL)", "[NULL]", "<null>", "#N/A", '=""'}
_NUMBER = re.compile(NUMBER)
_LOSSLESS_TYPES = (str, int, float, bytes, date, list)  # Arrow would rescale a Decimal.


def is_number(text: str) -> bool:
    """Return whether `text` is a decimal number, with a decimal point or comma."""
    return _NUMBER.fullmatch(text) is not None


def format_cell(value: object) -> str:
    """Return a Python value as trimmed text. None and NaN are "", numbers follow `parse_id`, and lists are JSON."""
    if not isinstance(value, str):
        if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
            return ""
        if isinstance(value, int | np.integer | np.bool_):
            return str(int(value))
        if isinstance(value, float | Decimal | numbers.Real) and math.isfinite(value):
            return parse_id(value, "number")
        if isinstance(value, list | tuple | set | np.ndarray | dict):
            return json.dumps(value, default=lambda v: list(v) if isinstance(v, set | np.ndarray) else format_cell(v))
    text = (value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)).strip(ID_PADDING)
    # UTF-8 cannot encode a lone surrogate. It becomes a NUL, which makes its row invalid.
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\0", text)


def clean_label(text: str) -> str:
    """Return a title or tag with HTML entities decoded and accents composed (NFC). A null marker becomes ""."""
    text = re.sub(r"&(?:amp;)*(#?\w+;)", lambda match: html.unescape(f"&{match[1]}"), text) if "&" in text else text
    return "" if text in UNTYPED_NULL_MARKERS else unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def create_column(values: Sequence[object]) -> pa.Array:
    """Return Python values as an Arrow array: typed if they have one type that Arrow preserves, else text."""
    types = set(map(type, values)) - {type(None)}
    if len(types) == 1 and any(issubclass(value_type, _LOSSLESS_TYPES) for value_type in types):
        with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
            return pa.array(values, from_pandas=True)
    return pa.array([None if value is None else format_cell(value) for value in values], pa.string())


def convert_to_text(column: pa.Array) -> pa.Array:
    """Return any column as trimmed text with no nulls. Numbers are spelled as in `format_cell`."""
    if pa.types.is_dictionary(column.type):
        return convert_to_text(column.dictionary).take(column.indices).fill_null("")
    text, is_float = None, pa.types.is_floating(column.type)
    if is_float or pa.types.is_decimal(column.type) or pa.types.is_boolean(column.type):
        integers = try_cast(pc.if_else(pc.is_nan(column), None, column) if is_float else column, pa.int64())
        text = None if integers is None else integers.cast(pa.string())
    elif not pa.types.is_duration(column.type) and not isinstance(column.type, pa.BaseExtensionType):
        text = try_cast(column, pa.string())
    if text is None:
        values = column.to_numpy(zero_copy_only=False) if is_float else column.to_pylist()  # float32 stays float32
        text = pa.array(map(format_cell, values), pa.string())
    text = text.fill_null("") if text.null_count else text
    # Padding is a byte up to the space, or above 127 and so negative here. Most columns have neither.
    return text if get_bytes(text).view(np.int8).min(initial=127) > ord(" ") else pc.utf8_trim(text, ID_PADDING)


def unescape_formulas(text: pa.Array) -> pa.Array:
    """Remove the apostrophe that a CSV export puts before a formula character."""
    return pc.replace_substring_regex(text, f"^'({FORMULA_PATTERN.removeprefix('^')})", r"\1")


def try_cast(column: pa.Array, target_type: pa.DataType) -> pa.Array | None:
    """Return `column` cast to `target_type`, or None if any value cannot be cast."""
    try:
        column[:20].cast(target_type)  # A cast that fails on every row is slow, so a short one goes first.
        return column.cast(target_type)
    except pa.ArrowException:
        return None


def get_lengths(text: pa.Array) -> np.ndarray:
    """Return the length of each value, in bytes."""
    return np.diff(get_offsets(text))


def match_pattern(text: pa.Array, pattern: str, among: np.ndarray | None = None) -> np.ndarray:
    """Return a mask of the values that contain the RE2 `pattern`. Only rows in the mask `among` are tested."""
    if among is None:
        return np.array(pc.match_substring_regex(text, pattern))
    mask = among.copy()
    if among.any():
        mask[among] = match_pattern(text.filter(among), pattern)
    return mask


def convert_blanks_to_nulls(text: pa.Array) -> pa.Array:
    """Return `text` with a null in place of each empty string."""
    return text if get_lengths(text).all() else pc.if_else(pc.equal(text, ""), None, text)


def get_bytes(text: pa.Array) -> np.ndarray:
    """Return the concatenated bytes of all the values, without a copy."""
    offsets = get_offsets(text)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def get_offsets(text: pa.Array) -> np.ndarray:
    """Return the start of each value in its data buffer, followed by the end of the last, without a copy."""
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset) if len(text) else np.array([0])
