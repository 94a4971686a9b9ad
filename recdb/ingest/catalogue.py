"""Reading of items: their titles, tags, availability and groups."""

from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from recdb.common.identifiers import MAX_ID_BYTES
from recdb.errors import InputError
from recdb.ingest.formats.sources import Source, SourceReader
from recdb.ingest.formats.tables import Batch, Roles, Table
from recdb.ingest.inference import names
from recdb.ingest.inference.columns import RoleAssigner, check_coverage, describe_roles
from recdb.ingest.inference.profile import ColumnProfile
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.cells import clean_label, convert_to_text, is_number
from recdb.ingest.parsing.ids import normalise_ids
from recdb.ingest.parsing.row_validator import RowValidator
from recdb.ingest.parsing.tags import infer_tag_delimiters, parse_tags
from recdb.ingest.records import Catalogue, ReadStatistics

_AVAILABLE = "true t yes y available instock active enabled publish published preorder backorder onbackorder"
_UNAVAILABLE = "false f no n unavailable outofstock soldout inactive disabled draft archived private discontinued"
_UNAVAILABLE += " unlisted hidden pending future trash deleted"
_AVAILABILITY = dict.fromkeys(_AVAILABLE.split(), True) | dict.fromkeys(_UNAVAILABLE.split(), False)
_STATUS_CODES: dict[float, bool] = {1: True, -1: False, 0: False, 2: False}

type Row = dict[str, Any]  # role -> value, without the blanks


def read_catalogue(source: Source, options: ReadOptions) -> Catalogue:
    """Return the items of `source`, with the sources and errors of `read_events`.

    Among rows with the same id, the last value that is not blank wins. A variant inherits blanks from its product.
    """
    reader = CatalogueReader(options)
    SourceReader(options, reader.statistics.notes, reader.read_table, titles_only=True).read(source)
    return reader.finish()


class CatalogueReader:
    """Accumulates the rows of tables that have the same roles."""

    def __init__(self, options: ReadOptions) -> None:
        self.statistics, self._options = ReadStatistics(), options
        self._rows: list[Row] = []
        self._assigner: RoleAssigner | None = None

    def read_table(self, table: Table) -> None:
        is_same = self._assigner and table.header and table.header == self._assigner.table.header
        assigner = self._assigner if self._assigner and is_same else _assign_roles(table, self._options)
        if self._assigner and describe_roles(assigner.roles).keys() != self.statistics.columns.keys():
            raise InputError(f"{table.name} has other columns than the files before it. Ingest it by itself.")
        self._assigner, self.statistics.columns = assigner, describe_roles(assigner.roles)
        convert = partial(self._convert_batch, table, assigner.roles)
        for validator, rows in table.map_batches(assigner.roles.values(), convert):
            self._rows += rows
            validator.update_statistics(self.statistics, len(rows))

    def finish(self) -> Catalogue:
        assert self._assigner, "Every source has a table."
        items = self._merge_rows(self._assigner.table.is_untyped)
        check_coverage(self.statistics, self._assigner.alternatives)
        values: dict[str, list[Any]] = {
            role: [row.get(role) for row in items.values()] for role in self.statistics.columns.keys() - {"available"}
        }
        if "tags" in values:
            values["tags"] = [row.get("tags", row.get("empty tags")) for row in items.values()]
        if "available" in self.statistics.columns:  # Every availability column must hold.
            flags = ([value for role, value in row.items() if role.startswith("available")] for row in items.values())
            values["available"] = [min(row, default=None) for row in flags]
        titles, tags, available, group_ids = map(values.get, ("title", "tags", "available", "group"))
        return Catalogue(list(items), titles, tags, available, group_ids, self.statistics)

    def _merge_rows(self, is_untyped: bool) -> dict[str, Row]:
        # A column of parents refers to other items, as in `44` or `id:44`, and has 0 for none.
        has_parents = "parent" in self.statistics.columns.get("group", "").lower()
        ids, groups = ([row.pop(role, "") for row in self._rows] for role in ("item", "group"))
        groups = [group.removeprefix("id:") for group in groups] if has_parents else groups
        ids, groups = (normalise_ids(pa.array(texts, pa.string()), is_untyped).to_pylist() for texts in (ids, groups))
        items: dict[str, Row] = {}
        first_rows: dict[str, Row] = {}
        for item_id, group_id, row in zip(ids, groups, self._rows, strict=True):
            if group_id and not (has_parents and group_id == "0"):
                first_rows.setdefault(group_id, row)
                row["group"] = group_id
            if item_id:
                self.statistics.count_skipped("repeated item", item_id in items)
                items.setdefault(item_id, {}).update(row)
        stored_groups = {row.get("group") for row in items.values()} - {None}
        for group_id in (group_id for item_id, group_id in zip(ids, groups, strict=True) if not item_id):
            self.statistics.count_skipped("continuation row" if group_id in stored_groups else "no item", 1)
        for item_id, row in items.items() if first_rows else ():
            if has_parents and item_id in first_rows:
                row.setdefault("group", item_id)
            group_id = row.get("group", "")
            product = (has_parents and items.get(group_id)) or first_rows.get(group_id, {})
            # A row with its own title is not a continuation, so its blank availability stays unknown.
            roles = product.keys() & {"tags"} if "title" in row else product.keys()
            row |= {role: product[role] for role in roles - row.keys()}
        return items

    def _convert_batch(self, table: Table, roles: Roles, batch: Batch) -> tuple[RowValidator, list[Row]]:
        validator, rows = RowValidator(batch, self._options.skip_invalid), [dict[str, Any]() for _ in range(len(batch))]
        validator.skip_non_data_rows(table, roles["item"].index, convert_to_text(batch.columns[roles["item"].index]))
        for role, column in roles.items():
            for row, value in zip(rows, _parse_column(validator, role, column), strict=True):
                if value or value is False:
                    row[role] = value
                elif value == []:  # It clears stored tags, but yields to tags in another row of the product.
                    row["empty tags"] = value
        return validator, list(compress(rows, validator.is_kept))


