"""Holdout evaluation: the test users and relevant items of a split, and the scores of models and baselines on them."""

from typing import Literal, NamedTuple

import numpy as np

from recdb.common.executor import Executor
from recdb.common.timestamps import MICROSECONDS_PER_DAY, get_current_timestamp
from recdb.compute.blend.timeline import compute_time_scales, sample_times
from recdb.compute.event_log import EventLog
from recdb.compute.interactions import CONVERTED, Interactions
from recdb.compute.kernels.csr import CsrMatrix, create_empty_matrix, stack_rows
from recdb.compute.model import Model
from recdb.compute.scoring.batches import rank_users
from recdb.compute.scoring.history_encoder import NO_FACTORS, HistoryEncoder
from recdb.compute.scoring.liking import Liking
from recdb.compute.scoring.prediction import PredictionBatch, predict_from_stored
from recdb.compute.scoring.ranking import ELIGIBLE, EXCLUDED, RankingRules, WeightGraph
from recdb.compute.validation.metrics import RankingMetrics, compute_ranking_metrics, compute_rating_errors
from recdb.compute.validation.queries import sample_queries
from recdb.compute.validation.splits import InsufficientDataError, Split
from recdb.settings import Settings

MAX_USERS = 20_000  # More would barely narrow the confidence interval.
MAX_LIST_ENTRIES = 10_000_000
_MAX_NEXT_EVENTS = 5_000_000  # Each query of the `next` task has its own copy of a history.
_RECENT_WINDOW_DAYS = 1, 7, 30, 90

type Task = Literal["list", "next"]


class RankingResult(NamedTuple):
    """The lists of the test users, and their metrics."""

    lists: CsrMatrix
    metrics: RankingMetrics


