"""The parameters that several commands share, and the generation of flags from option dataclasses."""

import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import Field, fields
from functools import wraps
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from typer import Option

from recdb.cli.output import Format
from recdb.errors import InputError

type CommandFunction = Callable[..., None]

# Plain assignments: Typer ignores the Option in a `type` statement.
AddressOption = Annotated[
    str | None,
    Option("--db", metavar="PATH_OR_URL", help="A SQLite file or a Postgres URL. [default: RECDB_URL, else recdb.db]"),
]
SchemaOption = Annotated[
    str | None, Option(metavar="NAME", envvar="RECDB_SCHEMA", help="The Postgres schema. [default: recdb]")
]
FormatOption = Annotated[Format, Option("--format", help="The output format.")]
ListLengthOption = Annotated[int, Option("-n", help="The length of a list.")]
OutputOption = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="The same as FILE.")]
ThreadsOption = Annotated[int | None, Option(metavar="N", help="Threads to compute on. [default: all cores]")]


def add_option_flags(
    options_type: Any, *, include: Collection[str] | None = None, exclude: Collection[str] = ()
) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that gives a command one flag for each `declare_option` field of a dataclass.

    The command's `**options` receives only the flags that the user passed, so the library applies its own defaults.
    In --help, the flags precede the command's keyword-only parameters. `include` and `exclude` select fields by name.
    """
    flags = {
        field.name: _create_parameter(field)
        for field in fields(options_type)
        if (include is None or field.name in include) and field.name not in exclude
    }

    def decorate_command(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            command(**{name: value for name, value in arguments.items() if value is not None or name not in flags})

        return insert_parameters(run_command, flags.values())

    return decorate_command


def insert_parameters(command: CommandFunction, flags: Iterable[inspect.Parameter]) -> CommandFunction:
    """Replace the `**` parameter in the signature that Typer reads with `flags`, before the keyword-only parameters."""
    signature = inspect.signature(command)
    declared = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
    parameters = sorted([*flags, *declared], key=lambda parameter: parameter.kind)
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command


def resolve_output_path(file: str | None, output: str | None, default: str) -> str:
    """Return the FILE argument, else --output, else `default`. Raises InputError if both were passed."""
    if file and output:
        raise InputError("FILE and --output are mutually exclusive. Omit one.")
    return file or output or default


def _create_parameter(field: Field[Any]) -> inspect.Parameter:
    """The value is parsed as a bool, number or text. The library checks ranges and choices, for Python callers too."""
    members = [field.type] if get_origin(field.type) is Literal else get_args(field.type) or [field.type]
    members = [member for member in members if member is not NoneType]
    choices = [str(choice) for member in members if get_origin(member) is Literal for choice in get_args(member)]
    value_type: Any = members[0] if members in ([bool], [int], [float]) else str
    description = field.metadata["description"] + (f" [default: {field.default}]" if field.default else "")
    names = [f"-{field.name}"] if len(field.name) == 1 else []
    option = Option(*names, metavar=field.metadata["title"] or "|".join(choices) or None, help=description)
    annotation: Any = Annotated[value_type | None, option]
    return inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
