"""The status of a database."""

from recdb.common.timestamps import convert_to_datetime, get_current_timestamp
from recdb.results import Status
from recdb.storage.backend import Backend
from recdb.storage.schema import ChangeKind
from recdb.storage.tables import builds, changes, events
from recdb.storage.tables.ids import ITEMS, USERS


def read_status(backend: Backend) -> Status:
    """Return the status in one snapshot. Counting the ratings scans the events."""
    with backend.open_snapshot() as session:
        user_count, item_count, rating_count = (
            USERS.count_rows(session),
            ITEMS.count_rows(session),
            events.count_pairs(session),
        )
        pending, build, state = (
            changes.summarise_changes(session),
            builds.find_build(session),
            builds.read_state(session),
        )
    pending_users = user_count if ChangeKind.ALL_EVENTS in pending.kinds else pending.user_count
    stored = (
        backend.label,
        user_count,
        item_count,
        rating_count,
        pending.event_count + pending.item_count,
        pending_users,
    )
    if build is None:
        return Status(*stored)
    return Status(
        *stored,
        build_id=build.build_id,
        built_at=convert_to_datetime(build.built_at),
        build_age_seconds=round((get_current_timestamp() - build.built_at) / 1e6, 1),
        method=build.resolved_settings.method,
        settings=build.resolved_settings.to_options(),
        like_from=build.parameters.get("like_from"),
        changed_since_build=state.ratings_changed + pending.event_count,
    )