class Holdout:
    """Fixes the test users, the catalogue and the like threshold, so that every method is scored on equal terms.

    `split` comes from `log`. With the task "list", each test user has one list, from the training history. With "next",
    a user has up to three, each for the events of one later timestamp and from all events before it. `is_available` is
    a bool per item, `n` is the list length, and `seed` samples the users if there are too many. Only `like_from` and
    `include_seen` of `settings` apply. Raises InsufficientDataError if there is no test user.
    """

    def __init__(
        self,
        log: EventLog,
        split: Split,
        task: Task,
        is_available: np.ndarray,
        settings: Settings,
        n: int,
        seed: int,
        executor: Executor,
    ) -> None:
        self.split, self.task, self.n, self.executor, self.include_seen = (
            split,
            task,
            n,
            executor,
            settings.include_seen,
        )
        self.now, training = get_current_timestamp(), split.training.interactions
        self.liking = Liking.fit(training.matrix.data, None, settings.like_from, 0.0, self.now)
        self.is_eligible = is_available & (training.matrix.count_column_entries() > 0)
        self._interest_is_seen = not training.has_conversions()
        sample_size = max(1, min(MAX_USERS, MAX_LIST_ENTRIES // min(n, len(is_available))))

        self._histories, history_pairs, test = split.training.log, training, split.test
        owners = np.arange(training.matrix.row_count)
        if task == "next":
            assert split.cutoff is not None
            queries = sample_queries(log, np.ones(len(owners), bool), split.cutoff + 1, sample_size, seed)[1]
            lengths = log.matrix.count_row_entries()[queries.users]
            queries = queries.select(np.cumsum(lengths) - lengths < _MAX_NEXT_EVENTS)
            (self._histories, futures), owners = queries.split_log(log), queries.users
            history_pairs, test = self._histories.aggregate_pairs(), futures.aggregate_pairs().drop_dismissed()
        likes = self._select_new_likes(history_pairs, test)
        has_history = likes.repeat_per_row(history_pairs.matrix.count_row_entries() > 0)
        relevant_items = likes.filter_entries(self.is_eligible[likes.indices] & has_history)
        if not len(rows := np.flatnonzero(relevant_items.count_row_entries())):
            raise InsufficientDataError(
                "Cannot evaluate: 0 users have both a training history and a like in the test set. Ingest more ratings"
                + (", or use `split='random'`." if split.kind == "time" and task == "list" else ".")
            )
        self._rows = np.sort(np.random.default_rng(seed).permutation(rows)[:sample_size])
        self.relevant_items, self.list_owners = relevant_items.take_rows(self._rows), owners[self._rows]
        self.users, self.unsampled_user_count = np.unique(self.list_owners), len(np.unique(owners[rows]))
        self.excluded_fraction = 1 - len(relevant_items.data) / len(likes.data)

    def rank_with_model(self, model: Model) -> RankingResult:
        """Rank with `model`, which was fitted to the training set."""
        return self._rank_users(model.create_encoder(), model.create_graph(), model.rank_popular_items())

    def list_recent_windows(self) -> list[float]:
        """Return the lengths, in microseconds, over which to try recent popularity. A random split has none."""
        if self.split.cutoff is None:
            return []
        times = sample_times(self.split.training.log, self.split.cutoff)
        return [
            *(days * MICROSECONDS_PER_DAY for days in _RECENT_WINDOW_DAYS),
            *(compute_time_scales(times) if len(times) else ()),
        ]

    def rank_by_popularity(self, window: float | None = None) -> RankingResult:
        """Rank by the sum of likings in the `window` before the cutoff, if given, and then by the all-time sum."""
        training = self.split.training.interactions
        likings = training.compute_likings(self.liking)
        order = np.argsort(-likings.compute_sums().columns, kind="stable").astype(np.int32)
        if window is not None and self.split.cutoff is not None and training.times is not None:
            recent = likings.filter_entries(training.times > self.split.cutoff - int(window))
            order = order[np.argsort(-recent.compute_sums().columns[order], kind="stable")]
        encoder = HistoryEncoder.create({}, NO_FACTORS, self._interest_is_seen)
        return self._rank_users(encoder, WeightGraph.from_weights(create_empty_matrix(len(order), len(order))), order)

    def _average_by_user(self, values: np.ndarray) -> np.ndarray:
        """Return each test user's mean of `values`, which has one element per list."""
        users = np.searchsorted(self.users, self.list_owners)
        return np.bincount(users, values) / np.bincount(users)

    def compute_model_errors(self, model: Model) -> tuple[float, float] | tuple[None, None]:
        """Return RMSE and MAE over all test ratings, including new users' and items', or None twice without ratings."""
        training, test = self._select_ratings()
        if model.baseline is None or not len(test.data):
            return None, None
        batch = PredictionBatch.create(training, model.baseline, test.compute_row_indices(), test.indices, centred=True)
        predictions = predict_from_stored(batch, model.get_prediction_weights(), None)
        return compute_rating_errors(predictions.ratings, test.data)

    def compute_item_mean_errors(self) -> tuple[float, float] | tuple[None, None]:
        """Like `compute_model_errors`, predicting each item's mean rating, damped by one rating at the global mean."""
        training, test = self._select_ratings()
        if not len(training.data) or not len(test.data):
            return None, None
        totals, counts = training.compute_sums().columns, training.count_column_entries()
        item_means = (totals + totals.sum() / counts.sum()) / (counts + 1)
        return compute_rating_errors(item_means[test.indices], test.data)

    def _select_ratings(self) -> tuple[CsrMatrix, CsrMatrix]:
        return self.split.training.interactions.select_ratings(), self.split.test.select_ratings()

    def _select_new_likes(self, histories: Interactions, test: Interactions) -> CsrMatrix:
        """An item of the history is relevant only if a list may show it, and the test event is a conversion."""
        entries = histories.matrix.find_entries(test.matrix.ravel_indices())
        is_hidden = np.append(histories.find_hidden(self.include_seen, self._interest_is_seen), False)[entries]
        is_converted = True if test.states is None or self._interest_is_seen else test.states == CONVERTED
        is_liked = self.liking.transform(test.matrix.data, None) > 0
        return test.matrix.filter_entries(is_liked & ~is_hidden & ((entries < 0) | is_converted))

    def _rank_users(self, encoder: HistoryEncoder, graph: WeightGraph, popular_items: np.ndarray) -> RankingResult:
        states = np.where(self.is_eligible, ELIGIBLE, EXCLUDED).astype(np.uint8)
        rules = RankingRules(self.n, states, popular_items, with_reasons=False)
        batches = rank_users(self._histories, self._rows, encoder, self.include_seen, graph, rules, self.executor)
        lists = stack_rows([ranked.scores for _, ranked in batches], len(states))
        metrics = compute_ranking_metrics(lists, self.relevant_items, self.n)
        return RankingResult(lists, RankingMetrics(*map(self._average_by_user, metrics)))
