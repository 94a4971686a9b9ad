"""Decompression and format detection of one file. Both depend on its content, never on its name."""

import io
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import xopen

from recdb.errors import InputError
from recdb.ingest.formats.delimited import open_delimited
from recdb.ingest.formats.frames import open_parquet
from recdb.ingest.formats.json_records import is_json, open_json
from recdb.ingest.formats.spreadsheets import open_workbook
from recdb.ingest.formats.tables import Table
from recdb.ingest.formats.text import decode_chunks, split_blocks
from recdb.ingest.options import ReadOptions

CHUNK_BYTES = 2 << 20
MAX_EXPANSION = 200  # Rating logs compress 3 to 20 times.
FREE_EXPANSION_BYTES = 128 << 20  # A small matrix of zeros compresses far more, and harmlessly.

_MAX_SPOOL_MEMORY = 32 << 20
_RANDOM_ACCESS_FORMAT = re.compile(rb"(?P<zip>PK\x03\x04)|(?P<parquet>PAR1)|(?P<xls>\xd0\xcf\x11\xe0)")
_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_DECOMPRESSION_ERRORS = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


class _CountingStream(io.RawIOBase):
    """Counts the bytes read from a stream, and hides its file name, whose extension xopen would trust."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.byte_count = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.byte_count += (byte_count := self.stream.readinto(buffer))
        return byte_count


def open_file(name: str, stream: IO[bytes], options: ReadOptions) -> Iterator[Table | zipfile.ZipFile]:
    """Yield the tables in `stream` or, if it is a zip of other files, the open archive."""
    with ExitStack() as stack, tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY) as spool:
        raw = io.BufferedReader(counter := _CountingStream(stream))
        decompressed = stack.enter_context(xopen.xopen(raw, "rb", threads=0))
        chunks = _read_chunks(name, decompressed, counter)
        head = next(chunks, b"")
        if head.startswith((b"ustar\0", b"ustar  \0"), 257):
            raise InputError(f"{name} is a tar archive. Extract it, and pass the directory.")
        if not (signature := _RANDOM_ACCESS_FORMAT.match(head)):
            yield _open_text(name, chain([head], chunks), options, spool)
            return
        if decompressed is not raw or not stream.seekable() or isinstance(stream, zipfile.ZipExtFile):
            stream = spool
            stream.writelines(chain([head], chunks))
        if signature["zip"]:
            archive = stack.enter_context(zipfile.ZipFile(stream))
            # zipfile reads no more than the size that a member declares, so the declared sizes can be trusted.
            _check_expansion(name, sum(member.file_size for member in archive.infolist()), stream.seek(0, io.SEEK_END))
            if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                yield archive
                return
        stream.seek(0)
        yield from [open_parquet(name, stream)] if signature["parquet"] else open_workbook(name, stream, options)


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Raise an InputError that names the file, in place of an I/O, decompression or Arrow error."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"There is no file or directory {name}. Check the path.") from error
    except (OSError, pa.ArrowException, *_DECOMPRESSION_ERRORS) as error:
        cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise InputError(f"{name} cannot be read: {cause}. Check that it is complete and readable.") from error


def _open_text(name: str, chunks: Iterator[bytes], options: ReadOptions, spool: IO[bytes]) -> Table:
    notes: list[str] = []
    chunks = decode_chunks(name, chunks, options.encoding, notes)
    if not (head := next(chunks, b"")):
        raise InputError(f"{name} is empty. Check the step that wrote it.")
    if is_json(head):
        table = open_json(name, head, chunks, spool)
    else:
        table = open_delimited(name, split_blocks(name, chain([head], chunks)), options)
    notes += table.notes
    table.notes = notes  # The decoder may append to this list at a later chunk.
    return table


def _read_chunks(name: str, stream: IO[bytes], compressed: _CountingStream) -> Iterator[bytes]:
    """Chunks are withheld while the ratio exceeds the limit, so that a decompression bomb is never parsed."""
    byte_count, pending = 0, []
    # Ending at a line feed keeps a character whole for the encoding detector, and saves `split_blocks` a copy.
    while chunk := stream.read(CHUNK_BYTES) + stream.readline(CHUNK_BYTES):
        byte_count += len(chunk)
        _check_expansion(name, byte_count, compressed.byte_count)
        pending.append(chunk)
        if byte_count <= MAX_EXPANSION * compressed.byte_count:
            yield from pending
            pending.clear()
    yield from pending


def _check_expansion(name: str, size: int, compressed_size: int) -> None:
    if size > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * compressed_size):
        raise InputError(f"{name} expands to over {MAX_EXPANSION} times its size. If you trust it, extract it first.")
