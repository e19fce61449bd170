"""Several records of one attempt become one row."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools
from jobrisk.features.table import AT_SUBMISSION, KEY, LATER, NEVER, identities, in_order, new_order, seconds
from jobrisk.features.task_ranges import ranges_in, task_count, written

EARLIER_RUN = "@"
"""Between the id and the start of a run that a later one shares its key with."""
_MOST_TASKS = 4_000_001  # Slurm's largest array


def merge_records(*tables: pd.DataFrame) -> pd.DataFrame:
    """One row per attempt, in submission order, from tables given oldest first.

    The request is the first seen, since accounting overwrites it later. The outcome is that of the
    most final record: ended beats running, which beats pending, and of equals the last seen wins.
    """
    return merge_and_empty(list(tables))


def merge_and_empty(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """`merge_records` for a whole log: each column is let go once it is sorted, so the log is never held twice."""
    records = _with_clusters_filled_in(pd.concat(tables, ignore_index=True))
    tables.clear()
    if (order := new_order(records)) is not None:
        records = pd.DataFrame(
            {name: records.pop(name).array.take(order) for name in records.columns.tolist()}, copy=False
        )
    same_as_previous = _same_attempt_as_previous(records)
    if same_as_previous.any():
        repeated = same_as_previous | np.roll(same_as_previous, -1)
        first = ~same_as_previous[repeated]
        if len(earlier := _earlier_runs(records[repeated], first)):
            return merge_records(records.assign(job_id=earlier.combine_first(records["job_id"])))
        records = pd.concat([records[~repeated], _one_per_attempt(records[repeated], first)]).sort_index()
    return _with_each_task_once(records).reset_index(drop=True)


def _earlier_runs(records: pd.DataFrame, first: Bools) -> "pd.Series[str]":
    """New ids for runs that ended before another run with the same key began."""
    last_start = records["start"].groupby(first.cumsum()).transform("max")
    earlier = records[(records["end"] <= last_start) & (records["start"] < last_start)]
    return earlier["job_id"] + EARLIER_RUN + pd.Series(seconds(earlier["start"]), earlier.index).astype("str")


def _same_attempt_as_previous(records: pd.DataFrame) -> Bools:
    keys = records[KEY].fillna({"cluster": ""})
    return (keys == keys.shift()).all(axis=1).to_numpy()


def _with_clusters_filled_in(records: pd.DataFrame) -> pd.DataFrame:
    """An export without the cluster's name still tells of the same job as one with it."""
    if records["cluster"].count() in (0, len(records)):
        return records
    named = records.groupby(["job_id", "submit", "user"])["cluster"].transform("first")
    return records.assign(cluster=records["cluster"].fillna(named))


def _one_per_attempt(records: pd.DataFrame, first: Bools) -> pd.DataFrame:
    """`first` marks where each attempt's records begin."""
    attempt = first.cumsum()
    end = seconds(records["end"]) % NEVER
    known = records[list(LATER)].notna().sum(axis=1).to_numpy()
    most_final_first = np.lexsort((-np.arange(len(records)), -known, -end, attempt))
    request = records[list(AT_SUBMISSION)].groupby(attempt).first()
    outcome = records[list(LATER)].take(most_final_first[first])
    index = records.index[first]
    return pd.concat([request.set_axis(index), outcome.set_axis(index)], axis=1)


def _with_each_task_once(jobs: pd.DataFrame) -> pd.DataFrame:
    """A waiting range (`7_[3-9]`) gives up the tasks that other rows tell of, and an ended one closes its tasks."""
    ranges = jobs["job_id"].str.endswith("]")
    if not ranges.any():
        return jobs
    unsettled = set(jobs["array_id"][ranges].dropna()) & set(jobs["array_id"][jobs["end"].isna()])
    dropped: list[Hashable] = []
    renamed: dict[Hashable, str] = {}
    for _, array in jobs[jobs["array_id"].isin(unsettled)].groupby(["array_id", "submit", "user"]):
        ids, ended = array["job_id"].to_dict(), array["end"].notna().to_dict()
        if sum(map(task_count, ids.values())) > 3 * _MOST_TASKS:
            continue
        spans = {row: set[int]().union(*ranges_in(job)) for row, job in ids.items() if job.endswith("]")}
        singles = {row: int(task) for row, job in ids.items() if (task := job.partition("_")[2]).isdecimal()}
        closed = set[int]().union(*(tasks for row, tasks in spans.items() if ended[row]))
        dropped += [row for row, task in singles.items() if task in closed and not ended[row]]
        if waiting := sorted((row for row in spans if not ended[row]), key=lambda row: len(spans[row])):
            # A range only ever shrinks, so the smallest is the newest.
            left = spans[waiting[0]] - closed - set(singles.values())
            dropped += waiting[bool(left) :]
            if left and left != spans[waiting[0]]:
                renamed[waiting[0]] = f"{array['array_id'].iloc[0]}_[{written(left)}]"
    jobs = jobs.assign(job_id=pd.Series(renamed, dtype="str").reindex(jobs.index).fillna(jobs["job_id"]))
    return in_order(jobs.drop(index=dropped)) if dropped or renamed else jobs


def news(before: pd.DataFrame, after: pd.DataFrame) -> "pd.Series[int]":
    """For each row of `after` that `before` lacks or has otherwise, the earliest moment it tells us about."""
    position = pd.Index(identities(before)).get_indexer(pd.Index(identities(after)))
    since = seconds(after["submit"])
    old, new = before.take(position[position >= 0]), after[position >= 0]
    old = old.set_axis(new.index)
    differs = (old != new).fillna(True).astype(bool) & ~(old.isna() & new.isna())
    changed = np.full(len(new), NEVER)
    for time, columns in {
        "end": ["end", "state", "exit_code", "start_unknown"],
        "start": ["start", "node_list"],
        "submit": list(AT_SUBMISSION),
    }.items():
        when = np.minimum(seconds(old[time]), seconds(new[time]))
        when = np.where(when < NEVER, when, NEVER - 1)
        changed = np.where(differs[columns].any(axis=1), np.minimum(changed, when), changed)
    since[position >= 0] = changed
    return pd.Series(since, index=after.index)[since < NEVER]
