"""Spans in which work waited, capacity was free, and nothing started, and the gaps that look like them."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.schema import NEVER, iso
from jobrisk.features.timeline import LOST_AFTER_S
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor.auditing.runs import CAPACITIES, Log
from jobrisk.predictor.output.periods import Span

STEP_S = 600
SHORTEST_S = HOUR
FEWEST_USERS = 3
"""One user's waiting jobs may be held, dependent, or over a limit of their own."""
FREE_SHARE = 0.5
FEWEST_STARTS_MISSED = 10
SHORTEST_GAP_S = 20 * HOUR
FEWEST_VISITS_MISSED = 20
"""A visit is one user's submissions in one hour."""
THIN_SHARE = 0.2
_WEEK, _USUAL_SPAN_S = 7 * DAY, 30 * DAY


def gaps_in(log: Log) -> dict[int, list[Span]]:
    """By cluster. Records are missing there, or the machine was shut."""
    every, cluster = log.every[["user", "submit", "start"]], log.every["cluster"]
    return {code: _gaps(every[cluster == code]) for code in cluster.unique().tolist()}


def gap_table(gaps: list[Span], since: int, until: int) -> pd.DataFrame:
    return pd.DataFrame([_when(first, last) for first, last in gaps if first < until and last > since])


def stalls(log: Log, gaps: dict[int, list[Span]], since: int, until: int) -> pd.DataFrame:
    """Those that began in a period."""
    log.require("start")
    every = log.every[["user", "submit", "start", "end", "core_hours", "cpus", *CAPACITIES]]
    each = (_stalls(every[log.every["cluster"] == cluster], theirs, since, until) for cluster, theirs in gaps.items())
    return pd.DataFrame([row for rows in each for row in rows])


def _when(first: int, last: int) -> dict[str, object]:
    return {"from": iso(first), "to": iso(last), "hours": (last - first) / HOUR}


