"""Provisional neighbours and weights, which a refresh computes for the items that the build saw no event of."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from recdb.common.event_rows import EventRows
from recdb.common.executor import ThreadExecutor
from recdb.common.ragged import KeyIndex
from recdb.compute.kernels.csr import CsrMatrix, create_empty_matrix
from recdb.compute.kernels.sorting import argsort_by_key
from recdb.compute.similarity.cold_start import ESTABLISHED_USER_COUNT, compute_cold_weights
from recdb.compute.similarity.content import find_content_neighbours
from recdb.compute.similarity.provisional import BuiltItems, add_content, find_provisional_neighbours
from recdb.jobs.list_encoder import ListEncoder
from recdb.serving.dataset import create_log
from recdb.serving.model_cache import LoadedModel
from recdb.storage.schema import CHUNK_SIZE
from recdb.storage.session import Session
from recdb.storage.tables import catalogue, events, provisional
from recdb.storage.tables.lists import EncodedLists

MAX_USERS_PER_ITEM = 200  # After this many, a new item keeps its provisional neighbours until the next build.


class NewItems(NamedTuple):
    """The new items whose neighbours a refresh recomputes."""

    item_keys: np.ndarray
    user_keys: np.ndarray  # all their users
    unrecorded_pairs: list[tuple[int, int]]  # (item key, user key) pairs that new_item_users lacks


class ProvisionalWeights(NamedTuple):
    """New items' encoded lists, and the edges that replace their earlier provisional ones."""

    lists: list[EncodedLists]
    item_keys: np.ndarray
    sources: np.ndarray  # indices
    targets: np.ndarray
    weights: np.ndarray

    def read_updated_weights(self, session: Session, model: LoadedModel, sources: np.ndarray) -> CsrMatrix:
        """Return the weights from the item indices `sources`, as they will be once `lists` is stored."""
        keys, rows = np.unique(model.items.keys[sources], return_inverse=True)
        stored = provisional.read_other_weights(session, model.build.build_id, keys, self.item_keys)
        kept, rows = model.index_lists(*stored).take_rows(rows), KeyIndex(sources).get_indices(self.sources)
        indptr, order = argsort_by_key(np.append(kept.compute_row_indices(), rows[rows >= 0]), len(sources))
        indices, data = np.append(kept.indices, self.targets[rows >= 0]), np.append(kept.data, self.weights[rows >= 0])
        return CsrMatrix(indptr, indices[order], data[order], kept.column_count)


def find_new_items(session: Session, model: LoadedModel, rows: EventRows, described_keys: np.ndarray) -> NewItems:
    """Return the items of `rows` and `described_keys` that the build saw no event of, unless they have enough users."""
    is_new = ~np.append(model.get_item_array("rated"), False)
    is_new_row = is_new[model.items.get_indices(rows.items)]
    pairs = set(zip(rows.items[is_new_row].tolist(), rows.users[is_new_row].tolist(), strict=True))
    keys = {item for item, _ in pairs} | set(described_keys[is_new[model.items.get_indices(described_keys)]].tolist())
    recorded = provisional.read_item_users(session, model.build.build_id, list(keys))
    keys -= {item for item, count in Counter(item for item, _ in recorded).items() if count >= MAX_USERS_PER_ITEM}
    pairs = {pair for pair in pairs | recorded if pair[0] in keys}
    user_keys = np.unique(np.array([user for _, user in pairs], np.int32))
    return NewItems(np.array(sorted(keys), np.int32), user_keys, sorted(pairs - recorded))


def compute_provisional_weights(
    session: Session, model: LoadedModel, encoder: ListEncoder, new_items: NewItems
) -> ProvisionalWeights:
    """Compute the lists of `new_items`, which `model` must have indices for, from their users' histories and texts."""
    (keys, user_keys, _), settings = new_items, model.build.resolved_settings
    pairs = create_log(session, events.read_user_events(session, user_keys), user_keys, model.items).aggregate_pairs()
    items, k = model.items.get_indices(keys), min(settings.neighbours or CHUNK_SIZE, CHUNK_SIZE)
    built = _get_built_items(model)
    result = find_provisional_neighbours(pairs.compute_likings(model.encoder.liking), items, built, settings, k)
    user_counts = pairs.matrix.count_column_entries()[items]
    if len((content := _find_content(session, model, items, user_counts)).data):
        weights = compute_cold_weights(content, user_counts, model.build.parameters["typical_weight"])
        # An item that the build gave content weights keeps those.
        weights = weights.filter_entries(~weights.repeat_per_row(model.get_item_array("has_content")[items]))
        result = add_content(result, content, weights, user_counts, k)

    # A weight between two new items belongs to the one that it leads to.
    neighbours, incoming, outgoing = result
    outgoing = outgoing.filter_entries(model.get_item_array("rated")[outgoing.indices])
    edges = CsrMatrix(
        np.arange(len(incoming.data) + 1), incoming.repeat_per_row(items), incoming.data, len(model.items)
    )
    affinities = np.zeros(len(neighbours.support), np.float32) if model.has_affinities else None
    lists = [
        encoder.encode_neighbours(items, np.arange(len(keys)), neighbours, affinities),
        encoder.encode_weights(items, outgoing, chunk_index=-keys),
        encoder.encode_weights(incoming.indices, edges, chunk_index=-incoming.repeat_per_row(keys)),
    ]
    sources = np.append(outgoing.repeat_per_row(items), incoming.indices)
    targets = np.append(outgoing.indices, edges.indices)
    return ProvisionalWeights(lists, keys, sources, targets, np.append(outgoing.data, edges.data))


def _get_built_items(model: LoadedModel) -> BuiltItems:
    multipliers = None
    if "multipliers" in model.arrays:
        multipliers = np.where(model.get_item_array("rated"), model.get_item_array("multipliers"), np.nan)
    return BuiltItems(
        model.get_item_array("squares"), multipliers, model.build.parameters.get("ridge_matrix_weight", 1)
    )


def _find_content(session: Session, model: LoadedModel, items: np.ndarray, user_counts: np.ndarray) -> CsrMatrix:
    """Return a row for each of `items`. Reading every text is slow, so it happens only if a cold item has one."""
    cold_items = np.sort(items[user_counts < ESTABLISHED_USER_COUNT])
    if not model.build.uses_content or not catalogue.read_texts(session, model.items.keys[cold_items]):
        return create_empty_matrix(len(items), len(model.items))
    texts = catalogue.read_texts(session, model.items.keys)
    return find_content_neighbours(texts, cold_items, model.get_item_array("squares"), ThreadExecutor()).take_rows(
        items
    )
