"""Matrices: a row for each user and a column for each item."""

import numpy as np
import pandas as pd
import pytest

from recdb.errors import InputError
from tests.ingest.helpers import read_checked_events, read_rows

LABELLED_ROWS = [("ann", "10", 4.5), ("bob", "20", 2), ("bob", "30", 1)]


@pytest.mark.parametrize(
    "content",
    [
        "User\\Item,10,20,30\nann,4.5,0,0\nbob,0,2,1\n",
        ",10,20,30\nann,4.5,,\nbob,,2,1\n",
        "user;10;20;30;\nann;4,5;;;\n\nbob;;2;1;\n",
        "Our ratings,,,\n,,,\nuser,10,20,30\nann,4.5,,\nbob,,2,1\n",
        ",Drama,,Comedy\nuser,10,20,30\nann,4.5,,\nbob,,2,1\n",
        "user,10,20,30,Total\nann,4.5,,,4.5\nbob,,2,1,3\nTotal,4.5,2,1,7.5\n",
    ],
)
def test_labelled_matrix_needs_no_options(write_file, content):
    assert read_rows(write_file(content)) == LABELLED_ROWS


def test_item_labels_may_be_titles(write_file):
    path = write_file("name,Alien,Heat\nann,5,\nbob,,2\n")
    assert read_rows(path) == [("ann", "Alien", 5), ("bob", "Heat", 2)]


def test_log_with_unknown_names_is_not_matrix(write_file):
    with pytest.raises(InputError, match=r"`item` .* `layout='wide'`"):
        read_checked_events(write_file("user,thing,mark\n1,10,5\n2,11,4\n"))


def test_log_with_anonymous_first_row_is_not_matrix(write_file):
    assert read_rows(write_file(",5,3\n1,2,4\n2,3,4\n")) == [("1", "2", 4), ("2", "3", 4)]


def test_column_count_is_limited(write_file):
    with pytest.raises(InputError, match="limit of 100,000 columns"):
        read_checked_events(write_file("0," * 100_000 + "1\n"))


def test_unlabelled_matrix_uses_positions_as_ids(write_file):
    assert read_rows(write_file("5,0,0,0,0\n0,0,0,0,0\n\n0,3,0,0,1\n")) == [("1", "1", 5), ("3", "2", 3), ("3", "5", 1)]
    assert read_rows(write_file(",,\n,5,\n,,\n1,,\n"), layout="wide") == [("2", "2", 5), ("4", "1", 1)]


def test_narrow_unlabelled_matrix_gets_layout_note(write_file):
    assert "`layout='wide'`" in read_checked_events(write_file("5,0,1\n0,3,0\n")).statistics.notes[0]


def test_positions_continue_across_batches_and_skipped_rows(write_file, small_batches):
    events = read_checked_events(write_file("1,0\n" * 200 + "1,2,3\n0,4\n"), layout="wide", skip_invalid=True)
    assert read_rows(events) == [(str(user), "1", 1) for user in range(1, 201)] + [("202", "2", 4)]


def test_one_axis_may_be_labelled(write_file):
    assert read_rows(write_file("Alien,Heat\n5,0\n5,2\n"), layout="wide")[-1] == ("2", "Heat", 2)
    assert read_rows(write_file("ann,5,0\nbob,0,2\n"), layout="wide") == [("ann", "1", 5), ("bob", "2", 2)]


def test_missing_makes_zero_a_rating(write_file):
    assert read_rows(write_file("0,99\n,-3\n"), layout="wide", missing="99") == [("1", "1", 0), ("2", "2", -3)]


def test_invalid_cell_does_not_drop_its_row(write_file):
    path = write_file("user,10,20\nann,4,0\nbob,x,2\n")
    with pytest.raises(InputError, match="line 3: 'x' under 10"):
        read_checked_events(path)
    assert read_rows(path, skip_invalid=True) == [("ann", "10", 4), ("bob", "20", 2)]


@pytest.mark.parametrize(("header", "message"), [("user,7,7,8", "labels 2 columns"), ("user,7,,8", "no name")])
def test_each_column_requires_distinct_id(write_file, header, message):
    with pytest.raises(InputError, match=message):
        read_checked_events(write_file(f"{header}\nann,1,2,3\n"))


def test_reads_pivoted_frame(tmp_path):
    log = pd.DataFrame(LABELLED_ROWS, columns=["user_id", "item_id", "rating"])
    matrix = log.pivot(index="user_id", columns="item_id", values="rating")
    matrix.to_parquet(tmp_path / "matrix.parquet")
    assert (
        read_rows(matrix)
        == read_rows(matrix.rename_axis(None))
        == read_rows(tmp_path / "matrix.parquet")
        == LABELLED_ROWS
    )


def test_reads_unlabelled_frame():
    assert read_rows(pd.DataFrame(np.array([[0, 2], [3, 0]])), layout="wide") == [("1", "2", 2), ("2", "1", 3)]


def test_leading_column_of_counts_is_not_item(write_file):
    path = write_file("2,6.5,99,0,99,99,99,99,99\n1,99,-9,99,99,99,99,99,99\n1,99,99,99,99,99,99,99,4\n")
    with pytest.raises(InputError, match="`missing=99`"):
        read_rows(path)
    assert read_rows(path, missing=99) == [("1", "1", 6.5), ("1", "3", 0), ("2", "2", -9), ("3", "8", 4)]