def _gaps(jobs: pd.DataFrame) -> list[Span]:
    """Long spans without a submission, and days without a start in which hardly anything was submitted either."""
    submits, starts = np.sort(jobs["submit"].to_numpy()), np.sort(jobs["start"][jobs["start"] < NEVER].to_numpy())
    visits = np.sort(pd.unique(jobs["submit"].to_numpy() // HOUR << 32 | jobs["user"].to_numpy()) >> 32) * HOUR
    found = []
    for times, shortest in ((submits, SHORTEST_GAP_S), (starts[starts <= submits[-1]], DAY)):
        for at in np.flatnonzero(np.diff(times) >= shortest):
            first, last = int(times[at]), int(times[at + 1])
            # The same days of the weeks around it show what is usual, so a quiet weekend is no gap.
            shifts = -((first - last) // _WEEK) * _WEEK * np.array([0, -2, -1, 1, 2])
            shifts = shifts[(shifts == 0) | ((last + shifts > submits[0]) & (first + shifts < submits[-1]))]
            seen, *around = visits.searchsorted(last + shifts - HOUR) - visits.searchsorted(first + shifts)
            usual = float(np.median(around or [0]))
            if usual >= FEWEST_VISITS_MISSED and seen < THIN_SHARE * usual:
                found.append((first, last))
    joined: list[Span] = []
    for first, last in sorted(found):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined


def _stalls(jobs: pd.DataFrame, gaps: list[Span], since: int, until: int) -> Iterator[dict[str, object]]:
    ran = jobs[jobs["start"] < NEVER]
    if not len(pauses := [(first, last) for first, last in _pauses(jobs, ran, gaps) if first < until and last > since]):
        return
    start = ran["start"].to_numpy()
    stop = np.where(ran["end"] < NEVER, ran["end"], start + LOST_AFTER_S)
    sizes = ["cpus", *CAPACITIES]
    load = _Load(start, stop, ran[sizes].fillna(0).to_numpy())
    # A log does not say how large the machine is, and where its times are rough, its peaks exceed the machine.
    hours = np.unique(np.append(start[:: len(start) // 1_000 + 1], np.arange(start.min(), start.max(), HOUR)))
    in_use = pd.DataFrame(load.at(hours), columns=sizes)
    in_use = in_use[in_use > 0.5]
    usual_by_month = in_use.groupby(hours // _USUAL_SPAN_S).median().clip(upper=in_use.median(), axis=1).fillna(0.5)
    left = jobs[["start", "end"]].assign(lost=jobs["submit"] + LOST_AFTER_S).min(axis=1)
    patient = jobs.assign(left=left)[left - jobs["submit"] >= STEP_S]
    shortest = _shortest(start)
    usual_in = cache(lambda month: usual_by_month.reindex([month], method="nearest").iloc[0])
    for first, last in pauses:
        usual = usual_in(first // _USUAL_SPAN_S)
        moments = np.arange(first, min(last, first + 2 * LOST_AFTER_S), STEP_S)
        stalled = np.all(load.at(moments) <= (1 - FREE_SHARE) * usual.to_numpy(), axis=1)
        if STEP_S * stalled.sum() < shortest:
            continue
        waiting = patient[(patient["submit"] < last) & (patient["left"] > first)]
        waiting = waiting[~(waiting[sizes] > usual).any(axis=1)]
        stays = waiting.groupby("user").agg(submit=("submit", "min"), left=("left", "max"))
        users = _Load(stays["submit"].to_numpy(), stays["left"].to_numpy(), np.ones(len(stays))).at(moments)
        moments = moments[stalled & (users >= FEWEST_USERS)]
        if STEP_S * len(moments) >= shortest and since <= moments[0] < until:
            # Idle cores are a loss only as far as the waiting jobs could have used them.
            wanted = _Load(waiting["submit"].to_numpy(), waiting["left"].to_numpy(), waiting["cpus"].to_numpy())
            usable = np.minimum(usual["cpus"] - load.at(moments)[:, 0], wanted.at(moments))
            idle = min(np.sum(usable * np.minimum(last - moments, STEP_S)) / HOUR, waiting["core_hours"].sum())
            counts = {"users_waiting": int(users.max()), "jobs_waiting": len(waiting), "idle_core_hours": idle}
            yield _when(int(moments[0]), min(int(moments[-1]) + STEP_S, last)) | counts


def _shortest(starts: Ints) -> float:
    return float(max(SHORTEST_S, FEWEST_STARTS_MISSED * np.ptp(starts) / len(starts)))


def _pauses(jobs: pd.DataFrame, ran: pd.DataFrame, gaps: list[Span]) -> list[Span]:
    """The long spans without a start, except where the machine only looks idle because records are missing."""
    if ran.empty:
        return []
    starts, done = np.sort(ran["start"].to_numpy()), ran[ran["end"] < NEVER]
    # The jobs that are missing before a log begins, or in a gap, would have held the machine for a while after it.
    stay = int(np.quantile(done["end"] - done["submit"], 0.9)) if len(done) else 0
    unknown = [(0, max(jobs["end"].min(), jobs["submit"].min() + stay)), (jobs["submit"].max(), NEVER)]
    unknown += [(first, last + stay) for first, last in gaps]
    found = ((int(starts[at]), int(starts[at + 1])) for at in np.flatnonzero(np.diff(starts) >= _shortest(starts)))
    return [(first, last) for first, last in found if not any(first < to and last > since for since, to in unknown)]


class _Load:
    """The total size of the intervals that are open at a moment. Each may have a row of several sizes."""

    def __init__(self, opens: Ints, closes: Ints, sizes: Floats) -> None:
        times = np.append(opens, closes)
        order = np.argsort(times)
        steps = np.concatenate([np.zeros((1, *sizes.shape[1:])), sizes, -sizes])
        self._times, self._totals = times[order], steps[np.append(0, order + 1)].cumsum(axis=0)

    def at(self, moments: Ints) -> Floats:
        return np.asarray(self._totals[np.searchsorted(self._times, moments, "right")])
