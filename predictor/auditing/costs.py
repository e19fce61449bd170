"""How jobs fail, and what that costs, by one thing at a time."""

import signal

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Ints
from jobrisk.features.labels import KINDS
from jobrisk.predictor.auditing.runs import COSTS, Log, costliest
from jobrisk.predictor.output.document import MOST_ROWS, with_remainder
from jobrisk.predictor.output.periods import Span, periods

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
_MOST_PERIODS = 40
_AMOUNTS = [*COSTS, "deliberate", "core_hours", "gpu_hours", "deliberate_core_hours"]


def totals(log: Log) -> dict[str, float]:
    sums = {name: log.runs[name].sum().item() for name in _AMOUNTS}
    return {"jobs": len(log.runs), **sums, "other_jobs": len(log.every) - len(log.runs)}


def with_names(log: Log, runs: pd.DataFrame, group: str, table: pd.DataFrame) -> pd.DataFrame:
    """A table of some groups of these runs, after their users and applications. It is cut, since naming is slow."""
    names = log.described(runs, group, table.index[: MOST_ROWS + 1])
    return with_remainder(pd.concat([names, table.reset_index(drop=True)], axis=1))


def by_kind(log: Log) -> pd.DataFrame:
    failures = log.runs[log.runs["failed"]]
    kind = failures["kind"].mask(failures["deliberate"], len(KINDS))
    sums = failures[[*COSTS, "deliberate_core_hours"]].groupby(kind).sum()
    return costliest(sums.rename(index=(*KINDS, "deliberate_timeout").__getitem__)).reset_index()


def errors(log: Log) -> pd.DataFrame:
    """Only of these does the exit code tell. After a timeout or a node's failure, it tells of the kill."""
    return log.losses[log.losses["kind"] == KINDS.index("error")].dropna(subset="exit_code")


def by_exit_code(log: Log) -> pd.DataFrame:
    log.require("exit_code")
    erred = errors(log)
    codes = erred["exit_code"].astype(np.int64)
    table = erred[COSTS].groupby(codes).sum()
    quick = (erred["end"] - erred["start"]).between(0, 59).groupby(codes).mean()
    table = table.assign(under_a_minute_share=quick if log.jobs["start"].notna().any() else np.nan)
    table.insert(0, "meaning", [meaning(code) for code in table.index])
    return costliest(table).reset_index()


def meaning(code: int) -> str:
    if code in _MEANINGS:
        return _MEANINGS[code]
    if code - 128 in signal.valid_signals():
        return f"signal {code - 128}"
    return "the scheduler's own" if code < 0 else "the program's own"


def by_text(log: Log, column: str) -> pd.DataFrame:
    log.require(column)
    which, names = pd.factorize(log.jobs[column].fillna("(none)"))
    table = costliest(_with_rates(log.runs, which[log.runs.index]))
    return table.set_axis(names.take(table.index.to_numpy())).rename_axis(column).reset_index()


def by_application(log: Log) -> pd.DataFrame:
    table = _with_rates(log.runs, log.runs["application"].to_numpy())
    return with_names(log, log.runs, "application", costliest(table[table["failed"] > 0]))


def over_time(log: Log, covered: Span, gaps: list[Span]) -> pd.DataFrame:
    """By when the jobs ended. A period in which none did has no rates."""
    period, table = periods(log.runs["end"].to_numpy(), covered, _MOST_PERIODS, gaps)
    sums = _with_rates(log.runs, period)
    empty = {name: 0 for name in sums if not str(name).endswith("share")}
    return table.join(sums).fillna(empty).astype({"jobs": np.int64, "failed": np.int64})


def _with_rates(runs: pd.DataFrame, groups: Ints) -> pd.DataFrame:
    grouped = runs[_AMOUNTS].groupby(groups)
    sums = grouped.sum().assign(jobs=grouped.size())
    shares = {
        "failed_share": sums["failed"] / sums["jobs"],
        "core_hour_share": sums["failed_core_hours"] / sums["core_hours"],
        "lost_share": sums["lost_core_hours"] / sums["core_hours"],
    }
    columns = "jobs failed failed_share failed_core_hours core_hour_share failed_gpu_hours deliberate_core_hours"
    return sums.assign(**shares)[[*columns.split(), "lost_core_hours", "lost_share"]]
