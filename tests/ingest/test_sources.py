"""Formats other than delimited text, and archives and directories."""

import bz2
import gzip
import io
import json
import lzma
import sys
import uuid
from compression import zstd
from datetime import datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from recdb.errors import InputError
from recdb.ingest.formats import files
from tests.ingest.helpers import create_zip, read_checked_events, read_rows

CSV = b"user,item,rating\n1,007,4.5\n2,8,\n"
RECORDS = [{"user": 1, "item": "007", "rating": 4.5}, {"user": 2, "item": "8"}]
ROWS = [("1", "007", 4.5), ("2", "8", None)]


def create_workbook(**sheets) -> bytes:
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(content)
    return content.getvalue()


FORMATS = {
    "csv": CSV,
    "gzip": gzip.compress(CSV),
    "bzip2": bz2.compress(CSV),
    "bzip2 level 1": bz2.compress(CSV, 1),
    "xz": lzma.compress(CSV),
    "zstd": zstd.compress(CSV),
    "gzipped parquet": gzip.compress(pd.DataFrame(RECORDS).to_parquet()),
    "zip": create_zip({"a/data.csv": CSV, "__MACOSX/a/._data.csv": b"\0\5", "a/README.txt": "Hello"}),
    "json lines": "\n".join(map(json.dumps, RECORDS)).encode(),
    "json list": json.dumps(RECORDS, indent=2).encode(),
    "parquet": pd.DataFrame(RECORDS).to_parquet(),
    "zipped parquet": create_zip({"part-0.parquet": pd.DataFrame(RECORDS).to_parquet(), "_SUCCESS": ""}),
    "xlsx": create_workbook(
        Notes=[["Read me"]],
        January=[["Ratings"], [], ["user", "item", "rating"], [1, "007", 4.5]],
        February=[[None, "user", "item", "rating"], [None, 2, 8, None]],
    ),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_detects_format_from_content(write_file, kind):
    assert read_rows(write_file(FORMATS[kind], "data.gz")) == ROWS


@pytest.mark.parametrize("kind", FORMATS)
def test_reads_standard_input(monkeypatch, kind):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(FORMATS[kind])))
    assert read_rows("-") == ROWS


@pytest.mark.parametrize("kind", ["gzip", "bzip2", "xz", "zstd", "zip", "json list", "parquet", "xlsx"])
def test_error_names_truncated_file(write_file, kind):
    with pytest.raises(InputError, match=r"data\.csv"):
        read_checked_events(write_file(FORMATS[kind][:-12]))


@pytest.mark.parametrize("compress", [gzip.compress, lambda content: create_zip({"a.csv": content})])
def test_expansion_is_limited(write_file, monkeypatch, compress):
    monkeypatch.setattr(files, "FREE_EXPANSION_BYTES", 1000)
    with pytest.raises(InputError, match="expands to over 200 times"):
        read_checked_events(write_file(compress(b"1,2,3\n" * 100_000)))


def test_small_file_has_no_expansion_limit(write_file):
    assert read_checked_events(write_file(gzip.compress(b"1,2,3\n" * 100_000))).statistics.row_count == 100_000


def test_reads_directory(write_file):
    write_file("user,item\n1.0,a\n", "log/2024/1.csv")
    write_file(gzip.compress(b"item;user\nb;1\n"), "log/2024/2.csv.gz")
    events = read_checked_events(write_file("Hello", "log/README.md").parent)
    assert read_rows(events) == [("1", "a"), ("1", "b")]
    assert any("README.md" in note for note in events.statistics.notes)


@pytest.mark.parametrize(("other", "trait"), [("user,item\n3,4\n", "rating column"), ("3,4,5\n", "header")])
def test_dissimilar_files_must_be_listed(write_file, other, trait):
    paths = [write_file(CSV, "log/a.csv"), write_file(other, "log/b.csv")]
    with pytest.raises(InputError, match=f"b.csv has no {trait}"):
        read_checked_events(paths[0].parent)
    assert [row[:2] for row in read_rows(paths)] == [("1", "007"), ("2", "8"), ("3", "4")]


def test_absent_column_is_blank_for_its_file(write_file):
    events = read_checked_events(
        [write_file("user,item\n1,a\n", "1.csv"), write_file("user,item,stars,date,title\n2,a,5,2024-01-31,A\n")]
    )
    assert read_rows(events) == [("1", "a", None, None), ("2", "a", 5, "2024-01-31 00:00:00")]
    assert events.titles == ["A"]


