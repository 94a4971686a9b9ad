"""The per-request rules of a list. Every list takes the same ones."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

from recdb.common.identifiers import Id, parse_id, parse_ids
from recdb.common.ratings import MAX_BOOST
from recdb.errors import InputError
from recdb.options import check_integer


class ListRules(TypedDict, total=False):
    """The keywords that apply before a list is truncated."""

    tags: Iterable[Id] | None  # An item must have one of these,
    among: Iterable[Id] | None  # be one of these,
    exclude: Iterable[Id] | None  # and not be one of these.
    boost: Mapping[str, float] | None  # by tag, a positive factor of the score
    max_per_group: int  # the most items with one group_id: 1 by default, and 0 for no limit
    skip: int  # how many leading items to omit, for a later page


class ListRequest(NamedTuple):
    """Validated ListRules, with the length of the list and the inputs that only `recommend` has."""

    n: int
    tags: list[str] | None = None
    among: list[str] | None = None
    exclude: list[str] | None = None
    boost: dict[str, float] | None = None
    max_per_group: int = 1
    skip: int = 0
    include_seen: bool | None = None  # None: the build's setting
    basket: list[str] | None = None

    @property
    def length(self) -> int:
        """The number of items to rank, including those that are skipped."""
        return min(self.skip + self.n, 2**31 - 1)

    def uses_only(self, *names: str) -> bool:
        """Return whether every other rule has its default. A fast path lists the rules that it supports."""
        if self[1:] == _DEFAULT_RULES:
            return True
        return all(getattr(self, name) == value for name, value in self._field_defaults.items() if name not in names)


_DEFAULT_RULES = ListRequest(0)[1:]


def parse_request(
    n: int, rules: Mapping[str, Any], include_seen: bool | None = None, basket: object = None
) -> ListRequest:
    """Return the request for a caller's arguments, where `rules` are ListRules. Raises InputError."""
    n = check_integer("n", n, 0)
    if not rules and include_seen is basket is None:
        return ListRequest(n)
    for name in rules.keys() - ListRules.__optional_keys__:
        raise InputError(
            f"There is no option {name!r}. The rules are {', '.join(sorted(ListRules.__optional_keys__))}."
        )
    counts = {
        name: check_integer(name, rules[name], 0) for name in ("max_per_group", "skip") if rules.get(name) is not None
    }
    return ListRequest(
        n,
        tags=parse_ids(rules.get("tags"), "tag") or None,
        among=parse_ids(rules.get("among"), "item id"),
        exclude=parse_ids(rules.get("exclude"), "item id") or None,
        boost=_parse_boost(rules.get("boost")),
        **counts,
        include_seen=None if include_seen is None else bool(include_seen),
        basket=parse_ids(basket, "item id"),
    )


def _parse_boost(boost: object) -> dict[str, float] | None:
    if boost is None:
        return None
    if not isinstance(boost, Mapping):
        raise InputError(f"`boost` must map tags to factors, such as {{'Sale': 1.5}}, got {boost!r:.60}.")
    for tag, factor in boost.items():
        if not (
            isinstance(factor, numbers.Real) and math.isfinite(factor) and 1 / MAX_BOOST <= float(factor) <= MAX_BOOST
        ):
            raise InputError(
                f"`boost` for {tag!r:.60} must be from {1 / MAX_BOOST:f} to {MAX_BOOST:.0f}, got {factor!r:.60}."
            )
    return {parse_id(tag, "tag"): float(factor) for tag, factor in boost.items()} or None
