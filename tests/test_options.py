"""Validation of options."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest

from recdb.errors import InputError
from recdb.options import check_integer, declare_option, parse_options


@dataclass(frozen=True)
class ExampleOptions:
    size: int = declare_option(3, "An integer.", "N", strict=True, ge=1)
    weight: float | None = declare_option(None, "A number.", "X", strict=True, allow_inf_nan=False)
    layout: Literal["long", "wide"] = declare_option("long", "A choice.")

    def __post_init__(self):
        if self.layout == "wide" and self.weight:
            raise InputError("`weight` conflicts with `layout='wide'`.")


def test_parse_options_fills_in_defaults():
    assert parse_options(ExampleOptions, {"weight": 2}) == ExampleOptions(size=3, weight=2.0, layout="long")


def test_parse_options_converts_numpy_scalars():
    options = parse_options(ExampleOptions, {"size": np.int64(5), "weight": np.float32(0.5)})
    assert [(type(value), value) for value in (options.size, options.weight)] == [(int, 5), (float, 0.5)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"colour": "red"}, "'colour'.* size, weight, layout"),
        ({"size": 0}, "^`size` must be .* 1, got 0"),
        ({"size": "5"}, "^`size` must be .*integer, got '5'"),
        ({"size": True}, "^`size` must be .*integer, got True"),
        ({"weight": float("nan")}, "^`weight` must be .*finite.*, got nan"),
        ({"layout": "tall"}, "^`layout` must be 'long' or 'wide', got 'tall'"),
        ({"layout": "wide", "weight": 1}, "^`weight` conflicts"),
    ],
)
def test_parse_options_error_names_the_keyword_and_value(options, message):
    with pytest.raises(InputError, match=message):
        parse_options(ExampleOptions, options)


@pytest.mark.parametrize("value", [1, 9, np.uint8(4)])
def test_check_integer_returns_a_python_int(value):
    result = check_integer("n", value, 1, 9)
    assert (type(result), result) == (int, value)


@pytest.mark.parametrize("value", [0, 10, 4.0, "4", True, None])
def test_check_integer_rejects_other_values(value):
    with pytest.raises(InputError, match="`n` must be an integer between 1 and 9"):
        check_integer("n", value, 1, 9)
