"""Reads only the part of a stored history that features can see, so a long history costs no more than a short one."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features import timeline as limits
from jobrisk.features.arrays import Ints
from jobrisk.features.encoding import Encoder, JobArrays
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.schema import DTYPES, NEVER, complete, in_order, numbers, seconds
from jobrisk.features.timeline import Timeline
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.store import files
from jobrisk.predictor.store.history import History, Part, last_events

_FOR_FEATURES = [name for name in DTYPES if name not in ("qos", "command", "node_list", "reason")]


def jobs_in_sight(
    history: History, users: Iterable[str], since: int, until: int, *, site: bool
) -> Iterator[tuple[Part, pd.DataFrame]]:
    """The jobs that bear on these users' features at times from `since` to `until`, and with `site` on the site's.

    They come a part at a time, in no particular order. Within a part, each user's are in submission order.
    """
    index = pd.Index(sorted(set(users)), dtype="str")
    # The oldest visible job's submission, and the context of that, lie a little before its end.
    margin = 2 * limits.CONTEXT_S
    site_floor = _nth_last_end(history, since, limits.SITE_LOOKBACK_JOBS) if site else NEVER
    by_age = _nth_last_end(history, since, 1) - limits.USER_LOOKBACK_S - margin if len(index) else NEVER
    owners, ends, counts = np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64), np.zeros(len(index), np.int64)
    for part in history.newest_first(until + 1):
        clear = ends > part.last_event + margin
        counts += np.bincount(owners[clear], minlength=len(index))
        owners, ends = owners[~clear], ends[~clear]
        needed = index[(counts < limits.USER_LOOKBACK_JOBS) & (part.last_event >= by_age)]
        path, found = history.folder / part.file, []
        if part.last_event >= site_floor or len(needed):
            found.append(
                files.read_by_user(path, None if part.last_event >= site_floor else list(needed), _FOR_FEATURES)
            )
        if site_floor - limits.LOST_AFTER_S <= part.last_event < site_floor:
            unfinished = files.read_unfinished(path, _FOR_FEATURES)
            found.append(unfinished[~unfinished["user"].isin(needed)])
        if not found:
            return
        jobs = complete(pd.concat(found, ignore_index=True))
        end, owner = seconds(jobs["end"]), _places(index, jobs["user"])
        counted = (owner >= 0) & (end < since)
        owners, ends = np.append(owners, owner[counted]), np.append(ends, end[counted])
        shared = last_events(jobs) >= site_floor - limits.LOST_AFTER_S * (end == NEVER)
        kept = ((owner >= 0) | shared) & (seconds(jobs["submit"]) <= until)
        yield part, jobs if kept.all() else jobs[kept]


def table_in_sight(history: History, users: Iterable[str], since: int, until: int, *, site: bool) -> pd.DataFrame:
    """`jobs_in_sight` as one table, in which each user's jobs are in submission order."""
    found = sorted(jobs_in_sight(history, users, since, until, site=site), key=lambda each: each[0].first_submit)
    return pd.concat([jobs for _, jobs in found] or [complete(pd.DataFrame())], ignore_index=True)


def timeline_in_sight(history: History, encoder: Encoder, users: Iterable[str], since: int, until: int) -> Timeline:
    """`jobs_in_sight`, with the site's. Each part is encoded as it comes, so the texts are never all in memory."""
    encoded = {-1: encoder.jobs(complete(pd.DataFrame()))}
    for part, jobs in jobs_in_sight(history, users, since, until, site=True):
        encoded[part.first_submit] = encoder.jobs(in_order(jobs), for_sampling=True)
    timeline = Timeline(JobArrays.joined(encoded.pop(first) for first in sorted(encoded)))
    pa.default_memory_pool().release_unused()
    return timeline


def users_in_sight(history: History, now: int) -> set[str]:
    """Everybody whose jobs may still be visible."""
    since = _nth_last_end(history, now, 1) - limits.USER_LOOKBACK_S - limits.LOST_AFTER_S
    return {*jobs["user"].unique() for jobs in history.each_part(since, NEVER, ["user"])}


def running_jobs(history: History, now: int) -> pd.DataFrame:
    """Those that were running then, as far as the history knows. A job whose end is long overdue has lost it."""
    found = [complete(pd.DataFrame())]
    for jobs in history.each_part(now - limits.LOST_AFTER_S, now, list(DTYPES)):
        start, end = seconds(jobs["start"]), seconds(jobs["end"])
        longest = np.nan_to_num(numbers(jobs["time_limit_s"]) + DAY, nan=limits.LOST_AFTER_S)
        found.append(complete(jobs[(start < now) & np.where(end < NEVER, end >= now, now - start <= longest)]))
    return in_order(pd.concat(found, ignore_index=True)).reset_index(drop=True)


def jobs_between(history: History, since: int, until: int) -> pd.DataFrame:
    """Those that were submitted before `until`, and had not ended before `since`."""
    found = [complete(pd.DataFrame())]
    for jobs in history.each_part(since, until, list(DTYPES)):
        found.append(complete(jobs[(seconds(jobs["end"]) >= since) & (seconds(jobs["submit"]) < until)]))
    return in_order(pd.concat(found, ignore_index=True)).reset_index(drop=True)


def outcomes(history: History, policy: LabelPolicy, since: int, until: int, newest: int = NEVER) -> pd.DataFrame:
    """`user`, `submit`, `end` and `failed` of the labelled jobs that ended in [since, until), in the order they ended.

    With `newest`, it may stop once it has that many.
    """
    columns = ["user", "submit", "start", "end", "state", "start_unknown"]
    found = [pd.DataFrame({"user": "", "submit": 0, "end": 0, "failed": False}, index=[])]
    for part in history.newest_first(until):
        if part.last_event < max(since, _nth_last([some["end"].to_numpy() for some in found], newest)):
            break
        jobs = files.read_by_user(history.folder / part.file, columns=columns)
        label, end = policy.labels(jobs), seconds(jobs["end"])
        table = {"user": jobs["user"], "submit": seconds(jobs["submit"]), "end": end, "failed": label == 1}
        found.append(pd.DataFrame(table)[~np.isnan(label) & (end >= since) & (end < until)])
    return pd.concat(found).sort_values("end", ignore_index=True)


def _nth_last_end(history: History, before: int, n: int) -> int:
    found: list[Ints] = []
    for part in history.newest_first(before):
        if part.last_event < _nth_last(found, n):
            break
        ends = seconds(files.read_by_user(history.folder / part.file, columns=["end"])["end"])
        found.append(ends[ends < before])
    return _nth_last(found, n)


def _nth_last(times: list[Ints], n: int) -> int:
    return int(np.partition(np.concatenate(times), -n)[-n]) if sum(map(len, times)) >= n else 0


def _places(index: pd.Index, users: pd.Series[str]) -> Ints:
    codes, distinct = pd.factorize(users)
    return np.asarray(index.get_indexer(distinct)[codes])
