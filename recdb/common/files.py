"""Safe output files."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from recdb.errors import InputError

# A spreadsheet evaluates a text cell that starts with one of these characters, quoted or not. Leading apostrophes
# are part of the pattern, so that escaping with one more apostrophe is reversible.
FORMULA_PATTERN = r"^'*[=+\-@\t\r]"


@contextmanager
def open_atomic_writer(target: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `target` if the block succeeds. Raises InputError if it cannot."""
    if not isinstance(target, str | os.PathLike) or "\0" in str(target):
        raise InputError(f"Cannot write to {target!r:.60}. Pass the path of a file.")
    path = Path(target).expanduser()
    try:
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            with path.open("wb") as file:
                yield file
            return
        if path.suffix in (".db", ".sqlite", ".sqlite3") and path.exists():
            raise InputError(f"{path} looks like a database, and was not modified. Write to another file.")
        temporary_path = path.resolve().with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
        try:
            with temporary_path.open("wb") as file:
                if path.exists():
                    temporary_path.chmod(path.stat().st_mode)
                yield file
            temporary_path.replace(path.resolve())
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Check the directory and its free space."
        ) from None
