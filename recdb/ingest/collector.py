"""Accumulation of batches into one `Events`, and the decisions that need the whole source."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recdb.common.timestamps import NO_TIME
from recdb.errors import InputError
from recdb.ingest import orders
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.buffers import ArrayBuffer, DictionaryEncoder
from recdb.ingest.parsing.cells import clean_label
from recdb.ingest.parsing.ids import describe_suspect_ids, merge_ids, normalise_ids
from recdb.ingest.parsing.ratings import find_sentinel
from recdb.ingest.parsing.row_validator import RowValidator
from recdb.ingest.records import Catalogue, Events, ReadStatistics

MAX_EVENT_TYPES = 1000
_ID_ROLES = ("user", "item", "event_type", "order")
_DATE_ORDER_ADVICE = "Pass `date_order='day-first'` or `date_order='month-first'`"


@dataclass
class EventBatch:
    """The events of one batch."""

    validator: RowValidator
    columns: dict[str, Any]  # role -> Arrow strings or NumPy numbers
    proven_date_orders: frozenset[str] = frozenset()
    ambiguous_date: str | None = None  # the location and value of the first date that depends on the order


class EventCollector:
    """Appends batches in order. A column that only some files have is blank for the rows of the others."""

    def __init__(self, options: ReadOptions) -> None:
        self.statistics, self.is_untyped, self.is_export = ReadStatistics(), False, True
        self._options, self._event_count = options, 0
        self._buffers: dict[str, Any] = {"user": DictionaryEncoder(), "item": DictionaryEncoder()}
        self._date_orders: set[str] = set()
        self._ambiguous_date: str | None = None

    def add_batch(self, batch: EventBatch) -> None:
        for role, values in batch.columns.items():
            if role not in self._buffers:
                self._buffers[role] = DictionaryEncoder() if isinstance(values, pa.Array) else ArrayBuffer(values.dtype)
            self._buffers[role].pad(self._event_count)
            self._buffers[role].extend(values)
        self._event_count += len(batch.columns["user"])
        batch.validator.update_statistics(self.statistics, len(batch.columns["user"]))
        self._date_orders |= batch.proven_date_orders
        self._ambiguous_date = self._ambiguous_date or batch.ambiguous_date

    def finish(self, catalogue: Catalogue | None) -> Events:
        """Return the events that are kept. Raises InputError if their times, ratings or types are ambiguous."""
        columns, ids = {}, dict.fromkeys(_ID_ROLES, pa.array([], pa.string()))
        while self._buffers:
            role, buffer = self._buffers.popitem()
            buffer.pad(self._event_count)
            columns[role] = buffer.finish()
            if role in _ID_ROLES:
                normalised = buffer.dictionary if self.is_export else normalise_ids(buffer.dictionary, self.is_untyped)
                ids[role], columns[role] = merge_ids(buffer.dictionary, normalised, columns[role])
            elif role == "title":
                ids[role] = pa.array(map(clean_label, buffer.dictionary.to_pylist()), pa.string())
        self._resolve_date_order(columns)
        self._drop_rows(columns, ids)
        if "rating" in columns and self._options.missing is None and not self.is_export:
            self._check_ratings(columns["rating"])
        self.statistics.notes += describe_suspect_ids(ids["user"], "user") + describe_suspect_ids(ids["item"], "item")
        type_names, types = self._finish_event_types(columns, ids)
        pa.default_memory_pool().release_unused()
        return Events(
            user_ids=ids["user"],
            item_ids=ids["item"],
            users=columns["user"],
            items=columns["item"],
            ratings=columns.get("rating"),
            times=columns.get("time"),
            event_type_names=type_names,
            event_types=types,
            order_ids=ids["order"],
            orders=columns.get("order"),
            titles=_select_titles(columns, ids) if "title" in columns else None,
            catalogue=catalogue,
            statistics=self.statistics,
        )

    def _resolve_date_order(self, columns: orders.Columns) -> None:
        """One date such as 1/31/2024, anywhere in the source, determines the order of all."""
        if len(self._date_orders) > 1:
            problem = f"The {self.statistics.columns['time']} column has both day-first and month-first dates"
            raise InputError(f"{problem}. {_DATE_ORDER_ADVICE} to find the invalid ones.")
        if self._ambiguous_date and not self._date_orders:
            raise InputError(f"{self._ambiguous_date} could have the day or the month first. {_DATE_ORDER_ADVICE}.")
        if (times := columns.pop("month_first_time", None)) is not None and "month-first" in self._date_orders:
            np.copyto(columns["time"], times, where=times != NO_TIME)

    def _drop_rows(self, columns: orders.Columns, ids: dict[str, pa.Array]) -> None:
        """Remove the rows that are not events from `columns`, and the ids that only they use from `ids`."""
        is_kept = np.ones(self._event_count, bool)

        def skip_rows(mask: np.ndarray | bool, reason: str) -> None:
            if np.any(mask):
                self.statistics.count_skipped(reason, int(np.count_nonzero(is_kept & mask)))
                is_kept[mask] = False

        if len(ids["order"]):
            orders.fill_continuation_lines(columns, self.is_untyped)
        skip_rows(columns["user"] < 0, "no user")
        skip_rows(columns["item"] < 0, "no item")
        skip_rows(orders.find_cancelled_rows(columns), "cancelled order")
        if "quantity" in columns:
            is_return, is_returned_purchase = orders.find_returns(columns, ids["event_type"].to_pylist(), is_kept)
            skip_rows(is_return, "return")
            skip_rows(is_returned_purchase, "returned purchase")
        for role in () if is_kept.all() else columns:
            columns[role] = columns[role][is_kept]
            if role in ids:
                is_used = np.bincount(columns[role] + 1, minlength=len(ids[role]) + 1)[1:] > 0
                new_indices = np.append(np.cumsum(is_used) - 1, -1).astype(np.int32)  # -1 maps to -1.
                ids[role], columns[role] = ids[role].filter(is_used), new_indices[columns[role]]

    def _check_ratings(self, ratings: np.ndarray) -> None:
        # A column that the caller names may hold counts, which have a long tail.
        if (value := find_sentinel(ratings, self.is_untyped and self._options.rating is None)) is not None:
            raise InputError(
                f"The rating {value:.15g}, in {np.count_nonzero(ratings == value):,} row(s), is outside the scale of "
                f"the others. Pass `missing={value:.15g}` if it means no rating, or `missing='none'` to store it."
            )
        if 2 * (zero_count := np.count_nonzero(ratings == 0)) > np.count_nonzero(~np.isnan(ratings)):
            note = f"Most ratings ({zero_count:,}) are 0. If 0 means no rating, pass `missing=0`."
            self.statistics.notes.append(note)

    def _finish_event_types(self, columns: orders.Columns, ids: dict[str, pa.Array]) -> tuple[list[str], Any]:
        names, types = ids["event_type"].to_pylist(), columns.get("event_type")
        if (default := self._options.default_event_type) is not None:
            types = np.full(len(columns["user"]), -1, np.int16) if types is None else types
            if (types < 0).any():
                names = list(dict.fromkeys([*names, default]))
                types[types < 0] = names.index(default)
        if len(names) > MAX_EVENT_TYPES and not self.is_export:
            raise InputError(
                f"The {self.statistics.columns['event_type']} column has {len(names):,} distinct event types, and the "
                f"limit is {MAX_EVENT_TYPES:,}. Pass another column as `event_type`, or `event_type='none'`."
            )
        return names, None if types is None else types.astype(np.int16)


def _select_titles(columns: orders.Columns, ids: dict[str, pa.Array]) -> list[str | None]:
    """Return each item's most frequent title. The first in sort order wins a tie, so row order has no effect."""
    pairs = pa.table({"item": columns["item"], "title": columns["title"]})
    counts = pairs.group_by(["item", "title"]).aggregate([([], "count_all")])
    counts = counts.append_column("text", ids["title"].take(counts["title"]))
    counts = counts.filter(pc.field("text") != "").sort_by([("count_all", "ascending"), ("text", "descending")])
    titles = dict(zip(counts["item"].to_pylist(), counts["text"].to_pylist(), strict=True))  # The last one wins.
    return [titles.get(item) for item in range(len(ids["item"]))]
