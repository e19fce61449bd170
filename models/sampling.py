"""Which jobs a model learns from, and how much each counts."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Floats, Ints, combined, uniform
from jobrisk.features.table import DAY, HOUR
from jobrisk.features.timeline import Timeline

MOST_OUTCOMES = 1_000_000
HALF_LIFE_SHARE = 0.5


@dataclass(frozen=True)
class Sample:
    """Rows of a timeline, with their weights."""

    rows: Ints
    weights: Floats

    def __getitem__(self, which: slice | Bools) -> "Sample":
        return Sample(self.rows[which], self.weights[which])

    def __len__(self) -> int:
        return len(self.rows)


def window_begins(ends: Ints, until: int, days: float, longest_days: float) -> int:
    """The index, among sorted `ends`, of the first outcome in a training window that closes at `until`.

    On a busy site, the longest window is cut to MOST_OUTCOMES and the others in proportion.
    """
    most = MOST_OUTCOMES if days == longest_days else math.ceil(MOST_OUTCOMES * days / longest_days)
    cutoff = max(until - days * DAY, ends[-most] if len(ends) > most else 0)
    return int(np.searchsorted(ends, cutoff))


def burst_weighted(timeline: Timeline, rows: Ints) -> Sample:
    """A user's nth job of an hour counts 1/cbrt(n), since the tasks of a burst tend to share one fate."""
    burst = combined(timeline.groups["user"][rows], (timeline.submit[rows] // HOUR).astype(np.uint64))
    by_submission = pd.Series(rows).groupby(burst).rank().to_numpy()
    return Sample(rows, 1 / np.cbrt(by_submission))


def recency_weighted(timeline: Timeline, sample: Sample, days: float) -> Sample:
    ends = timeline.end[sample.rows]
    age_days = (ends.max(initial=0) - ends) / DAY
    return Sample(sample.rows, sample.weights * 0.5 ** (age_days / (HALF_LIFE_SHARE * days)))


def capped(timeline: Timeline, sample: Sample, most: int) -> Sample:
    """About `most` of the rows, rebalanced towards the rarer class.

    Each weight is divided by the row's chance of being drawn, so probabilities keep their meaning.
    """
    failed = timeline.failed[sample.rows]
    class_size = np.where(failed, failed.sum(), len(sample) - failed.sum())
    return _drawn(timeline, sample, sample.weights / np.sqrt(class_size), most, salt=1)


def thinned(timeline: Timeline, sample: Sample, most: int) -> Sample:
    """About `most` of the rows, drawn by weight alone, and independently of `capped`."""
    return _drawn(timeline, sample, sample.weights, most, salt=3)


def _drawn(timeline: Timeline, sample: Sample, chance: Floats, most: int, salt: int) -> Sample:
    if len(sample) <= most:
        return sample
    for _ in range(10):
        chance = np.minimum(1, chance * most / chance.sum())
    drawn = uniform(timeline.identity[sample.rows], salt) < chance
    return Sample(sample.rows, sample.weights / chance)[drawn]
