"""What has changed: since the period before, and before and after a date, also as if the mix of work had not."""

import math

import numpy as np
import pandas as pd

from jobrisk.features.schema import NEVER, iso
from jobrisk.predictor.auditing.runs import Log, UnsupportedError

_MOST_PARTITIONS = 100
_LOSSES = ["failed", "lost_core_hours"]


def since_previous(log: Log, previous: Log) -> pd.DataFrame:
    """Each user's losses in both periods, by how much they have grown."""
    sums = [each.losses.groupby(each.jobs["user"][each.losses.index])[_LOSSES].sum() for each in (log, previous)]
    table = sums[0].join(sums[1].add_prefix("previous_"), how="outer").fillna(0)
    table = table.astype(dict.fromkeys(("failed", "previous_failed"), np.int64))
    table["change_core_hours"] = table["lost_core_hours"] - table["previous_lost_core_hours"]
    order = np.lexsort((table["previous_failed"] - table["failed"], -table["change_core_hours"]))
    return table.iloc[order].reset_index()


def before_and_after(log: Log, moment: int) -> pd.DataFrame:
    """A job is on the side on which it started, or without start times, was submitted."""
    runs, started = log.runs, log.runs["start"] < NEVER
    runs = runs.assign(
        after=runs["start"].where(started, runs["submit"]) >= moment,
        succeeded=1.0 - runs["failed"],
        log_wait=np.log1p((runs["start"] - runs["submit"]).where(started)),
    )
    if runs["after"].nunique() < 2:
        raise UnsupportedError(f"The log has finished jobs on only one side of {iso(moment)}.")
    partitions = log.jobs["partition"][runs.index]
    parts = [
        ("(all)", runs),
        *((name, runs[partitions == name]) for name in partitions.value_counts().index[:_MOST_PARTITIONS]),
    ]
    return pd.DataFrame([{"partition": name} | _compared(part) for name, part in parts])


def _compared(runs: pd.DataFrame) -> dict[str, float]:
    before, after = runs[~runs["after"]], runs[runs["after"]]
    # Like is compared with like: an application seen on both sides with itself, and the rest by user.
    on_both = runs["application"].isin(np.intersect1d(before["application"], after["application"]))
    strata = runs["application"].where(on_both, -1 - runs["user"])
    (success, margin), (log_wait, _) = (_change_within(runs, strata, name) for name in ("succeeded", "log_wait"))
    was, waited = before["succeeded"].mean(), before["log_wait"].median()
    return {
        "jobs_before": len(before),
        "jobs_after": len(after),
        "success_before_share": was,
        "success_after_share": after["succeeded"].mean(),
        "adjusted_after_share": float(np.clip(was + success, 0, 1)),
        "margin_share": margin,
        "wait_before_s": np.expm1(waited),
        "wait_after_s": np.expm1(after["log_wait"].median()),
        "adjusted_wait_after_s": np.maximum(np.expm1(waited + log_wait), 0),
    }


def _change_within(runs: pd.DataFrame, strata: pd.Series[int], column: str) -> tuple[float, float]:
    """The Mantel-Haenszel mean of the strata's changes, and its 95% margin from how they vary."""
    before, after = (
        runs[column][side].groupby(strata[side]).agg(["mean", "count"]) for side in (~runs["after"], runs["after"])
    )
    change = (after["mean"] - before["mean"]).dropna()
    if change.empty:
        return math.nan, math.nan
    weights = (1 / (1 / before["count"] + 1 / after["count"]))[change.index]
    shares = weights / weights.sum()
    mean = float((shares * change).sum())
    variance = float(((shares * (change - mean)) ** 2).sum()) * len(change) / (len(change) - 1 or math.nan)
    return mean, 1.96 * math.sqrt(variance or math.nan)
