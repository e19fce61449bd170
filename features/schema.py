"""The job table: one row per attempt."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features.arrays import Floats, Hashes, Ints, combined, hashed
from jobrisk.features.vocabulary import EARLIER_RUN

TIME = "datetime64[s, UTC]"
AT_SUBMISSION = {
    "job_id": "str",
    "cluster": "str",
    "array_id": "str",
    "user": "str",
    "account": "str",
    "partition": "str",
    "qos": "str",
    "name": "str",
    "workdir": "str",
    "command": "str",
    "submit": TIME,
    "nodes": "Int64",
    "cpus": "Int64",
    "gpus": "Int64",
    "mem_mb": "Int64",
    "time_limit_s": "Int64",
}
LATER = {
    "start": TIME,
    "node_list": "str",
    "end": TIME,
    "state": "str",
    "exit_code": "Int64",
    "peak_mem_mb": "Int64",
    # Why a job waits. A history keeps it only for one that ended without starting.
    "reason": "str",
    # True where the log had no start times, so that a missing start does not mean "never ran".
    "start_unknown": "bool",
}
DTYPES: dict[str, Any] = {name: pd.api.types.pandas_dtype(kind) for name, kind in (AT_SUBMISSION | LATER).items()}
KEY = ["cluster", "job_id", "submit"]
ORDERED_BY = ["submit", "job_id", "cluster", "user"]
REQUIRED = ("job_id", "user", "submit", "end", "state")
TIMES = ("submit", "start", "end")
SIZES = ("nodes", "cpus", "gpus", "mem_mb", "time_limit_s")
HALF_WRITTEN = "half_written"
"""A column beside the table's own. For a last line without its line break, it names the column that may be cut."""
SCHEDULER = "scheduler"
"""A key in a job table's `attrs`. Of the logs that show their scheduler: the newest job's, and its submission."""
DIRECTIVES = "directives"
"""A further column of the jobs to score: in which scheduler's words to advise on each."""

NEVER = 2**40
"""The time, in seconds, of an event that has not happened."""


def complete(jobs: pd.DataFrame) -> pd.DataFrame:
    """Typed columns as a job table: every column present, in order, with its dtype."""

    given = dict(jobs.dtypes.items())
    if list(given.items()) == list(DTYPES.items()):
        return jobs.copy(deep=False)

    def column(name: str) -> Any:
        if name not in given:
            return unknown(name, len(jobs))
        return jobs[name] if given[name] == DTYPES[name] else jobs[name].astype(DTYPES[name])

    table = pd.DataFrame({name: column(name) for name in DTYPES}, jobs.index, copy=False)
    table.attrs = jobs.attrs
    return table


def unknown(name: str, jobs: int) -> Any:
    """The array of a column that a log does not have."""
    if name in TIMES:
        return timestamps(np.full(jobs, NEVER)).array
    if name == "start_unknown":
        return np.zeros(jobs, dtype=bool)
    if isinstance(DTYPES[name], pd.Int64Dtype):
        return pd.arrays.IntegerArray(np.zeros(jobs, np.int64), np.ones(jobs, dtype=bool))
    return DTYPES[name].__from_arrow__(pa.nulls(jobs, pa.large_string()))


def seconds(times: pd.Series[Any]) -> Ints:
    """Seconds since 1970, or NEVER."""
    values = times.to_numpy(dtype="datetime64[s]")
    return np.asarray(np.where(np.isnat(values), NEVER, values.astype(np.int64)), np.int64)


def timestamps(times: Ints) -> pd.Series[Any]:
    """The inverse of `seconds`."""
    values = np.where(times >= NEVER, np.datetime64("NaT", "s"), times.astype("datetime64[s]"))
    return pd.Series(pd.array(values.view(np.int64), DTYPES["submit"]), copy=False)


def iso(moment: int) -> str:
    return f"{np.datetime64(int(moment), 's')}Z"


def numbers(column: pd.Series[Any]) -> Floats:
    return column.to_numpy(dtype=np.float64, na_value=np.nan)


def job_ids(jobs: pd.DataFrame) -> pd.Series[str]:
    """The ids as the scheduler gave them, without the mark of an earlier run."""
    ids = jobs["job_id"]
    marked = pc.any(pc.match_substring(pa.array(ids.array), EARLIER_RUN)).as_py()
    return ids.str.replace(rf"{EARLIER_RUN}[\d-]*$", "", regex=True) if marked else ids


def identities(jobs: pd.DataFrame) -> Hashes:
    """A hash of each job's key. A later run of the job does not change it."""
    return combined(hashed(jobs["cluster"]), hashed(job_ids(jobs)), seconds(jobs["submit"]).astype(np.uint64))


def in_order(jobs: pd.DataFrame) -> pd.DataFrame:
    """Jobs by submission, then id: one order, however the records arrived. The index moves with them."""
    order = new_order(jobs)
    return jobs if order is None else jobs.take(order)


def new_order(jobs: pd.DataFrame) -> Ints | None:
    """The places that `in_order` takes, or None if the jobs are in order already."""
    submit = seconds(jobs["submit"])
    order = np.argsort(submit, kind="stable")
    submit, ids = submit[order], jobs["job_id"].array.take(order)
    digits = pc.binary_length(pa.array(ids)).to_numpy(zero_copy_only=False)
    # Comparing text is slow, so only the seconds whose jobs are not in order already get the full sort.
    ascending = (digits[:-1] < digits[1:]) | ((digits[:-1] == digits[1:]) & (ids[:-1] < ids[1:]))
    if (unsettled := (submit[:-1] == submit[1:]) & ~ascending).any():
        mixed = np.isin(submit, submit[1:][unsettled])
        owners = {name: jobs[name].array.take(order[mixed]) for name in ("cluster", "user")}
        keys = pa.table({"submit": submit[mixed], "digits": digits[mixed], "job_id": ids[mixed], **owners})
        places = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
        order[mixed] = order[mixed][places.to_numpy()]
    return None if (order[1:] > order[:-1]).all() else order


def as_of(jobs: pd.DataFrame, now: int) -> pd.DataFrame:
    """The table as an export at `now` would have shown it, jobs submitted in that second included."""
    jobs = jobs[seconds(jobs["submit"]) <= now]
    started, ended = seconds(jobs["start"]) < now, seconds(jobs["end"]) < now
    return jobs.assign(
        **{name: jobs[name].where(started) for name in ("start", "node_list")},
        **{name: jobs[name].where(ended) for name in ("end", "exit_code", "peak_mem_mb", "reason") if name in jobs},
        state=jobs["state"].where(ended, "RUNNING").where(started | ended, "PENDING"),
    )
