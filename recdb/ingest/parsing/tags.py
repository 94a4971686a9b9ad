"""Parsing of tags from delimited text, and from lists as JSON, Python and Postgres print them."""

import ast
import json
import re
from contextlib import suppress

from recdb.ingest.inference.profile import ColumnProfile
from recdb.ingest.parsing.cells import clean_label, format_cell

_NO_TAG = ("", "(no genres listed)")
_LIST = re.compile(r"\[.*\]|\{.*\}", re.S)
_LIST_ELEMENT = re.compile(r""" *(?:"([^"]*)"|'([^']*)'|([^,]+))""")
_LABEL_KEYS = ("name", "title", "label", "tag", "value", "description", "slug")


def infer_tag_delimiters(column: ColumnProfile) -> str:
    """Return the candidate delimiters, in order. A comma is text in `Home, Garden|Tools` and in a single category."""
    if column.name.endswith("_seq"):  # A typed header, such as genre:token_seq, declares space-separated tokens.
        return "| "
    has_other_delimiter = any(re.search("[|;]", clean_label(value)) for value in column.values)
    return "|;" if has_other_delimiter or column.name.lower().endswith("category") else "|;,"


def parse_tags(cell: str, delimiters: str) -> list[str]:
    """Return the distinct tags of `cell`. Plain text is split on the first of `delimiters` that it contains."""
    tags = _parse_list(cell) if _LIST.fullmatch(cell) else None
    if tags is None:
        cell = clean_label(cell)
        delimiter = next((delimiter for delimiter in delimiters if delimiter in cell), "|")
        tags = [tag.replace("\\,", ",") for tag in re.split(r"(?<!\\)" + re.escape(delimiter), cell)]
    return list(dict.fromkeys(tag for tag in map(clean_label, map(str.strip, tags)) if tag not in _NO_TAG))


def _parse_list(cell: str) -> list[str] | None:
    with suppress(ValueError, RecursionError):
        return _extract_labels(json.loads(cell))
    if re.search(r"\{'\w+': |^\[\[", cell):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return _extract_labels(ast.literal_eval(cell))
    return None if "|" in cell else ["".join(element) for element in _LIST_ELEMENT.findall(cell[1:-1])]


def _extract_labels(value: object) -> list[str]:
    if isinstance(value, dict):  # an object with a name, a map of ids to names, or a map of names to counts
        labels = [value[key] for key in _LABEL_KEYS if key in value][:1]
        value = labels or [label for label in value.values() if isinstance(label, str | list)] or list(value)
    if isinstance(value, list):
        return [label for element in value for label in _extract_labels(element)]
    return [format_cell(value)]
