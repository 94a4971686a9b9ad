"""Seeded random sequences of every kind of write, checked after each step against an in-memory reference."""

import random
from datetime import UTC, datetime

import pandas as pd
import pytest

from tests.helpers import compute_live_list, get_ids, read_stored_list

USERS, ITEMS, DAYS = "abcd", "vwxyz", [1, 2, 3, 4]
ROLE_BY_TYPE = {None: "conversion", "buy": "conversion", "view": "interest", "dislike": "negative", "refund": "ignored"}
COLUMNS = ["user_id", "item_id", "event_type", "occurred_at", "order_id", "rating"]


class ReferenceStore:
    """The documented rules. A rating is at noon and any other event at midnight, so the two never share a key."""

    def __init__(self):
        self.events = {}  # (user, item, type, day, order) -> origin
        self.ratings = {}  # (user, item) -> (rating, day, origin)
        self.users, self.aliases = set(), {}  # deleted id -> the user that it was merged into, or None

    def rate(self, user, item, rating, day):
        self.users.add(user)
        self.ratings[user, item] = rating, day, "app"

    def record_event(self, *event):
        self.users.add(event[0])
        self.events.setdefault(event, "app")

    def ingest(self, events, ratings, sync):
        events, ratings = (
            [(self.aliases.get(row[0], row[0]), *row[1:]) for row in rows if self.aliases.get(row[0], row[0])]
            for rows in (events, ratings)
        )
        self.users |= {row[0] for row in events + ratings}
        if sync is not None:
            self.events = {key: origin for key, origin in self.events.items() if origin == "app" or key[2] not in sync}
            if None in sync:
                self.ratings = {pair: value for pair, value in self.ratings.items() if value[2] == "app"}
        self.events |= dict.fromkeys(events, "ingest")
        latest = {(user, item): (rating, day) for user, item, rating, day in sorted(ratings, key=lambda row: row[3])}
        for pair, (rating, day) in latest.items():
            old_rating, old_day, origin = self.ratings.get(pair, (None, 0, "ingest"))
            if (
                day > old_day
                or (day == old_day and (origin == "ingest" or rating == old_rating))
                or (sync is not None and origin == "ingest")
            ):
                self.ratings[pair] = rating, day, "ingest"

    def delete_pair(self, user, item):
        self.ratings.pop((user, item), None)
        self.events = {
            key: origin for key, origin in self.events.items() if key[:2] != (user, item) or not is_positive(key)
        }

    def remove_user(self, user, target=None):
        if user not in self.users or user == target:
            return
        self.users = (self.users - {user}) | ({target} - {None})
        self.aliases = {user: target} | {old: target if new == user else new for old, new in self.aliases.items()}
        for key in [key for key in self.events if key[0] == user]:
            origin = self.events.pop(key)
            if target:
                self.events.setdefault((target, *key[1:]), origin)
        for pair in [pair for pair in self.ratings if pair[0] == user]:
            value = self.ratings.pop(pair)
            if target:
                self.ratings[target, pair[1]] = value

    def list_events(self):
        return {*self.events, *((*pair, None, day + 0.5, None) for pair, (_, day, _) in self.ratings.items())}

    def list_ratings(self):
        events = sorted(filter(is_positive, self.list_events()), key=lambda event: event[3])
        return {event[:2]: (self.ratings.get(event[:2], [None])[0], event[3]) for event in events}

    def is_hidden(self, user, item):
        """A conversion hides the item as seen, and a negative event hides it unless there is a later conversion."""
        return any(
            event[:2] == (user, item) and ROLE_BY_TYPE[event[2]] in ("conversion", "negative")
            for event in self.list_events()
        )


def is_positive(event):
    return ROLE_BY_TYPE[event[2]] in ("conversion", "interest")


def convert_to_datetime(day):
    return datetime(2024, 1, int(day), 12 if day % 1 else 0, tzinfo=UTC)


def convert_to_day(time):
    time = pd.to_datetime(time, utc=True)
    return time.day + time.hour / 24


