"""Append-only columns, which hold a whole source in one copy."""

import numpy as np
import pyarrow as pa

from recdb.common.timestamps import NO_TIME
from recdb.ingest.parsing.cells import get_bytes, get_offsets, try_cast

MIN_ROWS_PER_ROUND = 1_000_000
_LOOKUP_TABLE_SIZE = 1 << 24


class ArrayBuffer:
    """A NumPy array that grows in place. Concatenating batches at the end would need twice the memory."""

    def __init__(self, dtype: np.typing.DTypeLike) -> None:
        self._dtype, self._bytes = np.dtype(dtype), bytearray()

    def extend(self, values: np.ndarray) -> None:
        self._bytes += np.ascontiguousarray(values, self._dtype).data

    def pad(self, length: int) -> None:
        """Append missing values up to `length`: NaN for floats, NO_TIME for int64, and otherwise -1."""
        missing = np.nan if self._dtype.kind == "f" else NO_TIME if self._dtype == np.int64 else -1
        self.extend(np.full(length - len(self._bytes) // self._dtype.itemsize, missing, self._dtype))

    def finish(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._dtype)


class DictionaryEncoder:
    """Encodes strings as int32 indices into `dictionary`, which lists them in order of first appearance."""

    def __init__(self) -> None:
        self.dictionary = pa.array([], pa.string())
        self._indices, self._row_count = ArrayBuffer(np.int32), 0
        # While all strings are small integers, this maps each to its index plus 1, in a third of the time of hashing.
        self._lookup_table: np.ndarray | None = np.zeros(_LOOKUP_TABLE_SIZE, np.int32)  # Untouched pages are free.
        self._pending: list[pa.Array] = []

    def extend(self, text: pa.Array) -> None:
        self._row_count += len(text)
        if self._lookup_table is not None and (integers := _parse_small_integers(text)) is not None:
            if not (indices := self._lookup_table.take(integers)).all():
                new = pa.array(integers[indices == 0]).unique()
                self._lookup_table[new.to_numpy()] = len(self.dictionary) + 1 + np.arange(len(new))
                self.dictionary = pa.concat_arrays([self.dictionary, new.cast(pa.string())])
                indices = self._lookup_table.take(integers)
            self._indices.extend(indices - 1)
            return
        self._lookup_table = None
        self._pending.append(text)
        # Each round hashes the dictionary again, so it waits for enough rows to amortise that.
        if sum(map(len, self._pending)) >= max(MIN_ROWS_PER_ROUND, 4 * len(self.dictionary)):
            self._encode_pending()

    def pad(self, length: int) -> None:
        """Append empty strings up to `length`."""
        if length > self._row_count:
            self.extend(pa.repeat("", length - self._row_count))

    def finish(self) -> np.ndarray:
        """Return each row's index, and complete `dictionary`."""
        if self._pending:
            self._encode_pending()
        return self._indices.finish()

    def _encode_pending(self) -> None:
        encoded = pa.chunked_array([self.dictionary, *self._pending]).dictionary_encode()
        for chunk in encoded[len(self.dictionary) :].chunks:
            self._indices.extend(chunk.indices.to_numpy())
            self.dictionary = chunk.dictionary
        self._pending = []


def _parse_small_integers(text: pa.Array) -> np.ndarray | None:
    """Return the values as integers if all fit the lookup table and are canonical: 7, but not 007 or +7."""
    if (integers := try_cast(text, pa.uint64())) is None:
        return None
    offsets, values = get_offsets(text), integers.to_numpy()
    is_canonical = ((get_bytes(text).take(offsets[:-1] - offsets[0]) > ord("0")) | (np.diff(offsets) == 1)).all()
    return values if is_canonical and values.max(initial=0) < _LOOKUP_TABLE_SIZE else None
