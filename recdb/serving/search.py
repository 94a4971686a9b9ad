"""Finding items by the words of their titles."""

import heapq
import re
import unicodedata

from recdb.errors import InputError
from recdb.results import FoundItem
from recdb.storage.session import Session
from recdb.storage.tables import catalogue

_MAX_WORDS = 50


def search_items(session: Session, text: str, n: int) -> list[FoundItem]:
    """Return up to `n` items whose id is `text`, or whose title has all its words, whatever their case and accents.

    An id comes first, then titles that start with the text, then those with whole words, and then the shortest.
    """
    if not isinstance(text, str) or "\0" in text or not 0 < len(words := _split_words(text)) <= _MAX_WORDS:
        raise InputError(f"The text to search for must have 1 to {_MAX_WORDS} words, got {text!r:.60}.")
    item_id, matches = text.strip().encode(errors="replace").decode(), []
    for row in catalogue.find_title_candidates(session, item_id, words):
        title = " ".join(title_words := _split_words(row[1] or ""))
        if row[0] == item_id or all(word in title for word in words):
            rank = row[0] != item_id, title_words[: len(words)] != words, not set(words) <= set(title_words), len(title)
            matches.append((rank, FoundItem(*row)))
    return [item for _, item in heapq.nsmallest(n, matches)]


def _split_words(text: str) -> list[str]:
    if not text.isascii():
        text = "".join(one for one in unicodedata.normalize("NFKD", text) if unicodedata.category(one) != "Mn")
    return re.findall(r"[^\W_]+", text.casefold())
