"""Features from the request, and from the earlier jobs of each group that a job belongs to.

Counts and seconds are on a log scale. `query` is the as-of query, and `groups` are those of the feature.
"""

from functools import partial

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.events import HistoryWindow
from jobrisk.features.labels import KINDS
from jobrisk.features.query import AsOfQuery, Feature, Groups
from jobrisk.features.schema import SIZES
from jobrisk.features.timeline import CONTEXT_GROUPS, LOG_STEPS
from jobrisk.features.vocabulary import DAY, HOUR

RISK_WITHOUT_HISTORY = 0.1
PRIOR_JOBS = 4
LAST_STARTS = 8
_FADING = 0.7 ** np.arange(12)

JOB: Groups = ()
USER, APPLICATION, SITE = ("user",), ("application",), ("site",)
CLOSEST = ("user", "application")
CLOSE = (*CLOSEST, "name", "request")
WIDE = (*CLOSE, "dir", "cpus", "limit")
WIDEST = (*WIDE, "name_pattern", "name_cluster", "path_cluster", "parent")


def share(part: Ints | Floats, whole: Ints | Floats) -> Floats:
    """A rate that is defined for no jobs, and tells 0 of 1 from 0 of 50."""
    return (part + 0.05) / (whole + 0.25)


def rate(query: AsOfQuery, groups: Groups, newest: int | None = None, of: str = "failed") -> Floats:
    return _rate_in(query.ended(groups), newest, of)


def _rate_in(ended: HistoryWindow, newest: int | None = None, of: str = "failed") -> Floats:
    return share(ended.total(of, newest), ended.total("labelled", newest))


def rate_if_any(query: AsOfQuery, groups: Groups, newest: int | None) -> Floats:
    return np.where(query.ended(groups).count > 0, rate(query, groups, newest), np.nan)


def _last(query: AsOfQuery, groups: Groups, mark: str | None) -> Ints:
    return query.ended(groups).last(mark)


def last(query: AsOfQuery, groups: Groups, mark: str | None = None) -> Ints:
    """The row of each group's last job to end, or of the last with a mark."""
    return query.once(_last, groups, mark)


def log_time_between(earlier: Floats | Ints, later: Floats | Ints) -> Floats:
    seconds = later - earlier
    return np.asarray(np.log1p(seconds))


def since_last(query: AsOfQuery, groups: Groups, mark: str | None = None) -> Floats:
    return log_time_between(query.own.end[last(query, groups, mark)], query.as_of)


def submitted_after_end(query: AsOfQuery, groups: Groups) -> Floats:
    seconds = query.jobs.submit - query.own.end[last(query, groups)]
    return np.asarray(np.arcsinh(seconds))


def last_exit_code(query: AsOfQuery, groups: Groups) -> Floats:
    code = query.own.exit_code[last(query, groups)]
    return np.log1p(np.abs(code))


def last_runtime(query: AsOfQuery, groups: Groups, mark: str | None = None) -> Floats:
    return query.own.log_runtime[last(query, groups, mark)]


def typical_runtime(query: AsOfQuery, groups: Groups) -> Floats:
    ended = query.ended(groups)
    timed = ended.total("timed", 8)
    steps: Floats = np.where(timed > 0, timed * LOG_STEPS, np.nan)
    return np.asarray(ended.total("log_runtime", 8) / steps)


def last_two_runtime(query: AsOfQuery, groups: Groups) -> Floats:
    newer, older = (query.own.runtime[query.ended(groups).last("ran", back)] for back in (0, 1))
    return np.asarray(np.log1p((newer + np.where(np.isnan(older), newer, older)) / 2))


def size_change(query: AsOfQuery, groups: Groups, size: str) -> Floats:
    return query.log_size[size] - query.own.log_size[size][last(query, groups, "succeeded")]


def failures_in_a_row(query: AsOfQuery, groups: Groups) -> Floats:
    ended = query.ended(groups)
    return np.log1p(ended.total("failed", ended.since_last("succeeded")))


