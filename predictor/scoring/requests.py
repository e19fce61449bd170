"""The jobs to score: which are pending or running, what holds them, and what their missing fields are taken to be.

A table of requests has the columns that the caller gave, and no others. So a column that is absent is one to impute,
while a gap in a column that is there is a value of its own.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features import clustering
from jobrisk.features.arrays import Bools, Distinct, Hashes, Ints, combined, hashed, places_in, scrambled
from jobrisk.features.encoding import as_requests
from jobrisk.features.schema import NEVER, SIZES, complete, iso, seconds
from jobrisk.features.vocabulary import FINAL_STATES
from jobrisk.predictor.explain.evidence import NOT_GIVEN
from jobrisk.predictor.output.wording import counted
from jobrisk.predictor.readers.validation import CLOCK_SKEW_S, KNOWN_STATES, UNDER_WAY
from jobrisk.predictor.scoring.partitions import STUCK

IMPUTED = ("account", "cluster", "partition", "name", "workdir", *SIZES)
USUAL_OF_JOBS = 20_000
_HELD = re.compile(rf"{STUCK}|Dependency\w*|JobHeld\w*|BeginTime|[\w ]*\bheld\b[\w ]*|\w+_HOLD", re.IGNORECASE)
_SCHEMA = as_requests(complete(pd.DataFrame())).schema


def is_pending(given: pd.DataFrame, now: int) -> Bools:
    """By the row's times if it has left the queue, and otherwise by its state."""
    jobs = complete(given)
    left_queue = np.minimum(seconds(jobs["start"]), seconds(jobs["end"]))
    waiting_then = (seconds(jobs["submit"]) % NEVER <= now) & (left_queue >= now)
    return np.where(left_queue < NEVER, waiting_then, ~jobs["state"].isin([*UNDER_WAY, *FINAL_STATES]))


def is_running(given: pd.DataFrame, now: int) -> Bools:
    """It must have a start. One that is suspended or being cleaned up is not running."""
    jobs = complete(given)
    start, end = seconds(jobs["start"]), seconds(jobs["end"])
    return np.asarray((start < now) & np.where(end < NEVER, end >= now, jobs["state"].fillna("RUNNING") == "RUNNING"))


def is_scored(given: pd.DataFrame, now: int, *, running: bool) -> Bools:
    return (is_running if running else is_pending)(given, now)


def why_not_scored(given: pd.DataFrame, now: int) -> list[str]:
    """A sentence for each way in which a listing's jobs may be running, and yet cannot be scored."""
    jobs = complete(given)
    state, start = jobs["state"], seconds(jobs["start"])
    running, stateless = (state == "RUNNING").to_numpy(), state.isna().to_numpy()
    early = (start > now + CLOCK_SKEW_S) & (start < NEVER)
    causes = {
        "the listing gives no start time for a job that is running": running & (start == NEVER),
        "the listing gives neither a state nor a start time in the past": stateless & (start > now).all(),
        "the listing has a state that jobrisk does not know": ~(stateless | state.isin(KNOWN_STATES).to_numpy()),
        f"a job that is running starts after {iso(now)} (is the time zone or a clock wrong?)": running & early,
    }
    unfinished = seconds(jobs["end"]) >= now
    counts = {cause: int(np.sum(some & unfinished)) for cause, some in causes.items()}
    listed = counted(len(jobs), "job")
    return [f"{count:,} of {listed} cannot be scored: {cause}." for cause, count in counts.items() if count]


def numbered(given: pd.DataFrame) -> pd.Series[str]:
    """A job without an id gets its position, from 1."""
    ids = complete(given)["job_id"]
    return ids.fillna(pd.Series(range(1, len(ids) + 1), ids.index).astype("str")) if ids.hasnans else ids


