"""The rules by which an ingest merges a source's events into the stored ones."""

from typing import NamedTuple

import numpy as np

from recdb.common.event_rows import UNTYPED, EventRows, Origin, combine_keys
from recdb.common.timestamps import MICROSECONDS_PER_DAY, NO_TIME
from recdb.compute.kernels.jit import inline, kernel

CLOCK_SKEW = 5_000_000  # microseconds by which another machine's clock may be ahead of this one's
_NO_ROW = -1
_APPLICATION = int(Origin.APPLICATION)


class SyncScope(NamedTuple):
    """Which stored events a sync replaces with the source's."""

    type_keys: list[int]  # the types that the source has
    has_ratings: bool  # A source with no rating column says nothing about ratings.
    remove_app_writes: bool
    started_at: int  # when reading began. The source cannot know of events since, so they are always kept.


class MergeCounts(NamedTuple):
    """Each source row is new, changed, unchanged or repeated. The other counts are of stored rows, for a sync."""

    new: int = 0
    changed: int = 0
    unchanged: int = 0
    repeated: int = 0
    removed: int = 0
    removable: int = 0


class MergePlan(NamedTuple):
    deletions: EventRows  # to apply first
    insertions: EventRows
    changed_users: np.ndarray  # a user key for each event that was added, changed or removed
    counts: MergeCounts


class _Batch(NamedTuple):
    """The stored rows and the source's, sorted by pair with the stored ones first. Each array has an entry per row."""

    rows: EventRows
    pairs: np.ndarray  # numbers the distinct (user, item) from 0
    orders: np.ndarray  # numbers the distinct order ids, with 0 for none
    events: np.ndarray  # numbers the distinct (pair, time, type, order), which is an event's identity
    is_source: np.ndarray
    is_stored: np.ndarray
    is_rated: np.ndarray
    is_plain: np.ndarray  # no type and no order


class _Exclusions(NamedTuple):
    """Masks of the rows that cannot be in the result."""

    is_removable: np.ndarray  # stored rows that a sync deletes unless the source has them
    is_blocked: np.ndarray  # source rows that add nothing
    is_superseded: np.ndarray  # migrated rows that a source row replaces


class _Winners(NamedTuple):
    """Masks of the rows, by which of them supplies its pair's one rating."""

    is_winner: np.ndarray
    is_source_winner: np.ndarray  # among the source's rows alone
    has_winner: np.ndarray  # Any row of the pair is the winner.


class _Outcome(NamedTuple):
    """The state after the merge. Each array has an entry per distinct event."""

    rows: EventRows  # undefined where `kept` is _NO_ROW
    kept: np.ndarray  # the batch row that represents the event, or _NO_ROW
    previous: np.ndarray  # the event's stored row, or _NO_ROW
    is_claimed: np.ndarray  # One source row counts as this event. Every other source row counts as repeated.


def plan_merge(stored: EventRows, source: EventRows, has_times: bool, sync: SyncScope | None, now: int) -> MergePlan:
    """Return the writes that merge `source` into `stored`, which are all the stored events of the same users.

    A pair's source rows must be adjacent, and in source order. Events form a set, so a known event changes nothing,
    except that a pair keeps one rating: see `_is_newer`. `has_times` says whether the source has a time column.
    """
    source_pairs = combine_keys(source.users, source.items)
    if not stored.row_count and (source_pairs[1:] != source_pairs[:-1]).all():
        return MergePlan(stored, source, source.users, MergeCounts(new=source.row_count))

    batch = _combine_rows(stored, source)
    exclusions = _find_exclusions(batch, has_times, sync, now)
    winners = _find_winners(batch, exclusions, sync is not None, now)
    outcome = _resolve_events(batch, exclusions, winners)
    return _create_plan(batch, exclusions, winners, outcome)


def _combine_rows(stored: EventRows, source: EventRows) -> _Batch:
    pair_keys = np.concatenate([combine_keys(stored.users, stored.items), combine_keys(source.users, source.items)])
    permutation = np.argsort(pair_keys, kind="stable")
    rows = EventRows.concatenate([stored, source]).select(permutation)
    pairs = np.cumsum(np.diff(pair_keys[permutation], prepend=-1) != 0) - 1
    orders = np.zeros(rows.row_count, np.int8) if rows.orders is None else _encode_orders(rows.orders)
    return _Batch(
        rows=rows,
        pairs=pairs,
        orders=orders,
        events=_group_rows(pairs, rows.times, rows.types, orders),
        is_source=permutation >= stored.row_count,
        is_stored=permutation < stored.row_count,
        is_rated=~np.isnan(rows.ratings),
        is_plain=(rows.types == UNTYPED) & (orders == 0),
    )


