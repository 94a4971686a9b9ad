"""Storing a build's bought-together lists."""

import numpy as np

from recdb.common.event_rows import EventRows
from recdb.common.executor import Executor
from recdb.common.timestamps import get_current_timestamp
from recdb.compute.bought_together import rank_companions
from recdb.compute.event_log import EventLog
from recdb.compute.kernels.csr import CsrMatrix
from recdb.compute.orders import Orders, find_timestamp_orders, group_orders
from recdb.compute.scoring.liking import Liking
from recdb.serving.dataset import Dataset
from recdb.storage.backend import Backend
from recdb.storage.schema import bought_together_lists
from recdb.storage.tables import builds, events
from recdb.storage.tables.lists import encode_lists


def store_bought_together(
    backend: Backend, build_id: int, data: Dataset, liking: Liking, groups: np.ndarray, executor: Executor
) -> None:
    """Compute and insert the lists of an unpublished build. `groups` is that of RankingRules."""
    orders, keys = read_orders(backend, data, liking), data.items.keys
    for items, scores, counts in rank_companions(orders, np.argsort(keys), groups, executor, get_current_timestamp()):
        fields = {"item_keys": keys[scores.indices], "scores": scores.data, "order_counts": counts}
        encoded = encode_lists(backend, bought_together_lists, build_id, keys[items], scores.indptr, fields)
        with builds.open_build_transaction(backend, build_id) as session:
            encoded.insert(session)


def read_orders(backend: Backend, data: Dataset, liking: Liking) -> Orders:
    """Return the orders of `data`. Order ids would not fit in memory, so they are read again and grouped by batch."""
    with backend.open_snapshot() as session:
        has_order_ids = events.has_order_ids(session)
    if not has_order_ids:
        return find_timestamp_orders(data.log, liking)
    types = data.log.event_types

    def group_batch(rows: EventRows) -> Orders:
        rows = rows._replace(users=data.users.get_indices(rows.users), items=data.items.get_indices(rows.items))
        rows = rows.select((rows.users >= 0) & (rows.items >= 0) & (rows.types < len(types.names)))
        matrix = CsrMatrix(np.array([0, rows.row_count]), rows.items, rows.ratings.astype(np.float32), len(data.items))
        return group_orders(EventLog(matrix, rows.times, rows.types, types), rows.users, rows.orders, liking)

    return Orders.merge(events.map_events(backend, group_batch, with_types=True, with_orders=True), len(data.items))
