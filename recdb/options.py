"""Declaration and validation of options. One dataclass field defines a Python keyword and its command-line flag."""

import numbers
from collections.abc import Mapping
from dataclasses import field, fields
from functools import cache
from typing import Any

lazy from pydantic import TypeAdapter, ValidationError

from recdb.errors import InputError


def declare_option(default: Any, description: str, metavar: str | None = None, **constraints: Any) -> Any:
    """Return a dataclass field. `description` and `metavar` are for --help; `constraints` are for pydantic."""
    return field(default=default, metadata={"description": description, "title": metavar, **constraints})


def parse_options[T](options_type: type[T], options: Mapping[str, Any]) -> T:
    """Return an instance of the dataclass `options_type`. Raises InputError for an unknown name or invalid value."""
    names = [option.name for option in fields(options_type)]  # type: ignore[arg-type]
    for name in options.keys() - names:
        raise InputError(f"There is no option {name!r}. The options are {', '.join(names)}.")
    # NumPy scalars become Python ones, which pass strict validation and can be stored as JSON.
    values = {name: value.item() if getattr(value, "ndim", None) == 0 else value for name, value in options.items()}
    try:
        return _create_adapter(options_type).validate_python(values)  # type: ignore[arg-type]
    except ValidationError as error:
        detail = error.errors()[0]
        if isinstance(cause := detail.get("ctx", {}).get("error"), InputError):  # raised by __post_init__
            raise cause from None
        requirement = detail["msg"].replace("Input should", "must")
        raise InputError(f"`{detail['loc'][0]}` {requirement}, got {detail['input']!r:.60}.") from None


def check_integer(name: str, value: Any, minimum: int, maximum: int = 2**31 - 1) -> int:
    """Return the argument `name` as an int, or raise InputError. For hot paths, which must not import pydantic."""
    is_integer = type(value) is int or (isinstance(value, numbers.Integral) and not isinstance(value, bool))
    if not is_integer or not minimum <= int(value) <= maximum:
        raise InputError(f"`{name}` must be an integer between {minimum} and {maximum}, got {value!r:.60}.")
    return int(value)


@cache
def _create_adapter(options_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(options_type)
