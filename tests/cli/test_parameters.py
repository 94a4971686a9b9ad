"""Flags generated from option dataclasses."""

from dataclasses import dataclass
from typing import Literal

import pytest
import typer
from typer.testing import CliRunner

from recdb.cli.parameters import add_option_flags
from recdb.options import declare_option


@dataclass(frozen=True)
class ExampleOptions:
    row_count: int = declare_option(20, "Rows to keep.", "N")
    weight: float | None = declare_option(None, "A number.", "X")
    column: str | int | None = declare_option(None, "A name or position.", "COL")
    layout: Literal["long", "wide"] | None = declare_option(None, "A choice.")
    is_strict: bool = declare_option(False, "A switch.")


def invoke_command(line, **selection):
    """Return the result of a command with ExampleOptions' flags, and the keywords that it received."""
    app, received = typer.Typer(rich_markup_mode=None), {}

    @app.command()
    @add_option_flags(ExampleOptions, **selection)
    def record_options(*, name: str | None = None, **options):
        received.update(options)

    return CliRunner().invoke(app, line), received


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--name a", {}),
        ("--row-count 0 --weight -1.5", {"row_count": 0, "weight": -1.5}),
        ("--column 007 --layout wide", {"column": "007", "layout": "wide"}),
        ("--is-strict", {"is_strict": True}),
        ("--no-is-strict", {"is_strict": False}),
    ],
)
def test_command_receives_only_the_passed_flags(line, expected):
    result, received = invoke_command(line)
    assert (result.exit_code, received) == (0, expected)


def test_help_has_descriptions_defaults_and_choices():
    result, _ = invoke_command("--help")
    assert "Rows to keep. [default: 20]" in result.output
    assert "long|wide" in result.output


@pytest.mark.parametrize("selection", [{"exclude": {"weight"}}, {"include": {"row_count"}}])
def test_unselected_field_has_no_flag(selection):
    assert invoke_command("--row-count 1", **selection)[0].exit_code == 0
    assert invoke_command("--weight 1", **selection)[0].exit_code == 2
