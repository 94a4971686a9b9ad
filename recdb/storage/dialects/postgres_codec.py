"""Postgres's binary formats for COPY and for arrays, to and from NumPy, with no Python work per row."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from recdb.common.timestamps import NO_TIME

COPY_HEADER, COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_POSTGRES_EPOCH = 946_684_800_000_000  # 2000-01-01. Its -infinity has the same bits as NO_TIME.
_ELEMENT_OIDS = {"i": 23, "f": 700}  # int4 and float4
_ARRAY_HEADER_BYTES = 20
_ROWS_PER_BLOCK = 8192


def encode_scalar_rows(columns: list[np.ndarray]) -> Iterator[bytes]:
    """Yield COPY data in small blocks, so that the server loads one while the next is encoded."""
    for start in range(0, len(columns[0]), _ROWS_PER_BLOCK):
        block = [_encode_values(column[start : start + _ROWS_PER_BLOCK]) for column in columns]
        # Rows whose fields have the same lengths form one record array.
        lengths = [_get_field_lengths(values) for values in block]
        layouts = np.zeros(len(block[0]), np.int64)
        for field_lengths in filter(np.ndim, lengths):
            layouts = layouts << 12 | field_lengths + 1
        is_uniform = (layouts == layouts[0]).all()
        for rows in [slice(None)] if is_uniform else [layouts == layout for layout in np.unique(layouts)]:
            yield _encode_records([_trim_field(values[rows]) for values in block], len(layouts[rows]))


def encode_list_rows(
    scalars: Mapping[str, np.ndarray], indptr: np.ndarray, fields: Mapping[str, np.ndarray]
) -> Iterator[bytes]:
    """Yield COPY data for rows with array columns, one block for each array length. An empty field gives '{}'."""
    lengths = np.diff(indptr)
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        rows = np.flatnonzero(lengths == length)
        entries = indptr[rows, None] + np.arange(length)
        arrays = (
            _encode_arrays(field[entries] if len(field) else field.reshape(len(rows), 0)) for field in fields.values()
        )
        yield _encode_records([*(_encode_values(scalar[rows]) for scalar in scalars.values()), *arrays], len(rows))


def decode_arrays(arrays: Iterable[bytes | None], dtype: str) -> np.ndarray:
    """Return the concatenated elements of one-dimensional arrays that contain no NULL."""
    data = b"".join(memoryview(array)[_ARRAY_HEADER_BYTES:] for array in arrays if array)
    return np.frombuffer(data, [("length", ">i4"), ("value", np.dtype(dtype).newbyteorder(">"))])["value"].astype(dtype)


def decode_timestamps(array: bytes | None) -> np.ndarray:
    """Return a timestamptz array as timestamps."""
    return _shift_timestamps(decode_arrays([array], "i8"), _POSTGRES_EPOCH)


def _shift_timestamps(timestamps: np.ndarray, offset: int) -> np.ndarray:
    return np.where(timestamps == NO_TIME, NO_TIME, timestamps + offset)


def _encode_values(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind == "O":
        return np.array([text.encode() for text in column])
    if column.dtype.kind == "M":
        column = _shift_timestamps(column.view(np.int64), -_POSTGRES_EPOCH)
    return column.astype(column.dtype.newbyteorder(">"))


def _get_field_lengths(values: np.ndarray) -> Any:
    """Return each value's length in bytes, with -1 for NULL, or a scalar if the type has one length."""
    if values.dtype.kind == "S":
        return np.strings.str_len(values)
    return np.where(np.isnan(values), -1, values.itemsize) if values.dtype.kind == "f" else values.itemsize


def _trim_field(values: np.ndarray) -> np.ndarray | None:
    """Return values of one length without their padding, or None if they are NULL."""
    if values.dtype.kind == "S":
        return values.astype(f"S{len(values[0])}") if values[0] else np.empty(len(values), "V0")
    return None if np.isnan(values[0]) else values


def _encode_arrays(entries: np.ndarray) -> np.ndarray:
    row_count, length = entries.shape
    words = np.empty((row_count, 5 + 2 * length), ">i4")
    words[:, :5] = 1, 0, _ELEMENT_OIDS[entries.dtype.kind], length, 1  # dimensions, no NULLs, type, length, first index
    words[:, 5::2] = 4
    words[:, 6::2] = entries.view(np.int32)
    return words.view(f"V{words.shape[1] * 4}")[:, 0]


def _encode_records(fields: list[np.ndarray | None], row_count: int) -> bytes:
    parts: list[Any] = [np.array(len(fields), ">i2")]
    for field in fields:
        parts += [np.array(-1, ">i4")] if field is None else [np.array(field.itemsize, ">i4"), field]
    records = np.empty(row_count, [(f"f{index}", part.dtype) for index, part in enumerate(parts)])
    for index, part in enumerate(parts):
        records[f"f{index}"] = part
    return records.tobytes()
