"""The weight of each type of interest event, from how often a conversion follows it."""

import numpy as np

from recdb.common.history_constants import TYPE_WEIGHT_PREFIX
from recdb.compute.event_log import CONVERSION, INTEREST, EventLog

_SMOOTHING = 10.0  # conversions, at the rate of all interest events
_MAX_EVENTS = 2_000_000


def fit_type_weights(log: EventLog) -> dict[str, float]:
    """Return a build parameter for each interest type: its conversion rate, relative to that of the best such type."""
    if log.types is None:
        return {}
    log = log.take_rows(np.flatnonzero(log.matrix.count_row_entries())[:: 1 + len(log.times) // _MAX_EVENTS])
    assert log.types is not None
    roles, pairs, never = log.compute_roles(), np.cumsum(~log.find_repeats()), np.iinfo(np.int64).max
    conversion_times = np.full(len(pairs) + 1, never)
    np.minimum.at(conversion_times, pairs[roles == CONVERSION], log.times[roles == CONVERSION])
    is_earlier = (roles == INTEREST) & (log.times < conversion_times[pairs])
    types, is_converted = log.types[is_earlier], conversion_times[pairs[is_earlier]] < never
    if not is_converted.any():
        return {}
    counts = np.bincount(types)
    rates = (np.bincount(types, is_converted) + _SMOOTHING) / (counts + _SMOOTHING / is_converted.mean())
    keys = np.flatnonzero(counts)
    return {TYPE_WEIGHT_PREFIX + log.event_types.names[key]: float(rates[key] / rates[keys].max()) for key in keys}
