"""The runtime target: how long a job will run, and how long it should be allowed to.

The regressors work in log(1 + seconds).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from jobrisk.features.arrays import MISSING, Floats, Ints
from jobrisk.features.labels import KINDS
from jobrisk.features.registry import HISTORY, FeatureFrame, FeatureSet
from jobrisk.features.schema import SIZES
from jobrisk.features.vocabulary import HOUR
from jobrisk.models import sampling
from jobrisk.models.estimators import Boosted
from jobrisk.models.records import RuntimeCandidate
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample, TrainingWindow
from jobrisk.models.selection import HeldOut
from jobrisk.models.target import Model, Predictions
from jobrisk.models.training_set import Columns, TrainingSet

BOUND_LEVEL = 0.95
NEED_AFTER_TIMEOUT = 2.0
"""A run that timed out needed more than it got. A quantile minds only that it was more."""
RUNTIME_WITHOUT_HISTORY_S = HOUR
THIN_HISTORY_MARGIN = 4.0
FEWEST_RUNS = 100
MOST_IN_FIT = 25_000
RIVALS = ("PREP", "Last-2")
_OVERRUN = 0.02  # Schedulers let a job run a little past its limit.
_IS_A_LENGTH = np.array([name.endswith(("runtime", "time_limit_s", "_ran")) for name in HISTORY.columns])


class Regressor(Protocol):
    def predict(self, frame: FeatureFrame) -> Floats: ...


class LastTwo:
    """The mean of the user's last two runs (Tsafrir, Etsion and Feitelson), or else the limit."""

    def predict(self, frame: FeatureFrame) -> Floats:
        guess = np.fmin(frame.column("user.last_two_runtime"), frame.column("time_limit_s"))
        return np.asarray(np.nan_to_num(guess, nan=np.log1p(RUNTIME_WITHOUT_HISTORY_S)))


