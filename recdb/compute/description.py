"""What a build learned, and why it found nothing, in sentences for its summary and the report."""

from collections.abc import Mapping

import numpy as np

from recdb.common.history_constants import DECAY_NAMES, TYPE_WEIGHT_PREFIX
from recdb.compute.interactions import Interactions
from recdb.compute.model import Model
from recdb.compute.scoring.recency import compute_recency

_EXAMPLE_LENGTH = 10
_SECONDS_BY_UNIT = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


def describe_parameters(parameters: Mapping[str, float]) -> list[str]:
    """Return a sentence for each part of the model that a build fitted. A classic method has none."""
    if "typical_weight" not in parameters:
        return []
    if "validation_queries" not in parameters:
        sentences = ["The events are undated, or too few to learn from their order, so the model ignores time."]
    else:
        shares = (parameters[f"{name}_share"] for name in ("ridge", "transitions", "content"))
        sentences = [
            "Weights come from shared users ({:.0%}), the order of events ({:.0%}) and item text ({:.0%}).".format(
                *shares
            ),
            *_describe_recency(parameters),
        ]
    if "recent_prior_share" in parameters:
        share, span = parameters["recent_prior_share"], _format_duration(parameters["recent_time_scale"])
        sentences.append(f"{share:.0%} of the prior follows popularity in about the last {span}.")
    for role, kind in (("repeat", "repeat conversions"), ("interest", "conversions of viewed items")):
        if f"{role}_age_exponent" in parameters:
            count, age = (2 ** parameters[f"{role}_{name}_exponent"] for name in ("count", "age"))
            sentences.append(f"For {kind}, twice the events give {count:.2f}x the score, and twice the age {age:.2f}x.")
    types = sorted((name, value) for name, value in parameters.items() if name.startswith(TYPE_WEIGHT_PREFIX))
    if types:
        weights = ", ".join(f"{name.removeprefix(TYPE_WEIGHT_PREFIX)} {value:.2f}" for name, value in types[:10])
        sentences.append(f"Fitted weights of event types, where a conversion has 1: {weights}.")
    return sentences


def explain_missing_neighbours(model: Model, interactions: Interactions) -> str:
    """Return the likeliest reason why `model` has no neighbours, with the next step."""
    settings, pairs = model.settings, interactions.filter_active_users(model.settings.min_user_ratings)
    likings = pairs.compute_likings(model.liking)
    if pairs.drop_dismissed().matrix.count_row_entries().max(initial=0) < 2:
        reason = "no user has two items. Check that `user` names a customer, not a row or an event"
    elif settings.method == "ridge" and likings.filter_entries(likings.data > 0).count_row_entries().max() < 2:
        reason = "no user likes two items. Lower `like_from`"
    elif (settings.factors or 0) >= np.count_nonzero(pairs.matrix.count_column_entries()):
        reason = f"`factors={settings.factors}` is not below the number of items, so every cosine is 0. Lower it"
    else:
        thresholds = f"`min_similarity={settings.min_similarity:g}` and `min_support={settings.min_support}`"
        reason = f"no pair passes {thresholds}. Lower them{', or raise `half_life`' if settings.half_life else ''}"
    return f"The build found no neighbours, because {reason}."


def _describe_recency(parameters: Mapping[str, float]) -> list[str]:
    if "constant_decay_weight" not in parameters:
        return []
    is_counted = np.ones(_EXAMPLE_LENGTH, bool)
    recency = compute_recency(np.array([0, _EXAMPLE_LENGTH]), np.arange(_EXAMPLE_LENGTH), is_counted, 0.0, np.inf)
    inputs = np.array([parameters[f"{name}_decay_weight"] for name in DECAY_NAMES]) @ recency.decays
    return [f"Of a user's last {_EXAMPLE_LENGTH} items, the newest counts {inputs[-1] / inputs[0]:.1f}x the oldest."]


def _format_duration(microseconds: float) -> str:
    seconds = microseconds / 1e6
    unit = next((unit for unit, length in _SECONDS_BY_UNIT.items() if seconds >= 2 * length), "seconds")
    return f"{seconds / _SECONDS_BY_UNIT[unit]:,.0f} {unit}"
