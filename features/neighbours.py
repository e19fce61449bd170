"""Features from the user's newest ended jobs, each weighted by how like the queried job it was."""

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.encoding import JobArrays
from jobrisk.features.query import AsOfQuery, Feature, Groups
from jobrisk.features.timeline import Context

NEWEST = {"user": 40, "application": 12, "name": 4}
"""How many jobs of each group are compared. One that is in several groups counts in each."""
# Each view weighs an earlier job by exp(-sum of factor * gap).
VIEWS: dict[str, tuple[str, dict[str, float]]] = {
    "request": ("request", {"request": 1}),
    "recent": ("request and recency", {"request": 1, "place": 1}),
    "burst": ("request and submission time", {"request": 1, "submitted": 1}),
    "time": ("submission time", {"submitted": 1}),
    "context": ("request and context", {"request": 1, "pace": 1, "backlog": 0.5, "last_outcome": 1}),
    "sequel": ("the outcome that they followed", {"request": 0.7, "last_outcome": 4}),
    "backlog": ("the user's backlog", {"request": 0.7, "backlog": 2, "place": 0.3}),
    "all": (
        "everything",
        {"request": 1, "submitted": 0.3, "place": 0.5, "pace": 0.5, "backlog": 0.25, "last_outcome": 0.5},
    ),
}
QUANTILES = {"short": 0.15, "middle": 0.49, "long": 0.85}
MOST_AFTER_TIMEOUT = 3
"""Under a longer limit, a job that timed out would have run longer, but not more than so many times."""
_SIZE_FACTORS = {"cpus": 2, "time_limit_s": 2, "mem_mb": 1}
_UNLIKE = {"application": 1, "name": 0.5, "partition": 0.5}
_PLACE = np.log1p(np.concatenate([np.arange(count) for count in NEWEST.values()]), dtype=np.float32)
_JOBS_AT_ONCE = 1_024  # So that their grids stay in the processor's cache.


def _traits(jobs: JobArrays, context: Context) -> Floats:
    """What jobs are compared by, each scaled so that a difference is a gap."""
    sizes = (factor * np.fmax(np.log1p(jobs.size(name)), -1) for name, factor in _SIZE_FACTORS.items())
    pace = 0.3 * context.since_submit, 0.2 * context.since_end
    return np.array([*sizes, *pace, context.unfinished, context.last_outcome], dtype=np.float32)


def _compared(query: AsOfQuery) -> dict[str, Floats]:
    own, parts = query.own, []
    for first in range(0, max(len(query.jobs), 1), _JOBS_AT_ONCE):
        part = slice(first, first + _JOBS_AT_ONCE)
        rows = np.hstack([query.ended((group,))[0, part].newest(count) for group, count in NEWEST.items()])
        apart = gaps(query, part, rows, _PLACE)
        weights = np.array([likeness(apart, view) for view in VIEWS]) * own.marks["labelled"][rows]
        found = _outcomes(query, rows, weights)
        parts.append(found | _runtimes(query, part, rows, weights[-1] * np.exp(-0.5 * apart["request"])))
    return parts[0] if len(parts) == 1 else {name: np.concatenate([each[name] for each in parts]) for name in parts[0]}


def likeness(gaps: dict[str, Floats], view: str) -> Floats:
    return np.asarray(np.exp(sum(-factor * gaps[name] for name, factor in VIEWS[view][1].items())))


def _queried_traits(query: AsOfQuery) -> Floats:
    return _traits(query.jobs, query.context)


def gaps(query: AsOfQuery, part: slice, rows: Ints, place: Floats) -> dict[str, Floats]:
    """How far each earlier job is from the queried one, in several respects. `place` is the gap in recency."""
    own, submit, floor = query.own, query.jobs.submit[part, None], query.user_floor[part, None]
    if not len(own.jobs):
        return dict.fromkeys(VIEWS["all"][1], np.zeros(rows.shape, dtype=np.float32))
    if _traits not in own.remembered:
        own.remembered[_traits] = _traits(own.jobs, own.context)
    apart = np.abs(own.remembered[_traits].take(rows, axis=1) - query.once(_queried_traits)[:, part, None])
    request = np.minimum(apart[:3], 1.5).sum(axis=0)
    for group, gap in _UNLIKE.items():
        request += np.float32(gap) * (own.jobs.group(group)[rows] != query.jobs.group(group)[part, None])
    earlier = own.jobs.submit[rows]
    # What led up to a submission before the look-back is out of sight.
    since_submit, since_end, backlog, last_outcome = apart[3:] * (np.minimum(earlier, submit) >= floor)
    return {
        "request": request,
        "place": place,
        "submitted": np.log1p(np.abs(earlier - submit).astype(np.float32) / 60),
        "pace": since_submit + since_end,
        "backlog": backlog,
        "last_outcome": last_outcome,
    }


