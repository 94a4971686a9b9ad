"""Event types, order ids, continuation lines, cancellations and returns."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recdb.errors import InputError
from tests.ingest.helpers import read_checked_events, read_rows


def decode_indices(names, indices):
    return [None if index < 0 else names[index] for index in indices]


@pytest.mark.parametrize("name", ["event", "event_type", "Action", "behavior_type", "what"])
def test_recognises_event_type_column(write_file, name):
    events = read_checked_events(write_file(f"user,item,{name}\n1,a, Product Viewed\n1,a,buy\n1,b,\n"))
    assert decode_indices(events.event_type_names, events.event_types) == ["Product Viewed", "buy", None]


def test_recognised_values_outrank_name(write_file):
    events = read_checked_events(write_file("user,item,event,action\n1,a,Spring Sale,click\n"))
    assert events.event_type_names == ["click"]


def test_default_event_type_fills_blanks(write_file):
    path = write_file("user,item,event\n1,a,buy\n1,b,\n")
    for event_type, expected in ((None, ["buy", "view"]), ("none", ["view", "view"])):
        events = read_checked_events(path, event_type=event_type, default_event_type="view")
        assert decode_indices(events.event_type_names, events.event_types) == expected
    assert read_checked_events(path, event_type="none").event_types is None


def test_event_type_count_is_limited(write_file):
    lines = "".join(f"1,a,type {number}\n" for number in range(1001))
    with pytest.raises(InputError, match=r"1,001 distinct event types.*`event_type='none'`"):
        read_rows(write_file(f"user,item,event_type\n{lines}"))
    assert read_checked_events(write_file(f"user,item,event\n{lines}")).event_types is None


@pytest.mark.parametrize("name", ["order_id", "InvoiceNo", "transaction_id", "Order Number", "Name"])
def test_recognises_order_column(write_file, name):
    events = read_checked_events(write_file(f"{name},user,item\n#1,1,a\n#1,1,b\n,1,c\n#2,,d\n"))
    assert (events.order_ids.to_pylist(), events.orders.tolist()) == (["#1"], [0, 0, -1])


@pytest.mark.parametrize("null_columns", [[], ["occurred_at"], ["event_type", "occurred_at", "order_id", "rating"]])
def test_reads_exported_events(tmp_path, null_columns):
    columns = {"user_id": ["1", "1"], "item_id": ["a", "b"], "event_type": ["view", None], "order_id": ["7", "7"]}
    columns |= {"occurred_at": pa.array([0, None], pa.timestamp("us", "UTC")), "rating": [None, 4.0]}
    table = pa.table(columns | {name: pa.nulls(2, pa.array(columns[name]).type) for name in null_columns})
    pq.write_table(table, tmp_path / "events.parquet")
    events = read_checked_events(tmp_path / "events.parquet")
    assert decode_indices(events.event_type_names, events.event_types) == table["event_type"].to_pylist()
    assert decode_indices(events.order_ids.to_pylist(), events.orders) == table["order_id"].to_pylist()
    first_time = None if null_columns else "1970-01-01 00:00:00"
    assert read_rows(events) == [("1", "a", None, first_time), ("1", "b", table["rating"][1].as_py(), None)]


@pytest.mark.parametrize("order_id", ["7", ""])
def test_later_lines_inherit_from_first_line(write_file, small_batches, order_id):
    lines = f"7,ann,2024-01-31,a\n{f'{order_id},,,b\n' * 100}8,,2024-02-01,c\n{order_id and 8},,,d\n"
    events = read_checked_events(write_file(f"order_id,email,date,sku\n{lines}"))
    assert read_rows(events) == [("ann", item, "2024-01-31 00:00:00") for item in "a" + "b" * 100]
    assert events.statistics.skipped == {"no user": 2}


def test_placeholder_order_id_is_not_inherited_from(write_file):
    assert read_rows(write_file("order_id,user,sku\n0,ann,a\n0,,b\n0,bob,c\n")) == [("ann", "a"), ("bob", "c")]


@pytest.mark.parametrize(
    ("name", "kept", "cancelled"),
    [
        ("status", "completed", "Canceled"),
        ("Financial Status", "partially_refunded", "voided"),
        ("order_status", "wc-processing", "wc-refunded"),
        ("Cancelled at", "", "2024-01-31 10:00"),
        ("is_cancelled", "false", "true"),
    ],
)
def test_cancelled_order_is_skipped_with_all_its_lines(write_file, name, kept, cancelled):
    lines = f"1,ann,a,{kept},pending\n2,bob,b,{cancelled},pending\n2,bob,c,,pending\n"
    events = read_checked_events(write_file(f"order_id,user,sku,{name},line_status\n{lines}"))
    assert (read_rows(events), events.statistics.skipped) == ([("ann", "a")], {"cancelled order": 2})


def test_partial_refund_amount_is_not_cancellation(write_file):
    assert read_rows(write_file("user,sku,refunded\n1,a,2.50\n")) == [("1", "a")]


def test_cancellation_does_not_drop_rating_or_subscriber(write_file):
    assert read_rows(write_file("user,sku,stars,status\n1,a,2,refunded\n1,b,,refunded\n")) == [("1", "a", 2)]
    assert read_rows(write_file("user,sku,subscription_status\n1,a,cancelled\n")) == [("1", "a")]


def test_fully_returned_purchase_is_skipped(write_file):
    purchases = write_file("user,sku,qty\nann,a,1\nann,a,2\nann,b,2\nbob,a,1\n", "1.csv")
    events = read_checked_events([purchases, write_file("user,sku,qty\nann,a,-3\nann,b,-1\n", "2.csv")])
    assert read_rows(events) == [("ann", "b"), ("bob", "a")]
    assert events.statistics.skipped == {"return": 2, "returned purchase": 2}


def test_quantity_applies_only_to_purchases_and_refunds(write_file):
    lines = "1,a,view,0\n1,a,purchase,1\n1,a,refund,1\n1,b,purchase,1\n1,b,remove_from_cart,-1\n"
    events = read_checked_events(write_file(f"user,sku,event,quantity\n{lines}"))
    types = decode_indices(events.event_type_names, events.event_types)
    assert types == ["view", "refund", "purchase", "remove_from_cart"]


def test_line_refunded_in_full_is_skipped(write_file):
    path = write_file("email,sku,qty_ordered,qty_refunded\na,A,2,2\na,B,2,1\na,C,1,\n")
    assert read_rows(path) == [("a", "B"), ("a", "C")]


@pytest.mark.parametrize("status", ["Cancelled by customer", "Refunded (full)", "trash"])
def test_qualified_cancellation_is_skipped(write_file, status):
    path = write_file(f"increment_id,email,sku,status\n1,a,A,{status}\n1,,B,\n2,a,C,partially refunded\n2,,D,\n")
    assert read_rows(path) == [("a", "C"), ("a", "D")]
