"""The peers of the accuracy benchmark: dense EASE for ranking, and Surprise for predicted ratings."""

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse
lazy import surprise

EASE_PENALTIES = (50, 200, 800)


def compute_ease_lists(training: pd.DataFrame, users: list[str], penalty: float, n: int) -> dict[str, list[str]]:
    """Return each user's top `n` items by EASE (Steck, 2019), fitted on binary interactions with a dense matrix.

    With P = (X'X + penalty I)^-1, the score of an item j that is not in the user's history is -(XP)_j / P_jj.
    """
    rows, user_ids = pd.factorize(training.user_id)
    columns, item_ids = pd.factorize(training.item_id)
    x = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)))
    user_indices = user_ids.get_indexer(users)
    if x.shape[0] < x.shape[1]:  # The same result from the smaller Gram matrix, by the Woodbury identity.
        xp = (x.T @ invert_penalised_gram(x @ x.T, penalty)).T
        scores = -xp[user_indices] * (penalty / (1 - x.multiply(xp).sum(axis=0)))
    else:
        p = invert_penalised_gram(x.T @ x, penalty)
        scores = -(x[user_indices] @ p) / p.diagonal()
    scores[x[user_indices].nonzero()] = -np.inf
    return {user: list(item_ids[np.argsort(-row)[:n]]) for user, row in zip(users, scores, strict=True)}


def invert_penalised_gram(gram: scipy.sparse.sparray, penalty: float) -> np.ndarray:
    """Return (gram + penalty I)^-1 as a dense float32 matrix."""
    dense = gram.toarray(order="F")
    dense[np.diag_indices_from(dense)] += penalty
    factor, _ = scipy.linalg.lapack.spotrf(dense, overwrite_a=True)
    upper, _ = scipy.linalg.lapack.spotri(factor, overwrite_c=True)
    return upper + np.triu(upper, 1).T


def compute_surprise_rmse(training: pd.DataFrame, test: pd.DataFrame) -> float:
    """Return the lowest test RMSE of Surprise's BaselineOnly, SVD and item-based KNNBaseline."""
    columns = ["user_id", "item_id", "rating"]
    reader = surprise.Reader(rating_scale=(training.rating.min(), training.rating.max()))
    training_set = surprise.Dataset.load_from_df(training[columns], reader).build_full_trainset()
    targets = list(test[columns].itertuples(index=False))
    algorithms = (
        surprise.BaselineOnly(verbose=False),
        surprise.SVD(random_state=0),
        surprise.KNNBaseline(sim_options={"name": "pearson_baseline", "user_based": False}, verbose=False),
    )
    return min(
        surprise.accuracy.rmse(algorithm.fit(training_set).test(targets), verbose=False) for algorithm in algorithms
    )
