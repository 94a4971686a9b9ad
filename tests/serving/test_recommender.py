"""Recommendations, neighbours and explanations."""

import pytest

from tests.helpers import compute_live_list, drop_titles, get_ids, read_stored_list

USERS = [str(user) for user in range(1, 401, 13)]


def test_similar_returns_the_sequels(films):
    assert set(get_ids(films.similar(1, 4))) == {"2", "3", "4", "5"}
    assert films.similar("1", 1)[0].title


def test_sql_and_python_return_the_same_lists(films, store):
    for user in USERS[:5]:
        assert read_stored_list(store, user) == drop_titles(films.recommend(user, 20))
    query = "SELECT neighbour_id, similarity, support FROM recdb.neighbours WHERE item_id = '1' ORDER BY rank"
    assert store.execute(query) == [(row.item_id, *row[2:]) for row in films.similar(1, 1000)]
    assert len(store.execute(query)) > 50  # more than one stored chunk


def test_stored_lists_equal_live_scoring(films, store):
    for user in USERS:
        assert read_stored_list(store, user) == compute_live_list(films, user)


def test_list_has_each_eligible_unseen_item_once(films, store):
    for user in USERS[:6]:
        seen = set(get_ids(store.execute("SELECT item_id FROM recdb.ratings WHERE user_id = ?", user)))
        full_list = films.recommend(user, 10**6)
        assert sorted(get_ids(full_list)) == sorted({str(item) for item in range(1, 121)} - seen)
        assert [row.score for row in full_list] == sorted((row.score for row in full_list), reverse=True)
        for n in (0, 5, 20, 21, 60):
            assert films.recommend(user, n) == full_list[:n]


def test_neighbours_exclude_the_item_itself(films, store):
    assert store.execute("SELECT count(*) FROM recdb.neighbours WHERE item_id = neighbour_id") == [(0,)]


def test_unknown_user_and_empty_basket_get_the_prior(films, store):
    priors = store.execute("SELECT item_id, prior FROM recdb.priors ORDER BY prior DESC LIMIT 10")
    for recommendations in (films.recommend("nobody"), films.recommend(items=[]), films.recommend(items=["nothing"])):
        assert drop_titles(recommendations) == [(*row, "popular", None) for row in priors]


def test_without_a_prior_unknown_user_and_empty_basket_fall_back_to_popular(films, store):
    films.build(trend=0)
    popular = get_ids(store.execute("SELECT item_id FROM recdb.popular ORDER BY rank LIMIT 10"))
    for recommendations in (films.recommend("nobody"), films.recommend(items=[]), films.recommend(items=["nothing"])):
        assert get_ids(recommendations) == popular
        assert {row[2:] for row in recommendations} == {(0, "popular", None)}


def test_classic_method_scores_a_basket_as_a_purchase_history(films):
    films.build(method="cosine")
    for item in (1, 19, 60):
        films.rate("visitor", item)
    assert films.recommend(items=[60, "1", 19, 19]) == films.recommend("visitor")
    assert films.recommend("visitor", items=[2]) == films.recommend(items=[1, 2, 19, 60])


def test_contributions_sum_to_the_score(films):
    for row in films.recommend(42, 5):
        contributions = films.explain(42, row.item_id)
        assert sum(part.contribution for part in contributions) == pytest.approx(row.score, rel=1e-6)
        prior = next(part.contribution for part in contributions if part.item_id is None)
        strongest = next(part.item_id for part in contributions if part.item_id)
        assert row[3:] == (("popular", None) if prior >= row.score / 2 else ("neighbours", strongest))


def test_recommend_many_equals_recommend_per_user(films):
    films.rate(14, 1, 5)
    users = [1, "nobody", 14, 1, 27]
    for options in ({"n": 3}, {"n": 25}, {"n": 4, "tags": ["Comedy"]}):
        frame = films.recommend_many(users, **options)
        expected = [
            (str(user), rank, row.item_id, row.score)
            for user in users
            for rank, row in enumerate(films.recommend(user, **options), 1)
        ]
        assert list(frame.iloc[:, :4].itertuples(index=False, name=None)) == expected
    assert films.recommend_many([]).empty


def test_new_rating_affects_recommend_before_refresh(films, store):
    films.rate("new", 1, 5)
    assert set(get_ids(films.recommend("new", 5))) > {"2", "3", "5"}
    top_item = films.recommend(42)[0].item_id
    store.execute("INSERT INTO recdb.ratings (user_id, item_id, rating) VALUES ('42', ?, 5)", top_item)
    assert top_item not in get_ids(read_stored_list(store, 42)) + get_ids(films.recommend(42))
    assert drop_titles(films.recommend(42)) == compute_live_list(films, 42, 10)
    assert (films.status().pending_users, films.status().pending_changes) == (2, 2)