class StateMachine:
    def __init__(self, db, store, seed):
        self.db, self.store, self.rng, self.reference = db, store, random.Random(seed), ReferenceStore()
        self.record_event(("anchor", "anchor", "buy", 1, None))  # The data always has a conversion.

    def draw_event(self):
        choose = self.rng.choice
        return choose(USERS), choose(ITEMS), choose([*ROLE_BY_TYPE]), choose(DAYS), choose([None, None, "o1", "o22"])

    def draw_rating(self):
        return self.rng.choice(USERS), self.rng.choice(ITEMS), self.rng.choice([1, 5]), self.rng.choice(DAYS)

    def ingest(self, sync=False):
        events, ratings = (
            [draw() for _ in range(self.rng.randint(1, 12))] for draw in (self.draw_event, self.draw_rating)
        )
        ratings = ratings if self.rng.random() < 0.7 else []
        rows = [(*event[:3], convert_to_datetime(event[3]), event[4], None) for event in events]
        rows += [
            (user, item, None, convert_to_datetime(day + 0.5), None, rating) for user, item, rating, day in ratings
        ]
        frame = pd.DataFrame(rows, columns=COLUMNS).astype({"rating": float, "event_type": "str", "order_id": "str"})
        options = {
            "sync": sync,
            "force": sync,
            "refresh": False,
            "rating": "rating",
            "event_type": "event_type",
            "order": "order_id",
        }
        planned, summary = self.db.ingest(frame, dry_run=True, **options), self.db.ingest(frame, **options)
        counts = summary.new, summary.changed, summary.unchanged, summary.repeated, summary.removed
        assert counts == (planned.new, planned.changed, planned.unchanged, planned.repeated, planned.removed)
        assert sum(counts[:4]) + sum(summary.skipped.values()) == len(frame)
        self.reference.ingest(events, ratings, {row[2] for row in rows} if sync else None)
        repeated = self.db.ingest(frame, **options)
        assert (repeated.new, repeated.changed, repeated.removed) == (0, 0, 0)

    def sync(self):
        self.ingest(sync=True)

    def rate(self):
        user, item, rating, day = self.draw_rating()
        self.db.rate(user, item, rating, at=convert_to_datetime(day + 0.5))
        self.reference.rate(user, item, rating, day)

    def record_event(self, event=None):
        event = event or self.draw_event()
        self.db.record_event(*event[:3], at=convert_to_datetime(event[3]), order=event[4])
        self.reference.record_event(*event)

    def update_rating(self):
        if self.reference.ratings:
            pair = self.rng.choice(sorted(self.reference.ratings))
            self.store.execute("UPDATE recdb.ratings SET rating = 3 WHERE user_id = ? AND item_id = ?", *pair)
            self.reference.rate(*pair, 3, self.reference.ratings[pair][1])

    def delete_pair(self):
        pair = self.draw_rating()[:2]
        self.store.execute("DELETE FROM recdb.ratings WHERE user_id = ? AND item_id = ?", *pair)
        self.reference.delete_pair(*pair)

    def forget_user(self):
        self.store.execute("DELETE FROM recdb.users WHERE user_id = ?", user := self.rng.choice(USERS))
        self.reference.remove_user(user)

    def merge_users(self):
        source, target = self.rng.sample(USERS, 2)
        for user, item in list(self.reference.ratings):  # Two ratings of one item have their own test.
            if user == target and (source, item) in self.reference.ratings:
                return
        self.db.merge_users(source, target)
        self.reference.remove_user(source, target)

    def refresh(self):
        self.db.refresh()
        self.check_lists_are_fresh()

    def build(self):
        self.db.build()
        self.check_lists_are_fresh()

    def check_lists_are_fresh(self):
        for user in self.reference.users:
            stored = read_stored_list(self.store, user)
            assert stored == [row for row in compute_live_list(self.db, user) if row[0] in get_ids(stored)]

    def check_state(self, export_path):
        store, reference = self.store, self.reference
        events = [(*row[:3], convert_to_day(row[3]), row[4]) for row in store.execute("SELECT * FROM recdb.events")]
        assert (set(events), len(events)) == (reference.list_events(), len(reference.list_events()))
        self.db.export("ratings", export_path)
        exported = pd.read_parquet(export_path).astype(object).replace({float("nan"): None}).to_numpy().tolist()
        for rows in (store.read_relation("ratings"), exported):
            assert {(row[0], row[1]): (row[2], convert_to_day(row[3])) for row in rows} == reference.list_ratings()
            assert len(rows) == self.db.status().ratings
        assert set(get_ids(store.read_relation("users"))) == reference.users
        items = get_ids(store.read_relation("items"))
        for user in USERS:
            eligible = {item for item in items if not reference.is_hidden(user, item)}
            assert set(get_ids(read_stored_list(store, user))) <= eligible
            assert set(get_ids(self.db.recommend(user))) == eligible


@pytest.mark.parametrize("seed", range(3))
def test_interleaved_writes_match_the_reference(db, store, tmp_path, seed):
    machine = StateMachine(db, store, seed)
    machine.build()
    weights = {"ingest": 4, "sync": 3, "rate": 3, "record_event": 3, "update_rating": 2, "delete_pair": 2}
    weights |= {"forget_user": 0.5, "merge_users": 1, "refresh": 2, "build": 1}
    for name in machine.rng.choices([*weights], [*weights.values()], k=40):
        getattr(machine, name)()
        machine.check_state(tmp_path / "ratings.parquet")