@pytest.mark.parametrize(
    "download",
    [
        {"ratings.csv": "userId,movieId,rating\n1,2,5\n", "movies.csv": "movieId,title\n2,Léon\n", "tags.csv": "x"},
        {"ratings.dat": "1::2::5\n", "movies.dat": "2::Léon::Crime\n".encode("latin-1"), "users.dat": "1::F::1"},
        {"u.data": "1\t2\t5\n", "u.item": "2|Léon|01-Jan-1994||url|0|1\n".encode("latin-1"), "u1.base": "1\t2\t5\n"},
    ],
)
def test_reads_movielens_download(write_file, download):
    paths = [write_file(content, f"ml/{name}") for name, content in download.items()]
    for source in (
        paths[0].parent,
        write_file(create_zip({f"ml/{name}": content for name, content in download.items()})),
    ):
        events = read_checked_events(source)
        assert read_rows(events) == [("1", "2", 5)]
        assert (events.catalogue.item_ids, events.catalogue.titles) == (["2"], ["Léon"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("no-such.csv", "no file or directory no-such.csv"),
        ("", "empty"),
        ([], "Pass a path"),
        ([(1, 2)], "Pass a path"),
    ],
)
def test_rejects_invalid_source(source, message):
    with pytest.raises(InputError, match=message):
        read_checked_events(source)


def test_json_keeps_long_and_mixed_ids(write_file):
    lines = [{"user": 2**64 + 1, "item": "2024-01-31"}, {"user": "007", "item": 5.0}]
    assert read_rows(write_file("\n".join(map(json.dumps, lines)))) == [(str(2**64 + 1), "2024-01-31"), ("007", "5")]


@pytest.mark.parametrize("line", ['{"user": 1, "item": 2, "rating": NaN}', '{"user": 1, "item"', "[1, 2]"])
def test_invalid_json_line_is_reported_or_skipped(write_file, line):
    path = write_file(f'{{"user": 1, "item": 2, "rating": 3.5}}\n\n{line}\n')
    with pytest.raises(InputError, match="line 3"):
        read_checked_events(path)
    assert read_rows(path, skip_invalid=True) == [("1", "2", 3.5)]


def test_json_under_comment_is_not_csv(write_file):
    with pytest.raises(InputError, match=r"line 1: .* not a JSON object"):
        read_checked_events(write_file('// exported\n{"user": 1, "item": 2}\n'))


def test_rejects_list_as_id(write_file):
    with pytest.raises(InputError, match="item is a list"):
        read_checked_events(write_file('{"user": 1, "item": [2, 3]}\n'))


def test_sheet_preserves_dates_and_row_numbers(write_file):
    lines = [[], ["user", "item", "rating", "date"], [1, 2, 5, datetime(2024, 1, 31, 15, 5)], [1, 3, "x", None]]
    with pytest.raises(InputError, match="sheet Log, row 4: 'x'"):
        read_checked_events(write_file(create_workbook(Log=lines)))
    assert read_rows(write_file(create_workbook(Log=lines)), skip_invalid=True) == [
        ("1", "2", 5, "2024-01-31 15:05:00")
    ]


@pytest.mark.parametrize(
    "users",
    [
        [42, 7],
        [42.0, 7.0],
        ["42", " 7"],
        [42, "7"],
        [np.float32(42), Decimal(7)],
        pd.Categorical([42, 7], categories=[1, 7, 42]),
        pd.array([42, 7], "UInt8"),
        pd.array(["42", "7"], object),
    ],
)
def test_frame_ids_do_not_depend_on_dtype(users):
    assert read_rows(pd.DataFrame({"user_id": users, "item_id": "NA"})) == [("42", "NA"), ("7", "NA")]


def test_frame_ids_may_be_uuids_or_fractions():
    key = uuid.UUID(int=1)
    assert read_rows(pd.DataFrame({"user": [key, key], "item": [1.5, 2]})) == [(str(key), "1.5"), (str(key), "2")]
    with pytest.raises(InputError, match=r"row 1: .* invalid character"):
        read_checked_events(pd.DataFrame({"user": pd.Series(["\ud800"], dtype=object), "item": [1]}))


def test_reads_frame_nulls_and_time_zones():
    times = pd.to_datetime(["2024-01-31 16:05", None, None]).tz_localize("Europe/Paris")
    frame = pd.DataFrame({"user_id": [1, 2, None], "item_id": 5, "rating": [0, np.nan, 3], "rated_at": times})
    expected = [("1", "5", 0, "2024-01-31 15:05:00"), ("2", "5", None, None)]
    assert (
        read_rows(frame) == read_rows(pa.table(frame)) == read_rows(frame.set_index(["user_id", "item_id"])) == expected
    )
    assert read_rows(frame[::-1], user=1) == expected[::-1]
    assert read_rows(frame[:0]) == []


def test_accepts_period_and_rejects_duration():
    frame = pd.DataFrame({"user": 1, "item": 2, "date": pd.period_range("2024-01-31", periods=1)})
    assert read_rows(frame) == [("1", "2", "2024-01-31 00:00:00")]
    with pytest.raises(InputError, match="not a valid date"):
        read_checked_events(frame.assign(date=pd.Timedelta(seconds=5)))


def test_rejects_infinite_rating_in_frame():
    with pytest.raises(InputError, match="DataFrame, row 2: 'inf'"):
        read_checked_events(pd.DataFrame({"user": [1, 2], "item": 3, "rating": [1, np.inf]}))
