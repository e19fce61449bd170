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
FIT_ODDS, CORRECTION_ODDS = 2.0, 1.35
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
        waited = moments - queue.timeline.submit[rows]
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
        spans = [slice(*span) for span in zip(*conformal.recent_jobs(queue, checkpoints), strict=True)]
        is_evidence = np.zeros(len(queue.left), dtype=bool)
        for span in spans:
            is_evidence[span] = True
        evidence, submit = np.flatnonzero(is_evidence), queue.timeline.submit
        bounds = self._uncorrected(queue, np.append(rows, evidence), np.append(moments, submit[evidence]))
        issued = np.zeros(len(submit))
        issued[evidence] = bounds[len(rows) :]
        level = _with_odds(self.level, CORRECTION_ODDS)
        factors = [
            conformal.factor(queue, span, issued[span], checkpoint, level)
            for span, checkpoint in zip(spans, checkpoints, strict=True)
        ]
        corrected = (bounds[: len(rows)] + GRACE_S) * np.array(factors)[serving] - GRACE_S
        return np.asarray(np.ceil(np.maximum(corrected, 0).round(3)))

    def _uncorrected(self, queue: Queue, rows: Ints, moments: Ints) -> Floats:
        root = self.booster.predict(self.columns.matrix(queue.features_at(rows, moments)))
        return np.asarray(np.maximum(np.maximum(root, 0) ** 2 - GRACE_S, 0))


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
