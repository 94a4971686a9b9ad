"""Assignment of roles to columns: by the caller's options, else by weighing each name with its values."""

from collections.abc import Callable, Sequence

from recdb.errors import InputError
from recdb.ingest.formats.tables import Roles, Table, format_names
from recdb.ingest.inference import names
from recdb.ingest.inference.profile import ColumnProfile
from recdb.ingest.options import ReadOptions
from recdb.ingest.records import ReadStatistics

type Candidates = list[list[ColumnProfile]]  # grouped by the rank of their names, best first


class RoleAssigner:
    """Builds `roles` for one table, starting from the columns that the options in `option_names` name."""

    def __init__(self, table: Table, options: ReadOptions, option_names: str) -> None:
        self.table, self.options = table, options
        given = {role: value for role in option_names.split() if (value := getattr(options, role)) is not None}
        self.roles: Roles = {role: column for role in given if (column := self._resolve_option(role, given[role]))}
        self.alternatives: dict[str, str] = {}  # id role -> a mostly filled column that could replace the chosen one
        if (
            (user := self.roles.get("user"))
            and user is self.roles.get("item")
            and not all(":" in v for v in user.values)
        ):
            raise self.create_error(f"`user` and `item` both name {user.label} in {table.name}", "Change one of them")

    def needs_role(self, role: str) -> bool:
        return role not in self.roles and getattr(self.options, role, None) is None

    def get_free_columns(self) -> list[ColumnProfile]:
        return [column for column in self.table.columns if column not in self.roles.values()]

    def find_candidates(self, tiers: names.Tiers, accept: Callable[[ColumnProfile], object] = bool) -> Candidates:
        """Return the unassigned columns whose names are in `tiers` and whose values `accept` allows."""
        ranks = {column: names.get_rank(column.name, tiers) for column in self.get_free_columns()}
        return [[column for column in ranks if ranks[column] == rank and accept(column)] for rank in range(len(tiers))]

    def assign_role(self, role: str, candidates: Candidates, allow_tie: bool = False) -> None:
        """Assign the best of `candidates`: the most filled, then the best named, then the least nested."""
        priorities = {
            column: (not column.is_mostly_filled, not column.values, rank, column.name.count("."))
            for rank, group in enumerate(candidates if self.needs_role(role) else [])
            for column in group
        }
        best = [column for column in priorities if priorities[column] == min(priorities.values())]
        if len(best) > 1 and not allow_tie:
            is_distinct = len({column.label for column in best}) == len(best)
            advice = " or ".join(f"`{role}={column.label if is_distinct else column.index + 1!r}`" for column in best)
            raise self.create_error(f"More than one column of {self.table.name} could be the {role}", f"Pass {advice}")
        if best:
            self.roles[role] = best[0]

    def assign_id(self, role: str, candidates: Candidates) -> None:
        """A lower rank holds another kind of id, so it is never chosen silently: see `check_coverage`."""
        if self.needs_role(role):
            self.assign_role(role, list(filter(None, candidates))[:1])
            others = (column for group in candidates for column in group if column.cells != self.roles[role].cells)
            if alternative := next((column for column in others if column.is_mostly_filled), None):
                self.alternatives[role] = alternative.label

    def assign_by_position(self, roles: Sequence[str], columns: Sequence[ColumnProfile]) -> None:
        self.roles |= dict(zip(list(filter(self.needs_role, roles)), columns, strict=False))

    def assign_user_and_item(self) -> None:
        """Assign both ids, or only the item under `as_user`. Raises InputError if a column is missing or unclear."""
        table, required = self.table, ["user", "item"] if self.options.as_user is None else ["item"]
        pairs = [column for column in table.columns if names.is_id_pair(column.name)]
        if not table.header and table.width == 1 and all(":" in value for value in table.columns[0].values):
            pairs = table.columns
        if pairs and len(required) == 2 and not self.roles.keys() & required:
            self.roles = dict.fromkeys(required, pairs[0]) | self.roles
        elif table.header:
            if "user" in required:
                self.assign_id("user", self.find_candidates(names.USER))
            items = self.find_candidates(names.EVENT_ITEM, lambda c: not (self.may_be_headline(c) and c.is_unique))
            self.assign_id("item", items)
        else:
            self.assign_by_position(required, sorted(self.get_free_columns(), key=lambda c: c.has_event_types))
        self.require_roles(required)

    def may_be_headline(self, column: ColumnProfile) -> bool:
        """Beside the text of other people's reviews, `title` is usually the review's, and not the item's."""
        is_title = names.get_rank(column.name, names.HEADLINE) == 0
        return is_title and self.options.as_user is None and any(self.find_candidates(names.REVIEW_TEXT))

    def require_roles(self, roles: list[str]) -> None:
        if missing := [role for role in roles if role not in self.roles]:
            advice = "Pass " + " and ".join(f"`{role}`" for role in missing)
            if missing == ["user"]:
                advice += " or, if all rows belong to one user, `as_user`"
            elif "user" in roles and self.table.width > 2:
                advice += " or, if it has a column per item, `layout='wide'`"
            raise self.create_error(f"Found no {' or '.join(missing)} column in {self.table.name}", advice)

    def create_error(self, problem: str, advice: str) -> InputError:
        """Return an error that lists the table's columns between `problem` and `advice`."""
        columns = f"The columns are: {format_names([column.label for column in self.table.columns], limit=40)}"
        if self.table.header is None:
            columns = f"It has no header and {self.table.width} column(s), so name each by its position from 1"
        return InputError(f"{problem}. {columns}. {advice}.")

    def _resolve_option(self, role: str, value: str | int) -> ColumnProfile | None:
        text, columns = str(value).strip(), self.table.columns
        key = names.normalise_name(text)
        matches = [column for column in columns if column.name == text]
        matches = matches or [column for column in columns if column.name and names.normalise_name(column.name) == key]
        if len(matches) == 1 and isinstance(value, str):
            return matches[0]
        if text.isdecimal() and len(text) < 10 and 1 <= int(text) <= len(columns):
            return columns[int(text) - 1]
        if not matches and text.lower() == "none":
            return None
        problem = f"There is {'more than one' if matches else 'no'} column {text!r} in {self.table.name}"
        raise self.create_error(problem, f"Give `{role}` a name or a position from 1")


