"""Compiles the kernels of a build's later stages into numba's cache, in a separate process, as numba uses one core."""

import numpy as np

from recdb.common.executor import ThreadExecutor
from recdb.compute.blend.candidates import collect_candidates, score_candidates
from recdb.compute.blend.loss import compute_loss
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.ranking import ELIGIBLE, RankingRules, WeightGraph, rank_items
from recdb.compute.scoring.recency import compute_recency
from recdb.compute.similarity.transitions import compute_transitions


def compile_kernels() -> None:
    """Call each kernel on one entry, in the order in which a build needs them."""
    item, time, executor = np.zeros(1, np.int32), np.zeros(1, np.int64), ThreadExecutor(1)
    one_entry = CsrMatrix(np.array([0, 1]), item, np.ones(1, np.float32), 1)
    rules = RankingRules(1, np.full(1, ELIGIBLE, np.uint8), item)
    rank_items(Histories.from_likings(one_entry, is_hidden=True), WeightGraph(one_entry, item), rules)
    compute_recency(one_entry.indptr, time, np.ones(1, bool), 0.0, 1.0)
    candidates = collect_candidates(one_entry, one_entry)
    compute_loss(score_candidates(candidates, one_entry, one_entry.data[None], one_entry, executor)[:, 0], candidates)
    compute_transitions(item, item, time, 1, executor)


if __name__ == "__main__":
    compile_kernels()
