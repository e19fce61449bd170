"""Spans in which work waited, capacity was free, and nothing started."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.schema import NEVER, iso
from jobrisk.features.timeline import LOST_AFTER_S
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor.auditing.runs import CAPACITIES, Log

STEP_S = 600
SHORTEST_S = HOUR
FEWEST_USERS = 3
"""One user's waiting jobs may be held, dependent, or over a limit of their own."""
FREE_SHARE = 0.5
FEWEST_STARTS_MISSED = 10
_CAPACITY_SPAN_S = 30 * DAY


def stalls(log: Log) -> pd.DataFrame:
    log.require("start")
    return pd.DataFrame([stall for _, jobs in log.every.groupby("cluster") for stall in _of_cluster(jobs)])


def _of_cluster(jobs: pd.DataFrame) -> list[dict[str, object]]:
    ran = jobs[jobs["start"] < NEVER]
    starts = np.sort(ran["start"].to_numpy())
    shortest = max(SHORTEST_S, FEWEST_STARTS_MISSED * np.ptp(starts) / len(starts)) if len(starts) else NEVER
    # An export leaves out the jobs that ended before it begins, so until then the machine only looks idle.
    gaps = np.flatnonzero((np.diff(starts) >= shortest) & (starts[:-1] >= jobs["end"].min()))
    if not len(gaps):
        return []
    start = ran["start"].to_numpy()
    stop = np.where(ran["end"] < NEVER, ran["end"], start + LOST_AFTER_S)
    loads = {name: _Load(start, stop, ran[name].fillna(0).to_numpy()) for name in ("cpus", *CAPACITIES)}
    # A log does not say how large the machine is, and that changes.
    in_use = pd.DataFrame({name: load.at(starts) for name, load in loads.items()})
    capacities = in_use.groupby(starts // _CAPACITY_SPAN_S).quantile(0.99).to_dict("index")
    left = np.minimum(np.minimum(jobs["start"], jobs["end"]), jobs["submit"] + LOST_AFTER_S)
    patient = jobs.assign(left=left)[left - jobs["submit"] >= STEP_S]
    found = []
    for first, last in zip(starts[gaps], starts[gaps + 1], strict=True):
        capacity, moments = (
            capacities[first // _CAPACITY_SPAN_S],
            np.arange(first, min(last, first + 2 * LOST_AFTER_S), STEP_S),
        )
        waiting = patient[(patient["submit"] < last) & (patient["left"] > first)]
        stalled = np.ones(len(moments), dtype=bool)
        for name, load in loads.items():
            stalled &= load.at(moments) <= (1 - FREE_SHARE) * capacity[name]
            waiting = waiting[~(waiting[name] > FREE_SHARE * capacity[name])]
        stays = waiting.groupby("user").agg(submit=("submit", "min"), left=("left", "max"))
        users = _Load(stays["submit"].to_numpy(), stays["left"].to_numpy(), np.ones(len(stays))).at(moments)
        if STEP_S * len(moments := moments[stalled & (users >= FEWEST_USERS)]) >= shortest:
            began, ended = moments[0], min(moments[-1] + STEP_S, last)
            # Idle cores are a loss only as far as the waiting jobs could have used them.
            wanted = _Load(waiting["submit"].to_numpy(), waiting["left"].to_numpy(), waiting["cpus"].to_numpy())
            usable = np.minimum(capacity["cpus"] - loads["cpus"].at(moments), wanted.at(moments))
            idle = min(usable.sum() * STEP_S / HOUR, waiting["core_hours"].sum())
            when = {"from": iso(began), "to": iso(ended), "hours": (ended - began) / HOUR}
            found.append(
                when | {"users_waiting": int(users.max()), "jobs_waiting": len(waiting), "idle_core_hours": idle}
            )
    return found


class _Load:
    """The total size of the intervals that are open at a moment."""

    def __init__(self, opens: Ints, closes: Ints, sizes: Floats) -> None:
        times = np.append(opens, closes)
        order = np.argsort(times)
        self._times, self._totals = times[order], np.append(0, np.append(sizes, -sizes)[order].cumsum())

    def at(self, moments: Ints) -> Floats:
        return self._totals[np.searchsorted(self._times, moments, "right")]
