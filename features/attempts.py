"""Which records tell of the same attempt: the one rule behind `convert`, `train` and `update`.

Records are one attempt only if they can be. They have the same cluster, id, submission and user, and their starts
and ends do not conflict. An export may leave out the cluster, give the user's number, drop the seconds or stop in
the middle of its last line, so such records are first given the values of the fuller ones.
"""

from typing import Any

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Distinct, Hashes, Ints, combined, hashed
from jobrisk.features.errors import JobriskError
from jobrisk.features.schema import HALF_WRITTEN, NEVER, TIMES, iso, job_ids, seconds, timestamps
from jobrisk.features.vocabulary import DAY, EARLIER_RUN, HOUR

MINUTE = 60
ZONE_STEP_S = 15 * MINUTE
"""Every time zone's offset is a multiple of this."""
LONGEST_BOOT_S = HOUR
_REQUEUE_S = 2
_NAMES = ("cluster", "job_id", "user")
# Which of submit, start and end a record may know, the fullest first.
_STAGES = ([0, 1, 2], [0, 2], [0, 1], [0])


def may_repeat(records: pd.DataFrame) -> Bools:
    """The records that `as_attempts` has to look at. Each of the others is an attempt by itself."""
    ids = Distinct(job_ids(records)).places + 1
    found = (np.bincount(ids)[ids] > 1) | records["job_id"].str.contains(EARLIER_RUN, regex=False).to_numpy()
    if HALF_WRITTEN in records:
        found |= records["submit"].isin(records["submit"][records[HALF_WRITTEN] == "job_id"]).to_numpy()
    return found


def as_attempts(records: pd.DataFrame, timezone: str) -> tuple[pd.DataFrame, Hashes]:
    """The records with each attempt's key written in one way, and a number for each record's attempt.

    The latest of the attempts that share a key keeps the id `7`, and the others become `7@START`.
    `timezone` is the zone in which local times were read.
    """
    ids = job_ids(records)
    marked = ((records["job_id"] != ids) & records["end"].notna()).to_numpy()
    records = _with_owners_filled_in(_with_cut_keys_mended(records.assign(job_id=ids)))
    job, times = _codes(records, *_NAMES), np.array([seconds(records[name]) for name in TIMES])
    attempt, host = job.copy(), _hosts(records)
    # Nearly all repeats agree on every time that they give.
    disagree = np.any([(each < NEVER) & (each != _most(job, each, each < NEVER)) for each in (*times, host)], axis=0)
    if len(rows := np.flatnonzero(np.isin(job, job[disagree | marked]))):
        times[:, rows] = _with_seconds(job[rows], _in_one_autumn_hour(job[rows], times[:, rows], timezone))
        nodes = Distinct(records["node_list"].iloc[rows]).places
        submit, start, end = times[:, rows]
        attempt[rows], suffixes = _runs(_keyed(job[rows], submit), start, end, nodes, host[rows], marked[rows])
        suffix = pd.Series(suffixes, records.index[rows], "str").reindex(records.index, fill_value="")
        settled = {name: timestamps(each).array for name, each in zip(TIMES, times, strict=True)}
        records = records.assign(job_id=records["job_id"] + suffix, **settled)
    return records, attempt


def _hosts(records: pd.DataFrame) -> Ints:
    """A number for the node of a job that had only one, or NEVER. Longer lists are written in too many ways."""
    names = records["node_list"].str.replace(r"\..*", "", regex=True).str.lower()
    single = names.str.fullmatch(r"[\w-]+").to_numpy() & (records[HALF_WRITTEN] != "node_list").to_numpy()
    return np.where(single, hashed(names) % np.uint64(10**9), NEVER).astype(np.int64)


