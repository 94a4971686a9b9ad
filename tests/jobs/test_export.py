"""Export of relations as CSV and Parquet."""

import pandas as pd
import pyarrow.csv
import pyarrow.parquet
import pytest

import recdb


def test_parquet_export_round_trips(db, store, tmp_path):
    names = ["007", "=1+1", "7.0", "é"]
    times = pd.to_datetime(
        ["2024-01-02 03:04:05.678901", None, "1969-12-31 23:59:59.5", "2024-01-01 00:00:00.0"], utc=True
    )
    db.ingest(pd.DataFrame({"user": names, "item": names[::-1], "rating": [1 / 3, None, 0, -2], "time": times}))
    assert db.export("ratings", tmp_path / "out.parquet") == 4
    assert db.ingest(tmp_path / "out.parquet").unchanged == 4
    with recdb.connect(tmp_path / "copy.db") as copy:
        copy.ingest(tmp_path / "out.parquet")
        copy.export("ratings", tmp_path / "again.parquet")
    exported, exported_again = (
        pd.read_parquet(tmp_path / f"{name}.parquet").set_index("user_id") for name in ("out", "again")
    )
    assert exported_again.sort_index().equals(exported.sort_index())
    assert exported.rated_at["007"] == times[0]


@pytest.mark.parametrize("relation", ["neighbours", "recommendations"])
def test_export_equals_the_relation(films, store, tmp_path, relation):
    films.build(top=60)
    films.rate(42, films.recommend(42)[1].item_id)
    films.forget(user=7)
    films.forget(item=19)
    store.execute("UPDATE recdb.items SET available = false WHERE item_id IN ('1', '2')")
    films.export(relation, tmp_path / "out.csv")
    column_types = dict.fromkeys(["user_id", "item_id", "neighbour_id", "because_item_id"], "string")
    options = pyarrow.csv.ConvertOptions(column_types=column_types, strings_can_be_null=True)
    exported = pyarrow.csv.read_csv(tmp_path / "out.csv", convert_options=options).to_pylist()
    assert sorted(tuple(row.values()) for row in exported) == store.read_relation(relation)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_export_preserves_ratings_and_timestamps_exactly(db, tmp_path, file_format):
    ratings = [None, 0.0, 1e-300, 0.1, 0.4999, 0.5, 3.3, -3.3, 1000.0, 1000.1, 1024.0, -1e15, None, 2**-53]
    times = pd.date_range("2020-01-02 03:04:05.678901", periods=len(ratings), tz="UTC", unit="us")
    db.ingest(
        pd.DataFrame({"user": "u", "item": list("abcdefghijklmn"), "rating": ratings, "time": times}), refresh=False
    )
    db.export("ratings", path := tmp_path / f"out.{file_format}")
    table = (pyarrow.csv.read_csv if file_format == "csv" else pyarrow.parquet.read_table)(path).sort_by("item_id")
    assert table["rating"].to_pylist() == ratings
    assert table["rated_at"].to_pylist() == times.tolist()