@dataclass(frozen=True)
class Requests:
    table: pa.Table
    """Some of the columns of `as_requests`, always with `job_id`, `array_id`, `user` and `submit`."""
    holds: list[str]
    """What keeps each job from competing in the queue, or an empty text."""
    directives: list[object]
    """In whose words to advise on each job, where its script shows that."""
    starts: Ints | None = None
    """When each began, if these jobs are running."""
    edited_at: int | None = None
    """When the jobs' script was last saved, if it can be seen."""

    @classmethod
    def of_table(
        cls, given: pd.DataFrame, now: int, *, running: bool = False, edited_at: int | None = None
    ) -> Requests:
        """From the readers' jobs to score, once they have ids."""
        jobs, said = complete(given), given.reindex(columns=["reason", "state"])
        latest = jobs["start"] if running else pd.Timestamp(now, unit="s", tz="UTC")
        table = as_requests(jobs.assign(submit=jobs["submit"].fillna(latest)))
        reasons, states = (Distinct(said[name].astype("str")) for name in said)
        holds = [
            np.array([*map(_hold_in, each.texts.to_pylist()), ""], dtype=object)[each.places]
            for each in (reasons, states)
        ]
        return cls(
            table.drop_columns([name for name in IMPUTED if name not in given]),
            np.where(holds[0] != "", *holds).tolist(),
            given["directives"].tolist() if "directives" in given else [None] * len(given),
            seconds(jobs["start"]) if running else None,
            edited_at,
        )

    @classmethod
    def of_new_jobs(cls, jobs: Sequence[Mapping[str, Any]], now: int, edited_at: int | None = None) -> Requests:
        """The same for jobs from a script or options, without the cost of a data frame."""
        rows = [{**job, "job_id": job.get("job_id") or str(at), "submit": now} for at, job in enumerate(jobs, 1)]
        schema = pa.schema(field for field in _SCHEMA if field.name not in IMPUTED or field.name in jobs[0])
        holds = [_hold_in(job.get("reason")) for job in jobs]
        return cls(
            pa.Table.from_pylist(rows, schema), holds, [job.get("directives") for job in jobs], edited_at=edited_at
        )


def _hold_in(reason: object) -> str:
    return found[0] if isinstance(reason, str) and (found := _HELD.search(reason[:200])) else ""


@dataclass(frozen=True)
class SiteDefaults:
    """What a site's recent jobs say about any request."""

    unrecorded: list[str]
    """A script names things that this site's log may never record. They would make every request look new."""
    usual: pa.Table
    """One request, for a job without a like one. A gap in a log can mean something, so it is not the default."""

    @classmethod
    def of(cls, site: pd.DataFrame) -> SiteDefaults:
        past, usual = site.tail(USUAL_OF_JOBS), dict[str, Any]()
        if len(past):
            usual = {name: past[name].mode(dropna=False)[0] for name in ("partition", *SIZES)}
            usual |= {name: NOT_GIVEN for name in ("name", "workdir") if past[name].notna().any()}
            usual |= {"cluster": past["cluster"].dropna().iloc[0]} if past["cluster"].nunique() == 1 else {}
        known = {name: value for name, value in usual.items() if not pd.isna(value)}
        unrecorded = [name for name in IMPUTED if len(past) and past[name].isna().all()]
        return cls(unrecorded, pa.Table.from_pylist([known], _SCHEMA))


class EarlierRequests:
    """Some users' requests, each user's in submission order, from which a new one's missing fields are imputed."""

    def __init__(self, table: pa.Table, defaults: SiteDefaults) -> None:
        self._table, self._defaults = table, defaults
        self._with_usual = pa.concat_tables([table, defaults.usual])
        self._indexes: dict[tuple[str, ...], tuple[Hashes, Ints]] = {}

    def like(self, requests: pa.Table, *, submitted: bool) -> pa.Table:
        """Each request's own record if it was `submitted`, else its user's latest like job, else the usual one."""
        given = requests.column_names
        if "name" in given:
            likenesses: list[tuple[str, ...]] = [("name",), ("name_key",)]
        else:
            likenesses = [("workdir",)] if "workdir" in given else [tuple(each for each in SIZES if each in given), ()]
        rows = np.full(requests.num_rows, -1)
        for alike in [("job_id", "submit"), *likenesses] if submitted else likenesses:
            if (rows < 0).any():
                rows = np.where(rows < 0, self._latest(requests, alike), rows)
        return self._with_usual.take(rows % self._with_usual.num_rows)

    def _latest(self, requests: pa.Table, alike: tuple[str, ...]) -> Ints:
        if alike not in self._indexes:
            keys, places = np.unique(_keys(self._table, alike)[::-1], return_index=True)
            self._indexes[alike] = keys, np.append(self._table.num_rows - 1 - places, -1)
        keys, rows = self._indexes[alike]
        return rows[places_in(keys, _keys(requests, alike))]


def _keys(table: pa.Table, alike: tuple[str, ...]) -> Hashes:
    def hashes(name: str) -> Hashes:
        if name == "name_key":
            names = Distinct(table["name"])
            return names.hashes(clustering.letters(clustering.patterns(names.texts)))
        if name in (*SIZES, "submit"):
            return scrambled(np.fmax(table[name].to_numpy(), 0).astype(np.uint64))
        return hashed(table[name])

    return combined(*map(hashes, ("user", *alike)))
