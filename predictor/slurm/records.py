"""What a live Slurm has recorded since it was last read, as a job table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jobrisk.features.errors import JobriskError
from jobrisk.features.schema import NEVER, iso, seconds
from jobrisk.features.timeline import LOST_AFTER_S
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.runner import Runner
from jobrisk.predictor.readers.logs import read_jobs, read_records
from jobrisk.predictor.slurm import commands
from jobrisk.predictor.slurm.partitions import fetch_partitions
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.partitions import Partition

OVERLAP_S = HOUR
"""How far before the newest event fetched the next reading begins, since records reach the database late."""
DAYS_READ_AGAIN = 14
"""A cluster that is known only from files is read again from its last so many days with a submission."""
UNNAMED_DAYS_READ_AGAIN = 365
"""The same where the files named no cluster, so that their newest jobs may be another's."""
_QUIET_DAYS, _WIDEST_QUERY_S, _NARROWEST_QUERY_S = 7, 32 * DAY, 60
_IDS_AT_ONCE = 500


@dataclass(frozen=True)
class Known:
    """What a store has already: its history, and each cluster's newest event that was fetched from Slurm."""

    history: History
    read_until: Mapping[str, int]

    def marks(self, now: int) -> dict[str, int]:
        """One that lies ahead was made by a clock that ran fast, and says nothing."""
        return {cluster: mark for cluster, mark in self.read_until.items() if mark <= now}

    def resume_at(self, cluster: str, now: int) -> int:
        """Up to when the store has all of this cluster's jobs. An unknown cluster's name is empty."""
        marks = self.marks(now)
        if cluster in marks:
            return marks[cluster]
        days: dict[str, set[int]] = {}
        for jobs in self.history.each_part(0, now, ["cluster", "submit"]):
            for name, day in pd.Series(seconds(jobs["submit"]) // DAY).groupby(jobs["cluster"].fillna("")):
                days.setdefault(str(name), set()).update(day[day <= now // DAY].unique().tolist())
        # It is the cluster of that name if the store has one. Otherwise it could be any.
        names = [cluster] if cluster and cluster in days else days.keys() - marks.keys()
        found = [
            min(sorted(days[name])[-(DAYS_READ_AGAIN if name else UNNAMED_DAYS_READ_AGAIN) :], default=NEVER) * DAY
            for name in names
        ]
        return min([*found, *(mark for name, mark in marks.items() if not (name and cluster)), now])


@dataclass(frozen=True)
class Fetched:
    jobs: pd.DataFrame
    read_until: dict[str, int]
    """The new marks for `Known`."""
    problem: JobriskError | None
    """What stopped the reading short."""
    partitions: dict[str, tuple[Partition, ...]]


def fetch(known: Known, since: int | None, now: int, runner: Runner) -> Fetched:
    """The records that the store lacks, and with `since` all from then on. Raises only if nothing could be read.

    Which cluster this is shows only in its records. So the newest are read first, and then any that are older and
    still missing.
    """
    accounting, waiting, problem = _Accounting(runner), [], None
    first = max(known.marks(now).values(), default=now) - OVERLAP_S if since is None else since
    try:
        accounting.read(first, now + 1)
        waiting.append(_frame(commands.squeue("--states=PENDING")))
    except JobriskError as error:
        if not accounting.frames:
            raise
        problem = error
    clusters = {*_clusters_in(frame) for frame in (*accounting.frames, *waiting)} or {""}
    resume = min(known.resume_at(cluster, now) for cluster in clusters)
    needed = min(resume - OVERLAP_S, first)
    if problem and needed < first:
        accounting.reached = needed
    elif not problem:
        try:
            accounting.read(needed, first)
            accounting.reached = now
            accounting.read_by_id(known.history.unfinished(needed - LOST_AFTER_S), waiting[0])
        except JobriskError as error:
            problem = error
    listings = [pd.concat(accounting.frames, ignore_index=True).drop_duplicates(), *waiting]
    # Nobody can export these again, so however many are bad, they must not hold up the good ones.
    jobs = read_records(listings, refuse_bad=False, timezone="UTC")
    # The database's own times say how far it has been read: not this machine's clock, nor squeue, which may be ahead.
    times = listings[0].filter(["Submit", "Start", "End"]).to_numpy().ravel()
    events = pd.to_numeric(pd.Series(times), errors="coerce").to_numpy(dtype=float)
    mark = int(events[events <= min(accounting.reached, now)].max(initial=min(resume, since or resume)))
    # In a federation, sacct may list several clusters, and nothing shows which of them scontrol tells of.
    names = set(jobs["cluster"].fillna(""))
    told = fetch_partitions() if len(names) == 1 and not problem else ()
    return Fetched(jobs, dict.fromkeys(names or {""}, mark), problem, dict.fromkeys(names if told else (), told))


class _Accounting:
    """sacct's answers so far. One query covers a day, so that none weighs heavily on the database."""

    def __init__(self, runner: Runner) -> None:
        self.frames: list[pd.DataFrame] = []
        self.reached = 0
        self._runner, self._widest, self._quiet_s = runner, _WIDEST_QUERY_S, 0

    def read(self, since: int, until: int) -> None:
        self.reached, self._quiet_s, days = since, 0, range(since, until, DAY)
        for day in self._runner.tracked(days, len(days), "Reading Slurm's accounting"):
            while self.reached < min(day + DAY, until):
                width = self._quiet_s if self._quiet_s >= _QUIET_DAYS * DAY else DAY
                self._read_span(min(self.reached + min(width, self._widest), until))

    def _read_span(self, end: int) -> None:
        span = f"-S{iso(self.reached)[:-1]}", f"-E{iso(end)[:-1]}"
        try:
            # A job that was cancelled while held or dependent was never eligible, so only its state finds it.
            found = [_frame(commands.sacct(*span, *state)) for state in ([], ["--state=CANCELLED"])]
        except JobriskError as error:
            # slurmdbd's MaxQueryTimeRange, which only an administrator can look up.
            if "too wide" not in str(error).lower() or end - self.reached <= _NARROWEST_QUERY_S:
                raise
            self._widest = (end - self.reached) // 2
            return
        self._quiet_s = 0 if any(map(len, found)) else self._quiet_s + end - self.reached
        self.frames, self.reached = [*self.frames, *found], end

    def read_by_id(self, unfinished: pd.DataFrame, waiting: pd.DataFrame) -> None:
        """Ask for the stored jobs without an end that neither sacct nor squeue has listed."""
        told = _attempts(waiting["JOBID"], waiting["SUBMIT_TIME"])
        for frame in self.frames if len(unfinished) else ():
            told |= _attempts(frame["JobID"], frame["Submit"])
        stored = _attempts(unfinished["job_id"], pd.Series(seconds(unfinished["submit"]), unfinished.index))
        ids = sorted({job for job, _ in stored - told})
        for first in range(0, len(ids), _IDS_AT_ONCE):
            self.frames.append(_frame(commands.sacct(f"--jobs={','.join(ids[first : first + _IDS_AT_ONCE])}")))


def between(since: int, until: int, runner: Runner) -> pd.DataFrame:
    """Every job that the accounting has of a span."""
    accounting = _Accounting(runner)
    accounting.read(since, until)
    listing = pd.concat(accounting.frames, ignore_index=True).drop_duplicates()
    return read_records(listing, refuse_bad=False, timezone="UTC")


def one_job(job_id: str) -> pd.DataFrame:
    """Every attempt that the accounting has of a job, or of an array's tasks."""
    return read_records(_frame(commands.sacct(f"--jobs={job_id}")), refuse_bad=False, timezone="UTC")


def listed(rows: commands.Rows) -> pd.DataFrame:
    """The jobs to score, and those running, from squeue's output."""
    return read_jobs(_frame(rows), history=False, timezone="UTC")


def _frame(rows: commands.Rows) -> pd.DataFrame:
    return pd.DataFrame(rows[1:], columns=[name.strip() for name in rows[0]], dtype="str")


def _clusters_in(frame: pd.DataFrame) -> set[str]:
    return {name.strip() for column in frame.filter(regex="(?i)^cluster$") for name in frame[column].unique()}


def _attempts(ids: pd.Series[str], submits: pd.Series[Any]) -> set[tuple[str, str]]:
    """Each id as sacct takes it: a task's own, but for a range of tasks the array's."""
    known = ids.str.extract(r"^(\d+(?:_\d+)?)", expand=False).dropna()
    return set(zip(known.tolist(), submits[known.index].astype("str").tolist(), strict=True))
