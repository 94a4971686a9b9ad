"""The description of a holdout, and the warnings that accompany its results."""

import logging

from recdb.common.timestamps import convert_to_datetime
from recdb.compute.validation.holdout import Holdout
from recdb.results import MIN_RELIABLE_USERS

logger = logging.getLogger("recdb")


def describe_holdout(holdout: Holdout) -> str:
    """Return sentences that give the size of the test set and the number of test users."""
    split, test_count = holdout.split, len(holdout.split.test.matrix.data)
    rule = "chosen at random" if split.cutoff is None else f"those after {convert_to_datetime(split.cutoff):%Y-%m-%d}"
    training_count = len(split.training.interactions.matrix.data)
    text = f"The test set has {test_count:,} of {test_count + training_count:,} ratings, {rule}."
    user_count, total = len(holdout.users), holdout.unsampled_user_count
    sample = f", sampled from {total:,}" if total > user_count else ""
    text += f" Test users, who have both a training history and a like in the test set: {user_count:,}{sample}."
    if holdout.task == "next":
        text += f" They have {len(holdout.list_owners):,} lists, each for the next event after their history so far."
    if (fraction := holdout.excluded_fraction) >= 0.01:
        text += f" {fraction:.0%} of test likes were excluded, because their user or item is new or unavailable."
    return text


def list_warnings(holdout: Holdout) -> list[str]:
    """Return the reasons why results on `holdout` may be unreliable."""
    warnings = []
    if len(holdout.users) < MIN_RELIABLE_USERS:
        advice = "Use `split='random'` to test more" if holdout.split.kind == "time" else "Ingest more ratings"
        warnings.append(f"These results are unreliable: there are under {MIN_RELIABLE_USERS} test users. {advice}.")
    if holdout.include_seen and holdout.split.kind == "random":
        warnings.append("A random split tests no repeat events, so it understates `include_seen`. Use `split='time'`.")
    return warnings


def log_holdout(holdout: Holdout) -> None:
    """Log the description of `holdout` at INFO level, and its warnings at WARNING level."""
    logger.info(describe_holdout(holdout))
    for warning in list_warnings(holdout):
        logger.warning(warning)
