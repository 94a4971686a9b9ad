"""A fitted model, and the data that it is fitted to. Builds and evaluations share both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recdb.compute.event_log import EventLog
from recdb.compute.interactions import Interactions
from recdb.compute.kernels.candidates import Neighbours
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.biases import Baseline
from recdb.compute.scoring.history_encoder import NO_FACTORS, HistoryEncoder, ItemFactors
from recdb.compute.scoring.liking import Liking
from recdb.compute.scoring.ranking import Prior, WeightGraph
from recdb.settings import Settings


class TrainingData(NamedTuple):
    """Users by items."""

    log: EventLog
    interactions: Interactions  # the pairs of `log`
    texts: Sequence[str] = ()  # each item's title and tags; empty if no item has any

    @classmethod
    def from_log(cls, log: EventLog, texts: Sequence[str] = ()) -> TrainingData:
        """Return `log` with its pairs."""
        return cls(log, log.aggregate_pairs(), texts)


@dataclass(frozen=True)
class Model:
    """Its per-item arrays are indexed like the columns of the training matrix."""

    settings: Settings  # resolved: no option that the method uses is None
    parameters: dict[str, float]  # the fitted scalars, by name
    interest_is_seen: bool  # The data has no conversion.
    neighbours: Neighbours
    popularity: np.ndarray  # float64 per item: the sum of its likings
    squared_norms: np.ndarray  # float64 per item: the sum of their squares
    weights: CsrMatrix  # source by target
    multipliers: np.ndarray | None = None  # float64 per item: from its regression's solution to its incoming weights
    factors: ItemFactors = NO_FACTORS
    affinities: np.ndarray | None = None  # float32 per neighbour: its weight in a prediction, if not the similarity
    baseline: Baseline | None = None  # None without ratings

    @property
    def liking(self) -> Liking:
        return Liking.from_parameters(self.parameters)

    def rank_popular_items(self) -> np.ndarray:
        """Return every item index (int32), in descending order of popularity."""
        return np.argsort(-self.popularity, kind="stable").astype(np.int32)

    def create_encoder(self) -> HistoryEncoder:
        """Return the formulas that turn users' events into ranking inputs."""
        return HistoryEncoder.create(self.parameters, self.factors, self.interest_is_seen)

    def create_graph(self) -> WeightGraph:
        """Return the ranking weights and the prior, with every item as a source."""
        graph = WeightGraph.from_weights(self.weights, Prior.from_values(self.factors.prior))
        return graph._replace(incoming=self.weights.transpose())

    def get_prediction_weights(self) -> CsrMatrix:
        """Return each item's neighbours with their weights in a predicted rating."""
        similarity = self.neighbours.similarity
        return similarity if self.affinities is None else similarity.replace_data(self.affinities)
