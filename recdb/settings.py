"""The options of a build that affect its result. Each is declared here once, for Python and for the commands."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self, get_args

from recdb.errors import InputError
from recdb.options import declare_option, parse_options

MethodName = Literal["ridge", "cosine", "adjusted-cosine", "pearson", "svd"]
METHODS: tuple[MethodName, ...] = get_args(MethodName)
MAX_LIST_LENGTH = 100_000
MAX_RIDGE_NEIGHBOURS = 1000  # Each item solves a linear system of this size.
METHOD_BY_OPTION = {"unrated_as_zero": "pearson", "factors": "svd", "regularisation": "ridge", "trend": "ridge"}

_LENGTH: dict[str, Any] = {"strict": True, "ge": 1, "le": MAX_LIST_LENGTH}
_COUNT: dict[str, Any] = {"strict": True, "le": 10**9}
_NUMBER: dict[str, Any] = {"strict": True, "allow_inf_nan": False}


@dataclass(frozen=True)
class Settings:
    """Build options. Each full build derives those that are None from the data."""

    method: MethodName = declare_option("ridge", "How weights are computed. Naming one resets the other options.")
    neighbours: int | None = declare_option(None, "Neighbours kept for each item.", "N", **_LENGTH)
    top: int = declare_option(20, "Recommendations stored for each user.", "N", **_LENGTH)
    min_user_ratings: int = declare_option(0, "Exclude users with fewer ratings from training.", "N", ge=0, **_COUNT)
    min_similarity: float = declare_option(0.0, "Keep neighbours above this similarity.", "X", le=1, **_NUMBER)
    min_support: int | None = declare_option(None, "Keep neighbours with N users in common.", "N", ge=0, **_COUNT)
    shrinkage: float | None = declare_option(None, "Scale similarity by support / (support + X).", "X", ge=0, **_NUMBER)
    unrated_as_zero: bool = declare_option(False, "pearson: correlate whole, zero-filled vectors.")
    factors: int | None = declare_option(None, "svd: singular values kept.", "N", ge=1, **_COUNT)
    regularisation: float | None = declare_option(None, "ridge: a multiple of the penalty.", "X", ge=0.001, **_NUMBER)
    like_from: float | None = declare_option(None, "The lowest rating that is a like.", "X", **_NUMBER)
    half_life: float = declare_option(0.0, "Decay old events at this rate, not a fitted one.", "DAYS", ge=0, **_NUMBER)
    trend: float = declare_option(
        1.0, "ridge: scale the prior and the boost of rising items; 0 disables both.", "X", ge=0, le=10, **_NUMBER
    )
    include_seen: bool = declare_option(False, "Keep the items that a user already has in their list.")

    def __post_init__(self) -> None:
        for name, method in METHOD_BY_OPTION.items():
            if getattr(self, name) != getattr(Settings, name) and self.method != method:
                raise InputError(f"`{name}` is for {method}, not {self.method}. Add `method={method!r}` or omit it.")
        if self.method == "ridge" and (self.neighbours or 0) > MAX_RIDGE_NEIGHBOURS:
            raise InputError(f"`neighbours` must be at most {MAX_RIDGE_NEIGHBOURS} for ridge, got {self.neighbours}.")

    def to_options(self) -> dict[str, Any]:
        """Return the method and every option that differs from its default, as keywords for `build`."""
        defaults = {option.name: option.default for option in fields(self)}
        return {name: value for name, value in asdict(self).items() if name == "method" or value != defaults[name]}

    def apply_options(self, **options: Any) -> Self:
        """Return these settings overridden by `options`, or raise InputError.

        Naming a method resets the other options to their defaults. None leaves an option unchanged.
        """
        current = asdict(self if options.get("method") is None else type(self)())
        overrides = {name: value for name, value in options.items() if value is not None or name not in current}
        return parse_options(type(self), current | overrides)
