"""The constants that Python and SQL share when they turn a user's events into the inputs of a score."""

from recdb.common.timestamps import MICROSECONDS_PER_DAY

# The *recency rank* of a history item counts the user's distinct later timestamps.
DECAY_NAMES = "constant", "slow", "fast", "timed"
SLOW_DECAY, FAST_DECAY = 0.7, 0.2  # per recency rank
MAX_RECENCY_RANK = 32
MAX_AGE, AGE_OFFSET = 1000.0, 0.1  # in time scales

# The build parameters that apply to histories, each with its value for a build that did not store it.
PARAMETER_DEFAULTS = {
    "time_scale": 30.0 * MICROSECONDS_PER_DAY,
    # Unless some decay has a weight, all items of a history count alike.
    **{f"{name}_decay_weight": 0.0 for name in DECAY_NAMES},
    # A user's own terms are scaled, relative to the prior, by length ** a * (1 + idle_factor * idle age) ** b.
    "length_exponent": 0.0,
    "idle_exponent": 0.0,
    "idle_factor": 0.0,
    # The own-item term of an item that the user has converted (repeat) or only shown interest in.
    **{
        f"{role}_{name}": value
        for role in ("repeat", "interest")
        for name, value in {"weight": 0.0, "count_exponent": 1.0, "age_exponent": -0.3, "length_exponent": 0.0}.items()
    },
    "basket_factor": 0.0,  # for an item that is newer than the build
    "basket_offset": 0.0,
}
TYPE_WEIGHT_PREFIX = "type_weight:"  # followed by the name of an event type, for a parameter with its fitted weight
