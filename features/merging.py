"""Several records of one attempt become one row."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Distinct, Hashes, Ints, combined, hashed
from jobrisk.features.attempts import MINUTE, as_attempts, may_repeat
from jobrisk.features.schema import (
    AT_SUBMISSION,
    HALF_WRITTEN,
    LATER,
    NEVER,
    ORDERED_BY,
    SIZES,
    identities,
    in_order,
    new_order,
    seconds,
)
from jobrisk.features.task_ranges import ranges_in, task_count, written

_MOST_TASKS = 4_000_001  # Slurm's largest array
_NEVER_EDITED = ("workdir", "command")


def merge_records(*tables: pd.DataFrame, timezone: str = "UTC") -> pd.DataFrame:
    """One row per attempt, in submission order, from tables given oldest first.

    The request is the first seen, since accounting overwrites it later. The outcome is that of the most final
    record: ended beats running, which beats pending, and of equals the last seen wins. A value that may be cut
    short gives way to a whole one. `timezone` is the zone in which local times were read.
    """
    return merge_and_empty(list(tables), timezone)


def merge_and_empty(tables: list[pd.DataFrame], timezone: str) -> pd.DataFrame:
    """`merge_records` for a whole log: each column is let go once it is sorted, so the log is never held twice."""
    records = pd.concat(tables, ignore_index=True)
    tables.clear()
    rows = np.arange(len(records))
    if (repeats := may_repeat(records)).any():
        merged = _one_per_attempt(*as_attempts(with_half_written(records[repeats]), timezone))
        rows = np.append(rows[~repeats], len(records) + np.arange(len(merged)))
        records = pd.concat([records, merged], ignore_index=True, join="inner")
        del merged
    order = new_order(records[ORDERED_BY].take(rows) if repeats.any() else records)
    if order is not None or repeats.any():
        rows, columns = rows if order is None else rows[order], {name: each.array for name, each in records.items()}
        del records
        records = pd.DataFrame({name: columns.pop(name).take(rows) for name in list(columns)}, copy=False)
    if HALF_WRITTEN in records and records[HALF_WRITTEN].isna().all():
        del records[HALF_WRITTEN]
    return _with_each_task_once(_with_cancelled_arrays_named(records)).reset_index(drop=True)


def with_half_written(jobs: pd.DataFrame) -> pd.DataFrame:
    """Few tables have that column."""
    return jobs if HALF_WRITTEN in jobs else jobs.assign(**{HALF_WRITTEN: pd.Series(index=jobs.index, dtype="str")})


def _one_per_attempt(records: pd.DataFrame, attempts: Hashes) -> pd.DataFrame:
    attempt, position, cut = pd.factorize(attempts)[0], np.arange(len(records)), Distinct(records[HALF_WRITTEN])
    values = {name: each.array for name, each in records.items()}

    def first_by(rank: Ints) -> Ints:
        """Each attempt's record of the lowest rank, and of equals the first."""
        lowest = np.full(attempt.max() + 1, np.iinfo(np.int64).max)
        np.minimum.at(lowest, attempt, rank * len(records) + position)
        return np.asarray(lowest % len(records))

    known = {name: ~np.asarray(each.isna()) for name, each in values.items()}
    stage = np.where(known["end"], 0, np.where(known["start"], 1, 2))
    gaps = len(LATER) - np.sum([known[name] for name in LATER], axis=0)
    least_final = ((2 * stage + cut.among(LATER)) * len(LATER) + gaps) * len(records) - position
    outcome = np.lexsort((least_final, attempt))[np.append(0, np.bincount(attempt).cumsum()[:-1])]
    rows, still_cut = dict.fromkeys(LATER, outcome), np.where(cut.among(LATER)[outcome], outcome, -1)
    for name in AT_SUBMISSION:
        doubtful = cut.among(SIZES if name in SIZES else [name]) & known[name]
        rows[name] = first_by(np.where(known[name], doubtful, 2))
        if name in _NEVER_EDITED:
            rows[name] = _completed(records[name], attempt, rows[name])
        still_cut = np.where(doubtful[rows[name]], rows[name], still_cut)
    columns = {name: values[name].take(chosen) for name, chosen in rows.items()}
    return pd.DataFrame(columns | {HALF_WRITTEN: values[HALF_WRITTEN].take(still_cut, allow_fill=True)}, copy=False)


def _completed(texts: pd.Series[str], attempt: Ints, chosen: Ints) -> Ints:
    """A text that another record of the attempt goes on with was cut short, in whatever way it was exported."""
    places, chosen = Distinct(texts).places, chosen.copy()
    others = np.flatnonzero((places >= 0) & (places != places[chosen[attempt]]))
    if not len(others):
        return chosen
    best = dict(zip(attempt[others].tolist(), texts.iloc[chosen[attempt[others]]].tolist(), strict=True))
    for row, own, text in zip(others.tolist(), attempt[others].tolist(), texts.iloc[others].tolist(), strict=True):
        # sacct's fixed-width output ends a cut value with a plus.
        if text.startswith(best[own].removesuffix("+")) and len(text) >= len(best[own]):
            chosen[own], best[own] = row, text
    return chosen