def _find_exclusions(batch: _Batch, has_times: bool, sync: SyncScope | None, now: int) -> _Exclusions:
    rows, is_source, is_stored, is_rated = batch.rows, batch.is_source, batch.is_stored, batch.is_rated
    is_removable = _find_removable(rows, sync, now) & is_stored if sync else np.zeros(rows.row_count, bool)
    is_blocked = np.zeros(rows.row_count, bool)
    if not has_times:  # An event with no time stands for the stored ones with the same type and order, at any time.
        kinds = _group_rows(batch.pairs, rows.types, batch.orders)
        is_removable &= is_rated | ~_spread_any(kinds, is_source)
        is_at_other_time = _spread_any(kinds, is_stored & ~is_removable) & ~_spread_any(batch.events, is_stored)
        is_blocked = is_source & ~is_rated & is_at_other_time

    # An application that cleared a rating keeps it cleared.
    is_cleared = is_stored & batch.is_plain & ~is_rated & ~is_removable & (rows.origins == Origin.APPLICATION)
    is_blocked |= is_source & is_rated & _spread_any(batch.events, is_cleared)
    return _Exclusions(is_removable, is_blocked, _find_superseded(batch))


def _find_superseded(batch: _Batch) -> np.ndarray:
    """A migrated event lost its type and order, so the source's event at the same time replaces it."""
    is_migrated = batch.is_plain & ~batch.is_rated & (batch.rows.origins == Origin.UNKNOWN)
    if not is_migrated.any():
        return is_migrated
    has_replacement = _spread_any(_group_rows(batch.pairs, batch.rows.times), batch.is_source & ~batch.is_plain)
    return is_migrated & has_replacement & ~_spread_any(batch.events, batch.is_source)


def _find_winners(batch: _Batch, exclusions: _Exclusions, is_sync: bool, now: int) -> _Winners:
    source_winners, winners = np.full((2, batch.pairs[-1] + 1), _NO_ROW)
    is_candidate = batch.is_rated & ~exclusions.is_removable & ~exclusions.is_blocked
    rows = batch.rows._replace(orders=None)  # The kernel cannot take an array of objects.
    _choose_ratings(batch.pairs, rows, batch.is_source, is_candidate, is_sync, now, source_winners, winners)
    row_indices, winner_by_row = np.arange(rows.row_count), winners[batch.pairs]
    return _Winners(winner_by_row == row_indices, source_winners[batch.pairs] == row_indices, winner_by_row != _NO_ROW)


def _resolve_events(batch: _Batch, exclusions: _Exclusions, winners: _Winners) -> _Outcome:
    # A plain rated event is only its rating, so it is deleted when that is replaced.
    outlives_rating = ~(batch.is_rated & batch.is_plain)
    is_absent_pair = ~_spread_any(batch.pairs, batch.is_source)
    is_excluded = exclusions.is_removable | exclusions.is_superseded | exclusions.is_blocked
    is_live = (outlives_rating | winners.is_winner | is_absent_pair) & ~is_excluded

    # Each event is represented by its winning rating, else by a source row, which thereby takes over a stored one.
    kept = _select_last(batch.events, is_live & batch.is_stored, is_live & batch.is_source, winners.is_winner)
    ratings = np.where((winners.is_winner | is_absent_pair)[kept], batch.rows.ratings[kept], np.nan)
    is_claim = batch.is_source & (outlives_rating | winners.is_source_winner | exclusions.is_blocked)
    return _Outcome(
        rows=batch.rows.select(kept)._replace(ratings=ratings),
        kept=kept,
        previous=_select_last(batch.events, batch.is_stored),
        is_claimed=_select_last(batch.events, is_claim) != _NO_ROW,
    )


