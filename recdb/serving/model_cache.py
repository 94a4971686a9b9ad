"""The published model as one process caches it: per-item arrays, and the weights that it has read so far."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from sqlalchemy import Table

from recdb.common.ragged import KeyIndex, split_batches
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.biases import Baseline
from recdb.compute.scoring.history_encoder import NO_FACTORS, HistoryEncoder, ItemFactors
from recdb.compute.scoring.ranking import ELIGIBLE, Prior
from recdb.compute.similarity.methods import get_method
from recdb.storage.schema import weight_lists
from recdb.storage.session import Session
from recdb.storage.tables import builds, catalogue, lists, provisional
from recdb.storage.tables.ids import ITEMS, UNKNOWN_KEY

# A process that keeps scoring live prefetches all the weights, in batches that each delay one call a little.
_MISSES_BEFORE_PREFETCH = 3
_WEIGHTS_PER_PREFETCH, _MAX_PREFETCHED_WEIGHTS = 500_000, 20_000_000


@dataclass(frozen=True)
class LoadedModel:
    """Items have the indices that the build gave them. Newer items follow, in the order of their ids."""

    state: builds.State
    build: builds.Build
    arrays: dict[str, np.ndarray]  # as jobs/build.py stores them
    items: KeyIndex
    encoder: HistoryEncoder
    prior: Prior
    _prefetch_batches: Iterator[list[int]]  # the keys to read along with each cache miss in turn
    _key_by_id: dict[str, int] = field(default_factory=dict)
    # source key -> the bytes of its int32 targets and float32 weights. Bytes join several times as fast as arrays.
    _edges: dict[int, tuple[bytes, bytes]] = field(default_factory=dict)
    _provisional_sources: frozenset[int] = frozenset()

    @classmethod
    def read(cls, session: Session, state: builds.State) -> LoadedModel:
        """Return the published build, without the items that refreshes have added. Raises NotBuiltError."""
        build = builds.read_build(session)
        arrays = builds.read_arrays(session, build.build_id)
        keys, k = np.sort(arrays["keys"]), build.resolved_settings.neighbours or 1
        batches: list[list[int]] = [[]] * _MISSES_BEFORE_PREFETCH
        if len(keys) * k <= _MAX_PREFETCHED_WEIGHTS:
            batches += [
                keys[slice(*span)].tolist() for span in split_batches(np.full(len(keys), k), _WEIGHTS_PER_PREFETCH)
            ]
        factors = ItemFactors(*arrays["factors"]) if "factors" in arrays else NO_FACTORS
        encoder, prior = (
            HistoryEncoder.create(build.parameters, factors, build.interest_is_seen),
            Prior.from_values(factors.prior),
        )
        return cls(state._replace(revision=0), build, arrays, KeyIndex(arrays["keys"]), encoder, prior, iter(batches))

    def reset_new_items(self, session: Session, keys: list[int]) -> LoadedModel:
        """Return a copy with the build's items and `keys`, without cached weights that may have changed."""
        sources, edges = frozenset(provisional.read_source_items(session, self.build.build_id)), self._edges.copy()
        for key in sources | self._provisional_sources:
            edges.pop(key, None)
        model = replace(self, items=KeyIndex(self.arrays["keys"]), _edges=edges, _provisional_sources=sources)
        return model.add_items(session, np.array(keys, np.int32))

    def add_items(self, session: Session, keys: np.ndarray) -> LoadedModel:
        """Return a copy in which all of `keys` have an index. No weight leads to those added, so it shares `_edges`."""
        if not len(missing := keys[self.items.get_indices(keys) < 0]):
            return self
        return replace(
            self,
            items=KeyIndex(np.append(self.items.keys, ITEMS.read_sorted_keys(session, np.unique(missing).tolist()))),
        )

    def get_item_array(self, name: str) -> np.ndarray:
        """Return one of the build's per-item arrays, padded with zeros for newer items."""
        return np.pad(self.arrays[name], (0, len(self.items) - len(self.arrays[name])))

    @cached_property
    def popular_items(self) -> np.ndarray:
        built = self.arrays["popular"]
        return np.concatenate([built, np.arange(len(built), len(self.items), dtype=np.int32)])

    @cached_property
    def all_eligible(self) -> np.ndarray:
        return np.full(len(self.items), ELIGIBLE, np.uint8)

    @property
    def has_affinities(self) -> bool:
        return get_method(self.build.resolved_settings.method).uses_affinities and "scale" in self.arrays

    @cached_property
    def baseline(self) -> Baseline | None:
        """The rating baseline, with one more item bias, of 0, for unknown items. None if the build saw no rating."""
        if "scale" not in self.arrays:
            return None
        mean, minimum, maximum = self.arrays["scale"].tolist()
        return Baseline(mean, minimum, maximum, np.append(self.get_item_array("item_bias"), 0.0))

    def read_weights(self, session: Session, sources: np.ndarray, prefetch: bool = True) -> CsrMatrix:
        """Return the weights from the items with the indices `sources`, reading those that are not cached."""
        if missing := [key for key in self.items.keys[sources].tolist() if key not in self._edges]:
            self._cache_weights(session, sorted({*missing, *(next(self._prefetch_batches, []) if prefetch else [])}))
        return self.get_cached_weights(sources)

    def get_cached_keys(self, item_ids: list[str]) -> list[int] | None:
        """Return the distinct keys that these ids had when their weights were cached, or None if some are not."""
        keys = {self._key_by_id.get(item_id, UNKNOWN_KEY) for item_id in item_ids}
        return list(keys) if keys <= self._edges.keys() else None

    def get_cached_weights(self, sources: np.ndarray) -> CsrMatrix:
        """Like `read_weights`, for items whose weights are cached."""
        targets, weights = zip(
            (b"", b""), *[self._edges[key] for key in self.items.keys[sources].tolist()], strict=True
        )
        indptr = np.array([*accumulate(map(len, targets))], np.int64) // 4
        indices, data = (bytearray().join(parts) for parts in (targets, weights))
        return CsrMatrix(indptr, np.frombuffer(indices, np.int32), np.frombuffer(data, np.float32), len(self.items))

    def read_lists(self, session: Session, table: Table, owner_keys: np.ndarray, column: str) -> CsrMatrix:
        """Return one float column of the lists of distinct, ascending `owner_keys`, without unindexed items."""
        stored = lists.read_lists(session, table, self.build.build_id, owner_keys, item_keys="i4", **{column: "f4"})
        return self.index_lists(*stored)

    def index_lists(self, indptr: np.ndarray, keys: np.ndarray, data: np.ndarray) -> CsrMatrix:
        """Return stored lists of item keys as a matrix, without unindexed items."""
        indices = self.items.get_indices(keys)
        return CsrMatrix(indptr, indices, data, len(self.items)).filter_entries(indices >= 0)

    def _cache_weights(self, session: Session, keys: list[int]) -> None:
        weights = self.read_lists(session, weight_lists, np.array(keys), "weights")
        for key, (start, stop) in zip(keys, pairwise(weights.indptr.tolist()), strict=True):
            self._edges[key] = weights.indices[start:stop].tobytes(), weights.data[start:stop].tobytes()
        self._key_by_id.update((label[0], key) for key, label in catalogue.read_labels(session, keys).items())


class ModelCache:
    """Threads may share it without a lock: each takes the model that matches its own snapshot."""

    def __init__(self) -> None:
        self.latest: LoadedModel | None = None

    def load_model(self, session: Session) -> LoadedModel:
        """Return the model that is published in the snapshot of `session`. Raises NotBuiltError."""
        state, model = builds.read_state(session), self.latest
        if model is None or (model.state.build_id, model.state.built_at) != (state.build_id, state.built_at):
            model = LoadedModel.read(session, state)
        if model.state.revision != state.revision:
            keys = provisional.read_new_items(session, model.build.build_id)
            model = replace(model.reset_new_items(session, keys), state=state)
        self.latest = model
        return model
