"""Hyperparameter search on a validation set, which is split from the training set of a holdout."""

import math
import numbers
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from recdb.common.timestamps import MICROSECONDS_PER_DAY, NO_TIME
from recdb.compute.blend.validation_set import ValidationSet
from recdb.compute.search import NeighbourSearch
from recdb.compute.similarity.methods import get_method
from recdb.compute.training import complete_model, create_base_model, start_fit
from recdb.compute.validation.holdout import Holdout
from recdb.compute.validation.metrics import compute_paired_gain
from recdb.errors import InputError
from recdb.evaluation.context import open_context
from recdb.evaluation.evaluator import Evaluator
from recdb.evaluation.notes import log_holdout, logger
from recdb.results import Progress, Tuning
from recdb.settings import METHOD_BY_OPTION, Settings
from recdb.storage.backend import Backend

_NEIGHBOUR_COUNTS = (20, 50, 100, 200, 300)
_TRENDS = (0.5, 1.5, 1.0)
_MAX_PAIRS = 15_000_000  # More neighbours in total would take over 1.5 GB.
_HALF_LIFE_DIVISORS = (4, 16, 1, 2, 8, 32, 64)  # of the data's time span, coarse to fine
_CONFIDENCE = 0.5  # The interval of a candidate's gain must be above 0, or the search would overfit to noise.
_RESERVED_TRIALS = 4  # time reserved for the next trial and the final evaluation, which fits twice on more data


def tune_settings(backend: Backend, progress: Progress, budget: float, options: dict[str, Any]) -> Tuning:
    """Search for better settings for about `budget` seconds, excluding reading, and score the best on the test set.

    `options` and the errors are those of `open_context`. Also raises InputError if `budget` is not positive and
    finite, or if the test set or the validation set has no user.
    """
    if not isinstance(budget, numbers.Real) or not 0 < budget < math.inf:
        raise InputError(f"`budget` must be a number of seconds above 0, got {budget!r:.60}.")
    with open_context(backend, progress, options) as context:
        dataset = context.read_dataset()
        start, holdout = time.perf_counter(), context.create_test_holdout(dataset)
        del dataset
        tuner = CoordinateDescent(context.create_validation_holdout(holdout), context.settings)
        log_holdout(holdout)
        for trial_count in tuner.run_trials(deadline=start + budget):
            progress(f"Tried {trial_count} settings", min((time.perf_counter() - start) / budget, 1))
        if tuner.has_skipped_trials:
            logger.info("Some settings were not tried in time. A larger `budget` may find better ones.")
        best, trial_count = tuner.best, len(tuner.ndcg_by_settings)
        del tuner  # Frees its neighbour searches before the final fits.

        progress("Evaluating the best settings", None)
        evaluator = Evaluator(holdout)
        current = evaluator.score_method(context.settings)
        tuned = current if best == context.settings else evaluator.score_method(best)
        popular, *recent = evaluator.score_baselines()
    ndcgs = tuned.ndcg, current.ndcg, popular.ndcg, recent[0].ndcg if recent else None
    gain, seconds = (tuned.gain, tuned.gain_low, tuned.gain_high), round(time.perf_counter() - start, 1)
    return Tuning(best.to_options(), *ndcgs, *gain, tuned.users, tuned.split, trial_count, seconds)


