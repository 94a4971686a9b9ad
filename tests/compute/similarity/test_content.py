"""Neighbours by text, against dense cosines."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from recdb.common.executor import ThreadExecutor
from recdb.compute.similarity import content


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Red MUG, 2 x 250ml", ["red", "mug", "250ml"]),
        ("Straße Ёлка", ["strasse", "ёлка"]),
        ("हिन्दी किताब", ["हिन्दी", "किताब"]),
        ("USB無線滑鼠 猫", ["usb", "無線", "線滑", "滑鼠", "猫"]),
        ("!?", []),
    ],
)
def test_terms_of_any_script(text, expected):
    assert content.split_terms(text) == expected


def test_neighbours_are_the_highest_cosines_among_items_with_users():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"word{word}" for word in rng.zipf(1.5, rng.integers(6))) for _ in range(200)]
    popularity, items = rng.integers(4, size=200), np.arange(0, 200, 3)
    vectors = TfidfVectorizer(sublinear_tf=True).fit_transform(texts).toarray()
    expected = vectors @ vectors.T * (popularity > 0) * np.isin(np.arange(200), items)[:, None] * (1 - np.eye(200))
    actual = content.find_content_neighbours(texts, items, popularity, ThreadExecutor()).to_scipy().toarray()
    assert np.count_nonzero(actual, axis=1).max() == 30
    np.testing.assert_allclose(actual, expected * (actual > 0), atol=1e-6)
    np.testing.assert_allclose(np.sort(actual)[:, -30:], np.sort(expected)[:, -30:], atol=1e-6)


def test_over_budget_a_common_term_leads_only_to_popular_items(monkeypatch):
    monkeypatch.setattr(content, "_PRODUCT_BUDGET", 0)
    texts = ["common rare"] * 2 + ["common"] * 298
    lists = content.find_content_neighbours(texts, np.array([0]), np.arange(1, 301), ThreadExecutor())
    assert lists.indices[0] == 1
    assert lists.indices[1:].min() >= 200