def _with_cut_keys_mended(records: pd.DataFrame) -> pd.DataFrame:
    """A line cut inside a part of its key takes that part from a whole record that agrees in all the others."""
    for cut in sorted({*_NAMES, *TIMES}.intersection(records[HALF_WRITTEN].dropna())):
        alike = _codes(records, *(name for name in ("job_id", "user", "submit") if name != cut))
        later = np.array([seconds(records[name]) for name in ("start", "end") if name != cut]).T
        doubtful, known = (records[HALF_WRITTEN] == cut).to_numpy(), records[cut].notna().to_numpy()
        for row in np.flatnonzero(doubtful & known).tolist():
            others = np.flatnonzero((alike == alike[row]) & known & ~doubtful)
            conflict = (later[others] != later[row]) & (np.maximum(later[others], later[row]) < NEVER)
            whole = records[cut].take(others[~conflict.any(axis=1)])
            if len(whole := _could_be_cut_to(whole, records.iloc[row])):
                records.loc[records.index[row], cut] = whole.iloc[0]
                records.loc[records.index[row], HALF_WRITTEN] = None
    return records


def _could_be_cut_to(whole: pd.Series[Any], record: pd.Series[Any]) -> pd.Series[Any]:
    """Those of a column's values of which the record's could be what is left, the nearest first."""
    left = record[str(whole.name)]
    if whole.name in _NAMES:
        return whole[whole.str.startswith(left)].sort_values()
    # A time that is cut and still readable has lost its seconds or its zone. One that came to lie before the
    # job's previous event was moved up to that.
    lost = np.abs(seconds(whole) - int(left.timestamp()))
    rough = left.second == 0 or sum(record[name] == left for name in TIMES) > 1
    nearest = np.argsort(lost)
    return whole.take(nearest[((lost < DAY) & (rough | (lost % ZONE_STEP_S == 0)))[nearest]])


