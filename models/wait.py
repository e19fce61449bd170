"""A bound on how much longer a job will wait, from the queue as it stands."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from jobrisk.features.arrays import Floats, Ints, uniform
from jobrisk.features.queue_features import LOST_AFTER_S, Queue
from jobrisk.features.table import DAY
from jobrisk.models import conformal, sampling
from jobrisk.models.bmbp import bmbp_bounds
from jobrisk.models.boosting import Boosted
from jobrisk.models.conformal import GRACE_S
from jobrisk.models.examples import Batch, Columns
from jobrisk.models.sampling import Sample
from jobrisk.models.settings import Settings

FEWEST_WAITS = 200
MOST_IN_FIT = 20_000
WAIT_IF_UNFINISHED = 2.0
"""A job still waiting is taken to be half way."""
# The jobs of a burst miss their bounds together, so both stages aim above the level, by these odds.
FIT_ODDS, CORRECTION_ODDS = 2.5, 1.5
_SCHEDULING_CYCLE_S = 300
_LATER_MOMENTS_S = (60, 3 * DAY)


class WaitModel(Protocol):
    @property
    def method(self) -> str: ...

    def bounds(self, queue: Queue, rows: Ints, moments: Ints) -> Floats: ...


@dataclass(frozen=True)
class NoWaits:
    """For a log in which no job has waited."""

    method: str = "no waits"

    def bounds(self, queue: Queue, rows: Ints, moments: Ints) -> Floats:
        return np.zeros(len(rows))


@dataclass(frozen=True)
class Bmbp:
    level: float
    method: str = "BMBP"

    def bounds(self, queue: Queue, rows: Ints, moments: Ints) -> Floats:
        waited = moments - queue.asked.submit[rows]
        whole = bmbp_bounds(queue, rows, moments, self.level)
        return np.where(whole >= waited, whole - waited, (WAIT_IF_UNFINISHED - 1) * waited)


@dataclass(frozen=True)
class QueueModel:
    columns: Columns
    booster: Boosted
    level: float
    method: str = "queue model"

    def bounds(self, queue: Queue, rows: Ints, moments: Ints) -> Floats:
        checkpoints, serving = np.unique(conformal.checkpoints(moments), return_inverse=True)
        key = self.booster, checkpoints.tobytes()
        if (factors := queue.corrections.get(key)) is None:
            factors = queue.corrections[key] = self._factors(queue.own(), checkpoints)
        corrected = (self._uncorrected(queue, rows, moments) + GRACE_S) * factors[serving] - GRACE_S
        return np.asarray(np.ceil(np.maximum(corrected, 0).round(3)))

    def _factors(self, queue: Queue, checkpoints: Ints) -> Floats:
        spans = [slice(*span) for span in zip(*conformal.recent_jobs(queue, checkpoints), strict=True)]
        is_evidence = np.zeros(len(queue.left), dtype=bool)
        for span in spans:
            is_evidence[span] = True
        evidence, submit = np.flatnonzero(is_evidence), queue.timeline.submit
        issued, level = np.zeros(len(submit)), _with_odds(self.level, CORRECTION_ODDS)
        if len(evidence):
            issued[evidence] = self._uncorrected(queue, evidence, submit[evidence])
        each = zip(spans, checkpoints, strict=True)
        return np.array([conformal.factor(queue, span, issued[span], checkpoint, level) for span, checkpoint in each])

    def _uncorrected(self, queue: Queue, rows: Ints, moments: Ints) -> Floats:
        features = queue.features_at(rows, moments)
        root = self.booster.predict(self.columns.matrix(features))
        # Beside waits of days the model cannot tell none from minutes, and even an idle scheduler takes its time.
        least = np.minimum(np.expm1(np.nan_to_num(features["cluster.mean_wait_1000"])), _SCHEDULING_CYCLE_S)
        return np.asarray(np.maximum(np.maximum(root, 0) ** 2 - GRACE_S, least))


def fit_wait(queue: Queue, since: int, start: int, settings: Settings) -> WaitModel:
    """From the jobs submitted in [since, start) that had started by `start`, or were still waiting then."""
    timeline = queue.timeline
    rows = np.arange(*timeline.submits.before(np.array([since, start])))
    started = timeline.start[rows] < start
    if not (timeline.start[rows] > timeline.submit[rows])[started].any() and len(rows) >= FEWEST_WAITS:
        return NoWaits()
    if started.sum() < FEWEST_WAITS:
        return Bmbp(settings.wait_level)
    rows = rows[started | ((queue.left[rows] >= start) & (start - timeline.submit[rows] < LOST_AFTER_S))]
    weights = sampling.burst_weighted(timeline, rows).weights
    weights *= 0.5 ** ((start - timeline.submit[rows]) / DAY / (sampling.HALF_LIFE_SHARE * settings.training_days[0]))
    sample, moments = _also_later(queue, sampling.thinned(timeline, Sample(rows, weights), MOST_IN_FIT), start)

    began = timeline.start[sample.rows]
    further = np.where(began < start, began - moments, WAIT_IF_UNFINISHED * (start - moments))
    features = queue.features_at(sample.rows, moments)
    columns = Columns.usable_in(features)
    # On the square root, hours and days weigh more than on a log scale, and outliers less than on the plain one.
    booster = Boosted(
        Batch(columns.matrix(features), np.sqrt(further + GRACE_S), sample.weights),
        120,
        objective="quantile",
        alpha=_with_odds(settings.wait_level, FIT_ODDS),
        learning_rate=0.08,
        num_leaves=15,
        min_data_in_leaf=100,
        feature_fraction=0.3,
        lambda_l2=0,
    )
    return QueueModel(columns, booster, settings.wait_level)


def _also_later(queue: Queue, sample: Sample, start: int) -> tuple[Sample, Ints]:
    """Each job at its submission, and again at a random later moment if it was still waiting then.

    That moment is drawn without regard to the job's wait, which it would otherwise give away.
    """
    submit, (soonest, latest) = queue.timeline.submit[sample.rows], _LATER_MOMENTS_S
    draw = uniform(queue.timeline.identity[sample.rows], salt=4)
    later = submit + (soonest * (latest / soonest) ** draw).astype(np.int64)
    waiting = later < np.minimum(queue.left[sample.rows], start)
    again = sample[waiting]
    both = Sample(np.append(sample.rows, again.rows), np.append(sample.weights, again.weights))
    return both, np.append(submit, later[waiting])


def _with_odds(level: float, factor: float) -> float:
    return factor * level / (factor * level + 1 - level)
