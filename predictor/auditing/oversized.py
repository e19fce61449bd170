"""Applications that ask for far more time or memory than they have ever needed."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Floats
from jobrisk.features.labels import KINDS
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.auditing.costs import with_names
from jobrisk.predictor.auditing.runs import Log
from jobrisk.predictor.explain.limits import FEWEST_SUCCESSES, lower_memory, lower_time


def too_much_time(log: Log) -> pd.DataFrame:
    """The spare core-hours are those that the scheduler had to plan for, and that a lower limit would have freed."""
    log.require("start", "time_limit_s")
    runs = log.runs[["application", "same_text", "failed", "kind"]]
    used = (log.runs["end"] - log.runs["start"]).where(log.runs["start"] <= log.runs["end"])
    runs = runs.assign(asked=log.runs["time_limit_s"], used=used, weight=log.runs["cpus"] / HOUR)
    names = {"asked": "asks_for_s", "used": "longest_run_s", "enough": "would_do_s", "spare": "spare_core_hours"}
    return _oversized(log, runs, "timeout", lower_time, names)


def too_much_memory(log: Log) -> pd.DataFrame:
    """Only on one node: of a job on several, the peak does not show how much the fullest needed."""
    log.require("start", "mem_mb", "peak_mem_mb")
    runs = log.runs[["application", "same_text", "failed", "kind"]]
    used = log.runs["peak_mem_mb"].where(~(log.runs["nodes"] > 1) & (log.runs["peak_mem_mb"] > 0))
    hours = log.runs["core_hours"] / log.runs["cpus"]
    runs = runs.assign(asked=log.runs["mem_mb"], used=used, weight=hours / 1_024)
    names = {"asked": "asks_for_mb", "used": "largest_peak_mb", "enough": "would_do_mb", "spare": "spare_gb_hours"}
    return _oversized(log, runs, "out_of_memory", lower_memory, names)


def _oversized(
    log: Log, runs: pd.DataFrame, kind: str, lower: Callable[[Floats, Floats], Floats], names: dict[str, str]
) -> pd.DataFrame:
    """By the rules of the advice on one job. A row is one application's jobs that asked for the same."""
    runs = runs[runs["asked"] > 0]
    size, sizes = pd.factorize(runs["asked"])
    runs = runs.assign(
        group=runs["application"] * len(sizes) + size,
        proven=~runs["failed"] & runs["used"].notna(),
        short=runs["failed"] & (runs["kind"] == KINDS.index(kind)),
    )
    groups = runs.groupby("group", sort=False)
    table = groups.agg({"asked": "first", "used": "max", "proven": "sum", "short": "max", "weight": "sum"})
    table["jobs"], table["enough"] = groups.size(), lower(table["used"].to_numpy(), table["asked"].to_numpy())
    table = table[(table["proven"] >= FEWEST_SUCCESSES) & ~table["short"] & (table["enough"] <= table["asked"] / 2)]
    table = table.assign(spare=(table["asked"] - table["enough"]) * table["weight"])
    table = table.sort_values("spare", ascending=False, kind="stable")[["jobs", *names]]
    whole = dict.fromkeys(("asked", "used", "enough"), np.int64)
    return with_names(log, runs, "group", table.astype(whole).rename(columns=names))
