"""What the default model learns from time, order, repeats and event types, on a simulated shop."""

import re

import pytest

import recdb
from recdb.compute.blend import validation_set
from tests.conftest import only_sqlite
from tests.helpers import compute_live_list, get_ids, read_stored_list, simulate_shop

USERS = [f"u{user}" for user in range(0, 500, 25)]


@pytest.fixture
def shop(db):
    db.ingest(simulate_shop())
    return db


def record_views(db, user, *items):
    for item in items:
        db.record_event(user, item, "view")


def get_sources(db, source, **options):
    return [row for user in USERS for row in db.recommend(user, **options) if row.source == source]


@only_sqlite
def test_rising_item_leads_the_prior_but_not_popular(shop, store):
    assert shop.recommend("nobody")[0].item_id == "i142"
    assert store.execute("SELECT item_id FROM recdb.popular WHERE rank = 1") != [("i142",)]
    assert shop.similar("i010")[0].item_id in ("i009", "i011")


@only_sqlite
@pytest.mark.parametrize("max_events_to_refit", [0, 10**9])
def test_latest_click_and_its_successor_lead(shop, monkeypatch, max_events_to_refit):
    monkeypatch.setattr(validation_set, "MAX_EVENTS_TO_REFIT", max_events_to_refit)
    shop.build(trend=0)
    for item, successor in (("i020", "i021"), ("i060", "i061"), ("i100", "i101")):
        record_views(shop, "visitor", item)
        assert shop.recommend("visitor", exclude=["i020", "i060", "i100"])[0].item_id == successor


@only_sqlite
def test_trend_scales_the_prior(shop, store):
    assert get_sources(shop, "popular")
    shop.build(trend=0)
    assert store.execute("SELECT max(prior) FROM recdb.priors") == [(0,)]
    assert not [row for row in get_sources(shop, "popular") if row.score]
    with pytest.raises(recdb.InputError, match="`trend` is for ridge"):
        shop.build(method="cosine", trend=0)


@only_sqlite
def test_half_life_replaces_the_fitted_decay(shop, store):
    shop.build(half_life=10)
    store.execute(
        "INSERT INTO recdb.ratings VALUES ('x', 'i001', NULL, '2024-01-01'), ('x', 'i002', NULL, '2024-01-11')"
    )
    (older,), (newer,) = store.execute("SELECT liking FROM recdb.likings WHERE user_id = 'x' ORDER BY item_id")
    assert older / newer == pytest.approx(0.5)


@only_sqlite
def test_own_items_score_by_type_and_count(shop, store):
    record_views(shop, "visitor", "i030")
    shop.record_event("visitor", "i070", "cart")
    assert shop.recommend("visitor")[0][::3] == ("i070", "repeat")
    store.execute("UPDATE recdb.event_types SET weight = 0 WHERE event_type = 'cart'")
    assert "i070" not in {row.because_item_id for row in shop.recommend("visitor")}

    for item in ("i010", "i050", "i050", "i050", "i090"):
        shop.record_event("buyer", item, "purchase")
    assert not {"i010", "i050", "i090"} & set(get_ids(shop.recommend("buyer", 200)))
    assert shop.recommend("buyer", include_seen=True, among=["i010", "i050", "i090"])[0][::3] == ("i050", "repeat")


@pytest.mark.parametrize("include_seen", [False, True])
def test_stored_lists_equal_live_ones_and_explanations_add_up(shop, store, include_seen):
    shop.build(include_seen=include_seen)
    record_views(shop, "u0", "unlisted", "i005")
    shop.record_event("u50", "i141", "cart")
    shop.record_event("u25", "i142", "dismiss")
    shop.refresh()
    sources = set()
    for user in USERS:
        assert read_stored_list(store, user) == compute_live_list(shop, user)
        for row in shop.recommend(user, 3):
            assert sum(part.contribution for part in shop.explain(user, row.item_id)) == pytest.approx(
                row.score, rel=1e-5
            )
            sources.add(row.source)
    assert sources == {"neighbours", "popular", "repeat"}


@only_sqlite
@pytest.mark.parametrize("columns", [["timestamp"], []], ids=["dated", "undated"])
def test_basket_outweighs_history_and_prior(db, columns):
    db.ingest(simulate_shop()[["user_id", "item_id", *columns]])
    for user in USERS:
        [row] = db.recommend(user, 1, items=["i033"], include_seen=False)
        assert row.because_item_id == "i033" or {"i032", "i034"} - set(get_ids(db.recommend(user, 200)))
        parts = db.explain(user, row.item_id, items=["i033"])
        assert sum(part.contribution for part in parts) == pytest.approx(row.score, rel=1e-5)


def test_model_does_not_depend_on_row_order_threads_or_database(shop, store, tmp_path):
    with recdb.connect(tmp_path / "other.db") as other:
        other.ingest(simulate_shop().sample(frac=1, random_state=0), refresh=False)
        other.build(threads=1)
    other_store = type(store)(tmp_path / "other.db")
    assert other_store.read_model() == store.read_model()
    assert other_store.read_relation("priors") == store.read_relation("priors")


@only_sqlite
def test_one_late_event_leaves_the_time_scales(shop):
    expected = get_ids(shop.recommend("nobody", 3))
    record_views(shop, "visitor", "i001")  # years after the others
    shop.build()
    assert get_ids(shop.recommend("nobody", 3)) == expected


@only_sqlite
def test_summary_says_what_was_learned(shop):
    text = " ".join(shop.build().learned)
    assert float(re.search(r"newest counts ([\d.]+)x", text)[1]) > 2
    assert float(re.search(r"cart 1.00, view (\d\.\d+)", text)[1]) < 0.3
    assert shop.build(method="cosine").learned == []


@only_sqlite
def test_next_task_rewards_current_histories(shop):
    (stored, *_), (live, popular, recent) = shop.evaluate(), shop.evaluate(task="next")
    assert (stored.task, live.task) == ("list", "next")
    assert live.ndcg > 1.3 * stored.ndcg
    assert live.lead == pytest.approx(live.ndcg - max(popular.ndcg, recent.ndcg))
    with pytest.raises(recdb.InputError, match="needs `split='time'`"):
        shop.evaluate(task="next", split="random")


def test_verdict_names_the_strongest_baseline():
    fields = dict.fromkeys(recdb.Score._fields, 0) | {"users": 500, "gain_low": 0.1, "gain_high": 0.2}
    score = recdb.Score(**fields | {"best_baseline": "recent-popular", "lead_low": -0.2, "lead_high": -0.1})
    assert score.describe_gain("ridge") == "ridge does worse than showing the recently popular items."


def test_old_build_is_replaced_only_after_new_events(shop):
    assert shop.refresh(rebuild_interval=0).action == "none"
    record_views(shop, "u1", "i001")
    assert shop.refresh(rebuild_interval="auto").action == "refresh"
    assert shop.refresh(rebuild_interval=1).action == "none"
    assert shop.refresh(rebuild_interval=0).action == "build"
    with pytest.raises(recdb.InputError, match="`rebuild_interval`"):
        shop.refresh(rebuild_interval=-1)
