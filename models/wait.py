"""The wait target: a bound on how much longer a job will wait, from the queue as it stands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jobrisk.features.arrays import Floats, Ints, uniform
from jobrisk.features.registry import QUEUE, FeatureFrame, FeatureSet
from jobrisk.features.timeline import LOST_AFTER_S, Timeline
from jobrisk.features.vocabulary import DAY
from jobrisk.models import sampling
from jobrisk.models.bmbp import bmbp_bounds
from jobrisk.models.estimators import Boosted
from jobrisk.models.runner import Runner
from jobrisk.models.sampling import Sample, TrainingWindow
from jobrisk.models.schedule import CORRECTION_EVERY_S
from jobrisk.models.target import Model, Predictions
from jobrisk.models.training_set import Columns, TrainingSet

FEWEST_WAITS = 200
MOST_IN_FIT = 20_000
WAIT_IF_UNFINISHED = 2.0
"""A job that is still waiting is taken to be half way."""
GRACE_S = 60
# The jobs of a burst miss their bounds together, so both stages aim above the level, by these odds.
FIT_ODDS, CORRECTION_ODDS = 2.5, 1.5
_SCHEDULING_CYCLE_S = 300
_LATER_TIMES_S = (60, 3 * DAY)

CORRECTION_JOBS = (100, 1_000)
"""The fewest and the most recent submissions that a correction rests on."""
CORRECTION_WITHIN_ENDED_JOBS = 5_000
"""With the queue's own look-back, this stays inside the site's."""
CORRECTION_FACTORS = (1.0, 3.0)
"""A calm spell says nothing of the next burst, and one stuck array must not set everybody's bound."""


@dataclass(frozen=True)
class NoWaits:
    """For a log in which no job has waited."""

    features: FeatureSet = QUEUE

    def predict(self, frame: FeatureFrame) -> Predictions:
        return {"wait_bound_s": np.zeros(len(frame))}


@dataclass(frozen=True)
class Bmbp:
    """For a history with too few waits to fit the queue model."""

    level: float
    features: FeatureSet = QUEUE

    def predict(self, frame: FeatureFrame) -> Predictions:
        waited, whole = frame.as_of - frame.jobs.submit, bmbp_bounds(frame.site, frame.jobs, frame.as_of, self.level)
        return {"wait_bound_s": np.where(whole >= waited, whole - waited, (WAIT_IF_UNFINISHED - 1) * waited)}


