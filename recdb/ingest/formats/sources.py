"""Traversal of a source: paths, standard input, directories, zip archives, frames and queries."""

import io
import os
import re
import sys
import zipfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
lazy import pandas as pd

from recdb.errors import InputError
from recdb.ingest.formats.files import open_file, translate_read_errors
from recdb.ingest.formats.frames import open_arrow, open_frame
from recdb.ingest.formats.queries import open_query
from recdb.ingest.formats.tables import MAX_COLUMNS, Table, format_names
from recdb.ingest.options import ReadOptions
from recdb.ingest.records import Query

type Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame | pa.Table | Query
type Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_MOVIELENS = {"ratings.csv": "movies.csv", "ratings.dat": "movies.dat", "u.data": "u.item"}  # ratings -> titles
_NOT_DATA = re.compile(r"(readme|licen[cs]e|changelog).*|.*\.(md|pdf|html?|docx?|png|jpe?g|py|sh|ipynb|ini|db)", re.I)
_HIDDEN = re.compile(r"(^|/)(\.(?!\./)|__MACOSX|_SUCCESS|_metadata|_common_metadata|~\$)")


@dataclass
class SourceReader:
    """Passes each table of a source to `on_table`, while its file or transaction is open."""

    options: ReadOptions
    notes: list[str]
    on_table: Callable[[Table], None]
    on_titles: Callable[[Table], None] | None = None  # receives the titles file of a MovieLens download
    titles_only: bool = False  # Of a MovieLens download, `on_table` receives the titles instead of the ratings.

    def read(self, source: Source) -> None:
        """Read every table of `source`, in order."""
        if isinstance(source, Query):
            with open_query(source) as table:
                self._read_table(table)
        elif isinstance(source, pa.Table):
            self._read_table(open_arrow(source))
        elif "pandas" in sys.modules and isinstance(source, pd.DataFrame):  # A caller with a frame has imported it.
            self._read_table(open_frame(source, self.options))
        else:
            for path in _validate_paths(source):
                self._read_path(path)

    def _read_table(self, table: Table) -> None:
        if not table.width:
            raise InputError(f"There are no columns in {table.name}. Check the step that created it.")
        if table.width > MAX_COLUMNS:
            raise InputError(f"{table.name} exceeds the limit of {MAX_COLUMNS:,} columns. Give one row per rating.")
        self.on_table(table)
        self.notes += table.notes

    def _read_path(self, name: str) -> None:
        root = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on a name like ~old.csv)
        if name == "-":
            self._read_file("standard input", lambda: nullcontext(sys.stdin.buffer))
        elif root.is_dir():
            paths = filter(Path.is_file, root.rglob("*"))
            self._read_directory(name, {path.relative_to(root).as_posix(): partial(io.FileIO, path) for path in paths})
        else:
            self._read_file(name, lambda: root.open("rb"))

    def _read_file(self, name: str, open_stream: Opener) -> None:
        with translate_read_errors(name), open_stream() as stream:
            for content in open_file(name, stream, self.options):
                if isinstance(content, Table):
                    self._read_table(content)
                elif isinstance(stream, zipfile.ZipExtFile):
                    raise InputError(f"{name} is a zip inside a zip. Extract the outer one, and pass the directory.")
                else:
                    members = [member for member in content.infolist() if not member.is_dir()]
                    self._read_directory(name, {m.filename: partial(_open_member, content, m) for m in members})

    def _read_directory(self, name: str, openers: dict[str, Opener]) -> None:
        """Read the files of a directory or zip archive. The keys of `openers` are relative paths."""
        files = {PurePosixPath(path): opener for path, opener in openers.items()}
        paths = sorted(path for path in files if not _HIDDEN.search(str(path)))
        selected = [path for path in paths if not _NOT_DATA.fullmatch(path.name)]
        ratings = [path for path in paths if path.name in _MOVIELENS]
        if len(ratings) == 1 and (titles := ratings[0].with_name(_MOVIELENS[ratings[0].name])) in paths:
            selected = [titles] if self.titles_only else ratings
            if self.on_titles:
                paths.remove(titles)
                reader = replace(self, on_table=self.on_titles, options=ReadOptions(encoding=self.options.encoding))
                reader._read_file(f"{name.rstrip('/')}/{titles}", files[titles])
        if not selected:
            raise InputError(f"{name} contains no data files. Check the path.")
        if len(selected) > 1:
            self.notes.append(f"Read {len(selected):,} files in {name}: {format_names([p.name for p in selected])}.")
        if ignored := sorted(set(paths) - set(selected)):
            self.notes.append(f"Ignored in {name}: {format_names([path.name for path in ignored])}.")
        for path in selected:
            self._read_file(f"{name.rstrip('/')}/{path}", files[path])


def _validate_paths(source: Source) -> list[str]:
    values = source if isinstance(source, list | tuple) else [source]
    paths = [os.fsdecode(value) for value in values if isinstance(value, str | os.PathLike)]
    if not paths or len(paths) < len(values):
        raise InputError(f"Cannot read this {type(source).__name__}. Pass a path, a list of paths or a DataFrame.")
    if not all(paths) or any("\0" in path for path in paths):
        raise InputError("A path is empty or contains a NUL. Pass the path of a file or directory.")
    if any("://" in path for path in paths):
        raise InputError("A URL is not a file. Download the file first or, for a database, pass `query` and `from_`.")
    return paths


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(member)
    except RuntimeError as error:
        raise OSError("it is encrypted or uses an unsupported compression method, so extract the zip first") from error
