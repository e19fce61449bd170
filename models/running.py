"""The running target: a job's risk and remaining time at any moment of its run.

It starts from the failure model's risk, and learns how the job's survival so far should change that.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from jobrisk.features.arrays import Bools, Floats, Ints, uniform
from jobrisk.features.labels import KINDS
from jobrisk.features.registry import RUNNING, FeatureFrame, FeatureSet
from jobrisk.features.vocabulary import DAY
from jobrisk.models import sampling
from jobrisk.models.estimators import Boosted, Network
from jobrisk.models.failure import KIND_COLUMNS, Kinds, by_kind
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample, TrainingWindow
from jobrisk.models.schedule import enough_to_fit
from jobrisk.models.target import Model, Predictions
from jobrisk.models.training_set import Columns, TrainingSet

LOOKS, MOST_LOOKS_AT_A_JOB = 12_000, 8
HALF_LIFE_SHARE = 0.25
HALF_WAY_S = 60
"""After this long, the risk has moved half way from the risk at start to the running model's own."""
BOOSTED_SHARE = 0.7
PRIOR_SURVIVORS, MOST_SURVIVORS = 2, 8
LEAST_NOTICE_S, LEAST_NOTICE_SHARE = 900, 0.1
_SUREST = 0.998
_FIRST_GUESS = np.array([0.4, 0.3, 0.6])
"""What the log odds by survivors, those at start and those by the time left each count."""
_GOLDEN_SECTION = 0.618034
_SHORTEST_SCALE_S, _MOST_SCALES = 600, 20
_TIMEOUT = KINDS.index("timeout")


def in_time_for_an_alert(elapsed: Floats, limit: Floats) -> Bools:
    """An alert that leaves no time to act is only a nuisance."""
    return np.asarray(~(limit - elapsed < np.minimum(LEAST_NOTICE_S, LEAST_NOTICE_SHARE * limit)))


@dataclass(frozen=True)
class RunningModel:
    failure: Model
    so_far: Fitted | SurvivorRates
    features: FeatureSet = RUNNING

    def predict(self, frame: FeatureFrame) -> Predictions:
        before, elapsed = _at_start(self.failure, frame), frame.as_of - frame.jobs.start
        risks, remaining = self.so_far.predict(frame, before)
        risks = before + (risks - before) * (elapsed / (elapsed + HALF_WAY_S))[:, None]
        left = frame.jobs.size("time_limit_s") - elapsed
        remaining = np.where(left > 0, np.clip(remaining, risks[:, _TIMEOUT] * left, left), remaining)
        remaining = np.maximum(remaining, 1).round()
        return by_kind(frame, risks) | {
            "remaining_s": remaining,
            "elapsed_s": elapsed,
            "runtime_s": elapsed + remaining,
        }


def _at_start(failure: Model, frame: FeatureFrame) -> Floats:
    """Each kind's risk if the job were only starting now."""
    predicted = failure.predict(frame)
    return np.column_stack([predicted[name] for name in KIND_COLUMNS])


def _scale(frame: FeatureFrame) -> Floats:
    """The remaining time is learnt as a multiple of this."""
    elapsed = frame.as_of - frame.jobs.start
    left = frame.jobs.size("time_limit_s") - elapsed
    return np.where(left > 0, np.maximum(left, _SHORTEST_SCALE_S / 10), elapsed + _SHORTEST_SCALE_S)


def _with_survivors(frame: FeatureFrame, at_start: Floats) -> Floats:
    """Each kind's rate among the application's newest survivors, drawn towards its risk at start."""
    failed, timed_out, lately, count = (
        np.nan_to_num(frame.column(f"application.{name}")).astype(np.float64)[:, None]
        for name in ("survivor_fail_rate", "survivor_timeout_rate", "survivor_fail_rate_faded", "survivors")
    )
    count, is_timeout = np.minimum(np.expm1(count).round(), MOST_SURVIVORS), np.array(KINDS) == "timeout"
    others, by_time = (at_start + 1e-6 * (np.array(KINDS) == "error")) * ~is_timeout, timed_out / np.fmax(failed, 1e-9)
    seen = lately * (by_time * is_timeout + (1 - by_time) * others / others.sum(axis=1, keepdims=True))
    return np.asarray((count * seen + PRIOR_SURVIVORS * at_start) / (count + PRIOR_SURVIVORS)).round(7)


class SurvivorRates:
    """For a history that is too thin to fit a model."""

    def predict(self, frame: FeatureFrame, at_start: Floats) -> tuple[Floats, Floats]:
        further = np.expm1(frame.column("similar.survivor_recent_further")) * (1 + frame.as_of - frame.jobs.start)
        return _with_survivors(frame, at_start), np.where(np.isnan(further), _scale(frame) / 2, further)


