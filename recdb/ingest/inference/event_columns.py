"""Inference of the column roles of an event log."""

import re

import numpy as np

from recdb.common.export_format import EVENT_COLUMN_BY_ROLE
from recdb.ingest.formats.tables import Table, format_names
from recdb.ingest.inference import names
from recdb.ingest.inference.columns import RoleAssigner
from recdb.ingest.inference.names import OTHER_NUMBER, get_rank, normalise_name
from recdb.ingest.inference.profile import ColumnProfile
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.ratings import MAX_SCALE
from recdb.ingest.parsing.times import SERIAL_1970

_MAX_UNKNOWN_EVENT_TYPES = 20  # With more, a column named `event` or `action` holds ids or free text.
_GUEST_IDS = ("0", "-1", "guest", "anonymous")


class EventRoleAssigner(RoleAssigner):
    """Assigns the roles of a table with one row per event. Raises InputError where the evidence is mixed."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        super().__init__(table, options, "user item rating time event_type order title")
        for role, name in EVENT_COLUMN_BY_ROLE.items() if table.is_export else ():
            self.assign_role(role, [[column for column in self.get_free_columns() if column.name == name]])
        self.assign_user_and_item()
        if table.header is None:
            self._assign_unnamed_columns()
            return
        quantities = [column for column in table.columns if get_rank(column.name, names.QUANTITY) == 0]
        rating_names = names.RATING[:1] if quantities else names.RATING  # Beside a quantity, `rate` is a price.
        self.assign_role("rating", self.find_candidates(rating_names))
        for group in self.find_candidates(names.STATUS, _is_order_status):
            self.roles |= {f"status:{column.index}": column for column in group}
        self._assign_time()
        self._assign_event_type()
        # A shop may put an order's number, such as #1001, under `name`, and the item's under `lineitem name`.
        number = re.compile(r"#\S+|\D{0,6}\d{4}\S*" if any(self.find_candidates(names.ITEM_NAME)) else r"#\S+")
        order_names = self.find_candidates(names.ORDER_NAME, lambda column: column.compute_share(number.fullmatch) == 1)
        self.assign_role("order", self.find_candidates(names.ORDER) + order_names, allow_tie=True)
        self.assign_role("title", self.find_candidates(names.TITLE, self._describes_item), allow_tie=True)
        self.assign_role("quantity", [quantities], allow_tie=True)  # It marks returns even if it is also the rating.
        self.assign_role("quantity:returned", self.find_candidates(names.RETURNED_QUANTITY), allow_tie=True)
        self._check_item_is_not_row_id()
        self._check_user_is_not_placeholder()

    def list_hints(self) -> list[str]:
        """Return notes that name an option, where the default reading may not be the intended one."""
        if self.table.header is None:
            cells = [cell for column in self.table.columns[:2] for cell in column.cells]
            is_sparse = self.table.width > 2 and 4 * (cells.count("0") + cells.count("")) > len(cells)
            hint = f"Read {self.table.name} as one row per rating. If it has a column per item, pass `layout='wide'`."
            return [hint] if is_sparse and self.options.layout is None else []
        free = [c for c in self.get_free_columns() if c.name and c.values]
        numeric = [
            c.name for c in free if len(c.numbers) == len(c.values) and not (c.has_times or OTHER_NUMBER.search(c.name))
        ]
        return [
            f"No column was read as a {role}. If one is ({format_names(unused)}), pass it as `{role}`."
            for role, unused in (("rating", numeric), ("time", [c.name for c in free if c.has_dates]))
            if unused and self.needs_role(role)
        ]

    def _assign_time(self) -> None:
        candidates = self.find_candidates(names.TIME, lambda column: not column.has_times_of_day)
        if self.needs_role("time") and not any(column.is_mostly_filled for group in candidates for column in group):
            free = [c for c in self.get_free_columns() if not names.OTHER_DATE.search(normalise_name(c.name))]
            # Beside its own formatted copy, an epoch time is the more precise.
            epoch_times = [c for c in free if c.has_times and not c.has_dates and not OTHER_NUMBER.search(c.name)]
            candidates.append(epoch_times or [column for column in free if column.has_dates])
        self.assign_role("time", candidates if any(candidates) else self.find_candidates(names.TIME))
        if "time" in self.roles and not any(":" in date for date in self.roles["time"].values):
            clocks = self.find_candidates(names.TIME, lambda column: column.has_times_of_day)
            self.assign_role("time:clock", clocks, allow_tie=True)

    def _assign_event_type(self) -> None:
        """The exact name decides. Otherwise recognised values outrank a name alone."""
        self.assign_role("event_type", self.find_candidates(names.EVENT_TYPE[:1]))
        self.assign_role("event_type", self.find_candidates(names.EVENT_TYPE, lambda column: column.has_event_types))
        if "rating" not in self.roles:
            unnamed = [c for c in self.get_free_columns() if c.has_event_types and len(set(c.values)) > 1]
            self.assign_role("event_type", [unnamed])
        categorical = self.find_candidates(names.EVENT_TYPE, lambda c: len(set(c.values)) <= _MAX_UNKNOWN_EVENT_TYPES)
        self.assign_role("event_type", categorical)

    def _describes_item(self, column: ColumnProfile) -> bool:
        """A title is constant for each item. A review's headline and a customer's name are not."""
        if names.is_unrelated_field(column.name, self.roles["item"].name):
            return False
        may_be_headline = self.may_be_headline(column)
        if (dependence := column.compute_dependence(self.roles["item"], 1 if "rating" in self.roles else 5)) is None:
            return not may_be_headline
        return dependence >= (0.9 if may_be_headline else 0.5) or get_rank(column.name, names.ITEM_NAME) == 0

    def _check_item_is_not_row_id(self) -> None:
        item = self.roles["item"]
        if self.options.item is not None or get_rank(item.name, names.LINE_ID) is None or not item.is_unique:
            return
        editions = [column.cells for column in self.find_candidates(names.EDITION)[0]]
        others = [column for group in self.find_candidates(names.ITEM[:-1]) for column in group]
        for other in filter(None, [*others, self.roles.get("title")]):
            keys = [key for key in zip(other.cells, *editions, strict=True) if key[0]]
            if len(set(keys)) < len(keys):
                problem = f"{item.label} differs in every row of {self.table.name} while {other.label} repeats"
                advice = f"Pass `item={other.label!r}` or, if it does identify the item, `item={item.label!r}`"
                raise self.create_error(f"{problem}, so it may identify the row", advice)

    def _check_user_is_not_placeholder(self) -> None:
        """A shop may give every guest the customer id 0, which would merge them into one user."""
        if self.options.user is not None or (user := self.roles.get("user")) is None:
            return
        for email in self.find_candidates(names.EMAIL)[0]:
            guests = {other for id_, other in zip(user.cells, email.cells, strict=True) if id_.lower() in _GUEST_IDS}
            if len(guests - {""}) > 1:
                problem = f"In {self.table.name}, guests who differ in {email.label} share one {user.label}"
                raise self.create_error(
                    problem, f"Pass `user={email.label!r}` or, to merge them, `user={user.label!r}`"
                )

    def _assign_unnamed_columns(self) -> None:
        """The rating and the time follow the ids, in either order. Event types may be in any column."""
        name, ids = self.table.name, {role: self.roles[role] for role in ("user", "item") if role in self.roles}
        self.assign_role("event_type", [[column for column in self.get_free_columns() if column.has_event_types]])
        last_id = max(column.index for column in ids.values())
        free = [c for c in self.get_free_columns() if c.index > last_id and c.values and not c.has_event_types]
        times, others = [c for c in free if c.has_times], [c for c in free if not c.has_times]
        inferred = [column for role, column in ids.items() if getattr(self.options, role) is None]
        is_time_an_id = any(column.has_dates or (column.has_times and bool(free) and not times) for column in inferred)
        # Of two columns of small numbers, neither is a time, and either could be the rating.
        has_surplus = len(free) > 2 or sum(len(c.numbers) > 0 and c.numbers.max() < SERIAL_1970 for c in others) > 1
        if is_time_an_id or (has_surplus and len(inferred) == len(ids) and self.needs_role("rating")):
            advice = "Pass `user`, `item`, `rating` and `time` or, if it has a column per item, `layout='wide'`"
            raise self.create_error(f"Cannot infer the columns of {name}", advice)
        if others and len(free) <= 2 and self.needs_role("rating"):
            rating = self.roles["rating"] = others.pop(0)
            distinct = np.unique(np.abs(rating.numbers))  # A single large value among small ones is a sentinel.
            if len(distinct) and np.count_nonzero(distinct > MAX_SCALE) >= min(2, len(distinct)):
                problem = f"In {name}, {rating.label} has values such as {distinct[-1]:.15g}, too large for a rating"
                raise self.create_error(problem, f"Pass `rating='none'` or, if it is one, `rating={rating.index + 1}`")
        self.assign_role("time", [times, others if "rating" in self.roles and not has_surplus else []], allow_tie=True)


def _is_order_status(column: ColumnProfile) -> bool:
    """A column named `state` is usually part of an address."""
    words = map(normalise_name, column.values)
    return not normalise_name(column.name).endswith("state") or any(map(names.REVERSAL.fullmatch, words))
