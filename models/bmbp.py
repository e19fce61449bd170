"""BMBP (Brevik, Nurmi and Wolski): a bound on the wait from past waits alone, by a binomial argument."""

import bisect
import math
from collections import defaultdict
from functools import cache

import numpy as np
from scipy.stats import binom

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.encoding import JobArrays
from jobrisk.features.timeline import QUEUE_GROUPS, Timeline, queue_groups

CONFIDENCE = 0.95
MISSES_FOR_A_CHANGE = (3, 3, 4, 4, 5, 6, 8, 10, 14, 28)
"""For a lag-1 autocorrelation of 0.0, 0.1, and so on: the run of misses too rare to be chance."""
MOST_WAITS = 50_000
"""A history this long without a change point loses its older half."""
_NARROWEST_FIRST = [QUEUE_GROUPS.index(f"queue_{kind}") for kind in ("size", "partition", "cluster")]


@cache
def _ranks(most: int, level: float) -> list[int]:
    return [0, *(binom.ppf(CONFIDENCE, np.arange(1, most + 1), level).astype(np.int64) + 1).tolist()]


def rank(waits: int, level: float = 0.95) -> int | None:
    """Which of so many waits, from the shortest, bounds that quantile with CONFIDENCE. None if too few."""
    found = _ranks(1 << max(waits, 1_000).bit_length(), level)[waits]
    return found if 0 < found <= waits else None


class WaitHistory:
    """One class of jobs' waits since its last change point."""

    def __init__(self, level: float = 0.95) -> None:
        self._level, self._misses = level, 0
        self._fewest = math.ceil(math.log(1 - CONFIDENCE) / math.log(level))
        self._restart([])

    def _restart(self, waits: list[int]) -> None:
        self.waits: list[int] = []
        self._ordered: list[int] = []
        self._sum = self._squares = self._products = 0
        for wait in waits:
            self._append(wait)

    def _append(self, wait: int) -> None:
        self._products += wait * self.waits[-1] if self.waits else 0
        self._sum += wait
        self._squares += wait * wait
        self.waits.append(wait)
        bisect.insort(self._ordered, wait)

    def bound(self) -> int | None:
        found = rank(len(self.waits), self._level)
        return None if found is None else self._ordered[found - 1]

    def longest(self) -> int:
        return self._ordered[-1] if self._ordered else 0

    def observe(self, wait: int, issued: int | None) -> None:
        """`issued` is the bound that stood when the job was submitted."""
        self._append(wait)
        self._misses = self._misses + 1 if issued is not None and wait > issued else 0
        if self._misses and self._misses >= MISSES_FOR_A_CHANGE[min(max(round(10 * self._autocorrelation()), 0), 9)]:
            self._restart(self.waits[-self._fewest :])
            self._misses = 0
        elif len(self.waits) >= MOST_WAITS:
            self._restart(self.waits[MOST_WAITS // 2 :])

    def _autocorrelation(self) -> float:
        centre = self._sum**2 / len(self.waits)
        return (self._products - centre) / (self._squares - centre) if self._squares > centre else 0


def bmbp_bounds(site: Timeline, jobs: JobArrays, as_of: Ints, level: float) -> Floats:
    """A bound on each job's whole wait, by its partition and size class, or a wider class while that is thin.

    While even the cluster's is too thin, the bound is the longest wait so far.
    """
    past = site.jobs[site.jobs.submit < as_of.max(initial=0)]
    histories: dict[int, WaitHistory] = defaultdict(lambda: WaitHistory(level))
    queried, known = (queue_groups(each)[_NARROWEST_FIRST].T.tolist() for each in (jobs, past))
    bounds, issued, waits = np.empty(len(jobs)), {}, (past.start - past.submit).tolist()
    # In one second, queries and submissions come before starts, which are not yet known to them.
    times = np.concatenate([as_of, past.submit, past.start])
    for event in np.argsort(times, kind="stable")[: np.sum(times <= as_of.max(initial=0))].tolist():
        is_start, job = divmod(event - len(jobs), len(past) or 1)
        own = [histories[group] for group in (queried[event] if event < len(jobs) else known[job])]
        if event < len(jobs):
            bounds[event] = next((bound for each in own if (bound := each.bound()) is not None), own[-1].longest())
        elif not is_start:
            issued[job] = [history.bound() for history in own]
        else:
            for history, bound in zip(own, issued.pop(job), strict=True):
                history.observe(waits[job], bound)
    return bounds
