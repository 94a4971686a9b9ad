"""Pages, boosts and variants, against a plain definition over the complete list."""

import logging
import random
from collections import Counter
from functools import partial

import pytest

import recdb
from tests.helpers import compute_live_list, get_ids, read_stored_list, set_availability

ITEM_IDS = [f"i{number:03}" for number in range(143)]


def draw_rules(rng):
    choices = {
        "tags": rng.sample(["Aisle0", "Aisle1", "Sale"], rng.randint(1, 2)),
        "among": rng.sample(ITEM_IDS, 40),
        "exclude": rng.sample(ITEM_IDS, 30),
        "boost": {"Sale": rng.choice([0.25, 8]), "Aisle2": 2},
        "max_per_group": rng.choice([0, 2]),
        "skip": rng.choice([3, 15, 60]),
    }
    return {name: value for name, value in choices.items() if rng.random() < 0.3}


def apply_rules(rows, n, tags=None, among=ITEM_IDS, exclude=(), boost=None, max_per_group=1, skip=0):
    scores = {}
    for item_id, _, score, *_ in rows:
        item_tags = {f"Aisle{int(item_id[1:]) % 4}", *["Sale"] * (int(item_id[1:]) % 5 == 0)}
        if item_id in among and item_id not in exclude and (not tags or item_tags & set(tags)):
            for tag in item_tags:
                score *= (boost or {}).get(tag, 1)
            scores[item_id] = score
    group_sizes, kept = Counter(), []
    for item_id in sorted(scores, key=lambda item_id: -scores[item_id]):
        group_sizes[group := int(item_id[1:]) // 3] += 1
        if group >= 20 or not max_per_group or group_sizes[group] <= max_per_group:
            kept.append(item_id)
    return kept[skip : skip + n]


def test_every_list_follows_the_plain_definition(shop, store):
    rng = random.Random(0)
    set_availability(store, ITEM_IDS[::11], available=False)
    shop.refresh()
    for index in range(40):
        user, item = f"u{index}", rng.choice(ITEM_IDS)
        for get_list in (
            partial(shop.recommend, user),
            partial(shop.recommend, items=[item]),
            partial(shop.similar, item),
            partial(shop.get_repeat_items, user),
            partial(shop.get_trending_items, days=30),
        ):
            rules, complete = draw_rules(rng), get_list(n=1000, max_per_group=0)
            assert get_ids(get_list(n=8, **rules)) == apply_rules(complete, 8, **rules), (get_list, rules)


def test_recommend_many_takes_the_same_rules(shop):
    rng, users = random.Random(1), ["u1", "u2", "u3", "unknown"]
    for rules in (draw_rules(rng) for _ in range(15)):
        first_rank = rules.get("skip", 0) + 1
        expected = [
            (user, *row) for user in users for row in enumerate(get_ids(shop.recommend(user, 6, **rules)), first_rank)
        ]
        assert [row[:3] for row in shop.recommend_many(users, 6, **rules).itertuples(index=False)] == expected


def test_pages_do_not_overlap_across_the_end_of_the_stored_list(shop):
    pages = [get_ids(shop.recommend("u1", 12, skip=skip)) for skip in range(0, 48, 12)]
    assert [item for page in pages for item in page] == get_ids(shop.recommend("u1", 48))
    assert len({item for page in pages for item in page}) == 48


def test_stored_lists_follow_changes_of_groups(shop, store):
    def check_lists():
        for user in (f"u{index}" for index in range(30)):
            assert get_ids(shop.recommend(user, 20)) == get_ids(compute_live_list(shop, user))
        assert shop.refresh().action != "build"
        for user in (f"u{index}" for index in range(30)):
            assert read_stored_list(store, user) == compute_live_list(shop, user)

    assert any(
        shop.recommend(f"u{index}", 20) != shop.recommend(f"u{index}", 20, max_per_group=0) for index in range(9)
    )
    check_lists()
    for change in (
        "UPDATE recdb.items SET available = false WHERE item_id IN ('i003', 'i007', 'i030')",
        "UPDATE recdb.items SET available = true",
        "UPDATE recdb.items SET group_id = 'launch' WHERE item_id >= 'i140'",
        "UPDATE recdb.items SET group_id = NULL WHERE item_id = 'i140'",
    ):
        store.execute(change)
        check_lists()


def test_unknown_tag_gets_the_nearest_spelling(shop, caplog):
    with caplog.at_level(logging.WARNING, "recdb"):
        assert shop.recommend("u1", tags=["sael"]) == shop.get_trending_items(tags=["sale"]) == []
    assert ["Did you mean 'Sale'?" in message for message in caplog.messages] == [True, True]


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
def test_invalid_rule_is_named(shop):
    for name, value in [("skip", -1), ("max_per_group", 1.5), ("boost", {"Sale": 0}), ("boost", "Sale"), ("tag", "a")]:
        with pytest.raises(recdb.InputError, match=name):
            shop.recommend("u1", **{name: value})
