"""Placing the jobs to score among the history that bears on them."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Ints
from jobrisk.features.labels import FINAL_STATES
from jobrisk.features.merging import merge_records
from jobrisk.features.table import AT_SUBMISSION, NEVER, SIZES, complete, identities, in_order, seconds, timestamps
from jobrisk.predictor.readers.validation import UNDER_WAY

UNSAID = "(unsaid)"
_HELD = r"(?i)(Dependency\w*|JobHeld\w*|BeginTime|[\w ]*\bheld\b[\w ]*|\w+_HOLD)"
_REQUEST = ("cluster", "account", "partition", "name", "workdir", *SIZES)


def is_pending(given: pd.DataFrame, now: int) -> Bools:
    """By the row's times if it has left the queue, else by its state."""
    jobs = complete(given)
    left_queue = np.minimum(seconds(jobs["start"]), seconds(jobs["end"]))
    waiting_then = (seconds(jobs["submit"]) % NEVER <= now) & (left_queue >= now)
    return np.where(left_queue < NEVER, waiting_then, ~jobs["state"].isin([*UNDER_WAY, *FINAL_STATES]))


def holds(given: pd.DataFrame) -> list[str]:
    """What keeps each job from competing in the queue, or an empty text."""
    held = pd.Series(index=given.index, dtype="str")
    for said in given.filter(["state", "reason"]).columns:
        held = given[said].str.extract(_HELD, expand=False).fillna(held)
    return held.fillna("").tolist()


def among_history(
    given: pd.DataFrame, pending: Bools, history: pd.DataFrame, now: int
) -> tuple[pd.DataFrame, Ints, pd.DataFrame]:
    """One job table of the history and the given jobs; the pending jobs' rows in it; and those jobs.

    The caller's word that a job is pending stands, whatever the history says. Given jobs that have
    started count as history.
    """
    given = given.reset_index(drop=True)
    jobs = complete(given)
    jobs["job_id"] = jobs["job_id"].fillna(pd.Series(jobs.index + 1).astype("str"))
    unsubmitted = jobs["submit"].isna().to_numpy()
    past = history[seconds(history["submit"]) < now]
    # A script names things that this site's log may never record; they would make every request look new.
    unrecorded = [name for name in _REQUEST if len(past) and past[name].isna().all()]
    jobs = jobs.assign(**{name: jobs[name].mask(unsubmitted) for name in unrecorded})
    jobs = _filled_in(jobs, past, said=[name for name in given.columns if name not in unrecorded])
    jobs["submit"] = jobs["submit"].fillna(pd.Timestamp(now, unit="s", tz="UTC"))

    submit = timestamps(np.minimum(seconds(jobs["submit"]), now))
    asked = complete(jobs[list(AT_SUBMISSION)].assign(submit=submit, state="PENDING")[pending])
    known = merge_records(history, jobs[~pending & ~unsubmitted])
    known = known[~np.isin(identities(known), identities(asked))]
    # Other users' jobs feed only site-wide rates, so their text need not be clustered.
    known = known.assign(**{name: known[name].where(known["user"].isin(jobs["user"])) for name in ("name", "workdir")})
    table = in_order(pd.concat([asked, known], ignore_index=True))
    return table.reset_index(drop=True), np.argsort(table.index.to_numpy())[: len(asked)], jobs[pending]


def _filled_in(jobs: pd.DataFrame, past: pd.DataFrame, said: list[str]) -> pd.DataFrame:
    """What the input has no column for is as in the job's own record, or else the user's latest like job.

    A like job has the same name if that is said, else the same directory, else if possible the same sizes.
    """
    if not (unsaid := [name for name in _REQUEST if name not in said]):
        return jobs
    # A gap in a log can mean something. What is only unsaid starts as the usual value, or as a new name.
    usual = {name: past[name].mode(dropna=False)[0] for name in ("partition", *SIZES) if name in unsaid and len(past)}
    usual |= {name: UNSAID for name in ("name", "workdir") if name in unsaid and past[name].notna().any()}
    jobs = complete(jobs.assign(**usual))
    named = [name for name in ("name", "workdir") if name in said][:1]
    likenesses = [["job_id", "submit"], *([named] if named else [[size for size in SIZES if size in said], []])]
    for alike in reversed(likenesses):
        keys = ["user", *alike]
        latest = past.drop_duplicates(keys, keep="last")[[*keys, *unsaid]]
        found = jobs[keys].merge(latest, how="left", on=keys, indicator=True)
        jobs[unsaid] = jobs[unsaid].mask(found["_merge"] == "both", found[unsaid], axis=0)
    if "cluster" in unsaid and past["cluster"].nunique() == 1:
        jobs["cluster"] = jobs["cluster"].fillna(past["cluster"].dropna().iloc[0])
    return complete(jobs)
