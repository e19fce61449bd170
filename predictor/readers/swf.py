"""The Standard Workload Format of the Parallel Workloads Archive: 18 numbers a job, -1 for unknown."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.rows import UNRECORDED
from jobrisk.predictor.readers.text import Text, valid_utf8

_FIELDS = (
    "job submit wait runtime used_cpus cpu_time used_kb cpus limit kb_per_cpu status user group program queue "
    "partition preceding think_time"
).split()
_JOB_LINE = rf"^\d{{1,15}}(?:[ \t]+-?\d{{1,15}}(?:\.\d*)?){{{len(_FIELDS) - 1}}}$"
_STATES = {0: "FAILED", 1: "COMPLETED", 5: "CANCELLED"}
# A checkpointed job has a line for each of its parts, besides the line that sums them up.
_PARTS = (2, 3, 4)


def read(text: Text) -> Iterator[RawLog]:
    if not (began := re.search(r"^;\s*UnixStartTime:\s*(\d{1,11})", text.head, re.MULTILINE)):
        raise JobriskError(f"{text.source}: missing header line `; UnixStartTime: SECONDS`, which its times count from")
    for first, block in text.blocks():
        lines = pc.ascii_trim_whitespace(
            pc.split_pattern(pa.array([valid_utf8(block)], pa.large_string()), "\n")[0].values
        )
        whole, comment = (pc.match_substring_regex(lines, shape).to_numpy(False) for shape in (_JOB_LINE, "^(;|$)"))
        numbers = pc.ascii_split_whitespace(lines.filter(whole)).flatten().cast(pa.float64()).to_numpy()
        jobs = pd.DataFrame(numbers.reshape(-1, len(_FIELDS)), np.flatnonzero(whole) + first, _FIELDS)
        parts = jobs["status"].isin(_PARTS)
        raw = RawLog(_columns(jobs.where(jobs >= 0)[~parts], int(began[1])), skipped=int(parts.sum()))
        raw.reject(np.flatnonzero(~whole & ~comment) + first, f"is not {len(_FIELDS)} numbers")
        if ((jobs["wait"] < 0) & (jobs["runtime"] >= 0) & ~parts).any():
            raw.notes.append("SWF jobs whose wait is unknown were taken to have started when they were submitted.")
        yield raw


def _columns(jobs: pd.DataFrame, began: int) -> pd.DataFrame:
    def named(prefix: str, numbers: pd.Series[float]) -> pd.Series[str]:
        return prefix + numbers.round().astype("int64[pyarrow]").astype("str")

    submit = began + jobs["submit"]
    start, cpus = submit + jobs["wait"].fillna(0), jobs["cpus"].where(jobs["cpus"] > 0, jobs["used_cpus"])
    state = jobs["status"].map(_STATES).fillna(UNRECORDED)
    at_limit = (state == "FAILED") & (jobs["runtime"] >= jobs["limit"]) & (jobs["limit"] > 0)
    columns = {
        "job_id": named("", jobs["job"]),
        "user": named("u", jobs["user"]).fillna("unrecorded"),
        "account": named("g", jobs["group"]),
        "partition": named("q", jobs["queue"].fillna(jobs["partition"])),
        "name": named("app", jobs["program"]),
        "cpus": cpus,
        "mem_mb": jobs["kb_per_cpu"] * cpus / 1_024,
        "time_limit_s": jobs["limit"],
        "submit": submit,
        "start": start.where(jobs["runtime"].notna()),
        "end": start + jobs["runtime"].fillna(0),
        "state": state.mask(at_limit, "TIMEOUT"),
    }
    return pd.DataFrame(columns)
