"""The pairs to predict."""

import pandas as pd
import pytest

from recdb.errors import InputError
from recdb.ingest import ReadOptions, read_targets


def test_targets_preserve_order_repeats_and_id_column(write_file):
    targets = read_targets(write_file("UserId:ItemId\nu2:i1\nu1:i1\n\nu2:i1\n"), ReadOptions())
    assert (targets.user_ids.to_pylist(), targets.item_ids.to_pylist()) == (["u2", "u1", "u2"], ["i1"] * 3)
    assert targets.id_columns.to_pydict() == {"UserId:ItemId": ["u2:i1", "u1:i1", "u2:i1"]}


def test_targets_ignore_other_columns(write_file):
    targets = read_targets(write_file("movieId,rating,userId\n5,?,1.0\n"), ReadOptions())
    assert (targets.user_ids.to_pylist(), targets.item_ids.to_pylist()) == (["1"], ["5"])
    assert list(targets.id_columns.to_pydict().items()) == [("movieId", ["5"]), ("userId", ["1.0"])]


def test_frame_of_targets_skips_no_rows():
    frame = pd.DataFrame({"user_id": ["user_id", "Total", None], "item_id": ["item_id", "1", None]})
    assert read_targets(frame[:2], ReadOptions()).user_ids.to_pylist() == ["user_id", "Total"]
    assert len(read_targets(frame[:0], ReadOptions()).user_ids) == 0
    with pytest.raises(InputError, match=r"row 3: .* is not a valid user id"):
        read_targets(frame, ReadOptions())