def _create_plan(batch: _Batch, exclusions: _Exclusions, winners: _Winners, outcome: _Outcome) -> MergePlan:
    """Compare each event's outcome with its stored row, to find the writes and the counts."""
    rows, (result, kept, previous, is_claimed) = batch.rows, outcome
    exists, existed = kept != _NO_ROW, previous != _NO_ROW
    is_still_unrated = np.isnan(result.ratings) & ~batch.is_rated[previous]
    is_same = exists & existed & ((result.ratings == rows.ratings[previous]) | is_still_unrated)
    is_untouched = is_same & (result.origins == rows.origins[previous])

    # A replacement deletes one event and inserts another, but counts as one change.
    is_replacement = winners.is_winner & _spread_any(batch.pairs, batch.is_stored & batch.is_rated)
    is_replacement |= _spread_any(batch.pairs, exclusions.is_superseded)
    is_replaced = batch.is_rated & batch.is_plain & winners.has_winner
    is_new = exists & ~existed & ~is_replacement[kept]
    is_changed = exists & is_claimed & ~is_same & ~is_new
    is_removed = existed & ~exists & (exclusions.is_removable & ~is_replaced)[previous]

    return MergePlan(
        deletions=rows.select(previous[existed & ~is_untouched]),
        insertions=result.select(exists & ~is_untouched),
        changed_users=np.concatenate([result.users[is_new | is_changed], rows.users[previous[is_removed]]]),
        counts=MergeCounts(
            new=int(is_new.sum()),
            changed=int(is_changed.sum()),
            unchanged=int(is_claimed.sum() - is_new.sum() - is_changed.sum()),
            repeated=int(batch.is_source.sum() - is_claimed.sum()),
            removed=int(is_removed.sum()),
            removable=int(exclusions.is_removable.sum()),
        ),
    )


def _encode_orders(orders: np.ndarray) -> np.ndarray:
    code_by_order = {"": 0}
    return np.array([code_by_order.setdefault(order, len(code_by_order)) for order in orders.tolist()], np.int32)


def _group_rows(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows of `columns` from 0, in sorted order."""
    order = np.lexsort(columns[::-1])
    is_first = np.any([column[order][1:] != column[order][:-1] for column in columns], axis=0)
    groups = np.zeros(len(order), np.int64)
    groups[order[1:]] = np.cumsum(is_first)
    return groups


def _spread_any(groups: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return, for each row, whether `mask` is true for any row of its group."""
    has_any = np.zeros(len(groups), bool)
    has_any[groups[mask]] = True
    return has_any[groups]


def _select_last(groups: np.ndarray, *masks: np.ndarray) -> np.ndarray:
    """Return a row index for each group, from the last of `masks` that is true for any of its rows, or _NO_ROW."""
    rows = np.full(groups.max() + 1, _NO_ROW)
    for mask in masks:
        rows[groups[mask]] = np.flatnonzero(mask)
    return rows


def _find_removable(rows: EventRows, sync: SyncScope, now: int) -> np.ndarray:
    is_in_scope = np.isin(rows.types, sync.type_keys) & (sync.has_ratings | np.isnan(rows.ratings))
    is_recent = (sync.started_at <= rows.times) & (rows.times <= now + CLOCK_SKEW)
    return is_in_scope & ((rows.origins == Origin.INGEST) | (sync.remove_app_writes & ~is_recent))


@kernel
def _choose_ratings(
    pairs: np.ndarray,
    rows: EventRows,
    is_source: np.ndarray,
    is_candidate: np.ndarray,
    is_sync: bool,
    now: int,
    source_winners: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Find the row with each pair's rating among the source's rows alone, and then among all.

    Taking the source's winner first makes a second load of the same source change nothing.
    """
    for row in range(len(pairs)):
        if is_candidate[row]:
            best = source_winners if is_source[row] else winners
            current = best[pairs[row]]
            if current == _NO_ROW or (
                _is_newer(rows.times[row], rows.times[current], now)
                if is_source[row]
                else rows.times[row] >= rows.times[current]
            ):
                best[pairs[row]] = row
    for pair in range(len(winners)):
        old, new = winners[pair], source_winners[pair]
        if new == _NO_ROW:
            continue
        if old == _NO_ROW or (rows.times[new] == rows.times[old] and rows.ratings[new] == rows.ratings[old]):
            winners[pair] = new
        elif rows.origins[old] != _APPLICATION:
            winners[pair] = new if is_sync or _is_newer(rows.times[new], rows.times[old], now) else old
        elif _overrides_application(rows.times[new], rows.times[old], now):
            winners[pair] = new


@inline
def _is_newer(time: int, other: int, now: int) -> bool:
    """Return whether a later row replaces an earlier one: unless its time is earlier, or is wrong and the other is not.

    A time is wrong if it is over a day ahead, which no time zone explains.
    """
    if time == NO_TIME or other == NO_TIME:
        return True
    is_future, is_other_future = time > now + MICROSECONDS_PER_DAY, other > now + MICROSECONDS_PER_DAY
    return is_other_future or (not is_future and time >= other)


@inline
def _overrides_application(time: int, other: int, now: int) -> bool:
    """Return whether a source's rating replaces an application's: only if it is dated, and strictly later."""
    return (
        time != NO_TIME
        and other != NO_TIME
        and time != other
        and time <= now + CLOCK_SKEW
        and _is_newer(time, other, now)
    )
