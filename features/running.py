"""Features of a job that is running: how far it has come, and what became of the earlier jobs that came as far.

Those earlier jobs are called its survivors.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from jobrisk.features import history, neighbours
from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.history import CLOSE, CLOSEST, JOB, share
from jobrisk.features.query import AsOfQuery, Feature, Groups
from jobrisk.features.timeline import SURVIVOR_GROUPS

NEWEST_SURVIVORS = 32
"""How many of each group's long jobs are looked through."""
LIKE_SURVIVORS = {"user": 32, "application": 12, "request": 12}
VIEWS = ("request", "recent", "burst")
BY_SHARE_GROUPS, BY_SHARE_JOBS = ("user", "application", "cpus"), 48
JOBS_AHEAD = 16
FADING = 0.8
"""What a survivor counts, against the next newer one."""
_FADED = (FADING ** np.arange(-1, BY_SHARE_JOBS)).astype(np.float32)
_PLACE = np.log1p(np.concatenate([np.arange(count) for count in LIKE_SURVIVORS.values()]), dtype=np.float32)


def _elapsed(query: AsOfQuery, groups: Groups = JOB) -> Floats:
    return np.log1p(query.elapsed)


def _limit_used(query: AsOfQuery, groups: Groups) -> Floats:
    limit: Floats = np.maximum(query.jobs.size("time_limit_s"), 1)
    return query.elapsed / limit


def _time_left(query: AsOfQuery, groups: Groups) -> Floats:
    left: Floats = np.maximum(query.jobs.size("time_limit_s") - query.elapsed, 0)
    return np.log1p(left)


def survivors(query: AsOfQuery) -> tuple[Ints, Bools]:
    """For each of SURVIVOR_GROUPS and each job: earlier jobs, newest first, and which of them had run as long."""
    rows = query.lasted().newest(NEWEST_SURVIVORS)
    return rows, query.own.runtime[rows] >= query.elapsed[:, None]


def _rate(part: Floats | Ints, whole: Floats | Ints) -> Floats:
    return np.where(whole > 0, share(part, whole), np.nan)


def _faded(counted: Bools) -> Floats:
    return np.asarray(_FADED[counted.cumsum(axis=-1, dtype=np.int8)] * counted)


def _fates(query: AsOfQuery) -> dict[str, Floats]:
    (rows, lasted), marks = query.once(survivors), query.own.marks
    labelled, failed, timed_out = (marks[mark][rows] & lasted for mark in ("labelled", "failed", "timeout"))
    count, every, faded, ended = labelled.sum(axis=-1), lasted.sum(axis=-1), _faded(labelled), query.lasted()
    longest = np.where(marks["succeeded"][rows], query.own.log_runtime[rows], 0).max(axis=-1)
    return {
        "survivors": np.log1p(count),
        "survivor_fail_rate": _rate(failed.sum(axis=-1), count),
        "survivor_timeout_rate": _rate(timed_out.sum(axis=-1), count),
        "survivor_fail_rate_faded": _rate((faded * failed).sum(axis=-1), faded.sum(axis=-1)),
        "survivor_cancel_rate": share(every - count, every),
        "long_job_fail_rate": share(ended.total("failed"), ended.total("labelled")),
        "longest_success_vs_elapsed": longest - _elapsed(query),
    }


def _by_likeness(query: AsOfQuery) -> dict[str, Floats]:
    (of_groups, lasted_in), found = query.once(survivors), dict[str, Floats]()
    parts = [np.s_[SURVIVOR_GROUPS.index(group), :, :count] for group, count in LIKE_SURVIVORS.items()]
    rows, lasted = np.hstack([of_groups[part] for part in parts]), np.hstack([lasted_in[part] for part in parts])
    marks, ran = query.own.marks, np.nan_to_num(query.own.log_runtime[rows])
    measures = {
        "fail_rate": marks["failed"][rows],
        "timeout_rate": marks["timeout"][rows],
        "overrun_rate": marks["failed"][rows] | (ran > query.log_size["time_limit_s"][:, None]),
        "further": ran - _elapsed(query)[:, None],
    }
    gaps = neighbours.gaps(query, slice(None), rows, _PLACE)
    for view in VIEWS:
        likeness = neighbours.likeness(gaps, view) * marks["labelled"][rows]
        weights, every = likeness * lasted, likeness.sum(axis=-1)
        support = weights.sum(axis=-1)
        total = np.where(support > 0, support, np.nan)
        of_view = {name: (weights * values).sum(axis=-1) / total for name, values in measures.items()}
        of_view |= {"support": np.log(support + 1e-9), "share": support / np.where(every > 0, every, np.nan)}
        found |= {f"survivor_{view}_{name}": values for name, values in of_view.items()}
    return found


