"""The simple rules that a model has to beat. Each gives risks, and the thresholds for an alarm."""

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.questions import Questions
from jobrisk.features.timeline import Timeline
from jobrisk.models.calibration import alarm_threshold
from jobrisk.models.rates import smoothed_rates

_THRESHOLD_JOBS = 10_000


def simple_rules(
    timeline: Timeline, rows: Ints, moments: Ints, window_starts: Ints
) -> dict[str, tuple[Floats, Floats]]:
    """`window_starts` says, for each row, before when its threshold must be chosen."""
    halfway = np.full(len(rows), 0.5)
    last = Questions(timeline, rows, moments).past(timeline.ends, "user").last("labelled")
    return {
        "always succeeds": (np.zeros(len(rows)), halfway),
        "the user's failure rate": (_user_rate(timeline, rows, moments), _thresholds(timeline, window_starts)),
        "same as the user's last job": (np.nan_to_num(last.of(timeline.label)), halfway),
    }


def _user_rate(timeline: Timeline, rows: Ints, moments: Ints) -> Floats:
    return np.asarray(smoothed_rates(Questions(timeline, rows, moments), ("site", "user")).sum(axis=1))


def _thresholds(timeline: Timeline, window_starts: Ints) -> Floats:
    outcomes = timeline.outcomes()
    risk, labels = _user_rate(timeline, outcomes, timeline.submit[outcomes]), timeline.label[outcomes]
    known, window = np.unique(np.searchsorted(timeline.end[outcomes], window_starts), return_inverse=True)
    pasts = [slice(max(0, count - _THRESHOLD_JOBS), count) for count in known]
    chosen = [alarm_threshold(risk[p], labels[p], np.ones(p.stop - p.start)) if p.stop else 0.5 for p in pasts]
    return np.array(chosen)[window]