def submit_gap(query: AsOfQuery, groups: Groups, back: int) -> Floats:
    return log_time_between(query.own.submit[query.submitted_earlier(groups).last(back=back)], query.jobs.submit)


def previous_outcome(query: AsOfQuery, groups: Groups) -> Floats:
    previous = query.submitted_earlier(groups).last()
    return np.where(query.own.end[previous] < query.as_of, query.own.outcome[previous], np.nan)


def previous_ran(query: AsOfQuery, groups: Groups) -> Floats:
    previous = query.submitted_earlier(groups).last()
    start, end = query.own.start[previous], query.own.end[previous]
    until: Floats = np.minimum(end, query.as_of)
    began: Floats = np.where(start < query.as_of, start, np.nan)
    return log_time_between(began, until)


def _last_starts(query: AsOfQuery, groups: Groups) -> tuple[Ints, Bools, Bools, Bools]:
    """The last jobs to start, and which of them are running, have failed, and count towards a rate."""
    rows, marks = query.started(groups).newest(LAST_STARTS), query.own.marks
    running = query.own.end[rows] >= query.as_of[:, None]
    return rows, running, marks["failed"][rows] & ~running, marks["labelled"][rows] | running


def started_fail_rate(query: AsOfQuery, groups: Groups, newest: int) -> Floats:
    """Failures tend to end first, so jobs that are still running count as good news."""
    _, _, failed, counted = query.once(_last_starts, groups)
    return share(failed[..., :newest].sum(axis=-1), counted[..., :newest].sum(axis=-1))


def longest_running(query: AsOfQuery, groups: Groups) -> Floats:
    rows, running, _, _ = query.once(_last_starts, groups)
    longest: Floats = np.where(running, query.as_of[:, None] - query.own.start[rows], 0).max(axis=-1)
    return np.log1p(longest)


def _smoothed_rates(query: AsOfQuery) -> dict[str, Floats]:
    """Each kind's rate on the site, for the user and for the application, each drawn towards the one before."""
    found, risks = {}, RISK_WITHOUT_HISTORY * (np.array(KINDS) == "error")[:, None]
    for groups in (SITE, USER):
        ended = query.ended(groups)[0]
        failures = np.array([ended.total(kind) for kind in KINDS])
        found[groups[0]] = risks = (failures + PRIOR_JOBS * risks) / (ended.total("labelled") + PRIOR_JOBS)
    # What was mended stays mended, so an application's newest jobs count most.
    rows, marks = query.ended(APPLICATION)[0].newest(len(_FADING)), query.own.marks
    failures, jobs = (
        np.array([(marks[kind][rows] * _FADING).sum(axis=1) for kind in KINDS]),
        marks["labelled"][rows] * _FADING,
    )
    return found | {"application": (failures + risks) / (jobs.sum(axis=1) + 1)}


def smoothed_rate(query: AsOfQuery, groups: Groups, kind: str | None = None) -> Floats:
    risks = query.once(_smoothed_rates)[groups[0]]
    return risks.sum(axis=0) if kind is None else risks[KINDS.index(kind)]


def failures_this_hour(query: AsOfQuery, groups: Groups) -> Floats:
    """One user's burst may fall into two hours of the clock, and says nothing about the site."""
    return np.log1p(np.maximum(query.ended_since(groups, query.as_of - HOUR).total("failed") - 2, 0))


def longest_runtime(query: AsOfQuery, groups: Groups, newest: int) -> Floats:
    ended = query.ended(groups)
    return np.where(ended.total("ran", newest) > 0, np.log1p(ended.largest("runtime", newest)), np.nan)


def largest_granted(query: AsOfQuery, groups: Groups, mark: str) -> Floats:
    largest = query.once(AsOfQuery.site_runs).largest(mark)
    return np.where(largest > 0, np.log1p(largest), np.nan)


def at_submission(query: AsOfQuery, groups: Groups, name: str) -> Floats:
    values: Floats = getattr(query.context, name)
    return np.where(query.jobs.submit >= query.user_floor, values, np.nan)


def against_limit(compute: partial[Floats]) -> partial[Floats]:
    return partial(lambda query, groups: compute(query, groups) - query.log_size["time_limit_s"])


