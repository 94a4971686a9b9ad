"""Messages on standard error. The library names an option by its Python keyword; here that becomes its flag."""

import ast
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import fields
from typing import Any

from recdb.cli.output import escape_control_characters
from recdb.ingest.options import ReadOptions
from recdb.settings import Settings

_KEYWORD_PATTERN = re.compile(r"`(?P<keyword>[^`=]*)(?:=(?P<value>[^`]*))?`")
# A message may advise on another command: an ingest that starts a build can fail because of a build option.
_DECLARED_FLAGS = {
    field.name: "--" + field.name.replace("_", "-") for field in (*fields(Settings), *fields(ReadOptions))
}
_flags_by_keyword: ContextVar[Mapping[str, str]] = ContextVar("flags_by_keyword", default=_DECLARED_FLAGS)


def print_message(text: str) -> None:
    """Print a note or an error on standard error, with keywords rewritten as flags."""
    print(escape_control_characters(rewrite_keywords(text)).replace("\r", " "), file=sys.stderr)


@contextmanager
def use_command_flags(flags_by_keyword: Mapping[str, str]) -> Iterator[None]:
    """Within the block, also rewrite the keywords of the running command. They override the declared options."""
    with _flags_by_keyword.set({**_DECLARED_FLAGS, **flags_by_keyword}):
        yield


def rewrite_keywords(text: str) -> str:
    """Replace `top` with --top, and `layout='wide'` with --layout wide. Other text in backticks is unchanged."""
    return _KEYWORD_PATTERN.sub(_rewrite_match, text)


def format_flag(keyword: str, value: Any) -> str:
    """Return the command-line form of the Python argument keyword=value, quoted for a shell."""
    flag = _flags_by_keyword.get()[keyword]
    if isinstance(value, bool):
        return flag if value else flag.replace("--", "--no-", 1)
    return f"{flag} {shlex.quote(str(value))}"


def _rewrite_match(match: re.Match[str]) -> str:
    keyword, value, flags = match["keyword"], match["value"], _flags_by_keyword.get()
    if keyword not in flags:
        return match[0]
    if value is None:
        return flags[keyword]
    with suppress(ValueError, SyntaxError):  # A placeholder, such as COL, is not a literal.
        if isinstance(literal := ast.literal_eval(value), str | int | float):
            return format_flag(keyword, literal)
    return f"{flags[keyword]} {value}"