class CoordinateDescent:
    """Tries the values of one option at a time on `holdout`, from `initial`, until a whole pass improves nothing."""

    def __init__(self, holdout: Holdout, initial: Settings) -> None:
        self.best, self.has_skipped_trials = initial, False
        self.ndcg_by_settings: dict[Settings, np.ndarray] = {}  # per user; the keys are resolved
        self._holdout, self._training = holdout, holdout.split.training
        self._likings = self._training.interactions.filter_active_users(initial.min_user_ratings).compute_likings(
            holdout.liking
        )
        self._grid = _create_grid(holdout, self._resolve_settings(initial))
        self._searches: dict[Settings, tuple[NeighbourSearch, ValidationSet | None]] = {}
        self._search_seconds = self._best_seconds = 0.0

    def run_trials(self, deadline: float) -> Iterator[int]:
        """Yield the trial count after each trial, skipping those too slow for `deadline` (a perf_counter time)."""
        self._run_trial(self.best)
        previous_count = 0
        while previous_count < len(self.ndcg_by_settings):
            previous_count = len(self.ndcg_by_settings)
            for candidate in self._generate_candidates():
                if time.perf_counter() + _RESERVED_TRIALS * self._estimate_seconds(candidate) > deadline:
                    self.has_skipped_trials = True
                    continue
                self._run_trial(candidate)
                yield len(self.ndcg_by_settings)

    def _generate_candidates(self) -> Iterator[Settings]:
        """Yield untried settings, each differing in one option from the best at that time."""
        for name, values in self._grid.items():
            for candidate in (self.best.apply_options(**{name: value}) for value in values):
                if self._resolve_settings(candidate) not in self.ndcg_by_settings:
                    yield candidate

    def _estimate_seconds(self, candidate: Settings) -> float:
        k, best_k = (self._resolve_settings(settings).neighbours or 1 for settings in (candidate, self.best))
        return self._search_seconds + self._best_seconds * max(k / best_k, 1) ** 2

    def _run_trial(self, candidate: Settings) -> None:
        resolved = self._resolve_settings(candidate)
        (search, validation), start = self._get_search(resolved), time.perf_counter()
        data, executor = self._training, self._holdout.executor
        model = complete_model(
            create_base_model(data, search.derive_variant(resolved), executor), data, validation, executor
        )
        ndcg = self._holdout.rank_with_model(model).metrics.ndcg
        self.ndcg_by_settings[resolved] = ndcg
        best_ndcg = self.ndcg_by_settings[self._resolve_settings(self.best)]
        _, gain_low, _ = compute_paired_gain(ndcg, best_ndcg, _CONFIDENCE)
        if candidate == self.best or (gain_low is not None and gain_low > 0):
            self.best, self._best_seconds = candidate, time.perf_counter() - start

    def _get_search(self, settings: Settings) -> tuple[NeighbourSearch, ValidationSet | None]:
        """One search serves any `neighbours`, `regularisation` and `trend`. The latest and the best are cached."""
        if (key := self._get_search_key(settings)) not in self._searches:
            best_key, start = self._get_search_key(self.best), time.perf_counter()
            self._searches = {other: search for other, search in self._searches.items() if other == best_key}
            self._searches[key] = start_fit(self._training, key, self._holdout.executor, self._holdout.now)
            self._search_seconds = time.perf_counter() - start
        return self._searches[key]

    def _get_search_key(self, settings: Settings) -> Settings:
        return replace(
            self._resolve_settings(settings),
            neighbours=max(self._grid["neighbours"]),
            regularisation=None,
            trend=Settings.trend,
        )

    def _resolve_settings(self, settings: Settings) -> Settings:
        return get_method(settings.method).resolve_settings(settings, self._likings)


def _create_grid(holdout: Holdout, initial: Settings) -> dict[str, tuple[Any, ...]]:
    """Return the values to try for each option, starting with the option that usually matters most."""
    training, initial_k = holdout.split.training.interactions, initial.neighbours or 1
    # A random split's test set is as old as its training set, so it cannot select a half-life.
    half_lives = _list_half_lives(training.times) if holdout.split.kind == "time" and training.times is not None else ()
    max_k = min(4 * initial_k, _MAX_PAIRS // training.matrix.column_count)
    name, values = get_method(initial.method).tuning_grid
    neighbour_counts = initial_k, *(k for k in _NEIGHBOUR_COUNTS if k <= max_k)
    if initial.method != METHOD_BY_OPTION["trend"]:
        return {"half_life": half_lives, name: values, "neighbours": neighbour_counts}
    # Ridge fits its own decay, so a fixed half-life seldom helps.
    return {
        name: values,
        "trend": _TRENDS if half_lives else (),
        "neighbours": neighbour_counts,
        "half_life": half_lives,
    }


def _list_half_lives(times: np.ndarray) -> tuple[float, ...]:
    first, last = np.quantile(times[times != NO_TIME], [0.01, 1])  # An outlier must not extend the span.
    days = (last - first) / MICROSECONDS_PER_DAY
    return (*(float(f"{days / divisor:.2g}") for divisor in _HALF_LIFE_DIVISORS), 0.0)
