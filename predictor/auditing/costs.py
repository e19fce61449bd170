"""How jobs fail, and what that costs, by one thing at a time."""

import signal

import numpy as np
import pandas as pd

from jobrisk.features.labels import KINDS
from jobrisk.features.schema import iso
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.auditing.runs import Log

MOST_ROWS = 15
COSTS = ["failed", "failed_core_hours", "failed_gpu_hours"]
_MEANINGS = {
    0: "none given",
    1: "general error",
    2: "wrong usage, or a missing file",
    # Before Slurm 25.11, sacct's text takes 128 off a code from 128 up.
    **{code: f"the program's own, or {code + 128} from an older sacct" for code in (6, 7, 9, 11, 15)},
    126: "command cannot be run, or 254 from an older sacct",
    127: "command not found, or 255 from an older sacct",
    134: "signal 6, aborted",
    137: "signal 9, killed: often for memory",
    139: "signal 11, segmentation fault",
    143: "signal 15, terminated",
    181: "signal 53: Slurm could not open the output file",
    255: "general error, often from MPI or ssh",
}
_PERIODS_DAYS = (1, 7, 28, 91)
_MOST_PERIODS = 60


def amounts(runs: pd.DataFrame) -> pd.DataFrame:
    """What each job adds to a total."""
    every = runs[["core_hours", "gpu_hours"]]
    lost = every.mul(runs["failed"], axis=0).add_prefix("failed_")
    counts = runs[["failed", "deliberate"]].astype(np.int64).assign(jobs=1)[["jobs", "failed", "deliberate"]]
    return pd.concat([counts, every, lost], axis=1).assign(
        deliberate_core_hours=runs["core_hours"] * runs["deliberate"]
    )


def costliest(table: pd.DataFrame, most: int = MOST_ROWS) -> pd.DataFrame:
    """Deliberate timeouts are no cost."""
    wasted = table["failed_core_hours"] - table.get("deliberate_core_hours", 0)
    return table.iloc[np.lexsort((-table["failed"], -wasted))[:most]]


def by_kind(log: Log) -> pd.DataFrame:
    failures = log.runs[log.runs["failed"]]
    sums = amounts(failures)[COSTS].groupby(failures["kind"].mask(failures["deliberate"], len(KINDS))).sum()
    return costliest(sums.rename(index=(*KINDS, "deliberate_timeout").__getitem__)).reset_index()


def by_exit_code(log: Log) -> pd.DataFrame:
    """Of errors only: after a timeout or a node's failure, the code tells of the kill."""
    log.require("exit_code")
    errors = log.runs[log.runs["failed"] & (log.runs["kind"] == KINDS.index("error"))].dropna(subset="exit_code")
    codes = errors["exit_code"].astype(np.int64)
    table = amounts(errors)[COSTS].groupby(codes).sum()
    quick = (errors["end"] - errors["start"]).between(0, 59).groupby(codes).mean()
    table = table.assign(under_a_minute_share=quick if log.jobs["start"].notna().any() else np.nan)
    table = table.loc[table.nlargest(MOST_ROWS // 2, "failed").index.union(costliest(table, MOST_ROWS // 2).index)]
    table.insert(0, "meaning", [meaning(code) for code in table.index])
    return table.sort_values("failed", ascending=False, kind="stable").reset_index()


def meaning(code: int) -> str:
    if code in _MEANINGS:
        return _MEANINGS[code]
    if code - 128 in signal.valid_signals():
        return f"signal {code - 128}"
    return "the scheduler's own" if code < 0 else "the program's own"


def by_text(log: Log, column: str) -> pd.DataFrame:
    log.require(column)
    return costliest(_with_rates(amounts(log.runs).groupby(log.jobs[column]).sum())).reset_index()


def by_application(log: Log) -> pd.DataFrame:
    table = costliest(_with_rates(amounts(log.runs).groupby(log.runs["application"]).sum()))
    rows = [log.runs.index[log.runs["application"] == code] for code in table.index]
    about = {"user": [log.jobs["user"][each[0]] for each in rows], "application": list(map(log.described, rows))}
    return pd.concat([pd.DataFrame(about), table.reset_index(drop=True)], axis=1)


def over_time(log: Log) -> pd.DataFrame:
    end = log.runs["end"]
    days = next((days for days in _PERIODS_DAYS if np.ptp(end) <= _MOST_PERIODS * days * DAY), 365)
    first = end.min() // DAY * DAY
    table = _with_rates(amounts(log.runs).groupby(end - (end - first) % (days * DAY)).sum())
    return table.rename(index=lambda moment: iso(moment)[:10]).rename_axis("from").reset_index()


def _with_rates(sums: pd.DataFrame) -> pd.DataFrame:
    shares = {
        "failed_share": sums["failed"] / sums["jobs"],
        "core_hour_share": sums["failed_core_hours"] / sums["core_hours"],
    }
    return sums.assign(**shares)[
        "jobs failed failed_share failed_core_hours core_hour_share failed_gpu_hours deliberate_core_hours".split()
    ]
