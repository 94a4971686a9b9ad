"""Streaming a relation out as CSV or Parquet."""

import io
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from recdb.common.executor import prefetch_values
from recdb.common.export_format import PARQUET_METADATA_KEY
from recdb.common.files import FORMULA_PATTERN, open_atomic_writer
from recdb.errors import InputError
from recdb.jobs.export_readers import READER_BY_RELATION, TIMESTAMP
from recdb.storage.backend import Backend


def export_relation(
    backend: Backend, relation: str, output: str | os.PathLike[str] | BinaryIO, format: str | None
) -> int:
    """Write one snapshot of `relation`, and return its row count. A file appears only once it is complete."""
    if not isinstance(relation, str) or relation not in READER_BY_RELATION:
        raise InputError(f"The relation must be one of {', '.join(READER_BY_RELATION)}, got {relation!r:.60}.")
    is_parquet_path = isinstance(output, str | os.PathLike) and Path(output).suffix.lower() in (".parquet", ".pq")
    if (format := format or ("parquet" if is_parquet_path else "csv")) not in ("csv", "parquet"):
        raise InputError(f"`format` must be csv or parquet, got {format!r:.60}.")
    schema, read_batches = READER_BY_RELATION[relation]

    def create_table(columns: list[Any]) -> pa.Table:
        table = pa.table(columns, schema=schema.with_metadata({PARQUET_METADATA_KEY: relation}))
        return _prepare_for_csv(table) if format == "csv" else table

    writer_type = pyarrow.csv.CSVWriter if format == "csv" else pyarrow.parquet.ParquetWriter
    row_count = 0
    with (
        backend.open_snapshot() as session,
        _open_output(output) as file,
        writer_type(file, create_table([[]] * len(schema)).schema) as writer,
    ):
        for table in filter(len, map(create_table, prefetch_values(read_batches(session)))):
            writer.write_table(table)
            row_count += len(table)
    return row_count


def _open_output(output: Any) -> AbstractContextManager[Any]:
    is_binary_file = isinstance(output, io.IOBase) and not isinstance(output, io.TextIOBase)
    return nullcontext(output) if is_binary_file else open_atomic_writer(output)


def _prepare_for_csv(table: pa.Table) -> pa.Table:
    """Format the times, and put an apostrophe before each cell that a spreadsheet would evaluate as a formula."""
    for index, column in enumerate(table.columns):
        if column.type == TIMESTAMP:  # Arrow is many times slower at formatting a time that has a zone.
            column = pc.binary_join_element_wise(column.cast(pa.timestamp("us")).cast(pa.string()), "Z", "")
        elif column.type == pa.string() and pc.any(pc.match_substring_regex(column, FORMULA_PATTERN)).as_py():
            column = pc.replace_substring_regex(column, FORMULA_PATTERN, r"'\0", max_replacements=1)
        table = table.set_column(index, table.field(index).name, column)
    return table
