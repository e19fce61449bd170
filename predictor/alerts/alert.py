"""From the scores of running jobs to one alert for each job or array that is worth one."""

from collections.abc import Collection
from dataclasses import dataclass

import pandas as pd

from jobrisk.features.schema import complete, job_ids, numbers
from jobrisk.models.running import in_time_for_an_alert
from jobrisk.predictor.explain.reasons import is_grounded
from jobrisk.predictor.output.wording import counted, for_terminal, percent

_KINDS = {"p_timeout": "reach its time limit", "p_out_of_memory": "run out of memory"}


@dataclass(frozen=True)
class Alert:
    cluster: str
    user: str
    submission: str
    """The id of the job, or of the array or heterogeneous job that it is part of."""
    job_id: str
    """Of the costliest part, which the risk, the reasons and the advice are about."""
    name: str
    parts_at_risk: int
    p_fail: float
    outcome: str
    core_hours_at_risk: float
    reasons: list[str]
    advice: list[str]

    @property
    def headline(self) -> str:
        name = f" ({self.name[:60]})" if self.name else ""
        return for_terminal(f"job {self.job_id}{name} is likely to {self.outcome}")

    def lines(self) -> list[str]:
        risk = f"{percent(self.p_fail)} that it fails, with {self.core_hours_at_risk:,.1f} core-hours at stake"
        others = f"{counted(self.parts_at_risk - 1, 'more part')} of job {self.submission}, counted in those hours"
        labelled = [
            ("Risk:", risk),
            *([("Also:", others)] if self.parts_at_risk > 1 else []),
            *(("" if at else "Why:", reason) for at, reason in enumerate(self.reasons)),
            *(("Advice:", advice) for advice in self.advice),
        ]
        return [f"{label:8}{for_terminal(text)}" for label, text in labelled]


@dataclass(frozen=True)
class AlertRules:
    threshold: float
    least_core_hours: float
    excluded_users: Collection[str]
    excluded_partitions: Collection[str]

    def alerts(self, given: pd.DataFrame, scores: pd.DataFrame) -> list[Alert]:
        """Costliest first. `scores` are those of the running jobs among `given`, with their index."""
        jobs = complete(given.loc[scores.index]).assign(job_id=scores["job_id"])
        worth_it = (
            (scores["p_fail"] >= self.threshold)
            & ~scores["checkpointing"]
            & scores["reasons"].map(is_grounded).astype(bool)
            & in_time_for_an_alert(numbers(scores["elapsed_s"]), numbers(jobs["time_limit_s"]))
            & ~jobs["user"].isin(self.excluded_users)
            & ~jobs["partition"].isin(self.excluded_partitions)
        )
        submission = jobs["array_id"].fillna(job_ids(jobs).str.replace(r"^(\d+)[_+]\d+$", r"\1", regex=True))
        parts = scores.assign(submission=submission, name=jobs["name"])[worth_it].fillna({"cluster": "", "name": ""})
        key = ["cluster", "user", "submission"]
        costs = parts.groupby(key)["core_hours_at_risk"]
        parts = parts.assign(core_hours_at_risk=costs.transform("sum"), parts_at_risk=costs.transform("size"))
        costliest = parts.drop_duplicates(key).sort_values("core_hours_at_risk", ascending=False, kind="stable")
        found = []
        for part in costliest[costliest["core_hours_at_risk"] >= self.least_core_hours].to_dict("records"):
            outcome = next((words for kind, words in _KINDS.items() if part[kind] > 0.5), "fail")
            found.append(
                Alert(outcome=outcome, **{str(name): part[name] for name in part.keys() & Alert.__annotations__})
            )
        return found
