"""The wide layout: one row per user and one column per item. Each rated cell counts as one row read."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recdb.ingest.collector import EventBatch
from recdb.ingest.formats.tables import Batch, Table
from recdb.ingest.inference.layout import find_item_columns, find_user_column
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.cells import convert_to_text, get_lengths
from recdb.ingest.parsing.ratings import get_rating_advice, parse_ratings
from recdb.ingest.parsing.row_validator import EMPTY_ROW, RowValidator


class WideReader:
    """Reads the rated cells of a matrix. `labels` describes where each role comes from."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self._table, self._options = table, options
        self._user = find_user_column(table, options)
        self._items = find_item_columns(table, self._user, options)
        self._item_ids = pa.array(self._items.values(), pa.string())
        # Where a blank means unrated, a row of blanks is a user with no ratings, and takes a position.
        self._has_blanks = any(not row[column.index] for row in table.get_sample() for column in self._items)
        self.labels = {"user": self._user.label if self._user else "row position"}
        self.labels |= {"item": "column names" if table.header else "column position", "rating": "cells"}

    def read_batches(self) -> Iterator[EventBatch]:
        user_count, columns = 0, filter(None, [*self._items, self._user])
        for events, batch_user_count in self._table.map_batches(columns, self._convert_batch):
            if self._user is None:  # Positions continue from the previous batch, so they are assigned in order.
                events.columns["user"] = pa.array(user_count + events.columns["user"]).cast(pa.string())
            user_count += batch_user_count
            yield events

    def _convert_batch(self, batch: Batch) -> tuple[EventBatch, int]:
        validator, shape = RowValidator(batch, self._options.skip_invalid), (len(self._items), len(batch))
        arrays = [batch.columns[column.index] for column in self._items]
        if len({array.type for array in arrays}) > 1 or pa.types.is_dictionary(arrays[0].type):
            arrays = list(map(convert_to_text, arrays))
        cells = pa.concat_arrays(arrays)
        ratings, is_invalid = (part.reshape(shape).T for part in parse_ratings(cells, self._options.missing or 0))
        if self._user:
            users = convert_to_text(batch.columns[self._user.index])
            validator.skip_non_data_rows(self._table, self._user.index, users)
            validator.skip_rows(get_lengths(users) == 0, "no user")
            validator.check_text(users, "user")
        elif pa.types.is_string(cells.type) and not self._has_blanks:
            validator.skip_rows(get_lengths(convert_to_text(cells)).reshape(shape).sum(axis=0) == 0, EMPTY_ROW)
        row_numbers, is_user = batch.get_row_numbers(), np.ones(len(batch) + len(batch.malformed_rows), bool)
        is_user[[row.number for row in batch.malformed_rows if not row.problem]] = False
        is_user[row_numbers] = validator.is_kept
        if not self._user:
            users = np.cumsum(is_user)[row_numbers]
        if len(errors := np.argwhere(is_invalid & validator.is_kept[:, None])):  # The row's other cells are kept.
            row, index = map(int, errors[0])
            value = convert_to_text(arrays[index].slice(row, 1))[0].as_py()
            problem = f"under {list(self._items)[index].label} is not a valid rating"
            validator.report_error("invalid rating", int(row_numbers[row]), value, problem, get_rating_advice(value))
            validator.skipped["invalid rating"] += len(errors)
        rows, indices = np.nonzero(~np.isnan(ratings) & ~is_invalid & validator.is_kept[:, None])
        columns = {"user": users.take(rows), "item": self._item_ids.take(indices), "rating": ratings[rows, indices]}
        return EventBatch(validator, columns), int(is_user.sum())
