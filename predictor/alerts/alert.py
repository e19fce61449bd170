"""From the scores of running jobs to one alert for each job or array that is worth one."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Ints
from jobrisk.features.schema import NEVER, complete, iso, job_ids, numbers, seconds
from jobrisk.features.vocabulary import DAY
from jobrisk.models.running import in_time_for_an_alert
from jobrisk.predictor.explain.reasons import is_grounded
from jobrisk.predictor.output.wording import counted, percent

type Key = tuple[str, str, str]
"""The user, the cluster and the submission. In time, a key passes to another job."""
_KEY = ["user", "cluster", "submission"]
_KINDS = {"p_timeout": "reach its time limit", "p_out_of_memory": "run out of memory"}


class Sighting(NamedTuple):
    """A listed job that has not ended."""

    key: Key
    name: str
    submit: int
    until: int
    """The latest time at which it could be requeued, from what is known now."""


@dataclass(frozen=True)
class Alert:
    cluster: str
    user: str
    submission: str
    """The id of the job, or of the array or heterogeneous job that it is part of. Without ids, its name and time."""
    job_id: str | None
    """Of the costliest part, which the risk, the reasons and the advice are about."""
    name: str
    parts_at_risk: int
    p_fail: float
    outcome: str
    core_hours_at_risk: float
    reasons: list[str]
    advice: list[str]
    start: str

    @property
    def key(self) -> Key:
        return self.user, self.cluster, self.submission

    @property
    def headline(self) -> str:
        name = f" ({self.name[:60]})" if self.name else ""
        which = f"job {self.job_id}{name}" if self.job_id else f"job{name} that started at {self.start}"
        return f"{which} is likely to {self.outcome}"

    def lines(self) -> list[str]:
        risk = f"{percent(self.p_fail)} that it fails, with {self.core_hours_at_risk:,.1f} core-hours at stake"
        labelled = [("Risk:", risk)]
        if more := self.parts_at_risk - 1:
            parts = f"{counted(more, 'more part')} of job {self.submission}"
            labelled.append(("Also:", f"{parts if self.job_id else f'{more:,} more like it'}, counted in those hours"))
        labelled += [("" if at else "Why:", reason) for at, reason in enumerate(self.reasons)]
        labelled += [("Advice:", advice) for advice in self.advice]
        return [f"{label:8}{text}" for label, text in labelled]


def sightings(given: pd.DataFrame, now: int) -> list[Sighting]:
    jobs = complete(given)
    jobs = jobs[(seconds(jobs["end"]) >= now) & (_submitted(jobs) < NEVER)]
    # A job may outlast its limit, as when it is suspended. Each later look moves this time on.
    limit_comes = seconds(jobs["start"]) % NEVER + np.nan_to_num(numbers(jobs["time_limit_s"])).astype(np.int64)
    named, until = _named(jobs), np.maximum(limit_comes, now) + DAY
    keys = named[_KEY].itertuples(index=False, name=None)
    return list(map(Sighting, keys, named["name"], _submitted(jobs).tolist(), until.tolist(), strict=True))


def _submitted(jobs: pd.DataFrame) -> Ints:
    """A listing may have only the start."""
    return np.minimum(seconds(jobs["submit"]), seconds(jobs["start"]))


def _named(jobs: pd.DataFrame) -> pd.DataFrame:
    """The parts of each job's key, and its name. A position in the listing is no id, since it changes."""
    named = jobs[["user", "cluster", "name"]].fillna("")
    submission = jobs["array_id"].fillna(job_ids(jobs).str.replace(r"^(\d+)[_+]\d+$", r"\1", regex=True))
    if submission.hasnans:
        times = pd.Series(list(map(iso, _submitted(jobs))), jobs.index, "str")
        submission = submission.fillna((named["name"] + " of " + times).str.lstrip())
    return named.assign(submission=submission)


@dataclass(frozen=True)
class AlertRules:
    threshold: float
    least_core_hours: float
    excluded_users: Collection[str]
    excluded_partitions: Collection[str]

    def alerts(self, given: pd.DataFrame, scores: pd.DataFrame) -> list[Alert]:
        """Costliest first. `scores` are those of the running jobs among `given`, with their index."""
        jobs = complete(given.loc[scores.index])
        worth_it = (
            (scores["p_fail"] >= self.threshold)
            & ~scores["checkpointing"]
            & scores["reasons"].map(is_grounded).astype(bool)
            & in_time_for_an_alert(numbers(scores["elapsed_s"]), numbers(jobs["time_limit_s"]))
            & ~jobs["user"].isin(self.excluded_users)
            & ~jobs["partition"].isin(self.excluded_partitions)
        )
        parts = scores.assign(**_named(jobs), job_id=jobs["job_id"].fillna(""), start=seconds(jobs["start"]))[worth_it]
        costs = parts.groupby(_KEY)["core_hours_at_risk"]
        parts = parts.assign(core_hours_at_risk=costs.transform("sum"), parts_at_risk=costs.transform("size"))
        costliest = parts.drop_duplicates(_KEY).sort_values("core_hours_at_risk", ascending=False, kind="stable")
        found = []
        for part in costliest[costliest["core_hours_at_risk"] >= self.least_core_hours].to_dict("records"):
            outcome = next((words for kind, words in _KINDS.items() if part[kind] > 0.5), "fail")
            part |= {"outcome": outcome, "job_id": part["job_id"] or None, "start": iso(part["start"])}
            found.append(Alert(**{field.name: part[field.name] for field in fields(Alert)}))
        return found
