"""The failure target: how likely a job is to fail, in which way, and which evidence raised that risk."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.labels import KINDS
from jobrisk.features.registry import HISTORY, FeatureFrame, FeatureSet
from jobrisk.models import sampling
from jobrisk.models.estimators import ALGORITHMS, CANDIDATES, Algorithm, Blend, Boosted, Estimator
from jobrisk.models.records import Candidate
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample, TrainingWindow
from jobrisk.models.schedule import enough_to_fit
from jobrisk.models.selection import Calibration, HeldOut, alarm_threshold
from jobrisk.models.target import Model, Predictions
from jobrisk.models.training_set import Columns, TrainingSet

KIND_COLUMNS = [f"p_{kind}" for kind in KINDS]
MOST_FAILURES_FOR_KINDS = 4_000
MOST_SPECIALISTS_OF_A_KIND = 40
FEWEST_HELD_OUT_FOR_A_SPECIALIST = 30
FEWEST_ON_RECORD = 200
_JOBS_FOR_USUAL = 2_000


@dataclass(frozen=True)
class Calibrated:
    estimator: Estimator
    calibration: Calibration

    def predict(self, matrix: Floats) -> Floats:
        return self.calibration(self.estimator.predict(matrix))


class Kinds:
    """Given that a job fails, the share of each kind. A kind that was never seen gets none."""

    def __init__(self, failures: TrainingSet, lean: Floats | None = None) -> None:
        """`lean` is what is known beforehand: for each failure and each kind, a term of its log odds."""
        seen, labels = np.unique(failures.labels, return_inverse=True)
        self._seen, self._booster = seen.astype(np.int64), None
        self._usual = np.log(np.bincount(labels, failures.weights) / failures.weights.sum())
        if len(seen) > 1:
            data = TrainingSet(failures.matrix, labels.astype(np.float64), failures.weights)
            shape = {"num_class": len(seen), "learning_rate": 0.35, "num_leaves": 15, "lambda_l2": 5}
            self._booster = Boosted(data, 20, self._first_guess(len(labels), lean), objective="multiclass", **shape)

    def _first_guess(self, jobs: int, lean: Floats | None) -> Floats:
        return np.asarray(self._usual + (np.zeros((jobs, 1)) if lean is None else lean[:, self._seen]))

    def shares(self, matrix: Floats, lean: Floats | None = None) -> Floats:
        shares, odds = np.zeros((len(matrix), len(KINDS))), self._first_guess(len(matrix), lean)
        shares[:, self._seen] = softmax(odds + self._booster.predict(matrix, raw=True), axis=1) if self._booster else 1
        return shares


@dataclass(frozen=True)
class FailureModel:
    columns: Columns
    coarse: Calibrated
    kinds: Kinds
    usual: Floats
    """The median features of jobs that succeeded."""
    specialists: dict[tuple[str, int], Calibrated]
    """The fine method's models, each for one user's or application's group. Where two apply, the later one serves."""
    features: FeatureSet = HISTORY

    def predict(self, frame: FeatureFrame) -> Predictions:
        matrix = self.columns.of(frame)
        return by_kind(frame, self._risk(matrix, frame, np.arange(len(frame)))[:, None] * self.kinds.shares(matrix))

    def influences(self, frame: FeatureFrame, wanted: Mapping[str, Bools]) -> dict[str, Floats]:
        """How much each topic's features raise each job's risk. It is 0 for the jobs not marked in `wanted`.

        Topics overlap, so one alone may be redundant or may need another. Hence the mean of two changes: making
        the topic usual in this job, and making it this job's in a usual one.
        """
        matrix, topics = self.columns.of(frame), HISTORY.topics[self.columns.places]
        # A variant has some of a job's own features and otherwise the usual ones. The first two have all and none.
        own = [topics == topics, topics != topics]
        own += [mask for topic in wanted for mask in (topics == topic, topics != topic)]
        marked = np.array(list(wanted.values()))
        variants, jobs = np.argwhere(np.vstack([[marked.any(axis=0)] * 2, marked.repeat(2, axis=0)])).T
        risks = np.zeros((len(own), len(frame)))
        if len(jobs):
            risks[variants, jobs] = self._risk(np.where(np.array(own)[variants], matrix[jobs], self.usual), frame, jobs)
        return dict(zip(wanted, marked * (risks[0] - risks[1] + risks[2::2] - risks[3::2]) / 2, strict=True))

    def _risk(self, matrix: Floats, frame: FeatureFrame, jobs: Ints) -> Floats:
        """`jobs` says which job of the frame each row of the matrix is about."""
        risk = self.coarse.predict(matrix)
        for (kind, group), model in self.specialists.items():
            if (theirs := frame.jobs.group(kind)[jobs] == group).any():
                risk[theirs] = model.predict(matrix[theirs])
        return risk


