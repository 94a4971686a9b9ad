"""Lists as fixed-width decimal digits, which SQLite's views can unpack with substr and CAST.

A float32 is written as the integer with the same bits, so SQL recovers exactly the number that was stored.
"""

from functools import cache
from itertools import pairwise

import numpy as np

from recdb.errors import DatabaseError

INTEGER_WIDTH, FLOAT_WIDTH = 8, 10
_POWERS = 10.0 ** np.arange(FLOAT_WIDTH)[::-1]
_ROWS_PER_PRODUCT = 512  # few enough that BLAS starts no threads


def encode_digits(entries: np.ndarray) -> tuple[str, int]:
    """Return the digits of int32 or float32 `entries`, and the number of digits per entry."""
    width = _get_width(entries.dtype)
    remaining = entries.view(np.uint32)
    if int(remaining.max(initial=0)) >= 10**width:
        raise DatabaseError(f"On SQLite, recdb stores up to {10**width:,} items. Use Postgres for more.")
    groups = np.empty((len(entries), -(-width // 4)), np.uint32)
    for index in reversed(range(groups.shape[1])):
        quotients = remaining // 10_000
        groups[:, index] = _get_four_digit_table().take(remaining - quotients * 10_000)
        remaining = quotients
    # Viewed as one void field, each entry's digits are copied in one operation.
    records = groups.view([("padding", f"V{groups.shape[1] * 4 - width}"), ("digits", f"V{width}")])
    return records["digits"].tobytes().decode("ascii"), width


def split_digits(text: str, width: int, indptr: np.ndarray) -> list[str]:
    """Split the result of `encode_digits` into one string per row."""
    return [text[start:stop] for start, stop in pairwise((indptr * width).tolist())]


def decode_digits(text: bytes, dtype: str) -> np.ndarray:
    """Invert `encode_digits` for the dtype "i4" or "f4"."""
    width = _get_width(np.dtype(dtype))
    rows, powers = np.frombuffer(text, np.uint8).reshape(-1, width), _POWERS[-width:]
    numbers, ascii_offset = np.empty(len(rows), np.uint32), ord("0") * (10**width // 9)
    for start in range(0, len(rows), _ROWS_PER_PRODUCT):  # float64 is exact at this size, and has a fast product.
        numbers[start : start + _ROWS_PER_PRODUCT] = rows[start : start + _ROWS_PER_PRODUCT] @ powers - ascii_offset
    return numbers.view(dtype)


def _get_width(dtype: np.dtype) -> int:
    return FLOAT_WIDTH if dtype.kind == "f" else INTEGER_WIDTH


@cache
def _get_four_digit_table() -> np.ndarray:
    return np.frombuffer("".join(f"{number:04}" for number in range(10_000)).encode(), np.uint32)
