"""Placing the jobs to score among the history that bears on them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import Bools, Distinct, Ints
from jobrisk.features.labels import FINAL_STATES
from jobrisk.features.merging import merge_records, row_keys
from jobrisk.features.table import AT_SUBMISSION, NEVER, SIZES, complete, in_order, seconds, timestamps
from jobrisk.features.text_keys import letters, patterns
from jobrisk.predictor.readers.validation import UNDER_WAY

UNSAID = "(unsaid)"
USUAL_OF_JOBS = 20_000
_HELD = re.compile(r"Dependency\w*|JobHeld\w*|BeginTime|[\w ]*\bheld\b[\w ]*|\w+_HOLD", re.IGNORECASE)
_TEXTS = ["name", "workdir"]
REQUEST = ("cluster", "account", "partition", "name", "workdir", *SIZES)


def is_pending(given: pd.DataFrame, now: int) -> Bools:
    """By the row's times if it has left the queue, else by its state."""
    jobs = complete(given)
    left_queue = np.minimum(seconds(jobs["start"]), seconds(jobs["end"]))
    waiting_then = (seconds(jobs["submit"]) % NEVER <= now) & (left_queue >= now)
    return np.where(left_queue < NEVER, waiting_then, ~jobs["state"].isin([*UNDER_WAY, *FINAL_STATES]))


def hold_in(reason: object) -> str:
    """What keeps a job from competing in the queue, going by its state or pending reason, or an empty text."""
    return found[0] if isinstance(reason, str) and (found := _HELD.search(reason[:200])) else ""


def holds(given: pd.DataFrame) -> list[str]:
    said = given.reindex(columns=["reason", "state"])
    return [hold_in(reason) or hold_in(state) for reason, state in said.to_numpy().tolist()]


@dataclass(frozen=True)
class Gaps:
    """How a site's recent jobs fill the gaps in a request."""

    unrecorded: list[str]
    """A script names things that this site's log may never record; they would make every request look new."""
    usual: dict[str, Any]
    """A gap in a log can mean something. What is only unsaid starts as the usual value, or as a new name."""

    @classmethod
    def of(cls, history: pd.DataFrame) -> "Gaps":
        if (past := history.tail(USUAL_OF_JOBS)).empty:
            return cls([], {})
        usual = {name: past[name].mode(dropna=False)[0] for name in ("partition", *SIZES)}
        usual |= {name: UNSAID for name in _TEXTS if past[name].notna().any()}
        if past["cluster"].nunique() == 1:
            usual["cluster"] = past["cluster"].dropna().iloc[0]
        known = {name: None if pd.isna(value) else value for name, value in usual.items()}
        return cls([name for name in REQUEST if past[name].isna().all()], known)


def likenesses(said: list[str]) -> list[list[str]]:
    """What a like job shares with a request, best first."""
    if "name" in said:
        return [["name"], ["name_key"]]
    return [["workdir"]] if "workdir" in said else [[size for size in SIZES if size in said], []]


def name_keys(names: pa.Array) -> pa.Array:
    distinct = Distinct(names)
    return letters(patterns(distinct.texts)).take(pa.array(distinct.places, mask=distinct.places < 0))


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
    gaps = Gaps.of(past)
    jobs = jobs.assign(**{name: jobs[name].mask(unsubmitted) for name in gaps.unrecorded})
    jobs = _filled_in(jobs, past, gaps, said=[name for name in given.columns if name not in gaps.unrecorded])
    jobs["submit"] = jobs["submit"].fillna(pd.Timestamp(now, unit="s", tz="UTC"))

    submit = timestamps(np.minimum(seconds(jobs["submit"]), now))
    asked = complete(jobs[list(AT_SUBMISSION)].assign(submit=submit, state="PENDING")[pending])
    known = merge_records(history, jobs[~pending & ~unsubmitted])
    # By user too, or naming another user's job would show in the score how that job ended.
    known = known[~np.isin(row_keys(known), row_keys(asked))]
    # Other users' jobs feed only site-wide rates, so their text need not be clustered.
    known = known.assign(**{name: known[name].where(known["user"].isin(asked["user"])) for name in _TEXTS})
    table = in_order(pd.concat([asked, known], ignore_index=True))
    return table.reset_index(drop=True), np.argsort(table.index.to_numpy())[: len(asked)], jobs[pending]


def _filled_in(jobs: pd.DataFrame, past: pd.DataFrame, gaps: Gaps, said: list[str]) -> pd.DataFrame:
    """What the input has no column for is as in the job's own record, or else the user's latest like job."""
    if not (unsaid := [name for name in REQUEST if name not in said]):
        return jobs
    jobs = complete(jobs.assign(**{name: value for name, value in gaps.usual.items() if name in unsaid}))
    past = past[past["user"].isin(jobs["user"])]
    jobs, past = (each.assign(name_key=pd.array(name_keys(pa.array(each["name"])), "str")) for each in (jobs, past))
    for alike in reversed([["job_id", "submit"], *likenesses(said)]):
        keys = ["user", *alike]
        latest = past.drop_duplicates(keys, keep="last")[[*keys, *unsaid]]
        found = jobs[keys].merge(latest, how="left", on=keys, indicator=True)
        jobs[unsaid] = jobs[unsaid].mask(found["_merge"] == "both", found[unsaid], axis=0)
    if "cluster" in unsaid and "cluster" in gaps.usual:
        jobs["cluster"] = jobs["cluster"].fillna(gaps.usual["cluster"])
    return complete(jobs)
