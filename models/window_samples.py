"""Which outcomes one window's models are fitted and judged on."""

from dataclasses import dataclass

import numpy as np

from jobrisk.features.timeline import Timeline
from jobrisk.models import sampling
from jobrisk.models.sampling import Sample
from jobrisk.models.schedule import enough_to_fit
from jobrisk.models.settings import Settings

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 40_000
MOST_IN_CONTEST = 3_000
MOST_JUDGED = 6_000
MOST_IN_FIT = 36_000


@dataclass(frozen=True)
class WindowSamples:
    held_out: Sample
    """The newest outcomes."""
    trials: dict[float, Sample]
    """For each training window's length, longest first: its sample for the contest."""
    finals: dict[float, Sample]
    """The same for the refit, should it win."""
    earlier: Sample
    """For the fine method: all that came before the held-out jobs."""

    @property
    def longest(self) -> Sample:
        return next(iter(self.finals.values()))

    @property
    def every(self) -> list[Sample]:
        return [self.held_out, self.earlier, *self.trials.values(), *self.finals.values()]


def window_samples(timeline: Timeline, pool: Sample, start: int, settings: Settings) -> WindowSamples:
    """`pool` holds the longest training window's outcomes, in the order they ended."""
    longest, ends, split = settings.training_days[0], timeline.end[pool.rows], split_point(timeline, pool)
    trials, finals, tried = {}, {}, set()
    for days in settings.training_days:
        begins = sampling.window_begins(ends[:split], int(ends[split]), days, longest)
        trial, final = pool[begins:split], pool[sampling.window_begins(ends, start, days, longest) :]
        usable = all(enough_to_fit(len(part), int(timeline.failed[part.rows].sum())) for part in (trial, final))
        if days == longest or (usable and begins not in tried):
            tried.add(begins)
            trials[days], finals[days] = (
                sampling.capped(timeline, sampling.recency_weighted(timeline, part, days), most)
                for part, most in ((trial, MOST_IN_CONTEST), (final, MOST_IN_FIT))
            )
    earlier = sampling.capped(timeline, pool[: split if settings.method == "fine" else 0], MOST_IN_FIT)
    return WindowSamples(sampling.capped(timeline, pool[split:], MOST_JUDGED), trials, finals, earlier)


def split_point(timeline: Timeline, pool: Sample) -> int:
    """Where the held-out jobs begin. At least half of each class is left to learn from."""
    failed = timeline.failed[pool.rows]
    medians = [int(np.median(np.flatnonzero(of_class))) + 1 for of_class in (failed, ~failed) if of_class.any()]
    return min(max(len(pool) - min(int(HELD_OUT_SHARE * len(pool)), MOST_HELD_OUT), *medians), len(pool) - 1)
