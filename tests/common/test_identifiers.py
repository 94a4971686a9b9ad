"""Normalisation of ids."""

from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from recdb.common.identifiers import parse_id, parse_ids
from recdb.errors import InputError


@pytest.mark.parametrize(
    "value", [42, 42.0, "42", " 42\t", "\xa042", Decimal("42.0"), np.int64(42), np.float32(42)], ids=repr
)
def test_parse_id_gives_equal_numbers_the_same_text(value):
    assert parse_id(value, "user id") == "42"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("007", "007"),
        ("42.0", "42.0"),
        (1.5, "1.5"),
        (2**64 + 1, "18446744073709551617"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        pytest.param("é" * 500, "é" * 500, id="1000 bytes"),
    ],
)
def test_parse_id_preserves_other_values_exactly(value, expected):
    assert parse_id(value, "user id") == expected


@pytest.mark.parametrize(
    "value",
    [None, "", " ", "a\0b", "\ud800", "a" * 1001, "é" * 501, float("nan"), float("inf"), pd.NA, b"42", [42]],
    ids=lambda value: f"{value!a:.12}",
)
def test_parse_id_rejects_invalid_values(value):
    with pytest.raises(InputError, match="not a valid item id"):
        parse_id(value, "item id")


@pytest.mark.parametrize(
    ("values", "expected"),
    [(None, None), ([], []), ("ab", ["ab"]), (7, ["7"]), (range(2), ["0", "1"]), (np.array([1.0, 2.0]), ["1", "2"])],
)
def test_parse_ids_accepts_scalars_and_iterables(values, expected):
    assert parse_ids(values, "item id") == expected
