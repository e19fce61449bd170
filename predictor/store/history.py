"""The history on disk, in parts by submission time, so that no task touches more than it needs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from jobrisk.features import questions
from jobrisk.features.arrays import Ints
from jobrisk.features.circumstances import LEAD_UP_S
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.merging import merge_records, news
from jobrisk.features.queue_features import LOST_AFTER_S
from jobrisk.features.table import DTYPES, NEVER, complete, in_order, seconds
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
class History:
    folder: Path
    parts: tuple[Part, ...] = ()

    def read(self, part: Part, users: list[str] | None = None) -> pd.DataFrame:
        return complete(files.read_by_user(self.folder / part.file, users))

    def add(self, records: pd.DataFrame) -> tuple["History", pd.DataFrame, int]:
        """Merge a job table in, writing new files only for parts that change.

        Returns the new history, the rows that changed, and the earliest moment that they tell about.
        """
        if not self.parts:
            return History(self.folder, self._write(records)), records, 0
        owner = np.searchsorted([part.first_submit for part in self.parts[1:]], seconds(records["submit"]), "right")
        parts: list[Part] = []
        changed, earliest = [records.iloc[:0]], NEVER
        for number, part in enumerate(self.parts):
            if (theirs := owner == number).any():
                before = self.read(part)
                after = merge_records(before, records[theirs])
                if len(moments := news(before, after)):
                    changed.append(after.loc[moments.index])
                    earliest = min(earliest, int(moments.min()))
                    parts += self._write(after)
                    continue
            parts.append(part)
        return History(self.folder, tuple(parts)), pd.concat(changed), earliest

    def _write(self, jobs: pd.DataFrame) -> tuple[Part, ...]:
        submit, last_event, parts = seconds(jobs["submit"]), _last_events(jobs), []
        # One second's jobs stay together, so that a record's submission time names its part.
        edges = np.unique(np.searchsorted(submit, submit[::PART_JOBS])).tolist()
        for first, after in zip(edges, [*edges[1:], len(jobs)], strict=True):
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

    def users(self, now: int) -> set[str]:
        """Everybody whose jobs may still be in sight."""
        last_event = min(max(part.last_event for part in self.parts), now)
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


def _nth_last(times: Ints, n: int) -> int:
    return int(np.partition(times, -n)[-n]) if len(times) >= n else 0


def _last_events(jobs: pd.DataFrame) -> Ints:
    return np.asarray(np.max([seconds(jobs[time]) % NEVER for time in ("submit", "start", "end")], axis=0))
