"""Items' titles, tags, groups and availability."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from sqlalchemy import and_, bindparam, delete, exists, func, or_, select, update

from recdb.common.ragged import KeyIndex
from recdb.storage.backend import Backend
from recdb.storage.expressions import ByteLength, match_any
from recdb.storage.schema import ChangeKind, build_rows, item_keys, state, tag_rows
from recdb.storage.session import Row, Session
from recdb.storage.tables import changes
from recdb.storage.tables.builds import State, read_state

_ITEMS_PER_QUERY = 50_000
_items, _tags = item_keys.c, tag_rows.c
_IN_KEYS = match_any(_items.item_key, "keys")
_SELECT_LABELS = select(_items.item_key, _items.item_id, _items.title, _items.available, _items.group_id).where(
    _IN_KEYS
)
_SELECT_CURRENT_LABELS = _SELECT_LABELS.where(
    exists().where(
        state.c.state_id == 1,
        state.c.build_id == bindparam("build_id"),
        state.c.revision == bindparam("revision"),
        build_rows.c.build_id == state.c.build_id,
        build_rows.c.built_at == bindparam("built_at"),
    )
)
_SELECT_AVAILABLE = select(_items.item_key).where(_items.available)
_SELECT_GROUPED = select(_items.item_key, _items.group_id).where(_items.group_id.is_not(None), _items.available)
_SELECT_TAGGED = select(_tags.item_key).where(_tags.tag == bindparam("tag"))
_SELECT_ONE_TAGGED = _SELECT_TAGGED.limit(1)
_HAS_TAG = match_any(_tags.tag, "tags")
# By (tags are given, keys are given). With keys, probing each item's tags is faster than listing each tag's items.
_SELECT_ELIGIBLE = {
    (False, False): _SELECT_AVAILABLE,
    (False, True): _SELECT_AVAILABLE.where(_IN_KEYS),
    (True, False): _SELECT_AVAILABLE.where(_items.item_key.in_(select(_tags.item_key).where(_HAS_TAG))),
    (True, True): _SELECT_AVAILABLE.where(_IN_KEYS, exists().where(_tags.item_key == _items.item_key, _HAS_TAG)),
}


class ItemLabel(NamedTuple):
    """What a list needs to know about an item, and never caches."""

    item_id: str
    title: str | None
    is_available: bool
    group_id: str | None


class ItemRecord(NamedTuple):
    title: str | None = None
    available: bool = True
    delisted: bool = False  # made unavailable by a sync, as opposed to by the application
    group_id: str | None = None
    tags: frozenset[str] = frozenset()


def read_records(session: Session, keys: list[int]) -> dict[int, ItemRecord]:
    """Return the record of each of `keys` that is stored."""
    select_tags = select(_tags.item_key, _tags.tag).where(match_any(_tags.item_key, "keys"))
    select_items = select(_items.item_key, *(_items[name] for name in ItemRecord._fields[:-1])).where(_IN_KEYS)
    records = {}
    for batch in map(list, batched(keys, _ITEMS_PER_QUERY, strict=False)):
        tags_by_key = defaultdict(list)
        for key, tag in session.fetch_rows(select_tags, keys=batch):
            tags_by_key[key].append(tag)
        for key, *values in session.fetch_rows(select_items, keys=batch):
            records[key] = ItemRecord._make([*values, frozenset(tags_by_key.get(key, ()))])
    return records


def write_records(session: Session, updates: dict[int, tuple[ItemRecord, ItemRecord]]) -> None:
    """For each key, replace the first record, which is the stored one, with the second."""
    rows = [
        {"key": key, **dict(zip(ItemRecord._fields, new[:-1], strict=False))}
        for key, (old, new) in updates.items()
        if old[:-1] != new[:-1]
    ]
    session.execute_many(update(item_keys).where(_items.item_key == bindparam("key")), rows)
    new_tags = {key: new.tags for key, (old, new) in updates.items() if old.tags != new.tags}
    tagged_keys = [key for key in new_tags if updates[key][0].tags]
    session.execute(delete(tag_rows).where(match_any(_tags.item_key, "keys")), keys=tagged_keys)
    keys = [key for key, tags in new_tags.items() for _ in tags]
    session.insert_columns(tag_rows, {"item_key": keys, "tag": [tag for tags in new_tags.values() for tag in tags]})
    if new_tags and read_state(session).build_id is not None:  # A trigger queues the changed titles.
        changes.insert_changes(session, ChangeKind.ITEM_DESCRIBED, np.array([*new_tags]), np.ones(len(new_tags)))


def read_texts(session: Session, keys: np.ndarray) -> list[str]:
    """Return the title and sorted tags of each of `keys` as one text, or an empty list if none of them has either."""
    select_titles = select(_items.item_key, _items.title).where(_IN_KEYS, _items.title.is_not(None))
    select_tags = select(_tags.item_key, _tags.tag).where(match_any(_tags.item_key, "keys"))
    parts_by_key = defaultdict(list)
    for batch in map(list, batched(keys.tolist(), _ITEMS_PER_QUERY, strict=False)):
        for key, part in (
            *session.fetch_rows(select_titles, keys=batch),
            *sorted(session.fetch_rows(select_tags, keys=batch)),
        ):
            parts_by_key[key].append(part)
    return [" ".join(parts_by_key.get(key, ())) for key in keys.tolist()] if parts_by_key else []


def read_available_keys(
    session: Session, tags: Sequence[str] | None = None, among: list[int] | None = None
) -> np.ndarray:
    """Return the int32 keys of the available items that have any of `tags` and are `among` the given keys."""
    query = _SELECT_ELIGIBLE[bool(tags), among is not None]
    return session.fetch_integers(query, tags=list(tags or ()), keys=among).astype(np.int32)


def read_unavailable_keys(session: Session) -> np.ndarray:
    return session.fetch_integers(select(_items.item_key).where(~_items.available)).astype(np.int32)


def read_labels(session: Session, keys: list[int]) -> dict[int, ItemLabel]:
    """Return the label of each of `keys` that is stored."""
    return _index_labels(session.fetch_rows(_SELECT_LABELS, keys=keys))


def read_labels_if_current(backend: Backend, expected: State, keys: list[int]) -> dict[int, ItemLabel]:
    """Like `read_labels`, in one round trip, but return nothing if the weights are no longer those of `expected`."""
    version = {"build_id": expected.build_id, "revision": expected.revision, "built_at": expected.built_at}
    rows = backend.fetch_rows(_SELECT_CURRENT_LABELS, keys=keys, **version)
    return _index_labels(rows)


def read_titles(backend: Backend, item_ids: list[str]) -> dict[str, str | None]:
    query = select(_items.item_id, _items.title).where(match_any(_items.item_id, "ids"))
    return dict(backend.fetch_rows(query, ids=item_ids))


def read_groups(session: Session, items: KeyIndex, among: list[int] | None = None) -> np.ndarray:
    """Return an int32 group index for each of `items`, or -1 for one that is ungrouped, unavailable or not in `among`.

    The result is empty if every index would be -1.
    """
    query = _SELECT_GROUPED if among is None else _SELECT_GROUPED.where(_IN_KEYS)
    if not (rows := session.fetch_rows(query, keys=among)):
        return np.empty(0, np.int32)
    keys, group_ids = zip(*rows, strict=True)
    groups = np.full(len(items) + 1, -1, np.int32)  # The extra element absorbs the index -1.
    index_by_id = {group_id: index for index, group_id in enumerate(group_ids)}
    groups[items.get_indices(list(keys))] = [index_by_id[group_id] for group_id in group_ids]
    return groups[:-1]


def read_grouped_keys(session: Session) -> np.ndarray:
    return session.fetch_integers(_SELECT_GROUPED.with_only_columns(_items.item_key))


def read_tagged_keys(session: Session, tag: str) -> np.ndarray:
    return session.fetch_integers(_SELECT_TAGGED, tag=tag)


def has_tag(session: Session, tag: str) -> bool:
    return session.fetch_value(_SELECT_ONE_TAGGED, tag=tag) is not None


def read_distinct_tags(session: Session) -> list[str]:
    return sorted(tag for (tag,) in session.fetch_rows(select(_tags.tag).distinct()))


def find_title_candidates(session: Session, item_id: str, words: list[str]) -> Sequence[Row]:
    """Return the id and title of `item_id`, and of each item whose title may have all of the lowercase `words`.

    The databases agree only on the case of ASCII letters, so every other title is a candidate.
    """
    has_words = and_(*(func.lower(_items.title).contains(word) for word in words))
    is_candidate = or_(_items.item_id == item_id, has_words, func.length(_items.title) < ByteLength(_items.title))
    return session.fetch_rows(select(_items.item_id, _items.title).where(is_candidate))


def _index_labels(rows: Sequence[Row]) -> dict[int, ItemLabel]:
    return {row[0]: tuple.__new__(ItemLabel, row[1:]) for row in rows}
