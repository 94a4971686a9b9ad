"""The inputs of `evaluate`, `tune` and `report`: the stored data, the settings to evaluate, and their holdouts."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from recdb.common.executor import ThreadExecutor, limit_threads
from recdb.compute.model import TrainingData
from recdb.compute.validation.holdout import Holdout
from recdb.compute.validation.splits import InsufficientDataError, is_mostly_dated, split_by_time, split_randomly
from recdb.errors import InputError
from recdb.evaluation.notes import logger
from recdb.evaluation.options import EvaluationOptions
from recdb.options import parse_options
from recdb.results import Progress
from recdb.serving.dataset import Dataset, read_dataset, read_training_data
from recdb.settings import Settings
from recdb.storage.backend import Backend
from recdb.storage.tables import builds, catalogue, events


@contextmanager
def open_context(backend: Backend, progress: Progress, options: dict[str, Any]) -> Iterator[EvaluationContext]:
    """Yield a context, within the thread limit.

    `options` holds EvaluationOptions, `threads` and build options. Raises InputError if one is invalid, or if the
    database has no ratings.
    """
    overrides = dict(options)
    names = [option.name for option in fields(EvaluationOptions) if option.name in options]
    parsed = parse_options(EvaluationOptions, {name: overrides.pop(name) for name in names})
    with limit_threads(overrides.pop("threads", None)):
        with backend.open_snapshot() as session:
            build, unavailable_keys = builds.find_build(session), catalogue.read_unavailable_keys(session)
            if not events.has_events(session):
                raise InputError("There are no ratings to evaluate. Load some with `recdb ingest FILE`.")
        settings = (build.requested_settings if build else Settings()).apply_options(**overrides)
        yield EvaluationContext(backend, progress, parsed, settings, overrides, unavailable_keys)


@dataclass(frozen=True)
class EvaluationContext:
    """The state of one evaluation. Create it with `open_context`."""

    backend: Backend
    progress: Progress
    options: EvaluationOptions
    settings: Settings  # those of the current build, with `overrides` applied
    overrides: dict[str, Any]
    unavailable_keys: np.ndarray

    def read_dataset(self) -> Dataset:
        """Return all events. A holdout copies them, so the caller can then free these."""
        self.progress("Reading ratings", None)
        return read_dataset(self.backend)

    def compute_availability(self, dataset: Dataset) -> np.ndarray:
        """Return whether each item of `dataset` is available."""
        return ~np.isin(dataset.items.keys, self.unavailable_keys)

    def create_test_holdout(self, dataset: Dataset) -> Holdout:
        """Split `dataset`, by default by time if that leaves a test user, else randomly.

        Raises InsufficientDataError if there is no test user.
        """
        data, is_available, seed = (
            read_training_data(self.backend, dataset),
            self.compute_availability(dataset),
            self.options.seed,
        )
        kind = "time" if self.options.task == "next" else self.options.split
        if kind is None and is_mostly_dated(data.log.times):
            try:
                return self._create_holdout(data, is_available, "time", seed)
            except InsufficientDataError:
                logger.info("A time split has no test users, so the split is random.")
        return self._create_holdout(data, is_available, kind or "random", seed)

    def create_validation_holdout(self, test_holdout: Holdout) -> Holdout:
        """Split the training set of `test_holdout` again, with the same split kind and `seed + 1`."""
        training, kind = test_holdout.split.training, test_holdout.split.kind
        try:
            return self._create_holdout(training, test_holdout.is_eligible, kind, self.options.seed + 1)
        except InsufficientDataError:
            raise InsufficientDataError(
                "Cannot tune: 0 users have both a training history and a like in the validation set. "
                + ("Ingest more ratings, or use `split='random'`." if kind == "time" else "Ingest more ratings.")
            ) from None

    def _create_holdout(self, data: TrainingData, is_available: np.ndarray, kind: str, seed: int) -> Holdout:
        split = split_by_time(data) if kind == "time" else split_randomly(data, seed)
        return Holdout(
            data.log, split, self.options.task, is_available, self.settings, self.options.n, seed, ThreadExecutor()
        )
