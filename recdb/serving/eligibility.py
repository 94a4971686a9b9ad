"""Which items a list may show. `Interactions.find_hidden` adds each user's own seen and dismissed items."""

import difflib
import logging
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from recdb.common.ratings import MAX_BOOST
from recdb.results import Recommendation, create_recommendation
from recdb.serving.request import ListRequest
from recdb.storage.session import Session
from recdb.storage.tables import catalogue
from recdb.storage.tables.catalogue import ItemLabel
from recdb.storage.tables.ids import ITEMS

SOURCES = "popular", "neighbours", "repeat"
EXPANSION = 8  # the factor by which the candidates grow when too few of them are eligible

type CandidateReader = Callable[[int | None], tuple[np.ndarray, np.ndarray]]
"""From a limit, or None for all, to that many of the best item keys, and their scores in descending order."""


class SelectedItem(NamedTuple):
    position: int  # among the candidates
    item_id: str
    title: str | None
    score: float


def find_sources(item_keys: np.ndarray, reason_keys: np.ndarray) -> np.ndarray:
    """Return each entry's index into SOURCES. Its reason is 0 for the prior, and its own item for a repeat."""
    return (reason_keys != 0).astype(np.int8) + (reason_keys == item_keys)


def select_eligible(
    keys: Sequence[int], labels: Mapping[int, ItemLabel], max_per_group: int, allowed_keys: Container[int] | None = None
) -> Iterator[int]:
    """Yield the indices of the `keys`, best first, that are available, allowed, and within their group's limit."""
    group_sizes: Counter[str] = Counter()
    for index, key in enumerate(keys):
        label = labels.get(key)
        if label is None or not label.is_available or (allowed_keys is not None and key not in allowed_keys):
            continue
        if max_per_group and label.group_id is not None:
            group_sizes[label.group_id] += 1
            if group_sizes[label.group_id] > max_per_group:
                continue
        yield index


def select_items(session: Session, request: ListRequest, read_candidates: CandidateReader) -> list[SelectedItem]:
    """Return the page of a list that `request` asks for, reading no more candidates than it needs."""
    log_unknown_tags(session, request)
    excluded_keys = ITEMS.find_keys(session, request.exclude or [])
    among = None if request.among is None else ITEMS.find_keys(session, request.among)
    limit = None if request.boost or among is not None else 2 * request.length + 10
    while True:
        keys, scores = read_candidates(limit)
        positions = np.flatnonzero(~np.isin(keys, excluded_keys) & (among is None or np.isin(keys, among)))
        if request.boost:
            scores = scores * compute_multipliers(session, request.boost, keys)
            positions = positions[np.argsort(-scores[positions], kind="stable")]
        ranked_keys = keys[positions].tolist()
        tagged = find_allowed_keys(session, request.tags, ranked_keys)
        labels = catalogue.read_labels(session, ranked_keys if tagged is None else list(tagged))
        indices = list(islice(select_eligible(ranked_keys, labels, request.max_per_group), request.length))
        if len(indices) == request.length or limit is None or len(keys) < limit:
            return [
                SelectedItem(position, *labels[int(keys[position])][:2], float(scores[position]))
                for position in positions[indices[request.skip :]].tolist()
            ]
        limit *= EXPANSION


def find_allowed_keys(session: Session, tags: list[str] | None, keys: list[int]) -> set[int] | None:
    """Return those of `keys` that are available and have one of `tags`, or None if there is no tag filter."""
    return set(catalogue.read_available_keys(session, tags, keys).tolist()) if tags else None


def compute_multipliers(session: Session, boost: Mapping[str, float], keys: np.ndarray) -> np.ndarray:
    """Return the product of the factors of each item's tags, as float64."""
    multipliers = np.ones(len(keys))
    for tag, factor in sorted(boost.items()):
        multipliers[np.isin(keys, catalogue.read_tagged_keys(session, tag))] *= factor
    return np.clip(multipliers, 1 / MAX_BOOST, MAX_BOOST)


def log_unknown_tags(session: Session, request: ListRequest) -> None:
    """Warn about each tag of the request that no item has, with the nearest spelling among those that exist."""
    if unknown_tags := [
        tag for tag in (*(request.tags or ()), *(request.boost or ())) if not catalogue.has_tag(session, tag)
    ]:
        tag_by_spelling = {tag.casefold(): tag for tag in catalogue.read_distinct_tags(session)}
        for tag in unknown_tags:
            nearest = difflib.get_close_matches(tag.casefold(), tag_by_spelling, 1, cutoff=0.5)
            hint = (
                f"Did you mean {tag_by_spelling[nearest[0]]!r}?" if nearest else "Tags are exact text: see item_tags."
            )
            logging.getLogger("recdb").warning("No item has the tag %r. %s", tag, hint)


class KeyedLists(NamedTuple):
    """Recommendations as item keys, stored or scored live. List n has entries indptr[n] to indptr[n + 1] - 1."""

    indptr: np.ndarray
    item_keys: np.ndarray
    scores: np.ndarray
    reason_keys: np.ndarray

    def list_keys(self) -> list[int]:
        """Return the distinct keys whose labels `create_rows` needs."""
        return list({*self.item_keys.tolist(), *self.reason_keys.tolist()})

    def create_rows(
        self, labels: Mapping[int, ItemLabel], request: ListRequest, allowed_keys: Container[int] | None = None
    ) -> list[list[Recommendation]]:
        """Return the first `request.length` entries of each list that `select_eligible` keeps."""
        id_by_key = {key: label.item_id for key, label in labels.items() if label.is_available}
        keys, scores, reasons = (column.tolist() for column in self[1:])
        sources, lists = find_sources(self.item_keys, self.reason_keys).tolist(), []
        for start, stop in pairwise(self.indptr.tolist()):
            indices = select_eligible(keys[start:stop], labels, request.max_per_group, allowed_keys)
            rows = (
                (*labels[keys[entry]][:2], scores[entry], SOURCES[sources[entry]], id_by_key.get(reasons[entry]))
                for entry in (start + index for index in islice(indices, request.length))
            )
            lists.append(list(map(create_recommendation, rows)))
        return lists
