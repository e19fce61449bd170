"""The memory target: a bound on a job's peak. It works in log(1 + megabytes)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.labels import KINDS
from jobrisk.features.registry import HISTORY, MEMORY, FeatureFrame, FeatureSet
from jobrisk.models import sampling
from jobrisk.models.estimators import Boosted
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample, TrainingWindow
from jobrisk.models.target import Model, Predictions
from jobrisk.models.training_set import Columns, TrainingSet

BOUND_LEVEL = 0.95
NEED_AFTER_A_KILL = 2.0
"""A job that was killed for memory needed more than it had. A quantile minds only that it was more."""
THIN_HISTORY_MARGIN = 2.0
FEWEST_PEAKS, MOST_IN_FIT = 200, 12_000
FIRST_GUESSES = ("similar.recent_90_peak", "application.largest_20_peak", "user.largest_100_peak")
_IS_A_SIZE = np.array([name.endswith("_peak") or name == "mem_mb" for name in MEMORY.columns])


@dataclass(frozen=True)
class NoPeaks:
    """For a history without any. It asks for no features that are not computed anyway."""

    features: FeatureSet = HISTORY

    def predict(self, frame: FeatureFrame) -> Predictions:
        return {"mem_bound_mb": np.full(len(frame), np.nan)}


@dataclass(frozen=True)
class MemoryModel:
    """The mean of quantile regressions, each on how far the peak lies from another first guess."""

    usual: float
    """The first guess for a user without peaks who asks for no memory."""
    columns: Columns | None = None
    """None while there are too few peaks to fit, when the bound is a margin on the user's largest."""
    boosters: tuple[Boosted, ...] = ()
    features: FeatureSet = MEMORY

    def first_guess(self, frame: FeatureFrame, name: str) -> Floats:
        guess = np.nan_to_num(frame.column("mem_mb").astype(np.float64), nan=self.usual)
        for known in map(frame.column, (FIRST_GUESSES[0], name)):
            guess = np.where(np.isnan(known), guess, known)
        return guess

    def predict(self, frame: FeatureFrame) -> Predictions:
        guesses = [self.first_guess(frame, name) for name in FIRST_GUESSES]
        if self.columns:
            each = zip(guesses, self.boosters, strict=True)
            bound = np.mean(
                [guess + model.predict(_inputs(self.columns, frame, guess)) for guess, model in each], axis=0
            )
        else:
            bound = np.fmax(frame.column("user.largest_20_peak") + np.log(THIN_HISTORY_MARGIN), guesses[0])
        return {"mem_bound_mb": np.ceil(np.maximum(np.expm1(bound), 1).round(3))}


def _inputs(columns: Columns, frame: FeatureFrame, guess: Floats) -> Floats:
    return np.column_stack([columns.of(frame) - guess[:, None] * _IS_A_SIZE[columns.places], guess])


@dataclass(frozen=True)
class Memory:
    """Learns from the jobs that completed or ran out of memory. Another failure may not have reached its peak."""

    features: FeatureSet = MEMORY
    builds_on: str = ""

    def examples(self, window: TrainingWindow) -> tuple[Ints, Ints]:
        return window.examples(_measured(window).rows)

    def fit(
        self, window: TrainingWindow, examples: FeatureFrame, runner: Runner, earlier: Mapping[str, Model]
    ) -> tuple[Model, dict[str, Any]]:
        if not len(examples):
            return NoPeaks(), {}
        jobs = examples.jobs
        killed = np.fmax(jobs.peak_mem_mb, jobs.size("mem_mb")) * NEED_AFTER_A_KILL
        need = np.log1p(np.where(jobs.label == 1, killed, jobs.peak_mem_mb))
        model = MemoryModel(float(np.quantile(need, BOUND_LEVEL)))
        if len(examples) < FEWEST_PEAKS:
            return model, {}
        columns, weights = Columns.usable_in(examples), _measured(window).weights
        # A fitted quantile covers fewer of the later jobs than of its own, the more so the fewer those were.
        level = BOUND_LEVEL + min(0.5 * len(examples) ** -0.5, 0.02)

        def fitted(name: str) -> Boosted:
            guess, shape = model.first_guess(examples, name), {"min_data_in_leaf": 30, "feature_fraction": 0.4}
            data = TrainingSet(_inputs(columns, examples, guess), need - guess, weights)
            return Boosted(data, 100, objective="quantile", alpha=level, learning_rate=0.15, **shape)

        return MemoryModel(model.usual, columns, tuple(runner.each(fitted, FIRST_GUESSES))), {}


def _measured(window: TrainingWindow) -> Sample:
    timeline, jobs, rows = window.timeline, window.timeline.jobs, window.pool.rows
    telling = (jobs.label[rows] == 0) | (jobs.kind[rows] == KINDS.index("out_of_memory"))
    pool = window.pool[telling & (jobs.peak_mem_mb[rows] > 0)]
    return sampling.thinned(
        timeline, sampling.recency_weighted(timeline, pool, window.settings.training_days[0]), MOST_IN_FIT
    )