def _with_cancelled_arrays_named(jobs: pd.DataFrame) -> pd.DataFrame:
    """jobcomp logs the cancelled tasks of an array as a plain job, `7`, where sacct has `7_[3-9]`."""
    ranges = jobs["job_id"].str.endswith("]")
    if not ranges.any():
        return jobs
    plain = jobs[(jobs["state"] == "CANCELLED") & jobs["start"].isna() & jobs["job_id"].isin(jobs["array_id"][ranges])]
    if plain.empty:
        return jobs
    arrays = dict(iter(jobs[jobs["array_id"].isin(plain["job_id"])].groupby(["array_id", "submit", "user"])))
    dropped, renamed = [], {}
    for row, (job, submit, user) in zip(plain.index, plain[["job_id", "submit", "user"]].to_numpy(), strict=True):
        array = arrays.get((job, submit, user), jobs[:0])
        listed = array[array["job_id"].str.endswith("]")]
        if listed["end"].notna().any():
            dropped.append(row)
        elif len(listed) and task_count(newest := min(listed["job_id"], key=task_count)) <= _MOST_TASKS:
            begun = {int(task) for each in array["job_id"] if (task := each.partition("_")[2]).isdecimal()}
            if left := set[int]().union(*ranges_in(newest)) - begun:
                renamed[row] = f"{job}_[{written(left)}]"
    ids = pd.Series(renamed, dtype="str").reindex(jobs.index)
    jobs = jobs.assign(array_id=jobs["array_id"].mask(ids.notna(), jobs["job_id"]), job_id=ids.fillna(jobs["job_id"]))
    return in_order(jobs.drop(index=dropped))


def _arrays(tasks: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each array's rows. An export may have left out the seconds, or the cluster."""
    for _, rows in tasks.groupby(["array_id", "user", seconds(tasks["submit"]) // MINUTE]):
        several = rows["cluster"].nunique() > 1
        yield from (each for _, each in rows.groupby("cluster", dropna=False)) if several else [rows]


def _with_each_task_once(jobs: pd.DataFrame) -> pd.DataFrame:
    """A waiting range (`7_[3-9]`) gives up the tasks that other rows tell of, and an ended one closes its tasks."""
    ranges = jobs["job_id"].str.endswith("]")
    if not ranges.any():
        return jobs
    unsettled = set(jobs["array_id"][ranges].dropna()) & set(jobs["array_id"][jobs["end"].isna()])
    dropped: list[Hashable] = []
    renamed: dict[Hashable, str] = {}
    for array in _arrays(jobs[jobs["array_id"].isin(unsettled)]):
        ids, ended = array["job_id"].to_dict(), array["end"].notna().to_dict()
        if sum(map(task_count, ids.values())) > 3 * _MOST_TASKS:
            continue
        spans = {row: set[int]().union(*ranges_in(job)) for row, job in ids.items() if job.endswith("]")}
        singles = {row: int(task) for row, job in ids.items() if (task := job.partition("_")[2]).isdecimal()}
        closed = {*tasks for row, tasks in spans.items() if ended[row]}
        dropped += [row for row, task in singles.items() if task in closed and not ended[row]]
        if waiting := sorted((row for row in spans if not ended[row]), key=lambda row: len(spans[row])):
            # A range only ever shrinks, so the smallest is the newest.
            left = spans[waiting[0]] - closed - set(singles.values())
            dropped += waiting[bool(left) :]
            if left and left != spans[waiting[0]]:
                renamed[waiting[0]] = f"{array['array_id'].iloc[0]}_[{written(left)}]"
    jobs = jobs.assign(job_id=pd.Series(renamed, dtype="str").reindex(jobs.index).fillna(jobs["job_id"]))
    return in_order(jobs.drop(index=dropped)) if dropped or renamed else jobs


def row_keys(jobs: pd.DataFrame) -> Hashes:
    """A hash that no two rows of a job table share."""
    return combined(identities(jobs), hashed(jobs["job_id"]), hashed(jobs["user"]))


def news(before: pd.DataFrame, after: pd.DataFrame) -> pd.Series[int]:
    """For each row of `after` that `before` lacks or has otherwise, the earliest moment it tells us about."""
    position = pd.Index(row_keys(before)).get_indexer(pd.Index(row_keys(after)))
    since, before, after = seconds(after["submit"]), with_half_written(before), with_half_written(after)
    old, new = before.take(position[position >= 0]), after[position >= 0]
    old = old.set_axis(new.index)
    differs = (old != new).fillna(True).astype(bool) & ~(old.isna() & new.isna())
    # A line that has turned out to be whole tells of nothing new, but its row has changed.
    changed = np.where(differs[HALF_WRITTEN], NEVER - 1, NEVER)
    for time, columns in {
        "end": ["end", "state", "exit_code", "peak_mem_mb", "reason", "start_unknown"],
        "start": ["start", "node_list"],
        "submit": list(AT_SUBMISSION),
    }.items():
        when = np.minimum(seconds(old[time]), seconds(new[time]))
        when = np.where(when < NEVER, when, NEVER - 1)
        changed = np.where(differs[columns].any(axis=1), np.minimum(changed, when), changed)
    since[position >= 0] = changed
    return pd.Series(since, index=after.index)[since < NEVER]