def _by_share(query: AsOfQuery) -> dict[str, Floats]:
    """For a user who varies the limit, it is the share used that tells."""
    own, rows = query.own, query.ended(BY_SHARE_GROUPS).newest(BY_SHARE_JOBS)
    limit, cpus = (own.log_size[name][rows] - query.log_size[name][:, None] for name in ("time_limit_s", "cpus"))
    as_far = (own.log_runtime[rows] - _elapsed(query)[:, None] >= limit) & own.marks["labelled"][rows]
    limit_gap, cpus_gap = (np.asarray(np.fmin(abs(gap), 3)) for gap in (limit, cpus))
    weights = _faded(as_far) * np.exp(-limit_gap - 0.5 * cpus_gap)
    support = weights.sum(axis=-1)
    return {
        "as_far_support": np.log1p(support),
        "as_far_fail_rate": _rate((weights * own.marks["failed"][rows]).sum(axis=-1), support),
    }


def _ahead(query: AsOfQuery) -> dict[str, Floats]:
    """A job that started earlier and is still running is bad news, the more so the nearer it is to its limit."""
    own, as_of, rows = query.own, query.as_of[:, None], query.started_earlier(CLOSE).newest(JOBS_AHEAD)
    running = own.end[rows] >= as_of
    used = np.nan_to_num((as_of - own.start[rows]) / np.maximum(own.size["time_limit_s"][rows], 1)).clip(0, 1) * running
    survived = ~running & (own.runtime[rows] >= query.elapsed[:, None])
    failed, labelled = (own.marks[mark][rows] & survived for mark in ("failed", "labelled"))
    return {
        "ahead_running": np.log1p(running.sum(axis=-1)),
        "ahead_limit_used": used.max(axis=-1),
        "ahead_fail_rate": share((failed + used**2).sum(axis=-1), (labelled + used).sum(axis=-1)),
    }


def _against_elapsed(compute: Callable[[AsOfQuery, Groups], Floats], query: AsOfQuery, groups: Groups) -> Floats:
    return compute(query, groups) - _elapsed(query)


_OF_LIKE_SURVIVORS = {
    "fail_rate": "The survivors' failure rate",
    "timeout_rate": "Their timeout rate",
    "overrun_rate": "The share of them that failed or outlasted this job's limit",
    "further": "Their runtime against the time elapsed",
    "support": "Their total likeness",
    "share": "Their share of the long jobs",
}
FEATURES = [
    Feature("elapsed", JOB, "How long the job has run", _elapsed),
    Feature(
        "limit_used",
        JOB,
        "The share of its limit that it has used",
        _limit_used,
    ),
    Feature(
        "elapsed_vs_limit",
        JOB,
        "The same on a log scale",
        lambda query, _: _elapsed(query) - query.log_size["time_limit_s"],
    ),
    Feature(
        "time_left",
        JOB,
        "The time until its limit",
        _time_left,
    ),
    *Feature.family(
        _fates,
        SURVIVOR_GROUPS,
        survivors=f"How many of the last {NEWEST_SURVIVORS} long jobs are survivors with a label",
        survivor_fail_rate="Their failure rate",
        survivor_timeout_rate="Their timeout rate",
        survivor_fail_rate_faded="Their failure rate, with the newest counting most",
        survivor_cancel_rate="The share of the survivors that have no label",
        long_job_fail_rate="The failure rate of all long jobs in sight",
        longest_success_vs_elapsed="The longest success among the last long jobs, against the time elapsed",
    ),
    *Feature.family(
        _by_likeness,
        ("similar",),
        **{
            f"survivor_{view}_{name}": f"{words}, by likeness in {neighbours.VIEWS[view][0]}"
            for view in VIEWS
            for name, words in _OF_LIKE_SURVIVORS.items()
        },
    ),
    *Feature.family(
        _by_share,
        BY_SHARE_GROUPS,
        as_far_support=f"The likeness of those of the last {BY_SHARE_JOBS} jobs that used as much of their limit",
        as_far_fail_rate="Their failure rate",
    ),
    *Feature.family(
        _ahead,
        CLOSE,
        ahead_running=f"How many of the last {JOBS_AHEAD} jobs to start before this one are still running",
        ahead_limit_used="The largest share of its limit that one of those has used",
        ahead_fail_rate="The survivors' failure rate among them, with running ones counted by that share",
    ),
    *(
        Feature(f"{name}_vs_elapsed", groups, f"{words}, against the time elapsed", partial(_against_elapsed, compute))
        for name, groups, words, compute in (
            ("typical_runtime", CLOSE, "The geometric mean of the last 8 runtimes", history.typical_runtime),
            ("success_runtime", CLOSE, "The last success's runtime", partial(history.last_runtime, mark="succeeded")),
            ("failure_runtime", CLOSE, "The last failure's runtime", partial(history.last_runtime, mark="failed")),
            ("since_end", CLOSEST, "The time since the last job ended", history.since_last),
        )
    ),
]
