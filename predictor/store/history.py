"""The history on disk, in parts by submission time, so that no task touches more than it needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features import questions
from jobrisk.features.arrays import Hashes, Ints, combined, hashed
from jobrisk.features.attempts import MINUTE, ShiftedTimesError, shifted_copies
from jobrisk.features.circumstances import LEAD_UP_S
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.merging import merge_records, news, row_keys
from jobrisk.features.queue_features import LOST_AFTER_S
from jobrisk.features.table import DAY, DTYPES, HALF_WRITTEN, HOUR, NEVER, TIMES, complete, in_order, job_ids, seconds
from jobrisk.predictor.store import files

PART_JOBS = 100_000
_FOR_FEATURES = [name for name in DTYPES if name not in ("qos", "command", "node_list")]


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

    history: "History"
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

    def add(self, records: pd.DataFrame, timezone: str = "UTC", clock: int = NEVER) -> "Change":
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
        submit, last_event, parts = seconds(jobs["submit"]), _last_events(jobs), []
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

    def outcomes(self, policy: LabelPolicy, since: int, until: int, newest: int = NEVER) -> pd.DataFrame:
        """`user`, `submit`, `end` and `failed` of labelled jobs that ended in [since, until), as they ended.

        With `newest`, it may stop once it has that many.
        """
        columns = ["user", "submit", "start", "end", "state", "start_unknown"]
        found = [pd.DataFrame({"user": "", "submit": 0, "end": 0, "failed": False}, index=[])]
        for part in self._newest_first(until):
            if part.last_event < max(since, _nth_last(np.concatenate([some["end"] for some in found]), newest)):
                break
            jobs = files.read_by_user(self.folder / part.file, columns=columns)
            label, end = policy.labels(jobs), seconds(jobs["end"])
            table = {"user": jobs["user"], "submit": seconds(jobs["submit"]), "end": end, "failed": label == 1}
            found.append(pd.DataFrame(table)[~np.isnan(label) & (end >= since) & (end < until)])
        return pd.concat(found).sort_values("end", ignore_index=True)

    def context(self, users: Iterable[str], since: int, until: int) -> pd.DataFrame:
        """Every job that can bear on the features of these users' jobs at moments from `since` to `until`."""
        return pd.concat([complete(pd.DataFrame()), *self.context_in_parts(users, since, until)], ignore_index=True)

    def context_in_parts(self, users: Iterable[str], since: int, until: int) -> Iterator[pd.DataFrame]:
        """The same in submission order, a part at a time, without the columns that no feature needs."""
        reach = _Reach(sorted(set(users)), since)
        # Newest first, until the look-back of `Questions` is filled for the site and each user.
        for part in self._newest_first(until + 1):
            for_site, for_users = reach.needs(part.last_event)
            if not (for_site or for_users):
                break
            reach.add(files.read_by_user(self.folder / part.file, None if for_site else for_users, ["user", "end"]))
        for part in (part for part in self.parts if part.first_submit <= until):
            (for_site, for_users), path, found = reach.needs(part.last_event), self.folder / part.file, []
            if for_site or for_users:
                found.append(files.read_by_user(path, None if for_site else for_users, _FOR_FEATURES))
            if not for_site and part.last_event >= reach.site_floor - LOST_AFTER_S:
                unfinished = files.read_unfinished(path, _FOR_FEATURES)
                found.append(unfinished[~unfinished["user"].isin(for_users)])
            if found and len(jobs := complete(pd.concat(found, ignore_index=True))):
                last_event = _last_events(jobs)
                own = last_event >= reach.user_floors.reindex(jobs["user"], fill_value=NEVER).to_numpy()
                shared = last_event >= reach.site_floor - LOST_AFTER_S * jobs["end"].isna().to_numpy()
                yield in_order(jobs[(own | shared) & (seconds(jobs["submit"]) <= until)])

    def last_event(self, now: int) -> int | None:
        """The time of the newest submission, start or end up to `now`."""
        found = [part.last_event for part in self.parts if part.last_event <= now]
        for jobs in self.each_part(now + 1, now + 1, list(TIMES)):
            events = np.concatenate([seconds(jobs[time]) for time in TIMES])
            found.append(int(events[events <= now].max()))
        return max(found, default=None)

    def users(self, now: int) -> set[str]:
        """Everybody whose jobs may still be in sight."""
        last_event = min(max((part.last_event for part in self.parts), default=0), now)
        since = last_event - questions.USER_LOOKBACK_S - LOST_AFTER_S
        return set[str]().union(*(jobs["user"].unique() for jobs in self.each_part(since, NEVER, ["user"])))

    def unfinished(self, since: int) -> pd.DataFrame:
        """The keys of the jobs without an end, in the parts where anything has happened since then."""
        paths = (self.folder / part.file for part in self.parts if part.last_event >= since)
        found = (complete(files.read_unfinished(path, ["job_id", "submit", "end"])) for path in paths)
        return pd.concat([complete(pd.DataFrame()), *found], ignore_index=True)

    def each_part(self, since: int, until: int, columns: list[str]) -> Iterator[pd.DataFrame]:
        """Some columns of the parts in which anything happened between those times."""
        for part in self._newest_first(until):
            if part.last_event >= since:
                yield files.read_by_user(self.folder / part.file, columns=columns)

    def _newest_first(self, until: int) -> list[Part]:
        return sorted((part for part in self.parts if part.first_submit < until), key=lambda part: -part.last_event)