@dataclass(frozen=True)
class SmoothedRates:
    """The model for a history that is too thin to fit one: the application's rates, drawn towards wider ones."""

    features: FeatureSet = HISTORY

    def predict(self, frame: FeatureFrame) -> Predictions:
        rates = [frame.column(f"application.smoothed_{kind}_rate") for kind in KINDS]
        return by_kind(frame, np.array(rates, dtype=np.float64).T.round(7))

    def influences(self, frame: FeatureFrame, wanted: Mapping[str, Bools]) -> dict[str, Floats]:
        site, user = (frame.column(f"{group}.smoothed_fail_rate") for group in ("site", "user"))
        found = {"like": self.predict(frame)["p_fail"] - site, "user": user - site}
        return {topic: marked * found.get(topic, 0 * site) for topic, marked in wanted.items()}


def by_kind(frame: FeatureFrame, risks: Floats) -> Predictions:
    """The columns of a risk, and whether a timeout would be deliberate."""
    kinds, deliberate = dict(zip(KIND_COLUMNS, risks.T, strict=True)), frame.column("application.checkpointing") > 0
    return {"p_fail": np.minimum(risks.sum(axis=1), 1), **kinds, "checkpointing": deliberate}


@dataclass(frozen=True)
class Failure:
    """Selects a classifier and a training window's length, refits the selected one, and calibrates it.

    Parameters
    ----------
    candidates : by name, the algorithms whose mean each candidate is. The first is the default.
    ignored : a regular expression for features to leave out, in an ablation.
    """

    candidates: Mapping[str, Sequence[Algorithm]] = field(default_factory=lambda: CANDIDATES)
    ignored: str = ""
    features: FeatureSet = HISTORY
    builds_on: str = ""

    def examples(self, window: TrainingWindow) -> tuple[Ints, Ints]:
        return window.examples()

    def fit(
        self, window: TrainingWindow, examples: FeatureFrame, runner: Runner, earlier: Mapping[str, Model]
    ) -> tuple[FailureModel | SmoothedRates, dict[str, Any]]:
        if not enough_to_fit(len(window.pool), window.failures):
            return SmoothedRates(), {}
        columns, rows, jobs = Columns.usable_in(examples, self.ignored), window.rows, window.timeline.jobs
        matrix = columns.of(examples)

        def data(sample: Sample) -> TrainingSet:
            return TrainingSet(matrix[rows.searchsorted(sample.rows)], jobs.label[sample.rows], sample.weights)

        def fitted(name: str, sample: Sample) -> Blend:
            chosen = data(sample)
            return Blend(runner.each(lambda algorithm: algorithm(chosen), self.candidates[name]))

        test, held_out = data(window.held_out), HeldOut(jobs[window.held_out.rows], window.held_out.weights)
        # Every candidate is tried on the longest training window. On the others, only the default and its parts are.
        default, longest = next(iter(self.candidates.values())), max(window.trials)
        entries = [
            (name, days)
            for days in window.trials
            for name, algorithms in self.candidates.items()
            if days == longest or set(algorithms) <= set(default)
        ]
        trials = list(dict.fromkeys((algorithm, days) for name, days in entries for algorithm in self.candidates[name]))
        tried = runner.each(lambda trial: trial[0](data(window.trials[trial[1]])).predict(test.matrix), trials)
        risks = [
            np.mean([tried[trials.index((algorithm, days))] for algorithm in self.candidates[name]], axis=0)
            for name, days in entries
        ]
        selected = held_out.selected(risks)
        name, final, calibration = (
            entries[selected][0],
            window.finals[entries[selected][1]],
            held_out.calibration(risks[selected]),
        )

        specialists = {}
        if len(window.earlier):
            algorithms = list(ALGORITHMS.values() if name in CANDIDATES else self.candidates[name])
            coarse_risk = fitted(name, window.earlier).predict(test.matrix)
            specialists = _fit_specialists(window, final, data, algorithms, coarse_risk, runner)
        failures = sampling.thinned(
            window.timeline, _of_class(window, window.longest, failed=True), MOST_FAILURES_FOR_KINDS
        )
        kinds = Kinds(TrainingSet(data(failures).matrix, jobs.kind[failures.rows] * 1.0, failures.weights))
        successes = _of_class(window, final, failed=False)
        # Gaps sort last, so a feature that most successes lack stays a gap.
        usual = np.sort(data(successes[:: len(successes) // _JOBS_FOR_USUAL + 1]).matrix, axis=0)
        coarse = Calibrated(fitted(name, final), calibration)
        return FailureModel(columns, coarse, kinds, usual[len(usual) // 2].copy(), specialists), {
            **_alarm(
                window, examples[rows.searchsorted(window.held_out.rows)], calibration(risks[selected]), test.weights
            ),
            "specialists": len(specialists),
            "candidates": tuple(
                Candidate(
                    name,
                    days if days < math.inf else None,
                    len(window.trials[days]),
                    held_out.loss(risk),
                    at == selected,
                )
                for at, ((name, days), risk) in enumerate(zip(entries, risks, strict=True))
            ),
        }


def recalibrated(
    model: Model, window: TrainingWindow, examples: FeatureFrame, served: Mapping[int, Model]
) -> tuple[Model, dict[str, Any]]:
    """The model with the calibration and threshold that earlier windows' own predictions call for.

    `served` has those windows' models, by their starts. Where they predicted too few of the held-out jobs, the
    trial's predictions remain all that there is to go by.
    """
    frame, risk = examples[window.rows.searchsorted(window.held_out.rows)], np.full(len(window.held_out), np.nan)
    serving = np.searchsorted(list(served), frame.as_of, "right") - 1
    for number, earlier in enumerate(served.values()):
        if isinstance(earlier, FailureModel) and (theirs := serving == number).any():
            risk[theirs] = earlier.coarse.estimator.predict(earlier.columns.of(frame[theirs]))
    if not isinstance(model, FailureModel) or (known := ~np.isnan(risk)).sum() < FEWEST_ON_RECORD:
        return model, {}
    frame, risk, weights = frame[known], risk[known], window.held_out.weights[known]
    calibration = HeldOut(frame.jobs, weights).calibration(risk)
    model = replace(model, coarse=Calibrated(model.coarse.estimator, calibration))
    return model, _alarm(window, frame, calibration(risk), weights) | {"on_record": True}


def _alarm(window: TrainingWindow, frame: FeatureFrame, risk: Floats, weights: Floats) -> dict[str, Any]:
    """A deliberate timeout gets no warning, so it has no say in the threshold."""
    some, labels = frame.column("application.checkpointing") == 0, frame.jobs.label
    threshold = alarm_threshold(risk[some], labels[some], weights[some], window.settings.precision)
    return {"threshold": threshold, "held_out": len(frame), "held_out_failures": int(labels.sum())}


def _of_class(window: TrainingWindow, sample: Sample, *, failed: bool) -> Sample:
    return sample[window.timeline.failed[sample.rows] == failed]


def _fit_specialists(
    window: TrainingWindow,
    final: Sample,
    data: Callable[[Sample], TrainingSet],
    algorithms: list[Algorithm],
    coarse_risk: Floats,
    runner: Runner,
) -> dict[tuple[str, int], Calibrated]:
    """The fine method: a model of its own for each user or application whose held-out jobs it predicts better."""
    jobs, best_risk, specialists = window.timeline.jobs, coarse_risk.copy(), {}

    def theirs(sample: Sample, owner: tuple[str, int]) -> Bools:
        return np.asarray(jobs.group(owner[0])[sample.rows] == owner[1])

    def trial(owner: tuple[str, int]) -> list[Floats]:
        train, test = (data(sample[theirs(sample, owner)]) for sample in (window.earlier, window.held_out))
        return [algorithm(train).predict(test.matrix) for algorithm in algorithms]

    owners = _busiest_groups(window)
    for owner, risks in zip(owners, runner.each(trial, owners), strict=True):
        compared = theirs(window.held_out, owner)
        held_out = HeldOut(jobs[window.held_out.rows[compared]], window.held_out.weights[compared])
        if selected := held_out.selected([best_risk[compared], *risks]):
            best_risk[compared] = risk = risks[selected - 1]
            estimator = algorithms[selected - 1](data(final[theirs(final, owner)]))
            specialists[owner] = Calibrated(estimator, held_out.calibration(risk))
    return specialists


def _busiest_groups(window: TrainingWindow) -> list[tuple[str, int]]:
    """Those with enough history. Applications come last, to compete with their user's model."""
    found, earlier = [], window.earlier.rows
    for kind in ("user", "application"):
        groups = window.timeline.jobs.group(kind)
        history = pd.Series(window.timeline.failed[earlier]).groupby(groups[earlier]).agg(["size", "sum"])
        enough = [enough_to_fit(*counts) for counts in zip(history["size"], history["sum"], strict=True)]
        held_out = pd.Series(groups[window.held_out.rows]).value_counts()
        busiest = held_out[(held_out >= FEWEST_HELD_OUT_FOR_A_SPECIALIST) & held_out.index.isin(history.index[enough])]
        found += [(kind, int(group)) for group in busiest.index[:MOST_SPECIALISTS_OF_A_KIND]]
    return found
