"""Ranking for many users, in batches on an executor."""

from collections.abc import Iterator

import numpy as np

from recdb.common.executor import Executor
from recdb.common.ragged import split_batches
from recdb.compute.event_log import EventLog
from recdb.compute.kernels.csr import CsrMatrix, stack_rows
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.history_encoder import HistoryEncoder
from recdb.compute.scoring.ranking import RankedLists, RankingRules, WeightGraph, rank_items

_ENTRIES_PER_BATCH = 200_000


def rank_histories(histories: Histories, graph: WeightGraph, rules: RankingRules, executor: Executor) -> CsrMatrix:
    """Run `rank_items` on `executor`, and return the scores."""
    bounds = split_batches(histories.likings.count_row_entries() + rules.length, _ENTRIES_PER_BATCH)
    handles = [*map(executor.broadcast, (graph, rules))]
    results = executor.map(rank_items, ((histories.slice_rows(*span), *handles) for span in bounds))
    return stack_rows([ranked.scores for ranked in results], len(rules.states))


def rank_users(
    log: EventLog,
    users: np.ndarray,
    encoder: HistoryEncoder,
    include_seen: bool,
    graph: WeightGraph,
    rules: RankingRules,
    executor: Executor,
) -> Iterator[tuple[np.ndarray, RankedLists]]:
    """Encode and rank the rows `users` of `log` on `executor`. Yields (users, lists) in batches."""
    bounds = split_batches(log.matrix.count_row_entries()[users] + rules.length, _ENTRIES_PER_BATCH)
    batches, handles = [users[slice(*span)] for span in bounds], [*map(executor.broadcast, (encoder, graph, rules))]
    results = executor.map(_rank_log, ((log.take_rows(rows), include_seen, *handles) for rows in batches))
    return zip(batches, results, strict=True)


def _rank_log(
    log: EventLog, include_seen: bool, encoder: HistoryEncoder, graph: WeightGraph, rules: RankingRules
) -> RankedLists:
    return rank_items(encoder.encode(log, include_seen), graph, rules)
