"""Which jobs a window's models learn from and are compared on, and how much each counts."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Floats, Ints, combined, uniform
from jobrisk.features.schema import NEVER
from jobrisk.features.timeline import Timeline
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.schedule import FEWEST_OUTCOMES, enough_to_fit
from jobrisk.models.settings import Settings

MOST_OUTCOMES = 1_000_000
HALF_LIFE_SHARE = 0.5
TELLING_IN_A_BURST = 8
HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 40_000
MOST_IN_TRIAL = 3_000
MOST_COMPARED = 6_000
MOST_IN_FIT = 36_000


@dataclass(frozen=True)
class Sample:
    """Rows of a timeline, with their weights."""

    rows: Ints
    weights: Floats

    def __getitem__(self, which: slice | Bools) -> Sample:
        return Sample(self.rows[which], self.weights[which])

    def __len__(self) -> int:
        return len(self.rows)


class TrainingWindow:
    """The outcomes from before a prediction window's start, and the samples that are drawn from them.

    Attributes
    ----------
    pool : the longest training window's outcomes, in the order they ended.
    held_out : a sample of the newest of those, on which candidates are compared.
    trials : for each training window's length, longest first, a small sample from before the held-out jobs.
    finals : for each of those lengths, the sample for the refit if it is selected. Empty while history is thin.
    earlier : for the fine method, all that came before the held-out jobs.
    """

    def __init__(self, timeline: Timeline, start: int, settings: Settings) -> None:
        self.timeline, self.start, self.settings = timeline, start, settings
        rows, longest = timeline.outcomes(before=start), settings.training_days[0]
        self.pool = burst_weighted(timeline, rows[window_begins(timeline.jobs.end[rows], start, longest, longest) :])
        self.failures = int(timeline.failed[self.pool.rows].sum())
        self.held_out = self.earlier = self.pool[:0]
        self.trials: dict[float, Sample] = {}
        self.finals: dict[float, Sample] = {}
        if len(self.pool) >= FEWEST_OUTCOMES:
            self._draw(longest)

    def _draw(self, longest: float) -> None:
        timeline, pool, tried = self.timeline, self.pool, set()
        ends, split = timeline.jobs.end[pool.rows], split_point(timeline, pool)
        for days in self.settings.training_days:
            begins = window_begins(ends[:split], int(ends[split]), days, longest)
            trial, final = pool[begins:split], pool[window_begins(ends, self.start, days, longest) :]
            usable = all(enough_to_fit(len(part), int(timeline.failed[part.rows].sum())) for part in (trial, final))
            if days == longest or (usable and begins not in tried):
                tried.add(begins)
                self.trials[days] = capped(timeline, recency_weighted(timeline, trial, days), MOST_IN_TRIAL)
                self.finals[days] = capped(timeline, recency_weighted(timeline, final, days), MOST_IN_FIT)
        self.held_out = capped(timeline, pool[split:], MOST_COMPARED)
        if self.settings.method == "fine":
            self.earlier = capped(timeline, pool[:split], MOST_IN_FIT)

    @property
    def longest(self) -> Sample:
        return next(iter(self.finals.values()), self.pool[:0])

    @property
    def first_trial(self) -> Sample:
        return next(iter(self.trials.values()), self.pool[:0])

    @property
    def rows(self) -> Ints:
        """Those of every sample, in order."""
        samples = self.held_out, self.earlier, *self.trials.values(), *self.finals.values()
        return np.unique(np.concatenate([sample.rows for sample in samples]))

    def examples(self, rows: Ints | None = None) -> tuple[Ints, Ints]:
        """One model serves at every time, so 40% of jobs are seen at submission, 40% at start, and the rest between."""
        jobs, rows = self.timeline.jobs, self.rows if rows is None else rows
        submit, start = jobs.submit[rows], jobs.start[rows]
        share = np.clip(5 * uniform(jobs.identity[rows], salt=2) - 2, 0, 1)
        return rows, submit + (share * np.where(start < NEVER, start - submit, 0)).astype(np.int64)


def split_point(timeline: Timeline, pool: Sample) -> int:
    """Where the held-out jobs begin. At least half of each class is left to learn from."""
    failed = timeline.failed[pool.rows]
    medians = [int(np.median(np.flatnonzero(of_class))) + 1 for of_class in (failed, ~failed) if of_class.any()]
    return min(max(len(pool) - min(int(HELD_OUT_SHARE * len(pool)), MOST_HELD_OUT), *medians), len(pool) - 1)


def window_begins(ends: Ints, until: int, days: float, longest_days: float) -> int:
    """The index, among sorted `ends`, of the first outcome in a training window that closes at `until`.

    On a busy site, the longest window is cut to MOST_OUTCOMES and the others in proportion.
    """
    most = MOST_OUTCOMES if days == longest_days else math.ceil(MOST_OUTCOMES * days / longest_days)
    cutoff = max(until - days * DAY, ends[-most] if len(ends) > most else 0)
    return int(np.searchsorted(ends, cutoff))


def burst_weighted(timeline: Timeline, rows: Ints) -> Sample:
    """A user's nth job of an hour counts 1/cbrt(n), and later 1/n of a constant. A burst tends to share one fate."""
    burst = combined(timeline.jobs.group("user")[rows], (timeline.jobs.submit[rows] // HOUR).astype(np.uint64))
    order, nth = np.argsort(rows, kind="stable"), np.empty(len(rows))
    nth[order] = pd.Series(order).groupby(burst[order], sort=False).cumcount() + 1
    return Sample(rows, np.minimum(1 / np.cbrt(nth), np.cbrt(TELLING_IN_A_BURST) ** 2 / nth))


def recency_weighted(timeline: Timeline, sample: Sample, days: float) -> Sample:
    ends = timeline.jobs.end[sample.rows]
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


def chances(weights: Floats, total: int, most: int = 1) -> Floats:
    """How often to draw each: in proportion to its weight, but at `most`, and about `total` times in all."""
    for _ in range(10 if len(weights) else 0):
        weights = np.minimum(most, weights * total / weights.sum())
    return weights


def _drawn(timeline: Timeline, sample: Sample, chance: Floats, most: int, salt: int) -> Sample:
    if len(sample) <= most:
        return sample
    chance = chances(chance, most)
    drawn = uniform(timeline.jobs.identity[sample.rows], salt) < chance
    return Sample(sample.rows, sample.weights / chance)[drawn]
