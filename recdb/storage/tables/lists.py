"""The packed list tables. A row holds one chunk of one user's or item's list, so a build writes far fewer rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Table, delete

from recdb.common.ragged import compute_indptr, compute_local_indices
from recdb.storage.backend import Backend
from recdb.storage.expressions import match_any
from recdb.storage.schema import CHUNK_SIZE
from recdb.storage.session import Session


class EncodedLists(NamedTuple):
    """Rows of a list table, ready to be inserted."""

    table: Table
    chunks: Any

    def insert(self, session: Session) -> None:
        session.insert_chunks(self.table, self.chunks)


def encode_lists(
    backend: Backend,
    table: Table,
    build_id: int,
    owner_keys: np.ndarray,
    indptr: np.ndarray,
    fields: Mapping[str, np.ndarray],
    **scalars: np.ndarray,
) -> EncodedLists:
    """Encode the list of owner_keys[n], which has entries indptr[n] to indptr[n + 1] - 1 of each of `fields`.

    A field may be empty for all lists. `scalars` have one value per list, and may override `chunk_index`.
    """
    chunk_counts = -(-np.diff(indptr) // CHUNK_SIZE)
    chunk_indices = compute_local_indices(chunk_counts)
    columns = {"build_id": np.full(len(chunk_indices), build_id), "chunk_index": chunk_indices}
    columns |= {name: np.repeat(values, chunk_counts) for name, values in {"owner_key": owner_keys, **scalars}.items()}
    bounds = np.append(np.repeat(indptr[:-1], chunk_counts) + chunk_indices * CHUNK_SIZE, indptr[-1])
    columns = {name: column.astype(np.int32) for name, column in columns.items()}
    return EncodedLists(table, backend.encode_chunks(columns, bounds, fields))


def read_lists(
    session: Session, table: Table, build_id: int, owner_keys: np.ndarray, **dtypes: str
) -> list[np.ndarray]:
    """For distinct, ascending `owner_keys`, return the indptr and then the entries of each column in `dtypes`."""
    owners, lengths, *entries = session.fetch_chunks(table, tuple(dtypes.items()), build_id, owner_keys.tolist())
    return [np.append(compute_indptr(lengths)[np.searchsorted(owners, owner_keys)], lengths.sum()), *entries]


def delete_lists(session: Session, table: Table, build_id: int, owner_keys: np.ndarray) -> None:
    statement = delete(table).where(table.c.build_id == build_id, match_any(table.c.owner_key, "keys"))
    session.execute(statement, keys=owner_keys.tolist())
