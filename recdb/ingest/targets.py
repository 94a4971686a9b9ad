"""Reading of the user and item pairs to predict."""

import os
from collections import Counter
from functools import partial

import pyarrow as pa

from recdb.errors import InputError
from recdb.ingest.formats.sources import Source, SourceReader
from recdb.ingest.formats.tables import Batch, Roles, Table
from recdb.ingest.inference.columns import RoleAssigner, describe_roles
from recdb.ingest.options import ReadOptions
from recdb.ingest.parsing.cells import convert_to_text, get_lengths
from recdb.ingest.parsing.ids import extract_ids, normalise_ids
from recdb.ingest.parsing.row_validator import RowValidator
from recdb.ingest.records import ReadStatistics, Targets


def read_targets(source: Source, options: ReadOptions) -> Targets:
    """Return every pair of `source` in order, with the sources and errors of `read_events`. A blank id is invalid."""
    statistics, ids, id_columns = ReadStatistics(), [pa.array([], pa.string())] * 2, dict[str, list[pa.Array]]()

    def convert_batch(table: Table, roles: Roles, batch: Batch) -> tuple[RowValidator, list[pa.Array]]:
        validator, pair = RowValidator(batch, options.skip_invalid), extract_ids(batch, roles, options.as_user)
        if isinstance(source, str | os.PathLike | list | tuple):  # Each row of a frame must get its prediction.
            validator.skip_non_data_rows(table, roles["item"].index, pair[1])
        for role, text in zip(("user", "item"), pair, strict=True):
            validator.reject_rows(get_lengths(text) == 0, f"no {role}", text, f"is not a valid {role} id", "Fill it in")
            validator.check_text(text, role)
        return validator, [normalise_ids(validator.filter_column(text), table.is_untyped, True) for text in pair]

    def read_table(table: Table) -> None:
        (assigner := RoleAssigner(table, options, "user item")).assign_user_and_item()
        roles, unique_names = assigner.roles, {name for name, n in Counter(table.header).items() if name and n == 1}
        labels = {c.index: c.name if c.name in unique_names else f"{role}_id" for role, c in roles.items()}
        if not id_columns:
            statistics.columns = describe_roles(roles)
            id_columns.update({labels[index]: [] for index in sorted(labels)})
        if id_columns.keys() != set(labels.values()):
            raise InputError(f"{table.name} has other id columns than the files before it. Pass it by itself.")
        for validator, pair in table.map_batches(roles.values(), partial(convert_batch, table, roles)):
            ids.extend(pair)
            for index, label in labels.items():
                id_columns[label].append(validator.filter_column(validator.batch.columns[index]))
            validator.update_statistics(statistics, len(pair[0]))

    SourceReader(options, statistics.notes, read_table).read(source)
    columns = pa.table({label: _concatenate(arrays) for label, arrays in id_columns.items()})
    return Targets(pa.concat_arrays(ids[0::2]), pa.concat_arrays(ids[1::2]), columns, statistics)


def _concatenate(arrays: list[pa.Array]) -> pa.ChunkedArray:
    if len({array.type for array in arrays}) == 1:
        return pa.chunked_array(arrays)
    return pa.chunked_array(list(map(convert_to_text, arrays)), pa.string())
