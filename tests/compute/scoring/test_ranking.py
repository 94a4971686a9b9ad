"""The ranking kernel, against a naive implementation."""

import numpy as np
import pytest

from recdb.compute.scoring.attribution import NO_ITEM
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.ranking import ELIGIBLE, EXCLUDED, UNAVAILABLE, Prior, RankingRules, WeightGraph, rank_items
from tests import reference


def rank_naively(history, is_hidden, own_scores, weights, prior, rules):
    """Return one user's list as (item, score, reason) tuples."""
    liking = np.nan_to_num(history)
    scores = liking @ weights + own_scores + prior
    is_last = (scores < 0) & (liking < 0).any()
    padding = [item for item in rules.popular_items if not scores[item] > 0 and not is_last[item]]
    first, last = (reference.argsort_scores(np.where(mask, scores, np.nan)) for mask in (scores > 0, is_last))
    rows, capacity = [], {ELIGIBLE: rules.length, UNAVAILABLE: rules.max_unavailable, EXCLUDED: 0}
    for item in first + padding + last:
        if capacity[ELIGIBLE] and capacity[rules.states[item]] and not is_hidden[item]:
            capacity[rules.states[item]] -= 1
            terms = liking * weights[:, item]
            reason = [NO_ITEM, np.argmax(terms), item][np.argmax([prior[item], terms.sum(), own_scores[item]])]
            rows.append(
                (item, scores[item], reason) if scores[item] > 0 else (item, scores[item] * is_last[item], NO_ITEM)
            )
    return rows


@pytest.mark.parametrize("item_count", [60, 800])
@pytest.mark.parametrize("seed", range(24))
def test_lists_equal_the_naive_ranking(seed, item_count):
    rng = np.random.default_rng(seed)
    has_edge = rng.random((item_count, item_count)) < rng.choice([0.004, 0.02, 0.4])
    weights = np.where(has_edge, rng.integers(-2, 6, has_edge.shape) / 8, np.nan)  # Eighths sum exactly, so ties occur.
    is_seen = rng.random((25, item_count)) < rng.random((25, 1)) ** 3
    histories = np.where(is_seen, rng.choice([0, 0.5, 1, -0.5][: 3 + seed % 2], is_seen.shape), np.nan)
    states = rng.choice([EXCLUDED, ELIGIBLE, UNAVAILABLE], item_count, p=[0.1, 0.7, 0.2]).astype(np.uint8)
    popular = rng.permutation(item_count).astype(np.int32)
    rules = RankingRules(int(rng.choice([1, 7, 100])), states, popular, int(rng.choice([0, 2, 30])))

    prior = rng.integers(0, 5, item_count) / 8 * (seed % 4 > 1)
    own_scores = is_seen * rng.integers(0, 9, is_seen.shape) / 8
    graph = WeightGraph.from_weights(reference.convert_to_matrix(weights), Prior.from_values(prior[:-5].astype("f4")))
    prior[-5:] = 0  # like items that are newer than the build
    if seed < 12:
        graph = graph._replace(incoming=graph.outgoing.transpose())
    is_hidden = is_seen & (rng.random(is_seen.shape) < [0, 0.5, 1][seed % 3])
    inputs = Histories(reference.convert_to_matrix(histories), is_hidden[is_seen], own_scores[is_seen].astype("f4"))
    scores, reasons = rank_items(inputs, graph, rules)
    for user, history in enumerate(histories):
        span = slice(*scores.indptr[user : user + 2])
        rows = list(zip(scores.indices[span], scores.data[span], reasons[span], strict=True))
        assert rows == rank_naively(history, is_hidden[user], own_scores[user], np.nan_to_num(weights), prior, rules)
