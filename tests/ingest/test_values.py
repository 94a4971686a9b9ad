"""Ids, ratings and times."""

import time
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recdb.common.identifiers import parse_id
from recdb.errors import InputError
from recdb.ingest.parsing import buffers
from tests.ingest.helpers import read_checked_events, read_rows


@pytest.fixture
def parse_column(write_file):
    """Return a function that parses `values` as the column `name` of a file."""

    def parse_column(name, values, **options):
        header = "user;item" if name == "item" else f"user;item;{name}"
        start = "u;" if name == "item" else "u;i;"
        return [
            row[-1]
            for row in read_rows(write_file("\n".join([header, *(start + value for value in values)])), **options)
        ]

    return parse_column


@pytest.mark.parametrize(
    "values",
    [
        ["7", "007", "0"],
        ["7", "+7", "0x7"],
        ["NA", "null"],
        ["7", "NA"],
        ["1.0", "1.5"],
        ["7.0", "A"],
        [str(2**64), str(2**64 + 1)],
    ],
)
def test_ids_stay_text(parse_column, values):
    assert parse_column("item", values) == values


@pytest.mark.parametrize("values", [["17850.0", "100000.0"], ["17850,0", "100000,0"], ["1.785000e+04", "1e+05"]])
def test_float_formatted_ids_become_integers(parse_column, values):
    assert parse_column("item", values) == ["17850", "100000"]


def test_ids_are_trimmed(parse_column):
    assert parse_column("item", [" a ", "\xa0a", "a b"]) == ["a", "a", "a b"]


def test_rounded_ids_get_note(write_file):
    assert "rounded" in read_checked_events(write_file("user,item\n1,9.78014E+12\n")).statistics.notes[0]


def test_encoder_keeps_indices_when_integers_turn_to_text(parse_column, small_batches, monkeypatch):
    monkeypatch.setattr(buffers, "MIN_ROWS_PER_ROUND", 10)
    values = [str(number % 70) for number in range(300)] + [f"x{number % 9}" for number in range(300)] + ["5", "69"]
    assert parse_column("item", values) == values


@pytest.mark.parametrize(
    ("values", "ratings"),
    [
        (["4", " 4.5 ", "-2", "+1", ".5", "4e0", "0", ""], [4, 4.5, -2, 1, 0.5, 4, 0, None]),
        (["3,5", "3,125", "4"], [3.5, 3.125, 4]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["\N{MINUS SIGN}2", "\N{FULLWIDTH DIGIT FOUR}"], [-2, 4]),
        (["TRUE", "false", "t", "f"], [1, 0, 1, 0]),
        (["4", "\\N", "NULL", "NA"], [4, None, None, None]),
    ],
)
def test_parses_rating_formats(parse_column, values, ratings):
    assert parse_column("rating", values) == ratings


def test_rejects_ambiguous_comma(parse_column):
    with pytest.raises(InputError, match=r"'1,234' .* decimals or thousands"):
        parse_column("rating", ["1,234", "5"])


@pytest.mark.parametrize(("missing", "value"), [(0, "0.0"), ("0", "0"), ("99", "99.00"), ("n/a", "N/A")])
def test_missing_value_is_unrated_event(parse_column, missing, value):
    assert parse_column("rating", [value, "4"], missing=missing) == [None, 4]


def test_mostly_zero_ratings_get_note(write_file):
    path = write_file("user,item,rating\n1,1,0\n1,2,0\n1,3,5\n")
    assert "`missing=0`" in read_checked_events(path).statistics.notes[0]
    assert read_checked_events(path, missing=0).statistics.notes == []


@pytest.fixture
def new_york_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "America/New_York")
        time.tzset()
        yield
    time.tzset()


TIME_FORMATS = [
    *("1706713500", "1706713500.0", "1706713500000", "1706713500000000000", "1,706,713,500", "1 706 713 500"),
    *("2024-01-31 15:05", "2024-01-31T15:05:00Z", "2024-01-31T16:05:00+01:00", "2024-01-31 10:05:00 -0500"),
    *("2024-01-31 15:05:00.000 UTC", "2024-01-31T15:05:00.0000000Z", "2024/01/31 15:05", "2024-1-31 15:05"),
    *("31/01/2024 15:05", "31.01.24 15:05", "1/31/2024 3:05 PM", "31 Jan 2024 15:05", "January 31, 2024 3:05 pm"),
    *("Wed, 31 Jan 2024 15:05:00 GMT", "Wed Jan 31 15:05:00 +0000 2024", "Wed Jan 31 2024 16:05:00 GMT+0100"),
    *("2024-01-31 15:05:00 +0000 UTC", "2024-01-31 08:05:00.000 -0700 MST", "2024-01-31T16:05:00+01:00[Europe/Paris]"),
    *("Wed Jan 31 2024 16:05:00 GMT+0100 (Central European Standard Time)", "2024-01-31 18:05:00 +0300 +03"),
    *("31st January 2024 at 10:05 EST", "45322.6284722222", "20240131150500"),
]


@pytest.mark.parametrize("value", TIME_FORMATS)
def test_parses_time_formats(parse_column, new_york_time_zone, value):
    assert parse_column("time", [value, "", value]) == ["2024-01-31 15:05:00", None, "2024-01-31 15:05:00"]


def test_time_formats_may_be_mixed(parse_column):
    mixed = ["1704153600", "2024-01-02", "2024-01-02T00:00:00.0Z", "2 Jan 2024", "2024.1.2", "NULL"]
    assert parse_column("time", mixed) == ["2024-01-02 00:00:00"] * 5 + [None]


