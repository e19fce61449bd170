"""Online conformal correction: by what factor the newest jobs show a wait bound to be too low."""

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.queue_features import Queue
from jobrisk.features.table import HOUR

EVERY_S = HOUR
RECENT_JOBS = 1_000
WITHIN_ENDED_JOBS = 5_000
"""With the queue's own look-back, this stays inside the site's."""
FEWEST_JOBS = 100
FACTORS = (1.0, 3.0)
"""A calm spell says nothing of the next burst, and one stuck array must not set everybody's bound."""
GRACE_S = 60


def checkpoints(moments: Ints) -> Ints:
    """When the correction that serves each moment is worked out."""
    return moments // EVERY_S * EVERY_S


def recent_jobs(queue: Queue, checkpoints: Ints) -> tuple[Ints, Ints]:
    """The span of rows that is the evidence at each checkpoint."""
    timeline = queue.timeline
    after = timeline.submits.before(checkpoints)
    in_sight = timeline.submits.before(timeline.site_floor(checkpoints, WITHIN_ENDED_JOBS) + 1)
    return np.maximum(after - RECENT_JOBS, in_sight), after


def factor(queue: Queue, rows: slice, issued: Floats, checkpoint: int, level: float) -> float:
    """The `level` quantile of wait over bound, by Kaplan-Meier: a job still waiting has waited at least so long."""
    timeline = queue.timeline
    if len(issued) < FEWEST_JOBS:
        return 1.0
    ratios = (np.minimum(queue.left[rows], checkpoint) - timeline.submit[rows] + GRACE_S) / (issued + GRACE_S)
    order = np.argsort(ratios, kind="stable")
    started = (timeline.start[rows] < checkpoint)[order]
    still_waiting = np.cumprod(1 - started / np.arange(len(order), 0, -1))
    place = min(int(np.sum(still_waiting > 1 - level)), len(order) - 1)
    return float(np.clip(ratios[order[place]], *FACTORS))