def size_asked(query: AsOfQuery, groups: Groups, size: str) -> Floats:
    return query.log_size[size]


_SIZE_WORDS = dict(zip(SIZES, ("nodes", "CPUs", "GPUs", "memory", "time"), strict=True))
_KIND_WORDS = dict(zip(KINDS, ("timeouts", "lack of memory", "node failures", "other errors"), strict=True))

REQUEST_FEATURES = [
    *(
        Feature(size, JOB, f"The {word} asked for", partial(size_asked, size=size))
        for size, word in _SIZE_WORDS.items()
    ),
    Feature(
        "waited",
        JOB,
        "How long the job has waited",
        lambda query, _: np.log1p(np.minimum(query.as_of, query.jobs.start) - query.jobs.submit),
    ),
]
FEATURES = [
    *REQUEST_FEATURES,
    Feature(
        "mem_per_cpu",
        JOB,
        "The memory for each CPU",
        lambda query, _: query.log_size["mem_mb"] - query.log_size["cpus"],
    ),
    Feature("in_array", JOB, "Whether the job is a task of an array", lambda query, _: 1.0 * query.jobs.in_array),
    Feature("hour", JOB, "The hour of submission, in UTC", lambda query, _: query.jobs.submit % DAY / HOUR),
    # How the earlier jobs ended.
    Feature("ended", CLOSE, "How many jobs have ended", lambda query, groups: np.log1p(query.ended(groups).count)),
    Feature(
        "last_outcome", WIDE, "How the last job ended", lambda query, groups: query.own.outcome[last(query, groups)]
    ),
    Feature("fail_rate_4", WIDE, "The failure rate of the last 4 jobs", partial(rate, newest=4)),
    Feature("fail_rate_16", WIDEST, "The failure rate of the last 16 jobs", partial(rate, newest=16)),
    Feature("fail_rate_all", WIDE, "The failure rate of all jobs in sight", rate),
    Feature("since_end", CLOSEST, "The time since the last job ended", since_last),
    Feature("since_failure", CLOSE, "The time since the last failure", partial(since_last, mark="failed")),
    Feature("since_success", CLOSE, "The time since the last success", partial(since_last, mark="succeeded")),
    # Resubmission.
    Feature("failures_in_a_row", CLOSEST, "The retry count: failures since the last success", failures_in_a_row),
    Feature(
        "retry_fail_rate",
        CLOSEST,
        "How often the job after a failure failed too",
        lambda query, groups: share(query.ended(groups).total("failed_retry"), query.ended(groups).total("retry")),
    ),
    Feature(
        "submitted_after_end",
        APPLICATION,
        "How soon after the last job's end this one was submitted",
        submitted_after_end,
    ),
    Feature(
        "last_exit_code",
        CLOSEST,
        "The last job's exit code",
        last_exit_code,
    ),
    *(
        Feature(
            f"{size}_vs_success",
            CLOSEST,
            f"The change in {_SIZE_WORDS[size]} since the last success",
            partial(size_change, size=size),
            "change",
        )
        for size in ("cpus", "mem_mb", "time_limit_s")
    ),
    # How long they ran.
    Feature("last_runtime", CLOSE, "The last job's runtime", last_runtime),
    Feature("failure_runtime", CLOSE, "The last failure's runtime", partial(last_runtime, mark="failed")),
    Feature("typical_runtime", WIDEST, "The geometric mean of the last 8 runtimes", typical_runtime),
    Feature("last_two_runtime", USER, "The mean of the last two runtimes, which is the rule Last-2", last_two_runtime),
    Feature(
        "timeout_rate_8", CLOSE, "The timeout rate of the last 8 jobs", partial(rate, newest=8, of="timed_out"), "limit"
    ),
    Feature(
        "last_runtime_vs_limit",
        CLOSE,
        "The last runtime against this job's limit",
        against_limit(partial(last_runtime)),
        "limit",
    ),
    Feature(
        "success_runtime_vs_limit",
        CLOSE,
        "The last success's runtime against this job's limit",
        against_limit(partial(last_runtime, mark="succeeded")),
        "limit",
    ),
    Feature(
        "checkpointing",
        APPLICATION,
        "Whether it carries on a chain of deliberate timeouts",
        lambda query, _: 1.0 * query.own.chains.checkpointing(query.jobs, query.as_of, query.user_floor),
        "limit",
    ),
    # Jobs that may not have ended yet.
    Feature(
        "submit_gap", CLOSEST, "The time between the previous submission and this one", partial(submit_gap, back=0)
    ),
    Feature("submit_gap_8", CLOSE, "The time that the last 8 submissions took", partial(submit_gap, back=7)),
    Feature("previous_outcome", CLOSE, "How the previous submission ended, if it has", previous_outcome),
    Feature("previous_ran", CLOSE, "How long the previous submission has run", previous_ran),
    *(
        Feature(
            f"started_fail_rate_{newest}",
            CLOSE,
            f"The failure rate of the last {newest} jobs to start, with running ones as good",
            partial(started_fail_rate, newest=newest),
        )
        for newest in (3, LAST_STARTS)
    ),
    Feature("longest_running", CLOSEST, "The longest that one of those has been running", longest_running),
    # The context of the submission.
    Feature(
        "unfinished_at_submit",
        USER,
        "How many recent jobs were unfinished at submission",
        partial(at_submission, name="unfinished"),
    ),
    Feature(
        "outcome_at_submit",
        APPLICATION,
        "How the last job had ended at submission",
        partial(at_submission, name="last_outcome"),
    ),
    *(
        Feature(
            f"fail_rate_{newest}",
            CONTEXT_GROUPS,
            f"The failure rate of the last {newest} jobs",
            partial(rate_if_any, newest=newest),
        )
        for newest in (3, 16)
    ),
    Feature(
        "fail_rate_all", CONTEXT_GROUPS[:4], "The failure rate of all jobs in sight", partial(rate_if_any, newest=None)
    ),
    # Everybody's jobs.
    Feature("fail_rate_16", SITE, "The failure rate of the last 16 bursts", partial(rate, newest=16)),
    Feature("fail_rate_all", ("partition",), "The failure rate of all bursts in sight", rate),
    Feature("failures_hour", SITE, "How many bursts failed in the last hour, beyond two", failures_this_hour),
    # What advice on the request rests on.
    *(
        Feature(
            f"longest_{newest}_runtime",
            groups,
            f"The longest runtime of the last {newest} jobs",
            partial(longest_runtime, newest=newest),
            learnt=False,
        )
        for newest, groups in ((12, ("request",)), (100, CLOSEST))
    ),
    Feature(
        "largest_time_limit_s",
        USER,
        "The largest limit of a job that ran",
        lambda query, groups: np.log1p(query.ended(groups).largest("time_limit_s")),
        learnt=False,
    ),
    Feature(
        "largest_too_little",
        APPLICATION,
        "The most memory with which one of the last 20 jobs ran out",
        lambda query, groups: np.log1p(query.ended(groups).largest("too_little_mb", 20)),
        learnt=False,
    ),
    Feature(
        "successes",
        APPLICATION,
        "How many of the last 100 jobs succeeded",
        lambda query, groups: np.log1p(query.ended(groups).total("succeeded", 100)),
        learnt=False,
    ),
    *(
        Feature(
            f"largest_{mark}",
            ("site", "partition"),
            f"The largest {words} of a job that ran",
            partial(largest_granted, mark=mark),
            learnt=False,
        )
        for mark, words in (("time_limit_s", "limit"), ("runtime", "runtime"), ("node_mem_mb", "memory for a node"))
    ),
    # What serves in place of a model while history is thin.
    *(
        Feature("smoothed_fail_rate", groups, "The failure rate, drawn towards that of the wider group", smoothed_rate)
        for groups in (SITE, USER)
    ),
    *(
        Feature(
            f"smoothed_{kind}_rate",
            APPLICATION,
            f"The rate of {words}, drawn towards the user's",
            partial(smoothed_rate, kind=kind),
        )
        for kind, words in _KIND_WORDS.items()
    ),
]
