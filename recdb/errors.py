"""The errors that recdb raises.

Each message names the cause and the next step. It refers to an option by its Python keyword in backticks, such as
`top` or `layout='wide'`, which the command line rewrites as the flag.
"""

import importlib
from types import ModuleType


class RecdbError(Exception):
    """The base class of every error that a caller can cause."""


class InputError(RecdbError, ValueError):
    """An invalid file, frame, query, value or option."""


class UnknownIdError(RecdbError, LookupError):
    """A user or item that is not in the database."""


class NotBuiltError(RecdbError):
    """A read that needs a model, before the first build."""


class DatabaseError(RecdbError):
    """The database is missing, is unreachable, belongs to another program, or rejected a statement."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise RecdbError with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RecdbError(
            f"This needs {module}, which recdb's '{extra}' extra installs. "
            f'In your clone of recdb, run: pip install ".[{extra}]"'
        ) from error