def describe_roles(roles: Roles) -> dict[str, str]:
    """Return each role's column label. Parts of a role, such as "time:clock", are joined to it."""
    labels: dict[str, list[str]] = {}
    for role, column in roles.items():
        labels.setdefault(role.partition(":")[0], []).append(column.label)
    return {role: " and ".join(parts) for role, parts in labels.items()}


def check_coverage(statistics: ReadStatistics, alternatives: dict[str, str]) -> None:
    """Raise InputError if blank ids drop every row, or most rows where one of `alternatives` would keep them."""
    is_empty = statistics.row_count == sum(statistics.skipped.values())
    for role in sorted(("user", "item"), key=lambda role: -statistics.skipped.get(f"no {role}", 0)):
        if blank_count := statistics.skipped.get(f"no {role}"):
            column, is_majority = statistics.columns.get(role), 2 * blank_count > statistics.row_count
            problem = f"The {role} column, {column}, is blank in {blank_count:,} of {statistics.row_count:,} rows."
            advice = f"To keep them, pass `{role}={alternatives.get(role)!r}`."
            if role in alternatives and is_majority:
                raise InputError(f"{problem} {advice}" + f" To skip them, pass `{role}={column!r}`." * (not is_empty))
            if is_empty:
                raise InputError(f"{problem} Nothing would be stored. Fill it in, or pass another column as `{role}`.")
            statistics.notes += [f"{problem} {advice}"] if role in alternatives else []
