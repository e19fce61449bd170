"""A live Slurm's records since a moment, as a job table."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from jobrisk.features.errors import JobriskError
from jobrisk.features.table import DAY, HOUR, complete, iso, seconds
from jobrisk.models.runner import Runner
from jobrisk.predictor.live import commands
from jobrisk.predictor.readers.logs import read_jobs

CHUNK_S = DAY
OVERLAP_S = HOUR
"""How far before the last query the next begins, since records reach the database late."""
_IDS_AT_ONCE = 500


@dataclass(frozen=True)
class Fetched:
    jobs: pd.DataFrame
    until: int
    """The accounting has been read up to here."""
    problem: JobriskError | None
    """What stopped the reading short."""


def fetch(since: int, now: int, unfinished: pd.DataFrame, runner: Runner) -> Fetched:
    """`unfinished` holds the stored jobs without an end. Raises only if nothing could be read."""
    starts, until, problem, accounting, waiting = range(since, now + 1, CHUNK_S), since, None, [], []
    try:
        for start in runner.tracked(starts, len(starts), "Reading Slurm's accounting"):
            end = min(start + CHUNK_S, now + 1)
            accounting.append(_frame(commands.sacct(f"-S{iso(start)[:-1]}", f"-E{iso(end)[:-1]}")))
            until = min(end, now)
        # Held and dependent jobs are in no date range, neither while they wait nor once they are cancelled.
        waiting.append(_frame(commands.squeue("--states=PENDING")))
        told = _attempts(waiting[0]["JOBID"], waiting[0]["SUBMIT_TIME"])
        for chunk in accounting if len(unfinished) else ():
            told |= _attempts(chunk["JobID"], chunk["Submit"])
        stored = _attempts(unfinished["job_id"], pd.Series(seconds(unfinished["submit"]), unfinished.index))
        ids = sorted({job for job, _ in stored - told})
        for first in range(0, len(ids), _IDS_AT_ONCE):
            accounting.append(_frame(commands.sacct(f"--jobs={','.join(ids[first : first + _IDS_AT_ONCE])}")))
    except JobriskError as error:
        if until == since:
            raise
        problem = error
    frames = [pd.concat(accounting, ignore_index=True), *waiting]
    return Fetched(complete(read_jobs(frames, timezone="UTC")), until, problem)


def listed(rows: commands.Rows) -> pd.DataFrame:
    """The jobs to score, and those running, from squeue's output."""
    return read_jobs(_frame(rows), history=False, timezone="UTC")


def _frame(rows: commands.Rows) -> pd.DataFrame:
    return pd.DataFrame(rows[1:], columns=[name.strip() for name in rows[0]], dtype="str")


def _attempts(ids: "pd.Series[str]", submits: "pd.Series[Any]") -> set[tuple[str, str]]:
    """Each id as sacct takes it: a task's own, but for a range of tasks the array's."""
    known = ids.str.extract(r"^(\d+(?:_\d+)?)", expand=False).dropna()
    return set(zip(known.tolist(), submits[known.index].astype("str").tolist(), strict=True))
