"""A refresh: updating the stored lists at a cost that is proportional to the change."""

from typing import NamedTuple

import numpy as np

from recdb.common.executor import ThreadExecutor
from recdb.compute.kernels.csr import CsrMatrix
from recdb.jobs.build import finish_deletions, read_deletions, run_build
from recdb.jobs.list_encoder import ListEncoder, read_stored_rules
from recdb.jobs.new_items import NewItems, compute_provisional_weights, find_new_items
from recdb.jobs.staleness import MAX_LIST_ENTRIES, MAX_NEW_ITEMS, RebuildInterval, has_expired, needs_full_build
from recdb.results import Progress, RefreshSummary
from recdb.serving.dataset import create_log
from recdb.serving.model_cache import LoadedModel, ModelCache
from recdb.serving.scorer import rank_live
from recdb.settings import Settings
from recdb.storage.backend import Backend
from recdb.storage.schema import ChangeKind, recommendation_lists
from recdb.storage.session import Session
from recdb.storage.tables import builds, catalogue, changes, events, lists, provisional
from recdb.storage.tables.ids import ITEMS, USERS
from recdb.storage.tables.lists import EncodedLists

_ENTRIES_PER_SCAN = 1_000_000


class _RefreshPlan(NamedTuple):
    """Everything to write, computed before the write lock is taken."""

    state: builds.State
    build_id: int
    change_ids: np.ndarray
    user_keys: np.ndarray
    new_items: NewItems
    lists: list[EncodedLists]


def run_refresh(
    backend: Backend, cache: ModelCache, progress: Progress, rebuild_interval: RebuildInterval = None
) -> RefreshSummary:
    """Apply the queued changes in one transaction, or run a full build. The caller holds the job lock.

    `rebuild_interval` is that of `has_expired`.
    """
    with backend.open_snapshot() as session:
        pending, build = changes.summarise_changes(session), builds.find_build(session)
        is_expired = has_expired(session, rebuild_interval)
        if not (pending.entry_count or is_expired) or (build is None and not events.has_events(session)):
            return RefreshSummary("none")
        progress("Refreshing", None)
        deletions = read_deletions(session)
        plan = (
            None
            if is_expired or needs_full_build(session, pending)
            else _plan_refresh(backend, session, cache.load_model(session))
        )
    if plan is None:
        summary = run_build(backend, build.requested_settings if build else Settings(), ThreadExecutor(), progress)
        return RefreshSummary("build", summary.users, build=summary)

    new_item_keys = plan.new_items.item_keys
    with backend.open_write_transaction() as session:
        builds.record_refresh(session, plan.state, pending.event_count, has_new_weights=len(new_item_keys) > 0)
        finish_deletions(backend, session, *deletions)
        if len(new_item_keys):
            provisional.insert_item_users(session, plan.build_id, plan.new_items.unrecorded_pairs)
            provisional.delete_provisional_lists(session, plan.build_id, new_item_keys)
        lists.delete_lists(session, recommendation_lists, plan.build_id, plan.user_keys)
        for encoded in plan.lists:
            encoded.insert(session)
        builds.delete_removed_users(session, plan.build_id)
        changes.delete_changes(session, plan.change_ids)
    return RefreshSummary("refresh", len(plan.user_keys), len(new_item_keys))


def _plan_refresh(backend: Backend, session: Session, model: LoadedModel) -> _RefreshPlan | None:
    """Return None if a full build is needed after all."""
    build = model.build
    stale_keys = np.union1d(
        changes.read_subjects(session, ChangeKind.USER_EVENTS), _find_affected_users(session, model)
    )
    if len(stale_keys) * build.resolved_settings.top > MAX_LIST_ENTRIES:
        return None
    user_keys = np.sort(USERS.read_sorted_keys(session, stale_keys.tolist()))  # Some may have been merged away.
    rows = events.read_user_events(session, user_keys)
    described_keys = changes.read_subjects(session, ChangeKind.ITEM_DESCRIBED) if build.uses_content else rows.items[:0]
    new_items, weights = find_new_items(session, model, rows, described_keys), None
    if len(new_items.item_keys) > MAX_NEW_ITEMS:
        return None
    if len(new_items.item_keys):
        keys = {*provisional.read_new_items(session, build.build_id), *new_items.item_keys.tolist()}
        model = model.reset_new_items(session, list(keys))
        new_items = new_items._replace(item_keys=new_items.item_keys[model.items.get_indices(new_items.item_keys) >= 0])
        weights = compute_provisional_weights(
            session, model, ListEncoder(backend, build.build_id, model.items), new_items
        )

    model = model.add_items(session, ITEMS.read_keys(session))
    log = create_log(session, rows, user_keys, model.items)
    if build.interest_is_seen and len(log.times) and log.aggregate_pairs().has_conversions():
        return None  # The first conversion makes every user's viewed items eligible.

    def get_weights(sources: np.ndarray) -> CsrMatrix:
        if weights is None:
            return model.read_weights(session, sources, prefetch=False)
        return weights.read_updated_weights(session, model, sources)

    rules = read_stored_rules(session, build.resolved_settings, model.items, model.popular_items)
    encoder, encoded, start = (
        ListEncoder(backend, build.build_id, model.items),
        [*(weights.lists if weights else [])],
        0,
    )
    histories = model.encoder.encode(log, build.resolved_settings.include_seen)
    for ranked in rank_live(histories, get_weights, model.prior, rules):
        encoded.append(
            encoder.encode_recommendations(user_keys[start : (start := start + ranked.scores.row_count)], ranked, rules)
        )
    state, change_ids = builds.read_state(session), changes.read_change_ids(session)
    return _RefreshPlan(state, build.build_id, change_ids, user_keys, new_items, encoded)


def _find_affected_users(session: Session, model: LoadedModel) -> np.ndarray:
    """Return the keys of the users whose stored list has an item that was withdrawn, deleted or regrouped since."""
    kinds = ChangeKind.ITEM_WITHDRAWN, ChangeKind.ITEM_DELETED, ChangeKind.ITEM_REGROUPED
    item_keys = np.concatenate([changes.read_subjects(session, kind) for kind in kinds])
    if not len(item_keys):
        return item_keys
    if 0 in item_keys:  # An item left a group, and which one is not recorded.
        item_keys = np.append(item_keys, catalogue.read_grouped_keys(session))
    user_keys, batch_size = USERS.read_keys(session), max(_ENTRIES_PER_SCAN // model.build.resolved_settings.top, 1)
    is_affected = np.zeros(len(user_keys), bool)
    for start in range(0, len(user_keys), batch_size):
        owner_keys = user_keys[start : start + batch_size]
        indptr, listed = lists.read_lists(
            session, recommendation_lists, model.build.build_id, owner_keys, item_keys="i4"
        )
        is_affected[start + np.searchsorted(indptr, np.flatnonzero(np.isin(listed, item_keys)), "right") - 1] = True
    return user_keys[is_affected]
