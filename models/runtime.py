"""How long a job will run, and how long it should be allowed to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from jobrisk.features.arrays import Floats
from jobrisk.features.table import NEVER
from jobrisk.models import sampling
from jobrisk.models.contest import Judge
from jobrisk.models.examples import Cases, Examples
from jobrisk.models.records import RuntimeCandidate
from jobrisk.models.regressors import Correction, LastTwo, Prep
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample
from jobrisk.models.window_samples import WindowSamples

BOUND_LEVEL = 0.95
NEED_AFTER_TIMEOUT = 2.0
"""A run that timed out needed more than it got. A quantile minds only that it was more."""
THIN_HISTORY_MARGIN = 4.0
FEWEST_RUNS = 100
MOST_IN_FIT = 25_000
_OVERRUN = 0.02  # Schedulers let a job run a little past its limit.


class Regressor(Protocol):
    def predict(self, cases: Cases) -> Floats: ...


@dataclass(frozen=True)
class RuntimeModel:
    """With no arguments, the model for a history too thin to fit one."""

    regressors: dict[str, Regressor] = field(default_factory=lambda: {"Last-2": LastTwo()})
    winner: str = "Last-2"
    need: Regressor | None = None

    def estimate(self, cases: Cases, name: str) -> Floats:
        """In seconds, by one of the regressors. Where it was not fitted, Last-2 stands in."""
        return _seconds(cases, self.regressors.get(name, LastTwo()).predict(cases))

    def estimates(self, cases: Cases) -> dict[str, Floats]:
        timeline, runtime = cases.timeline, self.estimate(cases, self.winner)
        if self.need:
            bound = np.expm1(self.need.predict(cases))
        else:
            bound = np.fmax(timeline.size["time_limit_s"][cases.rows], THIN_HISTORY_MARGIN * runtime)
        # A log with outcomes and no start times has no runtimes to learn from.
        site = timeline.site
        blind = (site.runs.before(cases.moments) == 0) & (
            site.end[site.marks["labelled"]].min(initial=NEVER) < cases.moments
        )
        columns = {"runtime_s": runtime, "runtime_bound_s": np.ceil(np.maximum(bound, runtime).round(3))}
        return {name: np.where(blind, np.nan, values) for name, values in columns.items()}


def _seconds(cases: Cases, log_runtime: Floats) -> Floats:
    limit = cases.timeline.log_size["time_limit_s"][cases.rows]
    return np.asarray(np.maximum(np.expm1(np.fmin(log_runtime, limit + _OVERRUN)), 1).round())


def accuracy(estimate: Floats, actual: Floats) -> Floats:
    """The shorter over the longer. Both are in seconds, and count as at least 1."""
    estimate, actual = np.maximum(estimate, 1), np.maximum(actual, 1)
    return np.asarray(np.minimum(estimate, actual) / np.maximum(estimate, actual))


def fit_runtime(
    examples: Examples, samples: WindowSamples, runner: Runner
) -> tuple[RuntimeModel, tuple[RuntimeCandidate, ...]]:
    timeline = examples.timeline
    trial, held_out, final = (
        sampling.thinned(timeline, sample[~np.isnan(timeline.log_runtime[sample.rows])], MOST_IN_FIT)
        for sample in (next(iter(samples.trials.values())), samples.held_out, samples.longest)
    )
    if len(trial) < FEWEST_RUNS or not len(held_out):
        return RuntimeModel(), ()

    def data(sample: Sample) -> tuple[Cases, Floats, Floats]:
        return examples.cases(sample), timeline.log_runtime[sample.rows], sample.weights

    fitters: dict[str, Callable[[Sample], Regressor]] = {
        "pooled": lambda sample: Correction(examples.columns).fit_estimate(*data(sample)),
        "PREP": lambda sample: Prep(*data(sample)),
        "Last-2": lambda sample: LastTwo(),
    }
    test, actual = examples.cases(held_out), np.expm1(timeline.log_runtime[held_out.rows])
    guesses = runner.map(
        lambda fit: _seconds(test, fit(trial).predict(test)), [*fitters.values()], "Comparing runtimes"
    )
    judge = Judge(timeline, held_out, lambda guess: 1 - accuracy(guess, actual))
    winner = list(fitters)[judge.winner(guesses)]

    wanted = [winner, *{"PREP"} - {winner}]
    tasks = [lambda sample: _fit_need(examples, sample), *(fitters[name] for name in wanted)]
    need, *fitted = runner.map(lambda fit: fit(final), tasks, "Fitting runtimes")
    candidates = (
        RuntimeCandidate(name, 1 - judge.loss(guess), name == winner)
        for name, guess in zip(fitters, guesses, strict=True)
    )
    return RuntimeModel(dict(zip(wanted, filter(None, fitted), strict=True)), winner, need), tuple(candidates)


def _fit_need(examples: Examples, sample: Sample) -> Regressor | None:
    """Jobs that failed in other ways say nothing about how long they needed."""
    timeline = examples.timeline
    timed_out = timeline.marks["timeout"]
    sample = sample[~timeline.failed[sample.rows] | (timed_out[sample.rows] > 0)]
    if len(sample) < FEWEST_RUNS:
        return None
    need = timeline.log_runtime[sample.rows] + np.log(NEED_AFTER_TIMEOUT) * timed_out[sample.rows]
    # A fitted quantile covers fewer of the later jobs than of its own, the more so the fewer those were.
    level = BOUND_LEVEL + min(len(sample) ** -0.5, 0.02)
    return Correction(examples.columns).fit_quantile(examples.cases(sample), need, sample.weights, level)
