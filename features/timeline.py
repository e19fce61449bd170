"""Jobs indexed by time and by group. These hold the future too: `AsOfQuery` is what keeps it out of sight.

Every limit on how far back a feature looks is declared here. The store loads only what lies within them.
"""

from dataclasses import dataclass
from functools import cached_property
from threading import Lock

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Floats, Hashes, Ints, combined
from jobrisk.features.checkpoints import Chains
from jobrisk.features.encoding import SITE_GROUPS, USER_GROUPS, JobArrays
from jobrisk.features.errors import ArgumentError
from jobrisk.features.events import Events, GroupCodes, Stream, as_marks, padded
from jobrisk.features.labels import KINDS
from jobrisk.features.schema import NEVER, SIZES
from jobrisk.features.vocabulary import DAY, HOUR

USER_LOOKBACK_JOBS = 5_000
USER_LOOKBACK_S = 365 * DAY
"""Counted from the site's last ended job, so that a pause in the records forgets nothing."""
SITE_LOOKBACK_JOBS = 20_000
QUEUE_LOOKBACK_JOBS = 10_000
CONTEXT_S = 3 * DAY
"""How far before a submission its context reaches."""
LOST_AFTER_S = 30 * DAY
"""A job that is pending or running for longer is taken for one whose last record never came."""

LOG_STEPS = 1_000
"""Logarithms are summed as whole numbers, in steps of one over this."""
SUBMIT_GROUPS = USER_GROUPS[:4]
"""The groups whose submissions and starts are looked at, besides their ends."""
CONTEXTS = ("last_outcome", "pace", "pause", "backlog")
CONTEXT_GROUPS = tuple(f"{group}_by_{context}" for group in USER_GROUPS[:2] for context in CONTEXTS)
QUEUE_GROUPS = tuple(f"queue_{kind}" for kind in ("cluster", "partition", "size", "limit", "user", "request"))
SURVIVOR_GROUPS = ("user", "application", "name", "request", "cpus", "limit")
LENGTHS_S = np.array([0, 600, 1_800, 2 * HOUR, 6 * HOUR, 18 * HOUR, 2 * DAY])
"""Jobs are indexed under each of these that they lasted, so that many short ones do not hide the long ones."""
_USER, _APPLICATION = slice(0, 1), slice(1, 2)
_MOST_CONTEXT_STEPS = 32


class Timeline:
    """A site's jobs in submission order, and the order in which they ended."""

    def __init__(self, jobs: JobArrays) -> None:
        self.jobs, self.ends, self.failed = jobs, Events(jobs.end), jobs.label == 1
        self.left_queue = np.minimum(np.minimum(jobs.start, jobs.end), jobs.submit + LOST_AFTER_S)
        labelled = ~np.isnan(jobs.label)
        self.no_runtimes = jobs.end[labelled].min(initial=NEVER), jobs.end[jobs.start < NEVER].min(initial=NEVER)
        """Between these times, outcomes were known but no runtime was. That is so in a log without start times."""
        self.remembered: dict[object, Floats] = {}
        """What models have worked out from these jobs, for a server that scores one request after another."""

    def outcomes(self, before: int = NEVER) -> Ints:
        """The rows of the labelled jobs that ended before a time, in the order they ended."""
        rows = self.ends.rows[: np.searchsorted(self.ends.times, before)]
        return rows[~np.isnan(self.jobs.label[rows])]

    def floor(self, as_of: Ints, jobs: int) -> Ints:
        """When the oldest of the last so many jobs to end before each time ended, or 0 if there were fewer."""
        oldest = self.ends.before(as_of) - jobs
        return self.ends.times[np.maximum(oldest, 0)] * (oldest >= 0) if len(self.ends.times) else 0 * oldest

    def during(self, as_of: Ints) -> Timeline:
        """The jobs that bear on the site's features at these times."""
        jobs, floor = self.jobs, self.floor(as_of, SITE_LOOKBACK_JOBS).min(initial=NEVER)
        last_seen = np.where(jobs.end < NEVER, jobs.end, np.maximum(jobs.submit, jobs.start % NEVER) + LOST_AFTER_S)
        needed = (last_seen >= floor) & (jobs.submit < as_of.max(initial=0))
        return self if needed.sum() >= 0.9 * len(jobs) else Timeline(jobs[needed])


def times_at(timeline: Timeline, at: str) -> Ints:
    """Each job's submission or start, as the user names it."""
    if at not in ("submit", "start"):
        raise ArgumentError(f"at should be submit or start, found {at!r}")
    return timeline.jobs.submit if at == "submit" else timeline.jobs.start


