"""A job's peak memory, from the steps that sacct lists after it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features.arrays import Bools, Floats
from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.raw import each_number

USAGE = ("step_usage", "max_rss")
_SIZE = r"\s*(?P<number>\d{1,18}(?:\.\d{1,9})?)(?P<unit>[KMGT]%s)\s*"
_MEGABYTES = {"": 1 / 1_024**2, "K": 1 / 1_024, "M": 1.0, "G": 1_024.0, "T": 1_024.0**2}


def peaks(rows: pd.DataFrame, is_step: Bools) -> tuple[Floats, dict[str, float]]:
    """Each job's peak in megabytes, and by id those of the jobs whose own row came in an earlier batch.

    The peak is that of the largest step, with its tasks summed. It is infinite, for unknown, where that could be
    far too low: if steps ran side by side, or if only the largest of an unknown number of tasks is given.
    """
    jobs, steps = rows[~is_step], rows[is_step]
    found = _megabytes(jobs, "max_rss", f"^{_SIZE % ''}$")
    if not len(steps):
        return found, {}
    ids, size = rows["job_id"].astype("str").str.strip(), _step_peaks(steps)
    whose = ids[is_step].str.replace(r"\.[^.]*$", "", regex=True)
    owner = np.cumsum(~is_step)[is_step] - 1
    follows = (owner >= 0) & (ids[~is_step].array.take(owner, allow_fill=True) == whose.array)
    if {"start", "end"} <= set(steps):
        numbered = np.flatnonzero(ids[is_step].str.contains(r"\.\d+(?:\+\d+)?$") & (size > 0))
        start, end = (pa.array(steps[name].astype("str")).take(numbered) for name in ("start", "end"))
        size[
            numbered[1:][(np.diff(owner[numbered]) == 0) & np.asarray(pc.less(start[1:], end[:-1]).fill_null(False))]
        ] = np.inf
    np.fmax.at(found, owner[follows], size[follows])
    earlier = pd.Series(size, steps.index)[owner < 0].groupby(whose[owner < 0].to_numpy()).max().dropna()
    return found, {str(job): peak for job, peak in earlier.items()}


def _step_peaks(steps: pd.DataFrame) -> Floats:
    total = _megabytes(steps, "step_usage", f"(?:^|,)mem={_SIZE % '?'}(?:,|$)")
    tasks = np.where(steps["job_id"].astype("str").str.contains(r"\.(?:batch|extern)\s*$"), 1, np.inf)
    for name in ("cpus", "tasks"):
        # A step has no more tasks than CPUs, so with one CPU it has one task.
        count = each_number(steps[name], values.count) if name in steps else np.full(len(steps), np.nan)
        tasks = np.where(count == 1 if name == "cpus" else count > 0, count, tasks)
    largest = _megabytes(steps, "max_rss", f"^{_SIZE % '?'}$")
    return np.where(total > 0, total, np.where(largest > 0, largest, np.nan) * tasks)


def _megabytes(rows: pd.DataFrame, column: str, pattern: str) -> Floats:
    """Nearly every value is distinct, so they are parsed together. With --noconvert, sacct gives bytes."""
    if column not in rows or rows.empty:
        return np.full(len(rows), np.nan)
    parts = pc.extract_regex(pa.array(rows[column].astype("str")), pattern)
    unit = pc.index_in(pc.struct_field(parts, "unit"), pa.array(list(_MEGABYTES), pa.large_string()))
    size = pc.multiply(pc.struct_field(parts, "number").cast(pa.float64()), pa.array(_MEGABYTES.values()).take(unit))
    return np.array(size.to_numpy(zero_copy_only=False))