@pytest.mark.parametrize(
    "value", ["soon", "30/02/2024", "2024-02-30", "15:05", "5 May", "1e30", "2024-01-31 10:00 XYZ"]
)
def test_rejects_invalid_time(parse_column, value):
    with pytest.raises(InputError, match=f"line 3: '{value}' is not a valid date"):
        parse_column("time", ["31/01/2024", value])


def test_ambiguous_date_order_requires_option(parse_column):
    with pytest.raises(InputError, match=r"line 3: '01/02/2024' .* `date_order='day-first'`"):
        parse_column("date", ["01/01/2024", "01/02/2024"])
    assert parse_column("date", ["01/02/2024"], date_order="day-first") == ["2024-02-01 00:00:00"]
    assert parse_column("date", ["01/02/2024"], date_order="month-first") == ["2024-01-02 00:00:00"]


@pytest.mark.parametrize(("proof", "day"), [("13/02/2024", "2024-02-01"), ("02/13/2024", "2024-01-02")])
def test_one_date_in_any_batch_determines_order(parse_column, small_batches, proof, day):
    ambiguous_dates = ["01/02/2024"] * 100
    times = parse_column("date", [*ambiguous_dates, proof, *ambiguous_dates])
    assert times == [f"{day} 00:00:00"] * 100 + ["2024-02-13 00:00:00"] + [f"{day} 00:00:00"] * 100


def test_rejects_conflicting_date_orders(parse_column):
    with pytest.raises(InputError, match="both day-first and month-first"):
        parse_column("date", ["13/02/2024", "02/13/2024"])
    with pytest.raises(InputError, match="line 3: '02/13/2024' is not a day-first date"):
        parse_column("date", ["13/02/2024", "02/13/2024"], date_order="day-first")


def test_joins_date_and_time_of_day_columns(write_file):
    path = write_file("user,item,Date,Time\n1,2,2024-01-31,15:05\n1,3,2024-01-31,\n")
    assert [row[-1] for row in read_rows(path)] == ["2024-01-31 15:05:00", "2024-01-31 00:00:00"]


@pytest.mark.parametrize(
    ("values", "sentinel"),
    [("1 5 99", 99), ("1 2 4 5 55", 55), ("-1 5 8 10", -1), ("0 80 -999", -999), ("7 90 999", 999)],
)
def test_value_outside_scale_requires_missing(parse_column, values, sentinel):
    with pytest.raises(InputError, match=f"`missing={sentinel}`"):
        parse_column("rating", values.split())
    assert parse_column("rating", values.split(), missing=sentinel).count(None) == 1
    assert sentinel in parse_column("rating", values.split(), missing="none")


@pytest.mark.parametrize("values", ["-1 1 1", "-1 0 1 2", "-2 -1 3 5", "40 75 99", "1 2 3 10", "5 80"])
def test_usual_scales_have_no_sentinel(parse_column, values):
    assert parse_column("rating", values.split()) == list(map(float, values.split()))


@pytest.mark.parametrize(("valid", "invalid"), [("20240131", "20240230"), ("20240131", "0"), ("45322", "999999")])
def test_invalid_number_does_not_change_time_format(parse_column, valid, invalid):
    with pytest.raises(InputError, match=f"line 3: '{invalid}' is not a valid date"):
        parse_column("date", [valid, invalid, valid])
    assert parse_column("date", [valid, invalid, valid], skip_invalid=True) == ["2024-01-31 00:00:00"] * 2


@pytest.mark.parametrize("marker", ["\\N", "NULL", "(not set)", "null", "undefined"])
def test_null_marker_is_not_id(write_file, marker):
    events = read_checked_events(write_file(f"user,item\n1.0,5\n{marker},6\n2.0,{marker}\n3.0,5\n"))
    assert (read_rows(events), events.statistics.skipped) == ([("1", "5"), ("3", "5")], {"no user": 1, "no item": 1})


def test_typed_source_keeps_null_word_and_apostrophe():
    assert read_rows(pd.DataFrame({"user": ["NULL"], "item": ["'=1"]})) == [("NULL", "'=1")]


def test_formula_escape_is_removed(write_file):
    events = read_checked_events(write_file("user_id,item_id,event_type,order_id\n'-5,''@x,'+1,'=o\n'a,b,,\n"))
    assert read_rows(events) == [("-5", "'@x"), ("'a", "b")]
    assert (events.event_type_names, events.order_ids.to_pylist()) == (["+1"], ["=o"])


@pytest.mark.parametrize(
    "value",
    [
        *(42, 2**70, -1, 42.0, -0.0, 1.5, 1e20, 1e-7, True, False, " a\xa0", "007", UUID(int=1)),
        *(Decimal("42.0"), Decimal("1.50"), Decimal("4E+2"), np.int8(3), np.float32(1.1), np.float64(7)),
    ],
    ids=repr,
)
def test_ids_are_normalised_as_by_parse_id(value):
    sources = [pd.DataFrame({"user": pd.Series([value], dtype=dtype), "item": "x"}) for dtype in (None, object)]
    sources.append(pd.DataFrame({"user": [value, "other"], "item": "x"}))
    if value != 2**70:  # Arrow has no such integer.
        sources.append(pa.table({"user": [value], "item": ["x"]}))
    assert {read_rows(source)[0][0] for source in sources} == {parse_id(value, "user id")}
