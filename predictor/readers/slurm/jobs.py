"""What Slurm's outputs share: steps, array ids, wait statuses and starts that never happened."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features.arrays import Bools
from jobrisk.features.task_ranges import written
from jobrisk.predictor.readers.raw import RawLog, converted
from jobrisk.predictor.readers.slurm import steps
from jobrisk.predictor.readers.slurm.fields import SACCT_FORMAT, SQUEUE_FORMAT
from jobrisk.predictor.readers.slurm.tres import with_sizes
from jobrisk.predictor.readers.values import UNKNOWN

_FRESH_MARK = "$(mktemp -u '~XXXXXXXX~')"
SACCT_COMMAND = f'SLURM_BITSTR_LEN=0 sacct -a -D -p --delimiter="{_FRESH_MARK}" -S now-365days -o {SACCT_FORMAT}'
SQUEUE_COMMAND = f'SLURM_BITSTR_LEN=0 squeue -a -O "$(printf "%s:{_FRESH_MARK}," {SQUEUE_FORMAT.replace(",", " ")})"'
SACCT_FIELDS = {"job_id": "JobID", "user": "User", "submit": "Submit", "end": "End", "state": "State"}
SQUEUE_FIELDS = {"user": "USER", "submit": "SUBMIT_TIME", "state": "STATE"}
MOST_FORGED = 40
"""About as many records as a path has room for."""
NO_VALUE = (2**32 - 2, 2**32 - 1)
"""Slurm keeps "no value" and "unlimited" as these two 32-bit numbers."""

_CUT_RANGE = r"\d+_\[[\d,:-]*(?:\.\.\.(?:%\d*)?\]?|%\d*)?"
_CUT_RANGE_NOTE = (
    "Slurm cut a long list of array tasks short, so some of the tasks are not counted. "
    "Export with SLURM_BITSTR_LEN=0 in the environment."
)
# What is left of 255, of 254, and of the codes of the usual signals.
_LOST_128 = [f"{code}:0" for code in (6, 7, 9, 11, 15, 126, 127)]
_LOST_128_NOTE = (
    "Before Slurm 25.11, sacct's text takes 128 off exit codes from 128 up, so 127 may have been 255, "
    "and 9 may have been 137. States are not affected."
)


def tidied(raw: RawLog) -> RawLog:
    """Every rule here is harmless to a table that did not come from Slurm."""
    if "job_id" in raw.columns and raw.columns["job_id"].dtype.kind == "O":
        _close_cut_ranges(raw)
        is_step = _is_step(raw.columns)
        columns, raw.skipped = raw.columns[~is_step] if is_step.any() else raw.columns, raw.skipped + int(is_step.sum())
        if "peak_mem_mb" not in columns and not set(steps.USAGE).isdisjoint(columns):
            found, raw.earlier_peaks = steps.peaks(raw.columns, is_step)
            columns = columns.assign(peak_mem_mb=np.where(found < np.inf, np.ceil(found), np.nan))
        if "array_id" not in columns:
            columns = columns.assign(array_id=_array_ids(columns["job_id"].astype("str").str.strip()))
        raw.columns = columns
    raw.columns = _without_false_starts(with_sizes(raw.columns))
    return raw


def job_id(job: object, array: object, task: object, het: object, offset: object) -> str:
    """A job's id as sacct writes it, from its parts. `task` may be a range."""
    if array and task not in (None, ""):
        return f"{array}_{task}" if str(task).isdigit() else f"{array}_[{task}]"
    return f"{het}+{offset or 0}" if het else str(job or "")


def task_range(tasks: str, throttle: object) -> str:
    """Accounting keeps an array's waiting tasks as a hexadecimal bitmap."""
    if not re.fullmatch(r"0x[\da-fA-F]+", tasks):
        return tasks
    waiting = written(task for task, bit in enumerate(reversed(f"{int(tasks, 16):b}")) if bit == "1")
    return waiting + (f"%{throttle}" if throttle else "")


def from_wait_status(status: str | int) -> str:
    """A status as wait() gives it, as `code:signal`."""
    number = int(status)
    return f"{number >> 8 & 0xFF}:{number & 0x7F}"


def exit_code_notes(codes: pd.Series[str]) -> list[str]:
    """For sacct's text. A code from 128 up shows that the version keeps them whole."""
    distinct = codes.drop_duplicates().astype("str").str.strip()
    kept_whole = distinct.str.fullmatch(r"(?:12[89]|1[3-9]\d|2\d\d):0").any()
    return [_LOST_128_NOTE] if distinct.isin(_LOST_128).any() and not kept_whole else []


def _close_cut_ranges(raw: RawLog) -> None:
    """sacct ends a long list of tasks with dots, and squeue simply stops. The last number may be half of one."""

    def closed(job: str) -> str:
        tasks = re.split("[.%]", job)[0]
        whole = tasks if "%" in job and "." not in job else re.sub(r"(?:[,-]|(?<=\[))\d*(?::\d*)?$", "", tasks)
        return "" if whole.endswith("[") else f"{whole}]"

    ids = raw.columns["job_id"].astype("str")
    if (cut := ids.str.contains("[", regex=False).to_numpy(copy=True)).any():
        cut[cut] = ids[cut].str.strip().str.fullmatch(_CUT_RANGE)
    if cut.any():
        ids = ids.mask(cut, converted(ids.where(cut), closed))
        lost = cut & (ids == "").to_numpy()
        raw.reject(ids.index[lost], "has a list of array tasks that is cut short before the first")
        raw.columns = raw.columns.assign(job_id=ids)[~lost]
        raw.notes.append(_CUT_RANGE_NOTE)


def _is_step(columns: pd.DataFrame) -> Bools:
    """A step (`7.0`) has no user, or stands beside its job. A job whose id a spreadsheet wrote as 7.0 does not."""
    ids = columns["job_id"].astype("str").str.strip()
    dotted = ids.str.contains(".", regex=False).to_numpy()
    if "user" not in columns or not dotted.any():
        return np.zeros(len(columns), dtype=bool)
    user = columns["user"].astype("str").str.strip().str.lower()
    found: Bools = dotted & (user.isna() | user.isin(UNKNOWN)).to_numpy()
    if (doubtful := dotted & ~found).any():
        beside_job = ids[doubtful].str.replace(r"\.\d+$", "", regex=True).isin(ids[~dotted])
        found[doubtful] = beside_job | ids[doubtful].str.endswith((".batch", ".extern", ".interactive"))
    return found


def _array_ids(ids: pd.Series[str]) -> pd.Series[str]:
    tasks = ids.where(ids.str.contains("_", regex=False))
    parts = pc.split_pattern(pa.array(tasks), "_", max_splits=1)
    arrays = pd.Series(pc.list_element(parts, 0), ids.index, "str")
    return arrays.where(arrays.str.isdecimal())


def _without_false_starts(columns: pd.DataFrame) -> pd.DataFrame:
    """A job cancelled while it waited may show Start = End. It has no nodes."""
    if "node_list" in columns:
        never_ran = columns["node_list"].isin(["None assigned", "None assig+", "(null)"])
    elif {"state", "start", "end"} <= set(columns):
        never_ran = columns["state"].astype("str").str.startswith("CANCELLED") & (columns["start"] == columns["end"])
    else:
        return columns
    cleared = [name for name in ("start", "node_list") if name in columns and never_ran.any()]
    return columns.assign(**{name: columns[name].mask(never_ran) for name in cleared})