class Fitted:
    """LightGBM corrects a first guess at the risk, and is blended with a network that is given the same guess."""

    def __init__(self, looks: FeatureFrame, weights: Floats, at_start: Floats, runner: Runner) -> None:
        self._columns, labels = Columns.usable_in(looks), looks.jobs.label
        matrix, guess = self._inputs(looks, at_start)
        data, failed = TrainingSet(matrix, labels, weights), labels == 1
        self._intercept = float(logit(np.average(labels, weights=weights)) - np.average(guess, weights=weights))
        remaining = np.minimum((looks.jobs.end - looks.as_of) / _scale(looks), _MOST_SCALES)
        # The looks at one job are one case, so the penalty grows with their number.
        penalty = 50 * len(looks) / len(np.unique(looks.jobs.identity))
        shape = {"feature_fraction": 0.12, "max_bin": 31, "min_data_in_leaf": 40, "lambda_l2": penalty}
        fits: list[Callable[[], Any]] = [
            lambda: Boosted(data, 100, guess + self._intercept, objective="binary", learning_rate=0.08, **shape),
            lambda: Network(data),
            lambda: Kinds(
                TrainingSet(matrix[failed], looks.jobs.kind[failed] * 1.0, weights[failed]), _lean(matrix[failed])
            ),
            lambda: Boosted(
                TrainingSet(matrix[::2], remaining[::2] + 1e-3, weights[::2]),
                40,
                objective="poisson",
                learning_rate=0.3,
                **shape,
            ),
        ]
        self._booster, self._network, self._kinds, self._remaining = runner.each(lambda fit: fit(), fits)

    def _inputs(self, frame: FeatureFrame, at_start: Floats) -> tuple[Floats, Floats]:
        """The odds of success fall with the time that is left for it, unless the limit is plainly not enforced."""
        used = np.nan_to_num(frame.column("limit_used"))
        risks = np.clip([_with_survivors(frame, at_start).sum(axis=1), at_start.sum(axis=1)], 1 - _SUREST, _SUREST)
        left = np.where(used > 1, 1, np.maximum(1 - used, 0.1))
        odds = np.column_stack([*logit(risks), -np.log(left)]).astype(np.float32)
        return np.column_stack([self._columns.of(frame), odds]), (odds * _FIRST_GUESS).sum(axis=1)

    def predict(self, frame: FeatureFrame, at_start: Floats) -> tuple[Floats, Floats]:
        matrix, guess = self._inputs(frame, at_start)
        boosted = expit(guess + self._intercept + self._booster.predict(matrix, raw=True))
        risk = BOOSTED_SHARE * boosted + (1 - BOOSTED_SHARE) * self._network.predict(matrix)
        return risk[:, None] * self._kinds.shares(matrix, _lean(matrix)), self._remaining.predict(matrix) * _scale(
            frame
        )


def _lean(inputs: Floats) -> Floats:
    """Like success, every other kind of failure has less and less time in which to come before the timeout."""
    return np.asarray(inputs[:, -1:] * (np.arange(len(KINDS)) == _TIMEOUT))


@dataclass(frozen=True)
class Running:
    """Learns from looks at the window's jobs, at random moments of their runs."""

    features: FeatureSet = RUNNING
    builds_on: str = "failure"

    def examples(self, window: TrainingWindow) -> tuple[Ints, Ints]:
        looks, as_of = _looks(window)
        return looks.rows, as_of

    def fit(
        self, window: TrainingWindow, examples: FeatureFrame, runner: Runner, earlier: Mapping[str, Model]
    ) -> tuple[RunningModel, dict[str, Any]]:
        failure = earlier[self.builds_on]
        if not len(examples):
            return RunningModel(failure, SurvivorRates()), {}
        fitted = Fitted(examples, _looks(window)[0].weights, _at_start(failure, examples), runner)
        return RunningModel(failure, fitted), {}


def _looks(window: TrainingWindow) -> tuple[Sample, Ints]:
    """Looks grow rarer as a job goes on, by the square root of its time so far.

    How often a moment is looked at must not depend on how much longer the job ran, or it would give that away. So
    each job weighs the square root of its runtime, and that weight is spread over its run in the same way.
    """
    jobs = window.timeline.jobs
    pool = window.pool[(jobs.end - jobs.start)[window.pool.rows] > 0]
    runtime, cpus = (jobs.end - jobs.start)[pool.rows], np.fmax(jobs.size("cpus")[pool.rows], 1)
    age = (window.start - jobs.end[pool.rows]) / (HALF_LIFE_SHARE * window.settings.training_days[0] * DAY)
    weights = pool.weights * 0.5**age * np.sqrt(cpus * runtime)
    expected = sampling.chances(weights, LOOKS, MOST_LOOKS_AT_A_JOB)
    counts = (expected + uniform(jobs.identity[pool.rows], salt=5)).astype(np.int64)
    if not enough_to_fit(int(np.sum(counts > 0)), int(window.timeline.failed[pool.rows[counts > 0]].sum())):
        return pool[:0], pool.rows[:0]
    of = np.arange(len(pool)).repeat(counts)
    nth, rows = np.arange(len(of)) - (counts.cumsum() - counts)[of], pool.rows[of]
    # A job's nth look is the same in every window, so that windows can share its features.
    share = (uniform(jobs.identity[rows], salt=6) + nth * _GOLDEN_SECTION) % 1
    weights = (weights / np.where(expected < 1, expected, np.maximum(counts, 1)))[of]
    return Sample(rows, weights / weights.mean()), jobs.start[rows] + np.ceil(runtime[of] * share**2).astype(np.int64)