class _Reach:
    """How far back the site and each user must be read, going by the ends seen so far. It only shrinks."""

    def __init__(self, users: list[str], since: int) -> None:
        self._since = since
        self._site_ends = np.array([], dtype=np.int64)
        self._user_ends: list[tuple[Ints, Ints]] = []
        self._counts, self._by_count = np.zeros((2, len(users)), dtype=np.int64)
        self.site_floor = 0
        self.user_floors = pd.Series(0, index=pd.Index(users, dtype="str"))

    def needs(self, last_event: int) -> tuple[bool, list[str]]:
        return self.site_floor <= last_event, self.user_floors.index[self.user_floors <= last_event].tolist()

    def add(self, jobs: pd.DataFrame) -> None:
        ends = pd.Series(seconds(jobs["end"]), index=jobs["user"].array)
        ends = ends[ends < self._since]
        self._site_ends = np.sort(np.append(self._site_ends, ends))[-questions.SITE_LOOKBACK_JOBS :]
        self.site_floor = _nth_last(self._site_ends, questions.SITE_LOOKBACK_JOBS)
        places = self.user_floors.index.get_indexer(ends.index)
        fresh = places[places >= 0], ends.to_numpy()[places >= 0]
        self._counts += np.bincount(fresh[0], minlength=len(self._counts))
        self._user_ends.append(fresh)
        # Only a user with enough ends has a floor by count, and only one with new ends has a new floor.
        full = (self._counts >= questions.USER_LOOKBACK_JOBS) & (np.bincount(fresh[0], minlength=len(self._counts)) > 0)
        if full.any():
            owners, times = (
                np.concatenate(each)
                for each in zip(*((o[full[o]], t[full[o]]) for o, t in self._user_ends), strict=True)
            )
            order = np.lexsort((times, owners))
            lasts = np.searchsorted(owners[order], np.flatnonzero(full), "right")
            self._by_count[full] = times[order][lasts - questions.USER_LOOKBACK_JOBS]
        by_age = _nth_last(self._site_ends, 1) - questions.USER_LOOKBACK_S
        # The oldest visible job's submission, and what led up to that, lie a little further back.
        self.user_floors[:] = np.maximum(self._by_count, by_age) - 2 * LEAD_UP_S


def read_part(path: Path) -> pd.DataFrame:
    jobs = files.read_by_user(path)
    return complete(jobs).assign(**({HALF_WRITTEN: jobs[HALF_WRITTEN]} if HALF_WRITTEN in jobs else {}))


def _without_future(stored: pd.DataFrame, records: pd.DataFrame, clock: int) -> pd.DataFrame:
    """A record with a mistyped year, or from a clock that ran fast, would conflict with its own correction."""
    future = _last_events(stored) > clock + HOUR
    return stored[~(future & np.isin(row_keys(stored), row_keys(records)))] if future.any() else stored


def _reworded(before: pd.DataFrame, after: pd.DataFrame) -> bool:
    def sightings(jobs: pd.DataFrame, text: str) -> Hashes:
        return combined(hashed(jobs["user"]), hashed(jobs[text]), seconds(jobs["submit"]).astype(np.uint64))

    return not all(
        np.isin(sightings(before, text)[before[text].notna()], sightings(after, text)).all()
        for text in ("name", "workdir")
    )


def _nth_last(times: Ints, n: int) -> int:
    return int(np.partition(times, -n)[-n]) if len(times) >= n else 0


def _last_events(jobs: pd.DataFrame) -> Ints:
    return np.asarray(np.max([seconds(jobs[time]) % NEVER for time in TIMES], axis=0))
