"""The lifecycle of a build: created unpublished, filled in short transactions, published by one update, and deleted."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from sqlalchemy import Table, delete, exists, func, insert, select, update

from recdb.errors import DatabaseError, NotBuiltError
from recdb.settings import Settings
from recdb.storage import schema
from recdb.storage.backend import Backend
from recdb.storage.schema import build_arrays, build_parameters, build_rows, state
from recdb.storage.session import Session

BUILD_HISTORY_LENGTH = 100
_ROWS_PER_DELETE, _ROWS_PER_INSERT = 20_000, 200_000
# The tables whose primary key starts with build_id. build_arrays is last, because it is how old builds are found.
BUILD_TABLES = (
    schema.neighbour_lists,
    schema.weight_lists,
    schema.bought_together_lists,
    schema.recommendation_lists,
    schema.popular_rows,
    schema.item_factors,
    schema.trending_rows,
    schema.new_item_users,
    build_parameters,
    build_arrays,
)
_PUBLISHED_ID = select(state.c.build_id).scalar_subquery()
_SELECT_STATE = select(
    state.c.build_id, state.c.revision, state.c.ratings_changed, build_rows.c.built_at
).outerjoin_from(state, build_rows, build_rows.c.build_id == state.c.build_id)


class State(NamedTuple):
    """The version of the published model."""

    build_id: int | None
    revision: int
    ratings_changed: int  # applied by refreshes since the build
    built_at: int | None  # distinguishes builds with the same id in a database that was restored or replaced


class Build(NamedTuple):
    build_id: int
    built_at: int  # timestamp
    requested_settings: Settings
    resolved_settings: Settings
    parameters: dict[str, float]  # what the build fitted, by name
    interest_is_seen: bool
    user_count: int
    item_count: int
    rating_count: int
    seconds: float

    @property
    def uses_content(self) -> bool:
        """Whether items' titles and tags affect the model."""
        return "typical_weight" in self.parameters


def read_state(session: Session) -> State:
    return State(*session.fetch_rows(_SELECT_STATE)[0])


def find_build(session: Session) -> Build | None:
    """Return the published build, or None."""
    columns = build_rows.c
    query = select(columns.build_id, columns.built_at, columns.settings, columns.chosen, state.c.interest_is_seen)
    query = query.add_columns(columns.users, columns["items"], columns.ratings, columns.seconds)
    if not (rows := session.fetch_rows(query.where(columns.build_id == state.c.build_id))):
        return None
    build_id, built_at, requested, resolved, *rest = rows[0]
    query = select(build_parameters.c.name, build_parameters.c.value).where(build_parameters.c.build_id == build_id)
    parameters: dict[str, float] = dict(session.fetch_rows(query))
    return Build(
        build_id, built_at, Settings(**json.loads(requested)), Settings(**json.loads(resolved)), parameters, *rest
    )


def read_build(session: Session) -> Build:
    """Return the published build, or raise NotBuiltError."""
    if (build := find_build(session)) is None:
        raise NotBuiltError("Nothing has been built yet. Load ratings with `recdb ingest FILE`, or run `recdb build`.")
    return build


def read_arrays(session: Session, build_id: int) -> dict[str, np.ndarray]:
    query = select(build_arrays.c.name, build_arrays.c.data).where(build_arrays.c.build_id == build_id)
    return {name: np.load(io.BytesIO(data)) for name, data in session.fetch_rows(query)}


def create_build(backend: Backend, arrays: Mapping[str, np.ndarray]) -> int:
    """Start a build with its per-item arrays, and return its id. Any unpublished build can then write no more."""
    with backend.open_background_transaction() as session:
        session.execute(delete(build_rows).where(build_rows.c.built_at.is_(None)))
        build_id: int = session.fetch_value(insert(build_rows).values(built_at=None).returning(build_rows.c.build_id))
        for name, array in arrays.items():
            np.save(buffer := io.BytesIO(), array)
            session.execute(insert(build_arrays), build_id=build_id, name=name, data=buffer.getvalue())
    return build_id


@contextmanager
def open_build_transaction(backend: Backend, build_id: int) -> Iterator[Session]:
    """Open a short transaction for an unpublished build's rows. Raises DatabaseError if a later build replaced it."""
    with backend.open_background_transaction() as session:
        _update_build(session, build_id, seconds=None)
        yield session


