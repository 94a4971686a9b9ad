"""The flags of ListRules, which every command that prints a list has."""

import inspect
from functools import wraps
from typing import Annotated, Any

from typer import Option

from recdb.cli.parameters import CommandFunction, insert_parameters
from recdb.errors import InputError
from recdb.serving.request import ListRules


def add_rule_flags(command: CommandFunction) -> CommandFunction:
    """Give a command the parameters of `_parse_rules`. Its `**rules` receives their parsed values."""
    flags = inspect.signature(_parse_rules).parameters

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        rules = _parse_rules(**{name: arguments.pop(name) for name in flags})
        command(**arguments, **rules)

    return insert_parameters(run_command, flags.values())


def split_ids(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def _parse_rules(
    *,
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="TAG", help="Only items with this tag. Repeat it for any of several.")
    ] = None,
    among: Annotated[str | None, Option(metavar="A,B", help="Only these items.")] = None,
    exclude: Annotated[str | None, Option(metavar="A,B", help="Not these items.")] = None,
    boost: Annotated[
        list[str] | None, Option(metavar="TAG=X", help="Multiply the scores of items with this tag. Repeatable.")
    ] = None,
    max_per_group: Annotated[int, Option(metavar="N", help="The most variants of one product; 0 for no limit.")] = 1,
    skip: Annotated[int, Option(metavar="N", help="Omit the first N items, for a later page.")] = 0,
) -> ListRules:
    return ListRules(
        tags=tags,
        among=split_ids(among),
        exclude=split_ids(exclude),
        boost=dict(map(_parse_boost, boost or [])),
        max_per_group=max_per_group,
        skip=skip,
    )


def _parse_boost(text: str) -> tuple[str, float]:
    try:
        tag, factor = text.rsplit("=", 1)
        return tag, float(factor)
    except ValueError:
        raise InputError(f"`boost` must be a tag and a number, such as Sale=1.5, got {text!r:.60}.") from None
