"""The options that `evaluate`, `tune` and `report` share. Importing this module does not import NumPy."""

from dataclasses import dataclass
from typing import Literal

from recdb.errors import InputError
from recdb.options import declare_option
from recdb.settings import MAX_LIST_LENGTH


@dataclass(frozen=True)
class EvaluationOptions:
    """How the test set is chosen and scored."""

    n: int = declare_option(10, "The length of the evaluated lists.", "N", strict=True, ge=1, le=MAX_LIST_LENGTH)
    split: Literal["time", "random"] | None = declare_option(
        None, "How the test set is chosen. By default, time if most ratings are dated, else random."
    )
    task: Literal["list", "next"] = declare_option(
        "list", "list: predict all later events, like a stored list. next: predict each next one, like a live list."
    )
    seed: int = declare_option(0, "Seed of the random split and the user sample.", "N", strict=True, ge=0, lt=2**31)

    def __post_init__(self) -> None:
        if self.task == "next" and self.split == "random":
            raise InputError("`task='next'` predicts later events, so it needs `split='time'`.")
