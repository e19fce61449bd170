"""Several records of one attempt become one row."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools
from jobrisk.features.table import AT_SUBMISSION, KEY, LATER, NEVER, identities, in_order, seconds


def merge_records(*tables: pd.DataFrame) -> pd.DataFrame:
    """One row per attempt, in submission order, from tables given oldest first.

    The request is the first seen, since accounting overwrites it later. The outcome is that of the
    most final record: ended beats running, which beats pending, and of equals the last seen wins.
    """
    records = in_order(_with_clusters_filled_in(pd.concat(tables, ignore_index=True))).reset_index(drop=True)
    same_as_previous = _same_attempt_as_previous(records)
    if same_as_previous.any():
        repeated = same_as_previous | np.roll(same_as_previous, -1)
        merged = _one_per_attempt(records[repeated], first=~same_as_previous[repeated])
        records = pd.concat([records[~repeated], merged]).sort_index()
    replaced = _split_ranges(records)
    return (records.drop(index=replaced) if len(replaced) else records).reset_index(drop=True)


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


def _split_ranges(jobs: pd.DataFrame) -> pd.Index:
    """Pending array ranges (`7_[3-9]`) that later records replace: their first task has moved on."""
    ranges = jobs["job_id"].str.endswith("]") & jobs["end"].isna()
    if not ranges.any():
        return jobs.index[:0]
    arrays = jobs[jobs["array_id"].isin(jobs["array_id"][ranges].dropna())]
    waiting = ranges[arrays.index]
    first_task = arrays["job_id"].str.replace(r"_\[(\d+).*", r"_\1", regex=True)
    tasks = pd.Series(identities(arrays.assign(job_id=first_task)), index=arrays.index)
    return tasks.index[waiting & tasks.isin(tasks[~waiting])]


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
