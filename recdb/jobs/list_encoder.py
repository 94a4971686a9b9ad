"""Conversion of computed lists, which hold matrix indices, to stored rows, which hold keys."""

from typing import NamedTuple

import numpy as np

from recdb.common.ragged import KeyIndex, select_row_entries
from recdb.compute.kernels.candidates import Neighbours
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.ranking import ELIGIBLE, EXCLUDED, UNAVAILABLE, RankedLists, RankingRules
from recdb.settings import Settings
from recdb.storage.backend import Backend
from recdb.storage.schema import neighbour_lists, recommendation_lists, weight_lists
from recdb.storage.session import Session
from recdb.storage.tables import catalogue
from recdb.storage.tables.lists import EncodedLists, encode_lists


def read_stored_rules(session: Session, settings: Settings, items: KeyIndex, popular: np.ndarray) -> RankingRules:
    """Return the rules of stored lists. Unavailable items keep their rank, hidden, so that they can return at once."""
    unavailable_keys, groups = catalogue.read_unavailable_keys(session), catalogue.read_groups(session, items)
    states = np.full(len(items) + 1, EXCLUDED, np.uint8)  # The extra element absorbs the index -1.
    states[items.get_indices(catalogue.read_available_keys(session))] = ELIGIBLE
    states[items.get_indices(unavailable_keys)] = UNAVAILABLE
    return RankingRules(settings.top, states[:-1], popular, min(settings.top, len(unavailable_keys)), groups=groups)


class ListEncoder(NamedTuple):
    """Encodes the lists of one build, whose item indices refer to `items`."""

    backend: Backend
    build_id: int
    items: KeyIndex

    def encode_neighbours(
        self, owners: np.ndarray, rows: np.ndarray, neighbours: Neighbours, affinities: np.ndarray | None
    ) -> EncodedLists:
        """Encode the lists of the items with the indices `owners`, which are `rows` of `neighbours`."""
        indptr, entries = select_row_entries(neighbours.similarity.indptr, rows)
        fields = {
            "item_keys": self.items.keys[neighbours.similarity.indices[entries]],
            "similarities": neighbours.similarity.data[entries],
            "supports": neighbours.support[entries],
            "affinities": np.empty(0, np.float32) if affinities is None else affinities[entries],
        }
        return encode_lists(self.backend, neighbour_lists, self.build_id, self.items.keys[owners], indptr, fields)

    def encode_weights(self, sources: np.ndarray, weights: CsrMatrix, **scalars: np.ndarray) -> EncodedLists:
        """Encode `weights`, which has a row for each of the item indices `sources`."""
        keys, fields = (
            self.items.keys[sources],
            {"item_keys": self.items.keys[weights.indices], "weights": weights.data},
        )
        return encode_lists(self.backend, weight_lists, self.build_id, keys, weights.indptr, fields, **scalars)

    def encode_recommendations(self, user_keys: np.ndarray, ranked: RankedLists, rules: RankingRules) -> EncodedLists:
        """Encode `ranked`, which has a list for each of `user_keys`."""
        scores, is_exact = ranked.scores, np.ones(len(user_keys), bool)
        if np.count_nonzero(rules.states == UNAVAILABLE) > rules.max_unavailable:
            unavailable = scores.filter_entries(rules.states[scores.indices] != ELIGIBLE)
            is_exact = unavailable.count_row_entries() < rules.max_unavailable
        keys, reasons = self.items.keys[scores.indices], self.items.get_keys(ranked.reasons)
        fields = {"item_keys": keys, "scores": scores.data, "reasons": reasons}
        return encode_lists(
            self.backend, recommendation_lists, self.build_id, user_keys, scores.indptr, fields, is_exact=is_exact
        )