def insert_rows(backend: Backend, table: Table, build_id: int, **columns: np.ndarray) -> None:
    """Append an unpublished build's rows to a table of scalars, in short transactions."""
    row_count = len(next(iter(columns.values())))
    columns["build_id"] = np.full(row_count, build_id, np.int32)
    for start in range(0, row_count, _ROWS_PER_INSERT):
        with open_build_transaction(backend, build_id) as session:
            session.insert_columns(table, {name: column[start:][:_ROWS_PER_INSERT] for name, column in columns.items()})


def publish_build(session: Session, build: Build, expected: State) -> None:
    """Make `build` the published one. `expected` is the state in which it began to read events."""
    settings = build.resolved_settings
    _update_build(
        session,
        build.build_id,
        built_at=build.built_at,
        method=settings.method,
        settings=json.dumps(build.requested_settings.to_options()),
        chosen=json.dumps(settings.to_options()),
        users=build.user_count,
        items=build.item_count,
        ratings=build.rating_count,
        seconds=build.seconds,
    )
    rows = [{"build_id": build.build_id, "name": name, "value": value} for name, value in build.parameters.items()]
    session.execute_many(insert(build_parameters), rows)
    rules = {"include_seen": settings.include_seen, "interest_is_seen": build.interest_is_seen}
    _update_state(session, expected, build_id=build.build_id, revision=0, ratings_changed=0, **rules)
    session.execute(delete(build_rows).where(build_rows.c.build_id <= build.build_id - BUILD_HISTORY_LENGTH))


def record_refresh(session: Session, expected: State, event_count: int, has_new_weights: bool) -> None:
    revision, ratings_changed = expected.revision + has_new_weights, expected.ratings_changed + event_count
    _update_state(session, expected, revision=revision, ratings_changed=ratings_changed)


def delete_removed_users(session: Session, build_id: int) -> None:
    """Delete what a job wrote for users who were forgotten or merged while it ran. No view ever showed it."""
    changes, users = schema.changes.c, schema.user_keys.c
    removed = select(changes.subject_key).where(
        changes.kind.in_([int(schema.ChangeKind.USER_EVENTS), int(schema.ChangeKind.USER_ERASED)]),
        ~exists().where(users.user_key == changes.subject_key),
    )
    if session.fetch_value(removed.limit(1)) is not None:
        for column in (schema.recommendation_lists.c.owner_key, schema.new_item_users.c.user_key):
            session.execute(delete(column.table).where(column.table.c.build_id == build_id, column.in_(removed)))


def delete_old_builds(backend: Backend, newest_id: int) -> None:
    """Delete the rows of every build before `newest_id`, except the published one."""
    build_id = build_arrays.c.build_id
    query = select(build_id).distinct().where(build_id < newest_id, build_id != func.coalesce(_PUBLISHED_ID, 0))
    for (old_id,) in backend.fetch_rows(query):
        for table in BUILD_TABLES:
            _delete_build_rows(backend, table, old_id)


def _delete_build_rows(backend: Backend, table: Table, build_id: int) -> None:
    is_in_build, column = table.c.build_id == build_id, table.primary_key.columns[1]
    select_bound = select(column).where(is_in_build).order_by(column).limit(1).offset(_ROWS_PER_DELETE)
    while True:
        with backend.open_background_transaction() as session:
            bound = session.fetch_value(select_bound)
            session.execute(delete(table).where(is_in_build, *([] if bound is None else [column <= bound])))
        if bound is None:
            return


def _update_state(session: Session, expected: State, **values: object) -> None:
    """Compare and swap. A job whose lock connection was lost may find that another has taken changes off the queue."""
    statement = update(state).where(
        func.coalesce(state.c.build_id, 0) == (expected.build_id or 0),
        state.c.revision == expected.revision,
        state.c.ratings_changed == expected.ratings_changed,
    )
    if not session.execute(statement.values(values)):
        raise DatabaseError(
            f"Concurrent update: the state is no longer build_id={expected.build_id}, revision={expected.revision}, "
            "so the transaction was rolled back. Retry the job."
        )


def _update_build(session: Session, build_id: int, **values: object) -> None:
    if not session.execute(update(build_rows).where(build_rows.c.build_id == build_id).values(values)):
        raise DatabaseError(f"Concurrent update: a later build replaced build {build_id}. Wait for that one to finish.")
