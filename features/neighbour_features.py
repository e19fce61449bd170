"""Features from the user's newest ended jobs, each weighted by how like this job it was."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.outcome_features import Named
from jobrisk.features.questions import Questions
from jobrisk.features.timeline import Timeline

NEWEST = {"user": 40, "application": 12, "name": 4}
"""How many jobs of each group are compared. One that is in several groups counts in each."""

_Gaps: TypeAlias = dict[str, Floats]
# Each view weighs an earlier job by exp(-sum of factor * gap).
VIEWS: dict[str, dict[str, float]] = {
    "request": {"request": 1},
    "recent": {"request": 1, "place": 1},
    "burst": {"request": 1, "submitted": 1},
    "moment": {"submitted": 1},
    "fresh": {"request": 1, "started": 0.7},
    "setting": {"request": 1, "pace": 1, "backlog": 0.5, "last_outcome": 1},
    "sequel": {"request": 0.7, "last_outcome": 4},
    "backlog": {"request": 0.7, "backlog": 2, "place": 0.3},
    "all": {"request": 1, "submitted": 0.3, "place": 0.5, "pace": 0.5, "backlog": 0.25, "last_outcome": 0.5},
}
_SIZE_FACTORS = {"cpus": 2, "time_limit_s": 2, "mem_mb": 1}
_UNLIKE = {"application": 1, "name": 0.5, "partition": 0.5}
_PLACE = np.log1p(np.concatenate([np.arange(count) for count in NEWEST.values()]), dtype=np.float32)
_ROWS_AT_ONCE = 2_048  # So that a grid of them stays in the processor's cache.


def neighbours(asked: Questions) -> Named:
    timeline = asked.timeline
    pasts = {group: asked.past(timeline.ends, group) for group in NEWEST}
    sizes = {size: np.fmax(timeline.log_size[size], -1, dtype=np.float32) for size in _SIZE_FACTORS}
    parts = []
    for first in range(0, max(len(asked.rows), 1), _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        grids = [pasts[group].newest(count, part) for group, count in NEWEST.items()]
        others, found = (np.hstack(halves) for halves in zip(*grids, strict=True))
        rows = asked.rows[part, None]
        gaps = dict(_gaps(timeline, sizes, rows, others, asked.moments[part, None], asked.user_floor[part, None]))
        counted = found & timeline.marks["labelled"][others]
        weights = {view: _weights(gaps, factors) * counted for view, factors in VIEWS.items()}
        runtimes = _runtimes(timeline, rows, others, weights["all"] * np.exp(-0.5 * gaps["request"]))
        parts.append(dict(_outcomes(timeline, others, weights)) | dict(runtimes))
    for name in parts[0]:
        yield name, np.concatenate([features[name] for features in parts])


def _gaps(
    timeline: Timeline, sizes: _Gaps, rows: Ints, others: Ints, moments: Ints, floor: Ints
) -> Iterator[tuple[str, Floats]]:
    """How far each earlier job is from the job asked about, in several respects."""

    def apart(values: Floats) -> Floats:
        return np.abs(values[others] - values[rows])

    def minutes(seconds: Ints) -> Floats:
        return np.log1p(np.abs(seconds).astype(np.float32) / 60)

    request = np.zeros(others.shape, dtype=np.float32)
    for group, gap in _UNLIKE.items():
        request += np.float32(gap) * (timeline.codes(group)[others] != timeline.codes(group)[rows])
    for size, factor in _SIZE_FACTORS.items():
        request += np.minimum(factor * apart(sizes[size]), 1.5)
    submit = timeline.submit[others]
    yield "request", request
    yield "place", _PLACE
    yield "submitted", minutes(submit - timeline.submit[rows])
    yield "started", minutes(moments - np.minimum(timeline.start[others], timeline.end[others]))
    # What led up to a submission before the look-back is out of sight.
    in_sight: Floats = ((submit >= floor) & (timeline.submit[rows] >= floor)).astype(np.float32)
    setting = timeline.circumstances
    yield "pace", in_sight * (0.3 * apart(setting.since_submit) + 0.2 * apart(setting.since_end))
    yield "backlog", in_sight * apart(setting.unfinished)
    yield "last_outcome", in_sight * apart(setting.last_outcome)


def _weights(gaps: _Gaps, factors: dict[str, float]) -> Floats:
    return np.exp(sum(-factor * gaps[name] for name, factor in factors.items()))


def _outcomes(timeline: Timeline, others: Ints, weights: dict[str, Floats]) -> Named:
    failed = timeline.failed[others]
    for view, weight in weights.items():
        yield f"{view}_support", np.log(weight.sum(axis=1) + 1e-9)
        yield f"{view}_fail_rate", _mean(failed, weight)
    for mark in ("timeout", "out_of_memory", "node_fail"):
        yield f"{mark}_rate", _mean(timeline.marks[mark][others], weights["all"])


def _runtimes(timeline: Timeline, rows: Ints, others: Ints, weights: Floats) -> Named:
    """The neighbours' runtimes as they would be under this job's limit."""
    limit, ran = timeline.log_size["time_limit_s"][rows], timeline.log_runtime[others]
    weights = weights * ~np.isnan(ran)
    ran = np.fmin(np.where(timeline.marks["timed_out"][others], np.fmax(ran, limit), ran), limit + 0.02)
    ran = np.where(weights > 0, ran, 0)
    order = np.argsort(ran, axis=1, kind="stable")
    ran, weights = (np.take_along_axis(values, order, axis=1) for values in (ran, weights.astype(np.float64)))
    total = weights.sum(axis=1, keepdims=True)
    shares, unknown = weights / np.where(total > 0, total, 1), np.where(total[:, 0] > 0, 0, np.nan)

    def at(places: Ints) -> Floats:
        return np.asarray(ran[np.arange(len(ran)), places] + unknown)

    # For each runtime taken as the guess: the mean of min/max against all of them.
    length = np.exp(ran)
    longer = (shares / length)[:, ::-1].cumsum(axis=1)[:, ::-1]
    accuracy = (shares * length).cumsum(axis=1) / length + length * longer - shares
    yield "likeliest_runtime", at(accuracy.argmax(axis=1))
    yield "runtime_agreement", accuracy.max(axis=1) + unknown
    reached = shares.cumsum(axis=1)
    for name, level in (("short", 0.15), ("middle", 0.49), ("long", 0.85)):
        yield f"{name}_runtime", (runtime := at((reached >= level).argmax(axis=1)))
        yield f"{name}_runtime_vs_limit", runtime - limit[:, 0]
    yield "near_limit_rate", np.where(np.isnan(limit[:, 0]), np.nan, _mean(ran >= limit - 0.3, weights))


def _mean(values: Bools | Ints, weights: Floats) -> Floats:
    total = weights.sum(axis=1)
    return np.asarray((weights * values).sum(axis=1) / np.where(total > 0, total, np.nan))
