"""Placing the jobs to score among the history that bears on them."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Ints
from jobrisk.features.labels import FINAL_STATES
from jobrisk.features.merging import merge_records
from jobrisk.features.table import AT_SUBMISSION, NEVER, SIZES, complete, identities, in_order, seconds, timestamps
from jobrisk.predictor.readers.validation import UNDER_WAY

_LEFT_TO_DEFAULTS = ("cluster", "account", "partition", "workdir", *SIZES)


def is_pending(given: pd.DataFrame, now: int) -> Bools:
    """By the row's times if it has any, else by its state."""
    jobs = complete(given)
    left_queue = np.minimum(seconds(jobs["start"]), seconds(jobs["end"]))
    return np.where(left_queue < NEVER, left_queue >= now, ~jobs["state"].isin([*UNDER_WAY, *FINAL_STATES]))


def among_history(given: pd.DataFrame, history: pd.DataFrame, now: int) -> tuple[pd.DataFrame, Ints]:
    """One job table of the history and the given jobs, and the rows in it of those that are pending.

    The caller's word that a job is pending stands, whatever the history says. Given jobs that have
    started count as history.
    """
    given = given.reset_index(drop=True)
    jobs, pending = complete(given), is_pending(given, now)
    jobs["job_id"] = jobs["job_id"].fillna(pd.Series(jobs.index + 1).astype("str"))
    unsubmitted = jobs["submit"].isna().to_numpy()
    jobs = _with_site_defaults(jobs, history, absent=[name for name in _LEFT_TO_DEFAULTS if name not in given])
    # A script names things that this site's log may never record; they would make every request look new.
    for name in ("name", *_LEFT_TO_DEFAULTS):
        if len(history) and history[name].isna().all():
            jobs[name] = jobs[name].mask(unsubmitted)
    submit = np.minimum(seconds(jobs["submit"]), now)
    asked = complete(jobs[list(AT_SUBMISSION)].assign(submit=timestamps(submit), state="PENDING")[pending])
    known = merge_records(history, jobs[~pending & ~unsubmitted])
    known = known[~np.isin(identities(known), identities(asked))]
    table = in_order(pd.concat([asked, known], ignore_index=True))
    return table.reset_index(drop=True), np.argsort(table.index.to_numpy())[: len(asked)]


def _with_site_defaults(jobs: pd.DataFrame, history: pd.DataFrame, absent: list[str]) -> pd.DataFrame:
    """What a request leaves unsaid is taken to be as in the user's latest job of that name."""
    latest = history[history["name"].notna()].drop_duplicates(["user", "name"], keep="last")
    jobs[absent] = jobs[["user", "name"]].merge(latest, how="left", on=["user", "name"])[absent]
    if "cluster" in absent and history["cluster"].nunique(dropna=False) == 1:
        jobs["cluster"] = history["cluster"].iloc[0]
    return complete(jobs)
