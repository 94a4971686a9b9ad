"""Regression thresholds for the accuracy in docs/evaluation.md, and a check of the EASE baseline."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import accuracy, peers


def test_movielens_accuracy_exceeds_ease_and_surprise(real_data):
    figures = accuracy.evaluate_random_split(
        accuracy.read_data_set(real_data, "ml-latest-small"), seed=0, with_peers=False
    )
    assert figures["ndcg"] >= 0.3671
    assert figures["rmse"] <= 0.98 * 0.8481
    assert figures["liked"] >= 0.315
    assert figures["disliked"] <= 0.022


def test_lastfm_ndcg_exceeds_ease(real_data):
    figures = accuracy.evaluate_random_split(accuracy.read_data_set(real_data, "lastfm"), seed=0, with_peers=False)
    assert figures["ndcg"] >= 0.268


@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
def test_ease_baseline_matches_its_closed_form(shape):
    x = np.random.default_rng(0).random(shape) < 0.4
    p = np.linalg.inv(x.T.astype(float) @ x + 5 * np.eye(shape[1]))
    scores = np.where(x, -np.inf, x @ (np.eye(shape[1]) - p / p.diagonal()))
    events = pd.DataFrame(np.argwhere(x), columns=["user_id", "item_id"])
    assert peers.compute_ease_lists(events, [0, 1], 5, 3) == {u: list(np.argsort(-scores[u])[:3]) for u in (0, 1)}