def _outcomes(query: AsOfQuery, rows: Ints, weights: Floats) -> dict[str, Floats]:
    marks, support = query.own.marks, weights.sum(axis=-1)
    total = np.where(support > 0, support, np.nan)
    rates, support = (weights * marks["failed"][rows]).sum(axis=-1) / total, np.log(support + 1e-9)
    found = {f"{view}_fail_rate": rates[at] for at, view in enumerate(VIEWS)}
    found |= {f"{view}_support": support[at] for at, view in enumerate(VIEWS)}
    kinds = ("timeout", "out_of_memory")
    return found | {f"{kind}_rate": (weights[-1] * marks[kind][rows]).sum(axis=-1) / total[-1] for kind in kinds}


def _runtimes(query: AsOfQuery, part: slice, rows: Ints, weights: Floats) -> dict[str, Floats]:
    """The neighbours' runtimes as they would be under the queried job's limit."""
    limit, ran = query.log_size["time_limit_s"][part, None], query.own.log_runtime[rows]
    weights = weights * ~np.isnan(ran)
    timed_out, most = query.own.marks["timed_out"][rows], ran + np.log(MOST_AFTER_TIMEOUT, dtype=np.float32)
    allowed: Floats = np.minimum(limit, most)
    longer: Floats = np.fmax(ran, allowed)
    ran = np.where(timed_out, longer, ran)
    ran = np.fmin(ran, limit + 0.02)
    # Floats that are not negative sort as their bits do, so each weight can ride along in the low half of an integer.
    pairs = np.stack([weights, np.where(weights > 0, ran, 0)], axis=-1, dtype="<f4")
    pairs.view("<i8").sort(axis=1)
    weights, ran = pairs[..., 0].astype(np.float64), pairs[..., 1].astype(np.float64)
    total = weights.sum(axis=1, keepdims=True)
    shares, unknown = weights / np.where(total > 0, total, 1), np.where(total[:, 0] > 0, 0, np.nan)

    # For each runtime taken as the guess: the mean of the shorter over the longer, against all of them.
    length = np.exp(ran)
    longer = (shares / length)[:, ::-1].cumsum(axis=1)[:, ::-1]
    accuracy = (shares * length).cumsum(axis=1) / length + length * longer - shares
    reached = shares.cumsum(axis=1)
    places = [accuracy.argmax(axis=1), *((reached >= level).argmax(axis=1) for level in QUANTILES.values())]
    runtimes = ran[np.arange(len(ran)), places] + unknown
    found = dict(zip((f"{name}_runtime" for name in ("likeliest", *QUANTILES)), runtimes, strict=True))
    found |= zip((f"{name}_runtime_vs_limit" for name in QUANTILES), runtimes[1:] - limit[:, 0], strict=True)
    near_limit = (shares * (ran >= limit - 0.3)).sum(axis=1) + unknown + 0 * limit[:, 0]
    return found | {"runtime_agreement": accuracy.max(axis=1) + unknown, "near_limit_rate": near_limit}


def _feature(name: str, description: str, topic: str = "") -> Feature:
    def compute(query: AsOfQuery, groups: Groups) -> Floats:
        return query.once(_compared)[name]

    return Feature(name, ("similar",), description, compute, topic)


FEATURES = [
    *(_feature(f"{view}_fail_rate", f"The failure rate, by likeness in {words}") for view, (words, _) in VIEWS.items()),
    *(
        _feature(f"{view}_support", f"The total likeness in {VIEWS[view][0]}")
        for view in ("time", "context", "backlog", "all")
    ),
    _feature("timeout_rate", "The timeout rate", "limit"),
    _feature("out_of_memory_rate", "The rate of lack of memory"),
    _feature("likeliest_runtime", "The runtime that best fits them all"),
    _feature("runtime_agreement", "How well that runtime fits"),
    *(_feature(f"{name}_runtime", f"The {level:.0%} quantile of their runtimes") for name, level in QUANTILES.items()),
    *(
        _feature(f"{name}_runtime_vs_limit", f"Their {level:.0%} quantile against this job's limit", "limit")
        for name, level in QUANTILES.items()
    ),
    _feature("near_limit_rate", "The share that ran nearly as long as this job's limit", "limit"),
]
