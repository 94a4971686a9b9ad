"""The limits on ratings and likings, which Python and SQL share."""

import math
from typing import Any

from recdb.errors import InputError

MAX_BOOST = 1e6  # the largest factor of a score, and the inverse of the smallest
MAX_RATING = 1e15  # Sums of squares stay finite.
MAX_HALVINGS = 40  # A decayed liking stays above zero, so that very old events count when there is nothing newer.
# Marks a stored neighbour that was found by its text. Readers show 0. It is the largest that SQLite's lists hold.
CONTENT_SUPPORT = 99_999_999


def parse_rating(value: Any) -> float | None:
    """Return `value` as a float, or None for None. Raises InputError unless it is within MAX_RATING of zero."""
    if value is None:
        return None
    try:
        rating = float(value)
    except TypeError, ValueError, OverflowError:
        rating = math.nan
    if not abs(rating) <= MAX_RATING:
        raise InputError(f"`rating` must be a finite number, or None for a purchase or view, got {value!r:.60}.")
    return rating