def _parse_column(validator: RowValidator, role: str, column: ColumnProfile) -> list[Any]:
    """Validate one column of a batch, and return each row's value. Each distinct cell is parsed once."""
    text = convert_to_text(validator.batch.columns[column.index])
    cells, indices = (encoded := text.dictionary_encode()).dictionary.to_pylist(), encoded.indices.to_numpy()
    if role == "tags":
        delimiters = infer_tag_delimiters(column)
        values: list[Any] = [parse_tags(cell, delimiters) if clean_label(cell) else None for cell in cells]
        is_invalid = [any("\0" in tag or len(tag.encode()) > MAX_ID_BYTES for tag in tags or ()) for tags in values]
        problem = f"has a tag with a NUL or over {MAX_ID_BYTES} bytes"
        validator.reject_rows(np.array(is_invalid, bool)[indices], "invalid tag", text, problem, "Correct it")
    elif role.startswith("available"):
        values = [_parse_availability(cell, column.name) for cell in cells]
        is_invalid = [value is None and clean_label(cell) != "" for cell, value in zip(cells, values, strict=True)]
        mask = np.array(is_invalid, bool)[indices]
        validator.reject_rows(mask, "invalid availability", text, "is not an availability", "Give true or false")
    else:
        validator.check_text(text, role)
        values = list(map(clean_label, cells)) if role == "title" else cells
    return [values[index] for index in indices.tolist()]


def _assign_roles(table: Table, options: ReadOptions) -> RoleAssigner:
    assigner = RoleAssigner(table, options, "item title tags available group")
    if table.header is None:  # Only in MovieLens's three columns is the third known to hold tags.
        has_tags = sum(bool(column.values) for column in table.columns) == 3
        assigner.assign_by_position(["item", "title", "tags"][: 2 + has_tags], assigner.get_free_columns())
    # An unused SKU, or a code in a few nested objects, yields to another id, but never to a title.
    ids = assigner.find_candidates(names.CATALOGUE_ID, lambda c: c.is_mostly_filled if "." in c.name else c.values)
    others = assigner.find_candidates(names.CATALOGUE_ITEM)
    assigner.assign_id("item", ids + others[len(ids) :] if any(ids) else others)
    assigner.require_roles(["item"])
    for role, tiers in (("title", names.TITLE), ("tags", names.TAGS), ("group", names.GROUP)):
        assigner.assign_role(role, assigner.find_candidates(tiers), allow_tie=role != "tags")
    if assigner.needs_role("available"):
        certain, possible = assigner.find_candidates(names.AVAILABLE)  # `published` may be a date, `status` anything.
        possible = list(filter(_holds_availability, possible))
        assigner.roles |= {f"available:{column.index}": column for column in certain + possible}
    return assigner


def _holds_availability(column: ColumnProfile) -> bool:
    """A majority suffices, so that one unknown word is an error and does not make every draft available."""
    return column.compute_share(lambda value: _parse_availability(value, column.name) is not None) > 0.5


def _parse_availability(text: str, column_name: str) -> bool | None:
    """A number is a count in stock, except that a status is a code: 1 is on, and -1, 0 and 2 are off."""
    if not is_number(text):
        return _AVAILABILITY.get(names.normalise_name(text))
    number = float(text.replace(",", "."))
    return _STATUS_CODES.get(number) if names.get_rank(column_name, names.AVAILABLE) == 1 else number > 0