class Pooled:
    """LightGBM on all jobs, predicting how far the runtime lies from that of the most similar earlier ones.

    Trees have too few leaves to repeat a runtime to the second, but can leave a good first guess alone. With a
    `level`, it predicts that quantile.
    """

    def __init__(
        self, columns: Columns, frame: FeatureFrame, runtime: Floats, weights: Floats, level: float | None = None
    ) -> None:
        self._columns = columns
        matrix, first_guess = self._inputs(frame)
        data = TrainingSet(matrix, runtime - first_guess, weights)

        def objective(predicted: Floats, _: Any) -> tuple[Floats, Floats]:
            """Reweighted least squares for 1 - min/max, plus a little absolute error so that far jobs count."""
            error = predicted - data.labels
            pull = weights * (np.exp(-np.abs(error)) + 0.2) / (np.abs(error) + 0.2)
            return error * pull, pull

        if level is None:
            self._booster = Boosted(data, 120, objective=objective, learning_rate=0.12, feature_fraction=0.3)
        else:
            leaf = int(np.clip(len(runtime) // 20, 40, 100))
            self._booster = Boosted(
                data, 100, objective="quantile", alpha=level, learning_rate=0.1, num_leaves=15, min_data_in_leaf=leaf
            )

    def _inputs(self, frame: FeatureFrame) -> tuple[Floats, Floats]:
        similar, limit = frame.column("similar.likeliest_runtime"), frame.column("time_limit_s")
        first_guess = np.where(np.isnan(similar), np.where(np.isnan(limit), 6, limit - 1.5), similar)
        matrix = self._columns.of(frame) - first_guess[:, None] * _IS_A_LENGTH[self._columns.places]
        return np.column_stack([matrix, first_guess]), first_guess

    def predict(self, frame: FeatureFrame) -> Floats:
        matrix, first_guess = self._inputs(frame)
        return first_guess + self._booster.predict(matrix)


class Prep:
    """PREP: a small regressor for each path cluster. A thin or unseen one backs off to a wider group's."""

    FEWEST_JOBS, MOST_GROUPS = 30, 200
    _WIDEST_FIRST = ("site", "user", "parent", "application", "path_cluster")
    _FEATURES = (*SIZES, "hour", "application.last_runtime", "application.typical_runtime", "user.last_runtime")

    def __init__(self, frame: FeatureFrame, runtime: Floats, weights: Floats) -> None:
        self._trees: dict[tuple[str, int], Any] = {}
        matrix, covered = self._matrix(frame), np.zeros(len(runtime), dtype=bool)
        for kind in reversed(self._WIDEST_FIRST):
            # An application takes the path cluster's place only where the log has no paths.
            groups = {} if kind == "application" and covered.any() else self._groups(frame, kind)
            for group, members in sorted(groups.items(), key=lambda pair: -len(pair[1]))[: self.MOST_GROUPS]:
                if len(members) >= self.FEWEST_JOBS or kind == "site":
                    tree = DecisionTreeRegressor(max_depth=8, min_samples_leaf=5, random_state=0)
                    self._trees[kind, group] = tree.fit(matrix[members], runtime[members], weights[members])
                    covered[members] |= kind == "path_cluster"

    def _matrix(self, frame: FeatureFrame) -> Floats:
        return np.asarray(np.nan_to_num(np.column_stack([frame.column(name) for name in self._FEATURES]), nan=-1))

    @staticmethod
    def _groups(frame: FeatureFrame, kind: str) -> dict[int, Any]:
        members = pd.Series(hashes := frame.jobs.group(kind)).groupby(hashes, sort=False).indices
        return {int(str(group)): places for group, places in members.items() if group != MISSING}

    def predict(self, frame: FeatureFrame) -> Floats:
        matrix, runtime = self._matrix(frame), np.full(len(frame), np.nan)
        for kind in reversed(self._WIDEST_FIRST):
            for group, members in self._groups(frame, kind).items():
                if (tree := self._trees.get((kind, group))) and len(members := members[np.isnan(runtime[members])]):
                    runtime[members] = tree.predict(matrix[members])
        return runtime


@dataclass(frozen=True)
class RuntimeModel:
    estimates: dict[str, Regressor]
    """By the column that each fills: `runtime_s`, and in an evaluation the rivals' names."""
    need: Regressor | None = None
    features: FeatureSet = HISTORY

    def predict(self, frame: FeatureFrame) -> Predictions:
        columns = {name: _seconds(frame, regressor.predict(frame)) for name, regressor in self.estimates.items()}
        # What a job needs does not grow with what it asks for, so a bound that is fed back as the limit settles.
        longest, limit = frame.amount("user.longest_100_runtime"), frame.jobs.size("time_limit_s")
        by_user: Floats = np.maximum(limit, NEED_AFTER_TIMEOUT * np.nan_to_num(longest))
        on_site: Floats = np.fmax(longest, frame.amount("site.largest_runtime"))
        most: Floats = np.fmin(by_user, NEED_AFTER_TIMEOUT * on_site)
        runtime = columns["runtime_s"] = np.asarray(np.fmin(columns["runtime_s"], most.clip(min=1)))
        if self.need:
            bound = np.expm1(self.need.predict(frame))
        else:
            bound = np.asarray(np.fmax(limit, THIN_HISTORY_MARGIN * runtime))
        bound = np.fmin(bound, most)
        columns["runtime_bound_s"] = np.ceil(np.maximum(bound, runtime).round(3))
        unknown = (frame.site.no_runtimes[0] < frame.as_of) & (frame.as_of <= frame.site.no_runtimes[1])
        return {name: np.where(unknown, np.nan, values) for name, values in columns.items()}


def _seconds(frame: FeatureFrame, log_runtime: Floats) -> Floats:
    limit = np.log1p(frame.jobs.size("time_limit_s"))
    capped: Floats = np.fmin(log_runtime, limit + _OVERRUN)
    seconds: Floats = np.maximum(np.expm1(capped), 1)
    return seconds.round()


def accuracy(estimate: Floats, actual: Floats) -> Floats:
    """The shorter over the longer. Both are in seconds, and count as at least 1."""
    estimate, actual = np.maximum(estimate, 1), np.maximum(actual, 1)
    shorter, longer = np.minimum(estimate, actual), np.maximum(estimate, actual)
    return np.asarray(shorter / longer)


@dataclass(frozen=True)
class Runtime:
    """Selects a regressor for the estimate, and fits the bound.

    Parameters
    ----------
    with_rivals : also predict by each of RIVALS, in a column of its name. Only an evaluation shows those.
    """

    with_rivals: bool = False
    features: FeatureSet = HISTORY
    builds_on: str = ""

    def examples(self, window: TrainingWindow) -> tuple[Ints, Ints]:
        return window.examples()

    def fit(
        self, window: TrainingWindow, examples: FeatureFrame, runner: Runner, earlier: Mapping[str, Model]
    ) -> tuple[RuntimeModel, dict[str, Any]]:
        rows, runtimes, rivals = window.rows, examples.jobs.runtime, (RIVALS if self.with_rivals else ())
        trial, held_out, final = (
            sampling.thinned(window.timeline, sample[~np.isnan(runtimes[rows.searchsorted(sample.rows)])], MOST_IN_FIT)
            for sample in (window.first_trial, window.held_out, window.longest)
        )
        if len(trial) < FEWEST_RUNS or not len(held_out):
            return RuntimeModel(dict.fromkeys(("runtime_s", *rivals), LastTwo())), {}
        columns = Columns.usable_in(examples)

        def data(sample: Sample) -> tuple[FeatureFrame, Floats, Floats]:
            frame = examples[rows.searchsorted(sample.rows)]
            return frame, np.log1p(frame.jobs.runtime), sample.weights

        fitters: dict[str, Callable[[Sample], Regressor]] = {
            "pooled": lambda sample: Pooled(columns, *data(sample)),
            "PREP": lambda sample: Prep(*data(sample)),
            "Last-2": lambda sample: LastTwo(),
        }
        test = data(held_out)[0]
        guesses = runner.each(lambda fit: _seconds(test, fit(trial).predict(test)), list(fitters.values()))
        compared = HeldOut(test.jobs, held_out.weights, lambda guess: 1 - accuracy(guess, test.jobs.runtime))
        selected = list(fitters)[compared.selected(guesses)]

        fitted = {name: fitters[name](final) for name in {selected, *rivals}}
        estimates = {"runtime_s": fitted[selected]} | {name: fitted[name] for name in rivals}
        candidates = tuple(
            RuntimeCandidate(name, 1 - compared.loss(guess), name == selected)
            for name, guess in zip(fitters, guesses, strict=True)
        )
        return RuntimeModel(estimates, _fit_need(columns, *data(final))), {"runtime_candidates": candidates}


def _fit_need(columns: Columns, frame: FeatureFrame, runtime: Floats, weights: Floats) -> Regressor | None:
    """The time that lets a job complete. Jobs that failed in other ways than by time say nothing about it."""
    timed_out = (frame.jobs.label == 1) & (frame.jobs.kind == KINDS.index("timeout"))
    telling = timed_out | (frame.jobs.label == 0)
    if (count := int(telling.sum())) < FEWEST_RUNS:
        return None
    need = runtime + np.log(NEED_AFTER_TIMEOUT) * timed_out
    # A fitted quantile covers fewer of the later jobs than of its own, the more so the fewer those were.
    return Pooled(columns, frame[telling], need[telling], weights[telling], BOUND_LEVEL + min(count**-0.5, 0.02))
