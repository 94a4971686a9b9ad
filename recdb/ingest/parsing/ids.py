"""Extraction and normalisation of ids."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recdb.errors import InputError
from recdb.ingest.formats.tables import Batch, Roles
from recdb.ingest.parsing import cells
from recdb.ingest.parsing.cells import convert_to_text, get_bytes, get_lengths, match_pattern

# 17850 and 17850.0, and what R and NumPy write: 1e+05 and 1.785000e+04. A leading zero marks a code, not a number.
_INTEGER = r"^(?:-?(?:0|[1-9][0-9]*)(?:[.,]0|\.0+|,00)?)?$"
_EXPONENT = r"^[0-9](?:\.[0-9]+)?[eE]\+(?:0?[0-9]|10)$"
_ROUNDED = r"^[0-9]\.[0-9]+E\+[1-9][0-9]$"
_NULL_WORD = r"^(?:null|None|nan|NaN|undefined)$"  # These can also be names.


def extract_ids(batch: Batch, roles: Roles, as_user: object) -> tuple[pa.Array, pa.Array]:
    """Return the user ids and item ids of `batch` as trimmed text. `as_user`, unless None, is every row's user."""
    for role in roles.keys() & {"user", "item"}:
        if pa.types.is_nested(batch.columns[roles[role].index].type):
            raise InputError(f"{batch.format_location(0)}: the {role} is a list or an object. Give one id per row.")
    items = convert_to_text(batch.columns[roles["item"].index])
    if as_user is not None:
        return pa.repeat(as_user, len(items)), items
    if roles["user"] is not roles["item"]:
        return convert_to_text(batch.columns[roles["user"].index]), items
    # The appended colon gives an empty item to a value that has no colon.
    parts = pc.split_pattern(pc.binary_join_element_wise(items, "", ":"), ":", max_splits=1)
    return convert_to_text(pc.list_element(parts, 0)), convert_to_text(pc.utf8_rtrim(pc.list_element(parts, 1), ":"))


def normalise_ids(ids: pa.Array, is_untyped: bool, keep_null_markers: bool = False) -> pa.Array:
    """Return a column's ids without spreadsheet escapes and float suffixes, and with "" for each null marker."""
    if (get_bytes(ids) - np.uint8(ord("0")) <= 9).all():
        return ids
    if not keep_null_markers:
        markers = cells.UNTYPED_NULL_MARKERS if is_untyped else cells.NULL_MARKERS
        ids = pc.if_else(pc.is_in(ids, pa.array(markers)), "", ids)
        is_word = match_pattern(ids, _NULL_WORD) & is_untyped
        if is_word.any() and not is_word.all() and match_pattern(ids.filter(~is_word), _INTEGER).all():
            ids = pc.if_else(is_word, "", ids)
    if is_untyped and match_pattern(ids, "^['=]").any():
        ids = pc.replace_substring_regex(ids, '^="(.*)"$', r"\1")  # A formula that preserves leading zeros.
        ids = convert_to_text(cells.unescape_formulas(ids))
    is_exponent = match_pattern(ids, _EXPONENT)
    numbers = ids.filter(is_exponent).cast(pa.float64()).to_numpy()
    if not (is_exponent | match_pattern(ids, _INTEGER)).all() or (numbers % 1).any():
        return ids
    ids = pc.replace_with_mask(ids, is_exponent, pa.array(numbers.astype(np.int64)).cast(pa.string()))
    return pc.replace_substring_regex(ids, "[.,]0+$", "")


def merge_ids(ids: pa.Array, normalised: pa.Array, indices: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Remap `indices` from the dictionary `ids` to the distinct values of `normalised`, with -1 for a blank."""
    if normalised.equals(ids) and get_lengths(ids).all():
        return ids, indices
    encoded = cells.convert_blanks_to_nulls(normalised).dictionary_encode()
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()[indices]


def describe_suspect_ids(ids: pa.Array, role: str) -> list[str]:
    """Return a note on the first of `ids` that looks rounded, and on the first that looks like a null."""
    ids = ids.filter(~np.array(pc.ascii_is_decimal(ids)))
    rounded, null_like = (ids.filter(match_pattern(ids, pattern))[:1].to_pylist() for pattern in (_ROUNDED, _NULL_WORD))
    notes = [f"The {role} {id_!r} looks rounded by a spreadsheet. Export the column again as text." for id_ in rounded]
    return notes + [f"The {role} {id_!r} was kept as an id. If it means no {role}, make it blank." for id_ in null_like]
