"""The scores of methods and of the popularity baselines on a holdout."""

import time
from collections.abc import Iterable
from typing import Any

from recdb.compute.similarity.methods import get_method
from recdb.compute.training import fit_model
from recdb.compute.validation.holdout import Holdout, RankingResult
from recdb.compute.validation.metrics import compute_coverage, compute_fallback_share, compute_paired_gain
from recdb.errors import InputError
from recdb.evaluation.context import EvaluationContext, open_context
from recdb.evaluation.notes import log_holdout, logger
from recdb.results import POPULAR, RECENT_POPULAR, Progress, Score
from recdb.settings import METHOD_BY_OPTION, METHODS, Settings
from recdb.storage.backend import Backend

_SHARED_OPTIONS = ("like_from", "half_life", "include_seen")  # These describe the data and its use, not a method.


def evaluate_methods(
    backend: Backend, progress: Progress, method: str | Iterable[str] | None, options: dict[str, Any]
) -> list[Score]:
    """Return a Score for each method, followed by those of the baselines.

    `method` is a name, several names, "all", or None for the current settings. `options` and the errors are those of
    `open_context`. Also raises InputError if there is no test user.
    """
    with open_context(backend, progress, {k: v for k, v in options.items() if k not in METHOD_BY_OPTION}) as context:
        holdout = context.create_test_holdout(context.read_dataset())
        names = _parse_method_names(method or context.settings.method, holdout)
        settings_by_method = {name: _create_settings(name, context) for name in names}
        for option in options.keys() & METHOD_BY_OPTION.keys():
            # A method's own option applies only to that method. If it is absent, the first method rejects the option.
            name = METHOD_BY_OPTION[option] if METHOD_BY_OPTION[option] in names else names[0]
            settings_by_method[name] = settings_by_method[name].apply_options(**{option: options[option]})
        log_holdout(holdout)
        evaluator, scores = Evaluator(holdout), []
        for index, (name, settings) in enumerate(settings_by_method.items()):
            progress(f"Evaluating {name}", index / len(names))
            scores.append(evaluator.score_method(settings))
        return scores + evaluator.score_baselines()


class Evaluator:
    """Computes Scores on one holdout, each with its gain over `popular` and its lead over the best baseline."""

    def __init__(self, holdout: Holdout) -> None:
        self._holdout, self._baselines = holdout, {POPULAR: holdout.rank_by_popularity()}
        if windows := holdout.list_recent_windows():  # Choosing the window on the test set makes this baseline strong.
            self._baselines[RECENT_POPULAR] = max(map(holdout.rank_by_popularity, windows), key=_compute_mean_ndcg)
        self._best_baseline = max(self._baselines, key=lambda name: _compute_mean_ndcg(self._baselines[name]))

    def score_method(self, settings: Settings) -> Score:
        """Fit a model with `settings` to the training set, and score it. Raises InputError as `fit_model` does."""
        holdout, start = self._holdout, time.perf_counter()
        model = fit_model(holdout.split.training, settings, holdout.executor, holdout.now)
        seconds, errors = time.perf_counter() - start, holdout.compute_model_errors(model)
        return self._create_score(settings.method, holdout.rank_with_model(model), errors, seconds)

    def score_baselines(self) -> list[Score]:
        """Return the Score of `popular` and, on a time split, that of `recent-popular`."""
        errors = self._holdout.compute_item_mean_errors()
        return [self._create_score(name, result, errors, 0.0) for name, result in self._baselines.items()]

    def _create_score(self, name: str, result: RankingResult, errors: tuple[Any, Any], seconds: float) -> Score:
        gain, gain_low, gain_high = compute_paired_gain(result.metrics.ndcg, self._baselines[POPULAR].metrics.ndcg)
        lead = compute_paired_gain(result.metrics.ndcg, self._baselines[self._best_baseline].metrics.ndcg)
        return Score(
            method=name,
            **{metric: float(values.mean()) for metric, values in result.metrics._asdict().items()},
            coverage=compute_coverage(result.lists, int(self._holdout.is_eligible.sum())),
            fallback_share=compute_fallback_share(result.lists),
            rmse=errors[0],
            mae=errors[1],
            gain=gain,
            gain_low=gain_low,
            gain_high=gain_high,
            build_seconds=round(seconds, 3),
            users=len(self._holdout.users),
            n=self._holdout.n,
            split=self._holdout.split.kind,
            task=self._holdout.task,
            best_baseline=self._best_baseline,
            lead=lead[0],
            lead_low=lead[1],
            lead_high=lead[2],
        )


def _compute_mean_ndcg(result: RankingResult) -> float:
    return float(result.metrics.ndcg.mean())


def _parse_method_names(method: str | Iterable[str], holdout: Holdout) -> list[str]:
    if not isinstance(method, Iterable):
        raise InputError(f"`method` must be a name, a list of names or 'all', got {method!r:.60}.")
    if "all" not in (names := [method] if isinstance(method, str) else [str(name) for name in method]):
        return list(dict.fromkeys(names))
    has_ratings = len(holdout.split.training.interactions.select_ratings().data) > 0
    if skipped := [name for name in METHODS if get_method(name).needs_ratings and not has_ratings]:
        logger.info("Skipped %s, which need ratings.", " and ".join(skipped))
    return [name for name in METHODS if name not in skipped]


def _create_settings(method: str, context: EvaluationContext) -> Settings:
    if method == context.settings.method:
        return context.settings
    shared = {name: getattr(context.settings, name) for name in _SHARED_OPTIONS}
    return Settings(get_method(method).name, **shared).apply_options(**context.overrides)
