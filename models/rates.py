"""Smoothed failure rates: the model for a history too thin to fit one."""

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.questions import Questions
from jobrisk.features.timeline import Timeline

RISK_WITHOUT_HISTORY = 0.1
PRIOR_JOBS = 4


class SmoothedRates:
    """Each group's failure rate so far, drawn towards that of the wider group before it."""

    def __init__(self, groups: tuple[str, ...] = ("site", "user", "application")) -> None:
        self.groups = groups

    def risk(self, timeline: Timeline, rows: Ints, moments: Ints) -> Floats:
        questions = Questions(timeline, rows, moments)
        risk = np.full(len(rows), RISK_WITHOUT_HISTORY)
        for group in self.groups:
            past = questions.past(timeline.ends, group)
            risk = (past.total("failed") + PRIOR_JOBS * risk) / (past.total("labelled") + PRIOR_JOBS)
        return risk