@dataclass(frozen=True)
class QueueModel:
    """A quantile regression, and an online conformal correction that raises it to what the newest jobs called for."""

    columns: Columns
    booster: Boosted
    level: float
    features: FeatureSet = QUEUE

    def predict(self, frame: FeatureFrame) -> Predictions:
        checkpoints, serving = np.unique(frame.as_of // CORRECTION_EVERY_S * CORRECTION_EVERY_S, return_inverse=True)
        if (key := (self.booster, checkpoints.tobytes())) not in frame.site.remembered:
            frame.site.remembered[key] = self._factors(frame.site, checkpoints)
        corrected = (self._uncorrected(frame) + GRACE_S) * frame.site.remembered[key][serving] - GRACE_S
        return {"wait_bound_s": np.ceil(np.maximum(corrected, 0).round(3))}

    def _uncorrected(self, frame: FeatureFrame) -> Floats:
        root, mean = self.booster.predict(self.columns.of(frame)), frame.column("queue_cluster.mean_wait_1000")
        # Beside waits of days the model cannot tell none from minutes, and even an idle scheduler takes its time.
        least = np.minimum(np.expm1(np.fmax(mean, 0)), _SCHEDULING_CYCLE_S)
        return np.asarray(np.maximum(np.maximum(root, 0) ** 2 - GRACE_S, least))

    def _factors(self, site: Timeline, checkpoints: Ints) -> Floats:
        submit, level = site.jobs.submit, _with_odds(self.level, CORRECTION_ODDS)
        after = submit.searchsorted(checkpoints)
        in_sight = submit.searchsorted(site.floor(checkpoints, CORRECTION_WITHIN_ENDED_JOBS) + 1)
        spans = list(map(slice, np.maximum(after - CORRECTION_JOBS[1], in_sight), after, strict=True))
        is_evidence, issued = np.zeros(len(submit), dtype=bool), np.zeros(len(submit))
        for span in spans:
            is_evidence[span] = True
        if len(rows := np.flatnonzero(is_evidence)):
            issued[rows] = self._uncorrected(QUEUE.of_rows(site, rows, submit[rows]))
        each = zip(spans, checkpoints, strict=True)
        return np.array([correction(site, span, issued[span], checkpoint, level) for span, checkpoint in each])


def correction(site: Timeline, rows: slice, issued: Floats, checkpoint: int, level: float) -> float:
    """The `level` quantile of wait over bound, by Kaplan-Meier: a job still waiting has waited at least so long."""
    if len(issued) < CORRECTION_JOBS[0]:
        return 1.0
    ratios = (np.minimum(site.left_queue[rows], checkpoint) - site.jobs.submit[rows] + GRACE_S) / (issued + GRACE_S)
    # scipy's `ecdf` gives the same, but takes nine times as long, and a replay comes here for every hour of the log.
    order = np.argsort(ratios, kind="stable")
    started = (site.jobs.start[rows] < checkpoint)[order]
    still_waiting = np.cumprod(1 - started / np.arange(len(order), 0, -1))
    place = min(int(np.sum(still_waiting > 1 - level)), len(order) - 1)
    return float(np.clip(ratios[order[place]], *CORRECTION_FACTORS))


@dataclass(frozen=True)
class Wait:
    """Learns from the window's jobs that had started by its start, or were still waiting then."""

    features: FeatureSet = QUEUE
    builds_on: str = ""

    def examples(self, window: TrainingWindow) -> tuple[Ints, Ints]:
        sample, as_of = _waits_to_learn_from(window)
        return sample.rows, as_of

    def fit(
        self, window: TrainingWindow, examples: FeatureFrame, runner: Runner, earlier: Mapping[str, Model]
    ) -> tuple[Model, dict[str, Any]]:
        level, start, began = window.settings.wait_level, window.start, examples.jobs.start
        if _nobody_waits(window):
            return NoWaits(), {"wait_method": "no waits"}
        if not len(examples):
            return Bmbp(level), {"wait_method": "BMBP"}
        further = np.where(began < start, began - examples.as_of, WAIT_IF_UNFINISHED * (start - examples.as_of))
        columns, weights = Columns.usable_in(examples), _waits_to_learn_from(window)[0].weights
        # On the square root, hours and days weigh more than on a log scale, and outliers less than on the plain one.
        booster = Boosted(
            TrainingSet(columns.of(examples), np.sqrt(further + GRACE_S), weights),
            120,
            objective="quantile",
            alpha=_with_odds(level, FIT_ODDS),
            learning_rate=0.08,
            num_leaves=15,
            min_data_in_leaf=100,
            feature_fraction=0.3,
            lambda_l2=0,
        )
        return QueueModel(columns, booster, level), {"wait_method": "queue model"}


def _submitted_in(window: TrainingWindow) -> slice:
    submit = window.timeline.jobs.submit
    return slice(*submit.searchsorted([int(submit[window.pool.rows].min(initial=window.start)), window.start]))


def _nobody_waits(window: TrainingWindow) -> bool:
    jobs = window.timeline.jobs[_submitted_in(window)]
    return len(jobs) >= FEWEST_WAITS and not ((jobs.submit < jobs.start) & (jobs.start < window.start)).any()


def _waits_to_learn_from(window: TrainingWindow) -> tuple[Sample, Ints]:
    """Each job at its submission, and again at a random later time if it was still waiting then.

    That time is drawn without regard to the job's wait, which it would otherwise give away.
    """
    timeline, start, span = window.timeline, window.start, _submitted_in(window)
    rows, submit = np.arange(span.start, span.stop), timeline.jobs.submit
    started = timeline.jobs.start[span] < start
    if started.sum() < FEWEST_WAITS or _nobody_waits(window):
        return Sample(rows[:0], np.zeros(0)), rows[:0]
    rows = rows[started | ((timeline.left_queue[span] >= start) & (start - submit[span] < LOST_AFTER_S))]
    half_life_s = sampling.HALF_LIFE_SHARE * window.settings.training_days[0] * DAY
    weights = sampling.burst_weighted(timeline, rows).weights * 0.5 ** ((start - submit[rows]) / half_life_s)
    sample, (soonest, latest) = sampling.thinned(timeline, Sample(rows, weights), MOST_IN_FIT), _LATER_TIMES_S
    draw = uniform(timeline.jobs.identity[sample.rows], salt=4)
    later = submit[sample.rows] + (soonest * (latest / soonest) ** draw).astype(np.int64)
    again = later < np.minimum(timeline.left_queue[sample.rows], start)
    both = Sample(np.append(sample.rows, sample.rows[again]), np.append(sample.weights, sample.weights[again]))
    return both, np.append(submit[sample.rows], later[again])


def _with_odds(level: float, factor: float) -> float:
    return factor * level / (factor * level + 1 - level)
