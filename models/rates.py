"""Smoothed failure rates: the model for a history too thin to fit one."""

import numpy as np

from jobrisk.features.arrays import Floats
from jobrisk.features.labels import KINDS
from jobrisk.features.questions import Questions
from jobrisk.models.examples import Cases

RISK_WITHOUT_HISTORY = 0.1
PRIOR_JOBS = 4


def smoothed_rates(asked: Questions, groups: tuple[str, ...]) -> Floats:
    """Each kind's rate in the last group so far, drawn towards that of the wider group before it."""
    risks = np.tile(RISK_WITHOUT_HISTORY * (np.array(KINDS) == "error"), (len(asked.rows), 1))
    for group in groups:
        past = asked.past(asked.timeline.ends, group)
        failures = np.column_stack([past.total(kind) for kind in KINDS])
        risks = (failures + PRIOR_JOBS * risks) / (past.total("labelled")[:, None] + PRIOR_JOBS)
    return risks


class SmoothedRates:
    _GROUPS = ("site", "user", "application")

    def risks(self, cases: Cases) -> Floats:
        return smoothed_rates(cases.questions(), self._GROUPS)

    def influences(self, cases: Cases) -> dict[str, Floats]:
        site, user, like = (smoothed_rates(cases.questions(), self._GROUPS[:count]).sum(axis=1) for count in (1, 2, 3))
        return {"like": like - site, "user": user - site}
