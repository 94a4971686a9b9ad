"""Row accounting: each row is kept, skipped for a reason, or rejected with its location and value."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recdb.common.identifiers import MAX_ID_BYTES
from recdb.errors import InputError
from recdb.ingest.formats.tables import Batch, Table
from recdb.ingest.parsing.cells import convert_to_text, get_bytes, get_lengths, match_pattern
from recdb.ingest.records import ReadStatistics

EMPTY_ROW = "empty row"
TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum:?|average:?", re.I)


class RowValidator:
    """Tracks the rows of a batch that are kept. A row is counted under the first reason that removes it."""

    def __init__(self, batch: Batch, skip_invalid: bool) -> None:
        self.batch, self._skip_invalid = batch, skip_invalid
        self.is_kept = np.ones(len(batch), bool)
        self.skipped = Counter("malformed row" if row.problem else EMPTY_ROW for row in batch.malformed_rows)
        self._examples: dict[str, Callable[[], str]] = {}  # Deferred, because finding a line number can be slow.
        if row := next((row for row in batch.malformed_rows if row.problem), None):
            self.report_error("malformed row", row.number, row.text, row.problem, "Correct the line")

    def skip_rows(self, mask: np.ndarray, reason: str) -> None:
        if row_count := int(np.count_nonzero(mask & self.is_kept)):
            self.skipped[reason] += row_count
            self.is_kept &= ~mask

    def reject_rows(
        self, mask: np.ndarray, reason: str, values: pa.Array, problem: str, advice: str | Callable[[str], str]
    ) -> None:
        """Raise InputError for the first row in `mask` or, with `skip_invalid`, skip them all."""
        if (mask & self.is_kept).any():
            index = int(np.argmax(mask & self.is_kept))
            number, value = int(self.batch.get_row_numbers()[index]), convert_to_text(values.slice(index, 1))[0].as_py()
            self.report_error(reason, number, value, problem, advice if isinstance(advice, str) else advice(value))
            self.skip_rows(mask, reason)

    def report_error(self, reason: str, row_number: int, value: str, problem: str, advice: str) -> None:
        """Raise InputError or, with `skip_invalid`, record the first example of `reason`."""
        format_location, message = self.batch.format_location, f"{value[:60]!r}{'...' * (len(value) > 60)} {problem}."
        if not self._skip_invalid:
            advice += ", or pass `skip_invalid=True` to skip such rows."
            raise InputError(f"{format_location(row_number)}: {message} {advice}")
        self._examples.setdefault(reason, lambda: f"{format_location(row_number)}: {message}")

    def skip_non_data_rows(self, table: Table, index: int, ids: pa.Array) -> None:
        """Skip empty rows, repeated headers and a final row of totals. `ids` is the text of the column `index`."""
        columns, candidates = self.batch.columns, [(EMPTY_ROW, get_lengths(ids) == 0, [""] * table.width)]
        if table.header and len(columns) > 1:
            candidates.append(("repeated header", np.array(pc.equal(ids, table.header[index])), table.header))
        for reason, mask, cells in candidates:
            for other, column in columns.items() if mask.any() else ():
                mask[mask] = np.array(pc.equal(convert_to_text(column.filter(mask)), cells[other]))
            self.skip_rows(mask, reason)
        if table.is_untyped and self.batch.is_last and self.is_kept.any() and 0 in columns:
            last = int(np.flatnonzero(self.is_kept)[-1])
            if TOTAL_LABEL.fullmatch(str(columns[0][last].as_py()).strip()):
                self.skip_rows(np.arange(len(ids)) == last, "totals row")

    def check_text(self, text: pa.Array, role: str) -> None:
        """Reject values that a database cannot store: a NUL anywhere, and an oversized value in an indexed role."""
        reason = f"invalid {role.replace('_', ' ')}"
        if role != "title":
            problem = f"exceeds the limit of {MAX_ID_BYTES} bytes"
            self.reject_rows(get_lengths(text) > MAX_ID_BYTES, reason, text, problem, "Shorten it")
        if not get_bytes(text).min(initial=1):
            problem = "contains a NUL or an invalid character"
            self.reject_rows(match_pattern(text, r"\x00"), reason, text, problem, "Remove it")

    def filter_column[T: (pa.Array, np.ndarray)](self, column: T) -> T:
        """Return the kept rows of `column`, without a copy if every row is kept."""
        if not self.skipped:
            return column
        return column[self.is_kept] if isinstance(column, np.ndarray) else column.filter(self.is_kept)

    def update_statistics(self, statistics: ReadStatistics, kept_count: int) -> None:
        statistics.row_count += kept_count + self.skipped.total()
        for reason, row_count in self.skipped.items():
            if reason in self._examples and reason not in statistics.skipped:
                statistics.notes.append(f"First {reason}: {self._examples[reason]()}")
            statistics.count_skipped(reason, row_count)
