"""Decoding of bytes to UTF-8, and its division into blocks of whole rows."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
lazy import chardet

from recdb.errors import InputError
from recdb.ingest.formats.tables import mark_last

MAX_LINE_BYTES = 8 << 20
# With more candidates, a detector mistakes a few accented letters for another alphabet.
DETECTED_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
ENCODING_ADVICE = "Save it as UTF-8, or pass its encoding, such as `encoding='cp1251'`."
_NON_ASCII_TO_LINE_END = re.compile(rb"[\x80-\xff].*\n?")


class Block(NamedTuple):
    """UTF-8 lines that each end in a line feed."""

    text: bytes
    first_line: int
    line_count: int


def decode_chunks(name: str, chunks: Iterable[bytes], encoding: str | None, notes: list[str]) -> Iterator[bytes]:
    """Yield `chunks` as UTF-8 with line feeds. If `encoding` is None, it is detected on the first non-ASCII line."""
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    newline_decoder, line = io.IncrementalNewlineDecoder(None, translate=True), 1
    try:
        for chunk, is_last in mark_last(chunks):
            if decoder is None and not chunk.isascii():
                # Given more, the detector would rule out UTF-8 for one invalid byte, and every accent would be garbled.
                end = next(_NON_ASCII_TO_LINE_END.finditer(chunk)).end()
                encoding = chardet.detect(chunk, max_bytes=end, include_encodings=DETECTED_ENCODINGS)["encoding"]
                decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
                if encoding == "Windows-1252":
                    notes.append(f"Decoded {name} as Windows-1252. If its letters are wrong, pass `encoding`.")
            text = decoder.decode(chunk, is_last) if decoder else chunk.decode("ascii")
            yield (chunk := newline_decoder.decode(text.removeprefix("\ufeff"), is_last).encode())
            line += _count_character(chunk, "\n")
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        problem = f"byte {error.object[error.start]:#04x} is not valid {error.encoding}"
        raise InputError(f"{name}, line {line}: {problem}. {ENCODING_ADVICE}") from error
    except UnicodeError as error:
        raise InputError(f"{name} cannot be decoded: {error}. {ENCODING_ADVICE}") from error


def split_blocks(name: str, chunks: Iterable[bytes]) -> Iterator[Block]:
    """Regroup UTF-8 `chunks` into blocks that end between rows, never inside a quoted value."""
    line, remainder = 1, b""
    for chunk, is_last in mark_last(chunks):
        text = remainder + chunk
        # A chunk is shorter than the limit, so only the line that starts in `remainder` can exceed it.
        if len(text) > MAX_LINE_BYTES and text.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
            raise InputError(f"{name}, line {line} is longer than {MAX_LINE_BYTES >> 20} MB. Put each row on one line.")
        if is_last and text and not text.endswith(b"\n"):
            text += b"\n"
        end = len(text) if is_last else _find_last_row_end(text)
        text, remainder = text[:end], text[end:]
        if text:
            yield (block := Block(text, line, _count_character(text, "\n")))
            line += block.line_count


def _find_last_row_end(text: bytes) -> int:
    """Return the offset after the last line feed that is outside quotes."""
    end = text.rfind(b"\n") + 1
    if b'"' not in text or _count_character(text[:end], '"') % 2 == 0:
        return end
    codes = np.frombuffer(text, np.uint8)
    quotes, line_ends = np.flatnonzero(codes == ord('"')), np.flatnonzero(codes == ord("\n"))
    row_end = int(line_ends[np.searchsorted(quotes, line_ends) % 2 == 0].max(initial=-1)) + 1
    # A quote that stays open for longer than any row is literal, as in 12" vinyl.
    return row_end if len(text) - row_end <= MAX_LINE_BYTES else end


def _count_character(text: bytes, character: str) -> int:
    """Several times as fast as bytes.count, and releases the GIL."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))
