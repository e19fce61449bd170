"""What was known about a job at a moment: the one feature path of training, replay and live scoring."""

from typing import TypeAlias

import numpy as np

from jobrisk.features import activity_features, outcome_features
from jobrisk.features.arrays import MISSING, Floats, Ints
from jobrisk.features.habit_features import habits
from jobrisk.features.neighbour_features import neighbours
from jobrisk.features.outcome_features import Named, lately, rare_kinds, rates, resubmission, runtimes, streaks, totals
from jobrisk.features.questions import Questions
from jobrisk.features.table import DAY, HOUR
from jobrisk.features.timeline import Timeline

Features: TypeAlias = dict[str, Floats]

_WIDER = (totals, rates, streaks, runtimes)
_CLOSE = (*_WIDER, resubmission)
_FROM_OUTCOMES = {
    **dict.fromkeys(["user", "application"], (*_CLOSE, lately, outcome_features.retry_habits, rare_kinds, habits)),
    **dict.fromkeys(["name", "dir", "request"], _CLOSE),
    **dict.fromkeys(["name_pattern", "name_cluster", "path_cluster", "parent", "grandparent"], _WIDER),
    **dict.fromkeys(["cpus", "limit"], _WIDER),
    "partition": (totals,),
    "site": (totals, rates, lately, rare_kinds),
}
_WITH_ACTIVITY = ("user", "application", "name", "dir", "request")


def features_at(timeline: Timeline, rows: Ints, moments: Ints) -> Features:
    """The features of each row at its moment, which lies between its submission and its start.

    A job that ended at 10:00:00 is known from 10:00:01: what happens in the same second is not yet past.
    Features are NaN for a job without that group (no name, say), and left out if no row has it.
    """
    asked = Questions(timeline, rows, moments)
    features: Features = {name: values.astype(np.float32) for name, values in _request(asked)}
    for group in _FROM_OUTCOMES:
        if group in timeline.groups and not (absent := timeline.groups[group][rows] == MISSING).all():
            names, values = zip(*_history(asked, group), strict=True)
            block = np.array(values, dtype=np.float32)
            block[:, absent] = np.nan
            features |= zip((f"{group}.{name}" for name in names), block, strict=True)
    return features | {f"similar.{name}": values.astype(np.float32) for name, values in neighbours(asked)}


def _request(asked: Questions) -> Named:
    size = {column: values[asked.rows] for column, values in asked.timeline.log_size.items()}
    yield from size.items()
    yield "mem_per_cpu", size["mem_mb"] - size["cpus"]
    yield "in_array", asked.timeline.in_array[asked.rows].astype(float)
    yield "hour", asked.submit % DAY / HOUR
    setting, in_sight = asked.timeline.circumstances, asked.submit >= asked.user_floor
    yield "user.unfinished_at_submit", np.where(in_sight, setting.unfinished[asked.rows], np.nan)
    yield "application.outcome_at_submit", np.where(in_sight, setting.last_outcome[asked.rows], np.nan)
    yield "waited", np.log1p(asked.moments - asked.submit)


def _history(asked: Questions, group: str) -> Named:
    past = asked.past(asked.timeline.ends, group)
    for family in _FROM_OUTCOMES[group]:
        yield from family(asked, group, past)
    if group in _WITH_ACTIVITY:
        yield from activity_features.submissions(asked, group)
        yield from activity_features.starts(asked, group)
