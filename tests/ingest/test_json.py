"""Nested, sparse and unindented JSON."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recdb.errors import InputError
from recdb.ingest.formats import text
from recdb.ingest.formats.tables import SAMPLE_ROWS
from tests.ingest.helpers import read_checked_events, read_rows

DATE = "2024-01-31 00:00:00"
SERIALISERS = {
    "lines": lambda records: "\n".join(map(json.dumps, records)),
    "list": json.dumps,
    "wrapped list": lambda records: json.dumps({"data": records}),
    "indented wrapped list": lambda records: json.dumps({"data": records}, indent=2),
}


@pytest.mark.parametrize("serialise", SERIALISERS.values(), ids=SERIALISERS)
@pytest.mark.parametrize(
    "record",
    [
        {"userId": "u", "timestamp": DATE, "properties": {"product_id": "p", "images": [{"url": 1}, {"url": 2}]}},
        {"userId": {"$oid": "u"}, "productId": {"$oid": "p"}, "createdAt": {"$date": DATE}},
        {"customer": {"id": "u", "created_at": "2001-01-01"}, "created_at": DATE, "product": {"id": "p"}},
    ],
)
def test_nested_keys_are_columns(write_file, serialise, record):
    assert read_rows(write_file(serialise([record, record]))) == [("u", "p", DATE)] * 2


def test_option_takes_dotted_name(write_file, tmp_path):
    records = [{"who": {"ref": "u"}, "what": {"ref": "p", "size": 1}}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "nested.parquet")
    for source in (write_file(json.dumps(records[0])), tmp_path / "nested.parquet", pa.Table.from_pylist(records)):
        assert read_rows(source, user="who.ref", item="what.ref") == [("u", "p")]


@pytest.mark.parametrize("serialise", SERIALISERS.values(), ids=SERIALISERS)
def test_line_items_are_rows(write_file, serialise):
    records = [
        {"userId": "u", "properties": {"product_id": "a"}},
        {"userId": "v", "properties": {"order_id": 7, "products": [{"product_id": "a"}, {"product_id": "b"}]}},
    ]
    events = read_checked_events(write_file(serialise(records)))
    assert (read_rows(events), events.orders.tolist()) == ([("u", "a"), ("v", "a"), ("v", "b")], [-1, 0, 0])


def test_error_in_line_item_names_its_line(write_file):
    lines = [{"user": 1, "items": [{"sku": "a", "rating": 1}, {"sku": "b", "rating": rating}]} for rating in (2, "x")]
    with pytest.raises(InputError, match="line 2: 'x'"):
        read_rows(write_file(SERIALISERS["lines"](lines)))


@pytest.mark.parametrize("batched", [False, True])
def test_key_may_first_appear_late(write_file, request, batched):
    if batched:
        request.getfixturevalue("small_batches")
    records = [{"user": 1, "item": 2}] * (SAMPLE_ROWS + 1) + [{"user": 1, "item": 3, "rating": 4, "submitted": DATE}]
    rows = read_rows(write_file(SERIALISERS["lines"](records)))
    assert (rows[0], rows[-1]) == (("1", "2", None, None), ("1", "3", 4, DATE))


def test_list_on_one_line_has_no_line_limit(write_file, small_batches, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE_BYTES", 1000)
    records = [{"user": "é" * 300, "item": item} for item in range(9)]
    for padding in ("", " "):  # With one of these, a chunk ends inside a character.
        path = write_file(padding + json.dumps(records, ensure_ascii=False))
        assert read_rows(path) == [("é" * 300, str(item)) for item in range(9)]


def test_line_item_id_outranks_id_of_recording_app(write_file):
    order = {"email": "a@x", "app_id": 5, "line_items": [{"product_id": 1}, {"product_id": 2}]}
    assert read_rows(write_file(json.dumps({"orders": [order]}))) == [("a@x", "1"), ("a@x", "2")]


def test_field_of_unrelated_object_is_not_the_title(write_file):
    event = {"userId": 1, "context": {"app": {"name": "Shop"}}, "properties": {"product_id": 1, "name": "Hat"}}
    assert read_checked_events(write_file(json.dumps([event]))).titles == ["Hat"]
