"""The history on disk, in parts by submission time, so that no task touches more than it needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features.arrays import Hashes, Ints, combined, hashed
from jobrisk.features.attempts import MINUTE, ShiftedTimesError, shifted_copies
from jobrisk.features.merging import merge_records, news, row_keys
from jobrisk.features.schema import DTYPES, HALF_WRITTEN, NEVER, TIMES, complete, in_order, job_ids, seconds
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor.store import files

PART_JOBS = 100_000


@dataclass(frozen=True)
class Part:
    """The jobs submitted from `first_submit` until the next part's."""

    file: str
    jobs: int
    size: int
    first_submit: int
    last_event: int


@dataclass(frozen=True)
class Change:
    """What adding records did."""

    history: History
    jobs: pd.DataFrame
    """The rows that are new or changed."""
    earliest: int
    """The earliest moment that they tell about."""
    reworded: bool = False
    """Whether a name or path that was on record is no longer, or not at the same time."""


@dataclass(frozen=True)
class History:
    folder: Path
    parts: tuple[Part, ...] = ()

    @property
    def jobs(self) -> int:
        return sum(part.jobs for part in self.parts)

    def read(self, part: Part) -> pd.DataFrame:
        return read_part(self.folder / part.file)

    def require_in_place(self, part: Part) -> None:
        """A quick check, which reads nothing."""
        try:
            status = (path := self.folder / part.file).stat()
        except FileNotFoundError as error:
            raise files.DamagedStoreError(path, "the file is missing") from error
        files.require_trusted(path, status)
        if status.st_size != part.size:
            raise files.DamagedStoreError(path, f"it has {status.st_size:,} bytes, not {part.size:,}")

    def require_whole(self, part: Part) -> None:
        self.require_in_place(part)
        if (jobs := len(self.read(part))) != part.jobs:
            raise files.DamagedStoreError(self.folder / part.file, f"it has {jobs:,} jobs, not {part.jobs:,}")

    def add(self, records: pd.DataFrame, timezone: str = "UTC", clock: int = NEVER) -> Change:
        """Merge a job table in, writing new files only for the parts that change.

        `timezone` is the zone in which local times were read. A stored event after `clock` gives way to the
        same job's new record.
        """
        if not self.parts:
            return Change(History(self.folder, self._write(records)), records, 0 if len(records) else NEVER)
        related = [self._related(part, records) for part in range(len(self.parts))]
        before = pd.concat([records.iloc[:0], *related], ignore_index=True)
        after = merge_records(_without_future(before, records, clock), records, timezone=timezone)
        copies, error = shifted_copies(after)
        if error and copies > shifted_copies(before)[0]:
            raise ShiftedTimesError(f"{error} If the store has the wrong times, train it again with --replace.")

        moments, gone = news(before, after), before[~np.isin(row_keys(before), row_keys(after))]
        touched = set(self._owners(after.loc[moments.index])) | set(self._owners(gone))
        parts: list[Part] = []
        for number, (part, owned) in enumerate(zip(self.parts, related, strict=True)):
            if number in touched:
                others = self.read(part).drop(index=owned.index)
                parts += self._write(in_order(pd.concat([others, after[self._owners(after) == number]])))
            else:
                parts.append(part)
        # A waiting range of tasks goes because its tasks have come, and those are news already.
        lost = gone[~gone["job_id"].str.endswith("]")]
        earliest = int(np.append(moments, seconds(lost["submit"])).min(initial=NEVER))
        return Change(History(self.folder, tuple(parts)), after.loc[moments.index], earliest, _reworded(before, after))

    def _owners(self, jobs: pd.DataFrame, shift: int = 0) -> Ints:
        """The number of each job's part."""
        return np.searchsorted([part.first_submit for part in self.parts[1:]], seconds(jobs["submit"]) + shift, "right")

    def _related(self, number: int, records: pd.DataFrame) -> pd.DataFrame:
        """The rows of a part that these records may tell of. The same job's times may be a time zone apart."""
        near = records[(self._owners(records, -DAY) <= number) & (number <= self._owners(records, DAY))]
        if near.empty:
            return records.iloc[:0]
        jobs = self.read(self.parts[number])
        same_id = pc.is_in(pa.array(job_ids(jobs)), pa.array(job_ids(near))).to_numpy(zero_copy_only=False)
        same_minute = np.isin(seconds(jobs["submit"]) // MINUTE, np.unique(seconds(near["submit"]) // MINUTE))
        return jobs[np.asarray(same_id | same_minute)]

    def _write(self, jobs: pd.DataFrame) -> tuple[Part, ...]:
        submit, last_event, parts = seconds(jobs["submit"]), last_events(jobs), []
        if HALF_WRITTEN in jobs and jobs[HALF_WRITTEN].isna().all():
            jobs = jobs.drop(columns=HALF_WRITTEN)
        # One second's jobs stay together, so that a record's submission time names its part.
        edges = np.unique(np.searchsorted(submit, submit[::PART_JOBS])).tolist()
        for first, after in pairwise([*edges, len(jobs)]):
            path = self.folder / files.fresh_name("jobs", ".parquet")
            files.write_by_user(path, jobs.iloc[first:after])
            span = int(submit[first]), int(last_event[first:after].max())
            parts.append(Part(path.name, after - first, path.stat().st_size, *span))
        files.sync_folder(self.folder)
        return tuple(parts)

    def last_event(self, now: int) -> int | None:
        """The time of the newest submission, start or end up to `now`."""
        found = [part.last_event for part in self.parts if part.last_event <= now]
        for jobs in self.each_part(now + 1, now + 1, list(TIMES)):
            events = np.concatenate([seconds(jobs[time]) for time in TIMES])
            found.append(int(events[events <= now].max()))
        return max(found, default=None)

    def last_submit(self, now: int) -> int:
        """The time of the newest submission up to `now`, or 0."""
        part = next((part for part in reversed(self.parts) if part.first_submit <= now), None)
        if part is None:
            return 0
        submit = seconds(files.read_by_user(self.folder / part.file, columns=["submit"])["submit"])
        return int(submit[submit <= now].max())

    def unfinished(self, since: int) -> pd.DataFrame:
        """The keys of the jobs without an end, in the parts where anything has happened since then."""
        paths = (self.folder / part.file for part in self.parts if part.last_event >= since)
        found = (complete(files.read_unfinished(path, ["job_id", "submit", "end"])) for path in paths)
        return pd.concat([complete(pd.DataFrame()), *found], ignore_index=True)

    def each_part(self, since: int, until: int, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Some columns of the parts in which anything happened between those times."""
        for part in self.newest_first(until):
            if part.last_event >= since:
                yield files.read_by_user(self.folder / part.file, columns=columns)

    def newest_first(self, until: int) -> list[Part]:
        return sorted((part for part in self.parts if part.first_submit < until), key=lambda part: -part.last_event)


def read_part(path: Path) -> pd.DataFrame:
    jobs = files.read_by_user(path)
    # Parquet has checksums for the values, but none for the columns' names.
    if set(jobs).symmetric_difference(DTYPES).difference(files.SINCE_FORMAT_4, [HALF_WRITTEN]):
        raise files.DamagedStoreError(path, "it has other columns than it should")
    return complete(jobs).assign(**({HALF_WRITTEN: jobs[HALF_WRITTEN]} if HALF_WRITTEN in jobs else {}))


def _without_future(stored: pd.DataFrame, records: pd.DataFrame, clock: int) -> pd.DataFrame:
    """A record with a mistyped year, or from a clock that ran fast, would conflict with its own correction."""
    future = last_events(stored) > clock + HOUR
    return stored[~(future & np.isin(row_keys(stored), row_keys(records)))] if future.any() else stored


def _reworded(before: pd.DataFrame, after: pd.DataFrame) -> bool:
    def sightings(jobs: pd.DataFrame, text: str) -> Hashes:
        return combined(hashed(jobs["user"]), hashed(jobs[text]), seconds(jobs["submit"]).astype(np.uint64))

    return not all(
        np.isin(sightings(before, text)[before[text].notna()], sightings(after, text)).all()
        for text in ("name", "workdir")
    )


def last_events(jobs: pd.DataFrame) -> Ints:
    return np.asarray(np.max([seconds(jobs[time]) % NEVER for time in TIMES], axis=0))