def place_in_burst(user: Hashes, end: Ints, failed: Bools) -> Ints:
    """From 0, for outcomes in the order they ended. One user's jobs that end alike in one hour are a burst."""
    burst = combined(user, (end // HOUR * 2 + failed).astype(np.uint64))
    return np.asarray(pd.Series(burst).groupby(burst, sort=False).cumcount(), dtype=np.int64)


def _outcome_marks(jobs: JobArrays) -> dict[str, Bools]:
    failed = jobs.label == 1
    marks = {"labelled": ~np.isnan(jobs.label), "failed": failed, "succeeded": jobs.label == 0}
    return marks | {kind: failed & (jobs.kind == number) for number, kind in enumerate(KINDS)}


def _whole(amounts: Floats) -> Ints:
    return np.clip(np.nan_to_num(amounts), 0, 2**30).astype(np.int32)


@dataclass(frozen=True)
class Context:
    """What had just happened to its user when each job was submitted. Counts and seconds are on a log scale."""

    since_submit: Floats
    since_end: Floats
    unfinished: Floats
    last_outcome: Floats
    """Of the application: 0 for a success, 1 for a failure, 0.5 for neither, and -0.5 for none."""

    def codes(self, codes: Ints) -> Ints:
        """A row for each of CONTEXT_GROUPS, from the jobs' codes in USER_GROUPS."""
        each = [2 * self.last_outcome + 1, self.since_submit // 2, self.since_end // 2, np.ceil(self.unfinished)]
        steps: Ints = np.array(each, dtype=np.int64) + _MOST_CONTEXT_STEPS * np.arange(len(CONTEXTS))[:, None]
        return (codes[:2, None] * _MOST_CONTEXT_STEPS * len(CONTEXTS) + steps).reshape(len(CONTEXT_GROUPS), -1)


class UserHistory:
    """The jobs of one user or several, in submission order, indexed by the groups that they belong to.

    Its arrays end in a blank, so that a row of -1 gives NaN.
    """

    def __init__(self, jobs: JobArrays) -> None:
        self.jobs, self.groups = jobs, GroupCodes(jobs.groups[: len(USER_GROUPS)])
        self.submit, self.start, self.end = map(padded, (jobs.submit, jobs.start, jobs.end))
        self.outcome, self.exit_code = padded(np.nan_to_num(jobs.label, nan=0.5)), padded(jobs.exit_code)
        self.runtime = padded(jobs.runtime)
        self.log_runtime = np.log1p(self.runtime)
        self.size = dict(zip(SIZES, map(padded, jobs.sizes), strict=True))
        self.log_size = {name: np.log1p(values) for name, values in self.size.items()}
        marks, ran = _outcome_marks(jobs), ~np.isnan(self.runtime[:-1])
        timed, timed_out = marks["labelled"] & ran, marks["labelled"] & (jobs.kind == KINDS.index("timeout"))
        log_runtime = np.where(timed, self.log_runtime[:-1] * LOG_STEPS, 0).astype(np.int32)
        self.log_peak, measured = np.log1p(padded(jobs.peak_mem_mb)), jobs.peak_mem_mb > 0
        marks |= {"ran": ran, "timed": timed, "timed_out": timed_out, "measured": measured}
        marks["measured_success"] = measured & marks["succeeded"]
        amounts = {
            "runtime": _whole(self.runtime[:-1]),
            "time_limit_s": _whole(jobs.size("time_limit_s")) * ran,
            "peak_mem_mb": _whole(jobs.peak_mem_mb),
            "too_little_mb": _whole(jobs.size("mem_mb")) * marks["out_of_memory"],
        }
        self.marks = as_marks(marks | amounts | {"log_runtime": log_runtime})

        codes, ends = self.groups.codes, Events(jobs.end)
        self.ends = Stream(ends, codes, self.marks)
        self.submits, self.starts = (
            Stream(Events(times), codes[: len(SUBMIT_GROUPS)], self.marks) for times in (jobs.submit, jobs.start)
        )
        self._settled = Stream(Events(np.minimum(jobs.end, jobs.submit + CONTEXT_S)), codes[_USER], self.marks)
        self._mark_retries()
        self.context = self.context_of(codes, jobs.submit)
        # Only jobs that ended promptly count, so that their context lies a bounded way before the look-back.
        prompt = jobs.end - jobs.submit <= CONTEXT_S
        self.ends_by_context = Stream(ends, np.where(prompt, self.context.codes(codes), -1), self.marks)
        self.remembered: dict[object, Floats] = {}

    @cached_property
    def chains(self) -> Chains:
        return Chains(self.jobs)

    @cached_property
    def ends_by_length(self) -> Stream:
        codes = self.groups.codes[[USER_GROUPS.index(group) for group in SURVIVOR_GROUPS]]
        lengths = np.arange(len(LENGTHS_S))[:, None, None]
        codes = np.where(self.jobs.runtime >= LENGTHS_S[lengths], codes * len(LENGTHS_S) + lengths, -1)
        return Stream(self.ends.events, np.concatenate(codes), self.marks)

    def context_of(self, codes: Ints, submit: Ints) -> Context:
        """For jobs of these users, whether or not they are in this history."""
        submitted, ended = self.submits.window(codes[_USER], None, submit), self.ends.window(codes[:2], None, submit)
        own, like = ended.last()
        last_submit, last_end = self.submit[submitted.last()[0]], self.end[own]
        gaps: Floats = submit - np.array([last_submit, last_end])
        since = np.fmin(gaps, CONTEXT_S)
        unfinished = (submitted.count - self._settled.window(codes[_USER], None, submit).count)[0]
        last_outcome = np.where(submit - self.end[like] <= CONTEXT_S, self.outcome[like], -0.5)
        return Context(*np.array([*np.log1p(since), np.log1p(unfinished), last_outcome], dtype=np.float32))

    def _mark_retries(self) -> None:
        """A retry is submitted when its application's last outcome was a failure, and ends soon after that."""
        jobs, marks = self.jobs, self.marks
        previous = self.ends.window(self.groups.codes[_APPLICATION], None, jobs.submit).last("labelled")[0]
        retry = marks["failed"][previous] & (jobs.end - self.end[previous] <= CONTEXT_S) & marks["labelled"][:-1]
        unchanged = jobs.group("request") == jobs.group("request")[previous]
        for name, marked in as_marks({"retry": retry, "plain_retry": retry & unchanged}).items():
            marks |= {name: marked, f"failed_{name}": marked & marks["failed"]}


class SiteHistory:
    """Everybody's jobs, as far as they show in the site's totals and in its queue."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, jobs = timeline, timeline.jobs
        self.groups = GroupCodes(np.array([jobs.group(kind) for kind in SITE_GROUPS]))
        rows, first = timeline.outcomes(), np.zeros(len(jobs), dtype=bool)
        first[rows] = place_in_burst(jobs.group("user")[rows], jobs.end[rows], timeline.failed[rows]) == 0
        self.ends = Stream(timeline.ends, np.where(first, self.groups.codes, -1), as_marks(_outcome_marks(jobs)))
        ran = jobs.start < NEVER
        granted = {"time_limit_s": jobs.size("time_limit_s"), "runtime": jobs.runtime}
        granted["node_mem_mb"] = jobs.size("mem_mb") / np.fmax(jobs.size("nodes"), 1)
        self.runs = Stream(
            timeline.ends,
            np.where(ran, self.groups.codes, -1),
            as_marks({name: _whole(each) for name, each in granted.items()}),
        )
        self._queue: Queue | None = None
        self._indexing = Lock()

    @property
    def queue(self) -> Queue:
        with self._indexing:
            self._queue = self._queue or Queue(self.timeline)
        return self._queue


class Queue:
    """A site's jobs as load: when each came, stopped waiting, began to run and stopped running."""

    def __init__(self, timeline: Timeline) -> None:
        jobs, self.groups = timeline.jobs, GroupCodes(queue_groups(timeline.jobs))
        started, (cpus, minutes) = jobs.start < NEVER, cpus_and_minutes(jobs)
        stop = np.where(started, np.minimum(jobs.end, jobs.start + LOST_AFTER_S), NEVER)
        wait, cpus = np.where(started, jobs.start - jobs.submit, 0), jobs.tasks * cpus
        self.submit, self.start, self.left, self.wait = map(
            padded, (jobs.submit, jobs.start, timeline.left_queue, wait)
        )
        marks = {"jobs": jobs.tasks, "cpus": cpus, "work": cpus * minutes, "submit": jobs.submit, "wait": wait}
        marks |= {"due": cpus * (jobs.start % NEVER // 60 + minutes), "ran": stop - jobs.start}
        marks = as_marks(marks | {"log_wait": (np.log1p(wait) * LOG_STEPS).astype(np.int32)})
        times = {"came": jobs.submit, "left": timeline.left_queue, "began": jobs.start, "stopped": stop}
        self.streams = {event: Stream(Events(each), self.groups.codes, marks) for event, each in times.items()}


def cpus_and_minutes(jobs: JobArrays) -> tuple[Ints, Ints]:
    """The size and the limit, as the queue's load counts them."""
    return np.fmax(jobs.size("cpus"), 1).astype(np.int64), np.fmax(jobs.size("time_limit_s"), 0).astype(np.int64) // 60


def queue_groups(jobs: JobArrays) -> Hashes:
    """A row for each of QUEUE_GROUPS. Sizes and limits fall in the classes 1 to 3, 4 to 15, 16 to 63, and so on."""
    cluster, user, request = (jobs.group(kind) for kind in ("cluster", "user", "request"))
    partition = combined(cluster, jobs.group("partition"))
    size, limit = 2 * (np.log2(np.maximum(cpus_and_minutes(jobs), 1)) // 2).astype(np.uint64)
    within = np.array([partition, partition, cluster, partition])
    return np.array([cluster, partition, *combined(within, np.array([size, limit + np.uint64(1), user, request]))])
