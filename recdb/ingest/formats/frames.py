"""Sources whose columns have types: DataFrames, Arrow tables, Parquet and rows of Python values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO

import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.parquet as pq

from recdb.common.export_format import PARQUET_METADATA_KEY
from recdb.errors import InputError
from recdb.ingest.formats.tables import Batch, Loaders, Table, get_sample_size
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.cells import convert_to_text, create_column, format_cell

PYTHON_ROWS_PER_BATCH = 50_000
_CELLS_PER_BATCH = 1_000_000


def open_frame(frame: pd.DataFrame, options: ReadOptions) -> Table:
    """Return a DataFrame as a table. An index that holds ids becomes its first columns."""
    has_header = not isinstance(frame.columns, pd.RangeIndex) or frame.columns.name is not None
    header = [format_cell(name[-1] if isinstance(name, tuple) else name) for name in frame.columns]
    series = [frame.iloc[:, index] for index in range(frame.shape[1])]
    # Filtering and sorting leave an unnamed index of row numbers, which are not ids.
    is_custom = frame.index.nlevels == 1 and not frame.index.equals(pd.RangeIndex(len(frame)))
    has_labels = is_custom and (options.layout == "wide" or frame.index.inferred_type == "string")
    if has_labels or any(name is not None for name in frame.index.names):
        levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
        levels = [level for level in levels if level.name not in header]
        header = [format_cell(level.name) for level in levels] + header
        series, has_header = [level.to_series() for level in levels] + series, True

    def slice_column(index: int, rows: slice) -> pa.Array:
        return _convert_series(series[index].iloc[rows])

    return _open_sliceable("the DataFrame", header if has_header else None, (len(frame), len(series)), slice_column)


def open_arrow(table: pa.Table) -> Table:
    """Return an Arrow table as a table. The fields of a struct become columns with dotted names."""
    flat = flatten_structs(table)
    return _open_sliceable("the Arrow table", flat.column_names, flat.shape, lambda i, s: flat[i][s].combine_chunks())


def open_parquet(name: str, file: IO[bytes]) -> Table:
    """Return a Parquet file as a table. The fields of a struct become columns with dotted names."""
    parquet = pq.ParquetFile(file, pre_buffer=False)
    first = islice(parquet.iter_batches(get_sample_size(len(parquet.schema)), use_threads=False), 1)
    head = flatten_structs(pa.Table.from_batches(first, parquet.schema_arrow))
    if len(set(header := head.column_names)) < len(header):
        raise InputError(f"{name} has two columns of the same name. Rename one of them.")

    def create_loaders(indices: list[int]) -> Loaders:
        start, names = 0, [header[index] for index in indices]
        for rows in parquet.iter_batches(_get_batch_size(indices), columns=names, use_threads=False):
            flat = flatten_structs(pa.table(rows))
            yield partial(_create_batch, name, start, {index: flat[header[index]].chunk(0) for index in indices})
            start += len(rows)

    sample = create_sample(column.combine_chunks() for column in head.columns)
    is_export = (parquet.schema_arrow.metadata or {}).get(PARQUET_METADATA_KEY) == b"events"
    return Table(name, header, lambda: sample, len(header), create_loaders, is_export=is_export)


def create_row_loaders(name: str, rows: Iterator[Sequence[object]], start: int, indices: list[int]) -> Loaders:
    """Yield a loader for each batch of `rows`. `start` is the number of rows before them in the source."""
    while batch := list(islice(rows, min(PYTHON_ROWS_PER_BATCH, _get_batch_size(indices)))):
        yield partial(_create_batch, name, start, {i: create_column([row[i] for row in batch]) for i in indices})
        start += len(batch)


def create_sample(columns: Iterable[pa.Array]) -> list[tuple[str, ...]]:
    """Return the rows of `columns` as trimmed text."""
    return list(zip(*(convert_to_text(column).to_pylist() for column in columns), strict=True))


def flatten_structs(table: pa.Table) -> pa.Table:
    """Replace each struct column by its fields, recursively."""
    return flatten_structs(table.flatten()) if any(map(pa.types.is_struct, table.schema.types)) else table


def _convert_series(series: pd.Series) -> pa.Array:
    if series.dtype != object and not series.dtype.name.startswith("period"):  # Arrow converts a period to a count.
        with suppress(pa.ArrowException, ValueError, TypeError):
            column = pa.array(series, from_pandas=True)
            return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return create_column(series.astype(object).where(series.notna(), None).tolist())


def _open_sliceable(
    name: str, header: list[str] | None, shape: tuple[int, int], slice_column: Callable[[int, slice], pa.Array]
) -> Table:
    row_count, width = shape

    def load_batch(indices: list[int], rows: slice) -> Batch:
        return _create_batch(name, rows.start, {index: slice_column(index, rows) for index in indices})

    def create_loaders(indices: list[int]) -> Loaders:
        step = _get_batch_size(indices)
        return (partial(load_batch, indices, slice(start, start + step)) for start in range(0, row_count, step))

    sample = create_sample(slice_column(index, slice(get_sample_size(width))) for index in range(width))
    return Table(name, header, lambda: sample, width, create_loaders)


def _create_batch(name: str, start: int, columns: dict[int, pa.Array]) -> Batch:
    return Batch(columns, lambda number: f"{name}, row {start + number + 1}")


def _get_batch_size(indices: list[int]) -> int:
    return max(100, _CELLS_PER_BATCH // len(indices))