def _with_owners_filled_in(records: pd.DataFrame) -> pd.DataFrame:
    """A record that gives the user's number, or no cluster, takes the name from the same job's other records."""
    vague = {"user": records["user"].str.isdecimal().to_numpy(), "cluster": records["cluster"].isna().to_numpy()}
    for name, alike in (("user", ["job_id"]), ("cluster", ["job_id", "user"])):
        if vague[name].any() and not vague[name].all():
            # To the minute, since an export may lack the seconds too.
            key = _keyed(_codes(records, *alike), seconds(records["submit"]) // MINUTE)
            named = _most(key, np.arange(len(records)), ~vague[name])
            source = np.where(vague[name] & (named >= 0), named, np.arange(len(records)))
            records = records.assign(**{name: records[name].array.take(source)})
    return records


def _in_one_autumn_hour(job: Hashes, times: Ints, timezone: str) -> Ints:
    """Where the clocks go back, a local time is read as the earlier of two. A record of the later one knows better."""
    wall = np.array([seconds(timestamps(each).dt.tz_convert(timezone).dt.tz_localize(None)) for each in times])
    return _adopted(job, times, wall, (times % NEVER).sum(axis=0), np.arange(len(job)))


def _with_seconds(job: Hashes, times: Ints) -> Ints:
    """A record in whole minutes and one in seconds that agree to the minute, whether cut off or rounded."""
    found = times
    for rounding in (0, MINUTE // 2):
        exact = _has_seconds(found).astype(np.int64)
        found = _adopted(job, found, (found + rounding) // MINUTE, exact, exact)
    # One job alone may really have two runs in one minute. Then they share a submission, or neither has begun.
    changed = (found != times).any(axis=0)
    begun = _most(_keyed(job, found[0]), found[1:].min(axis=0) < NEVER, np.ones(len(job), dtype=bool)) > 0
    credible = len(np.unique(job[changed])) > 1 or ((found[0] != times[0]) & begun).any()
    return found if credible else times


def _has_seconds(times: Ints) -> Bools:
    return np.asarray((times % NEVER % MINUTE).any(axis=0))


def _adopted(job: Hashes, times: Ints, blurred: Ints, quality: Ints, kind: Ints) -> Ints:
    """Each record takes its times from the fullest and best of another `kind` that has the same blurred ones."""
    known, found = times < NEVER, times.copy()
    by_merit = np.lexsort((quality, known.sum(axis=0)))
    merit = np.argsort(by_merit)
    for stage in _STAGES:
        givers = times[stage].max(axis=0) < NEVER
        takers = givers & (known.sum(axis=0) == len(stage))
        best = by_merit[_most(_keyed(job, *blurred[stage]), merit, givers)]
        continued = _most(_keyed(job, *times[stage]), merit, givers & ~takers)
        best = np.where(continued >= 0, by_merit[continued], best)
        takers &= (kind != kind[best]) | (continued >= 0)
        found[np.ix_(stage, takers)] = found[np.ix_(stage, best[takers])]
    return found


def _runs(job: Hashes, start: Ints, end: Ints, nodes: Ints, host: Ints, marked: Bools) -> tuple[Hashes, list[str]]:
    """For records by submission: each one's attempt, and what its id gains. `marked` ones are known to be rerun."""
    everyone, named = np.ones(len(job), dtype=bool), host < NEVER
    for alike in (_keyed(job, start, end), _keyed(job, start), _keyed(job, end), job):
        told = _most(alike, host, named)
        host = np.where((host == NEVER) & (told >= 0), told, host)
    key = _keyed(job, host)

    def ends_by_start() -> Ints:
        told = _most(_keyed(key, start), end, (start < NEVER) & (end < NEVER))
        return np.where((end == NEVER) & (told >= 0), told, end)

    told = _most(_keyed(key, end), start, (start < NEVER) & (end < NEVER))
    start = np.where((start == NEVER) & (told >= 0), told, start)
    end = ends_by_start()

    # Slurm starts a job's clock again once its nodes have booted.
    running = (start < NEVER) & (end == NEVER)
    again = _most(_keyed(key, nodes), start, (np.maximum(start, end) < NEVER) & (nodes >= 0))
    booted = running & (again > start) & (again - start <= LONGEST_BOOT_S) & (_distinct(job, start, start < NEVER) == 2)
    start = np.where(booted, again, start)
    end = ends_by_start()

    # An end without a start closes the run that was under way.
    startless, under_way = (start == NEVER) & (end < NEVER), _most(key, start, (start < NEVER) & (end == NEVER))
    closing = startless & (end == _most(key, end, startless)) & (under_way >= 0) & (under_way <= end)
    start = np.where(closing, under_way, start)
    end = ends_by_start()

    began = np.minimum(start, end)
    marked = _most(_keyed(key, start, end), marked, everyone) > 0
    by_time = np.lexsort((host, end, start, began))
    latest = _most(job, np.argsort(by_time), (began < NEVER) & ~marked)
    waiting = (began == NEVER) & (latest >= 0)
    attempt = _keyed(key, start, end)
    attempt = np.where(waiting, attempt[by_time[latest]], attempt)

    earlier = (began < NEVER) & ((latest < 0) | (attempt != attempt[by_time[latest]]))
    # The mark has as many parts as it takes to tell the attempts apart.
    parts = 1 + sum(_distinct(_keyed(job, *same), attempt, earlier) > 1 for same in ([began], [began, end]))
    suffixes = [
        EARLIER_RUN + "-".join(str(part) for part in mark[:count] if part < NEVER) if count else ""
        for count, *mark in np.column_stack([earlier * parts, began, end, host]).tolist()
    ]
    return attempt, suffixes


class ShiftedTimesError(JobriskError):
    """The same jobs were read in two time zones. Nothing shows which reading is right."""


def shifted_copies(jobs: pd.DataFrame) -> tuple[int, ShiftedTimesError | None]:
    """How many attempts stand twice in a job table, a zone's offset apart, and the error that says so.

    A requeued job can look the same by chance. So it takes two such jobs, and most of the jobs of that period that
    were submitted twice.
    """
    if (repeats := may_repeat(jobs)).sum() < 4:
        return 0, None
    jobs = jobs[repeats]
    job, times = _codes(jobs.assign(job_id=job_ids(jobs)), *_NAMES[1:]), np.array([seconds(jobs[t]) for t in TIMES])
    order = np.lexsort((*times[::-1], job))
    submission = pd.factorize(_keyed(job, times[0]))[0]
    order, runs = order[~pd.Index(submission[order]).duplicated()], np.bincount(submission)[submission]
    in_order = job[order]
    pairs = np.flatnonzero(in_order[:-1] == in_order[1:])
    first, second = order[pairs], order[pairs + 1]
    clusters = Distinct(jobs["cluster"]).places
    here, there = clusters[first], clusters[second]
    one_cluster = (here == there) | (here < 0) | (there < 0)
    first, second = first[one_cluster], second[one_cluster]

    gaps, known = times[:, second] - times[:, first], (times[:, first] < NEVER) & (times[:, second] < NEVER)
    offset = np.round(gaps[0] / ZONE_STEP_S).astype(np.int64) * ZONE_STEP_S
    slack = (MINUTE - 1) * (_has_seconds(times[:, first]) != _has_seconds(times[:, second]))
    states = Distinct(jobs["state"]).places
    alike = (~known | (np.abs(gaps - offset) <= slack)).all(axis=0) & (~known[2] | (states[first] == states[second]))
    since_end, submits = times[0, second] - times[2, first], times[0, first]
    # A job from scrontab is submitted again as it ends. And any job that has ended may be waiting to run again.
    at_once, of_first = (since_end >= 0) & (since_end <= _REQUEUE_S), job[first]
    requeued = np.isin(of_first, of_first[at_once])
    requeued |= (since_end >= 0) & (times[1:, second].min(axis=0) == NEVER)
    copied = alike & ~requeued & (offset > 0) & (offset < DAY)
    copies = np.minimum(runs[first], runs[second])
    if copies[copied].sum() < 2:
        return 0, None
    meanwhile = ~requeued & (submits >= submits[copied].min()) & (submits <= submits[copied].max())
    if 2 * copied.sum() <= meanwhile.sum():
        return 0, None
    one, other, apart = first[copied][0], second[copied][0], offset[copied][0]
    return int(copies[copied].sum()), ShiftedTimesError(
        f"{copies[copied].sum():,} jobs appear twice, {apart // HOUR}:{apart % HOUR // MINUTE:02} hours apart: job "
        f"{jobs['job_id'].iloc[one]} was submitted at {iso(times[0, one])} and at {iso(times[0, other])}. One of the "
        "two was read in the wrong time zone. Give --timezone the zone in which each export was written."
    )


def _codes(records: pd.DataFrame, *names: str) -> Hashes:
    """A number that records share if they agree in these columns."""
    columns = (seconds(records[name]) if name in TIMES else Distinct(records[name]).places for name in names)
    return _keyed(np.ones(len(records), dtype=np.uint64), *columns)


def _keyed(key: Hashes, *parts: Ints) -> Hashes:
    return combined(key, *(part.astype(np.uint64) for part in parts))


def _most(key: Hashes, values: Ints | Bools, among: Bools) -> Ints:
    """For each record, the largest value among the chosen records with its key, or -1."""
    codes, distinct = pd.factorize(key)
    most = np.full(len(distinct), -1)
    np.maximum.at(most, codes[among], values[among].astype(np.int64))
    return most[codes]


def _distinct(key: Hashes, values: Ints | Hashes, among: Bools) -> Ints:
    """For each record, how many values the chosen records with its key have."""
    codes, distinct = pd.factorize(key)
    once = ~pd.Index(combined(key, values.astype(np.uint64))[among]).duplicated()
    return np.bincount(codes[among][once], minlength=len(distinct))[codes]
