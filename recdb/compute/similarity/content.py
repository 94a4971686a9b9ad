"""Neighbours by the TF-IDF cosine of titles and tags, for items that have too few users for any other."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np
lazy from sklearn.feature_extraction.text import TfidfVectorizer

from recdb.common.executor import Executor
from recdb.common.ragged import compute_local_indices, split_batches
from recdb.compute.kernels.csr import CsrMatrix, create_empty_matrix, stack_rows
from recdb.compute.kernels.sorting import argsort_within_rows
from recdb.compute.scoring.histories import Histories
from recdb.compute.scoring.ranking import ELIGIBLE, RankingRules, WeightGraph, rank_items

CONTENT_NEIGHBOURS = 30
_PRODUCT_BUDGET, _MIN_POSTINGS, _ITEMS_PER_TASK = 600_000_000, 100, 4000
# Thai, Lao, Myanmar, Khmer, kana and Han do not separate words, so each pair of characters is a term.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff"
# \w leaves out the combining marks that are part of Hebrew, Arabic and Indic words.
_WORD = re.compile(r"[\w\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff]{2,}")
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")


def split_terms(text: str) -> list[str]:
    """Return the case-folded words of `text` with two or more characters, and the bigrams of unspaced scripts."""
    text = unicodedata.normalize("NFKC", text).casefold()
    bigrams = [run[start : start + 2] for run in _UNSPACED_RUN.findall(text) for start in range(max(len(run) - 1, 1))]
    return _WORD.findall(_UNSPACED_RUN.sub(" ", text)) + bigrams


def find_content_neighbours(
    texts: Sequence[str], items: np.ndarray, popularity: np.ndarray, executor: Executor
) -> CsrMatrix:
    """Return an item-by-item matrix whose rows `items` (ascending) hold their highest cosines, in descending order.

    `texts` has each item's title and tags, or is empty. Only items with a positive `popularity` can be neighbours.
    """
    item_count = len(popularity)
    if not len(items) or not any(map(split_terms, texts)):
        return create_empty_matrix(item_count, item_count)
    vectors = CsrMatrix.from_scipy(TfidfVectorizer(analyzer=split_terms, sublinear_tf=True).fit_transform(texts))
    vectors = vectors.take_entries(argsort_within_rows(vectors.indptr, vectors.indices))
    # Scoring a text against the postings of its terms is the same computation as ranking for a history.
    graph = WeightGraph(_create_postings(vectors, items, popularity), np.zeros(vectors.column_count, np.int32))
    rules = RankingRules(CONTENT_NEIGHBOURS + 1, np.full(item_count, ELIGIBLE, np.uint8), with_reasons=False)
    handles, batches = [*map(executor.broadcast, (graph, rules))], split_batches(np.ones(len(items)), _ITEMS_PER_TASK)
    queries = (Histories.from_likings(vectors.take_rows(items[slice(*span)]), is_hidden=False) for span in batches)
    lists = stack_rows(
        [one.scores for one in executor.map(rank_items, ((one, *handles) for one in queries))], item_count
    )
    lists = lists.filter_entries(lists.indices != lists.repeat_per_row(items)).truncate_rows(CONTENT_NEIGHBOURS)
    return lists.scatter_rows(items, item_count)


def _create_postings(vectors: CsrMatrix, items: np.ndarray, popularity: np.ndarray) -> CsrMatrix:
    """Return the term-by-item matrix. To bound the search, the commonest terms keep only their most popular items."""
    order = np.argsort(-popularity, kind="stable")[: np.count_nonzero(popularity > 0)].astype(np.int32)
    postings, text_counts = vectors.take_rows(order).transpose(), vectors.take_rows(items).count_column_entries()
    lengths, limits = postings.count_row_entries(), range(_MIN_POSTINGS, len(order) + 1)
    excess = bisect_right(limits, _PRODUCT_BUDGET, key=lambda limit: text_counts @ np.minimum(lengths, limit))
    postings = postings.filter_entries(compute_local_indices(lengths) < _MIN_POSTINGS + excess)
    return postings._replace(indices=order[postings.indices], column_count=len(popularity))
