"""The pipeline that a developer would write without recdb: pandas, similaripy and bulk SQL.

python -m benchmarks.custom_pipeline RATINGS.csv SQLITE_PATH_OR_POSTGRES_URL
"""

import io
import sqlite3
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import scipy.sparse
import similaripy
lazy import psycopg

NEIGHBOURS, TOP = 50, 10
SCHEMA = "recdb_benchmark_peer"


class Sqlite:
    def __init__(self, path: str) -> None:
        self.connection = sqlite3.connect(path)
        self.connection.executescript("PRAGMA journal_mode = WAL; PRAGMA cache_size = -200000")

    def append_rows(self, table: str, frame: pd.DataFrame) -> None:
        frame.to_sql(table, self.connection, index=False, if_exists="append", chunksize=250_000)

    def read_query(self, select: str) -> pd.DataFrame:
        return pd.read_sql(select, self.connection)


class Postgres:
    def __init__(self, url: str) -> None:
        self.connection = psycopg.connect(url)
        self.connection.execute(f"CREATE SCHEMA {SCHEMA}; SET search_path = {SCHEMA}")

    def append_rows(self, table: str, frame: pd.DataFrame) -> None:
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv)") as copy:
            for start in range(0, len(frame), 250_000):
                batch, buffer = pa.table(frame[start : start + 250_000]), pa.BufferOutputStream()
                pyarrow.csv.write_csv(batch, buffer, pyarrow.csv.WriteOptions(include_header=False))
                copy.write(memoryview(buffer.getvalue()))

    def read_query(self, select: str) -> pd.DataFrame:
        received = io.BytesIO()
        with self.connection.cursor().copy(f"COPY ({select}) TO STDOUT (FORMAT csv, HEADER)") as copy:
            received.writelines(copy)
        return pyarrow.csv.read_csv(pa.BufferReader(received.getbuffer())).to_pandas()


def save_table(database: Sqlite | Postgres, table: str, frame: pd.DataFrame) -> None:
    """Create and fill the table. The index is created last, which is faster than maintaining it."""
    columns = (f"{name} {'real' if dtype.kind == 'f' else 'bigint'}" for name, dtype in frame.dtypes.items())
    database.connection.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
    database.append_rows(table, frame)
    database.connection.execute(f"CREATE UNIQUE INDEX {table}_pairs ON {table} ({', '.join(frame.columns[:2])})")
    database.connection.commit()


def main(path: str, address: str) -> None:
    database = Postgres(address) if "://" in address else Sqlite(address)
    events = pd.read_csv(path, engine="pyarrow").rename(columns={"user": "user_id", "item": "item_id"})
    save_table(database, "ratings", events)
    events = database.read_query(f"SELECT user_id, item_id{', rating' if 'rating' in events else ''} FROM ratings")
    rows, user_ids = pd.factorize(events.user_id)
    columns, item_ids = pd.factorize(events.item_id)
    values = events.rating.to_numpy(np.float32) if "rating" in events else np.ones(len(events), np.float32)
    matrix = scipy.sparse.csr_matrix((values, (rows, columns)))

    similaripy_options = {"verbose": False, "format_output": "csr"}
    neighbours = similaripy.cosine(
        matrix.T, k=NEIGHBOURS + 1, **similaripy_options
    )  # Each item is its own nearest neighbour.
    recommendations = similaripy.dot_product(matrix, neighbours, k=TOP, filter_cols=matrix, **similaripy_options)
    for table, owner_ids, lists in (
        ("neighbours", item_ids, neighbours),
        ("recommendations", user_ids, recommendations),
    ):
        entries = lists.tocoo()
        frame = {"owner_id": owner_ids[entries.row], "item_id": item_ids[entries.col], "score": entries.data}
        save_table(database, table, pd.DataFrame(frame))


if __name__ == "__main__":
    main(*sys.argv[1:])
