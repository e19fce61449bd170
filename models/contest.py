"""Candidates compete on the newest outcomes, which none of them was fitted on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Floats, combined
from jobrisk.features.table import DAY
from jobrisk.features.timeline import Timeline
from jobrisk.models.calibration import Calibration
from jobrisk.models.sampling import Sample

HELD_OUT_SHARE = 0.2
MOST_HELD_OUT = 40_000
MARGIN_STANDARD_ERRORS = 2.0


def split_point(timeline: Timeline, pool: Sample) -> int:
    """Where the held-out jobs begin. At least half of each class is left to learn from."""
    failed = timeline.failed[pool.rows]
    medians = [int(np.median(np.flatnonzero(of_class))) + 1 for of_class in (failed, ~failed)]
    return max(len(pool) - min(int(HELD_OUT_SHARE * len(pool)), MOST_HELD_OUT), *medians)


class Judge:
    """Scores predictions of held-out jobs by the Brier score, which rewards honest probabilities."""

    def __init__(self, timeline: Timeline, held_out: Sample) -> None:
        rows = held_out.rows
        self._labels = timeline.label[rows]
        self._weights = held_out.weights
        self._shares = held_out.weights / held_out.weights.sum()
        user_day = combined(timeline.groups["user"][rows], (timeline.submit[rows] // DAY).astype(np.uint64))
        self._blocks = pd.factorize(user_day)[0]

    def brier(self, risk: Floats) -> float:
        return float(np.sum(self._shares * (risk - self._labels) ** 2))

    def winner(self, risks: Sequence[Floats]) -> int:
        """The best of those that clearly beat the first, or else the first.

        Without a margin, the luckiest of many would often serve in place of the best.
        """
        clear = [at for at in range(1, len(risks)) if self._clearly_better(risks[at], risks[0])]
        return min(clear, key=lambda at: self.brier(risks[at]), default=0)

    def calibration(self, risk: Floats) -> Calibration:
        """The correction that the held-out jobs call for. One that could be chance would only add error."""
        fitted = Calibration.fit(risk, self._labels, self._weights)
        return fitted if self._clearly_better(fitted(risk), risk) else Calibration()

    def _clearly_better(self, risk: Floats, than: Floats) -> bool:
        gains = (than - self._labels) ** 2 - (risk - self._labels) ** 2
        gain = np.sum(self._shares * gains)
        # One user's jobs of one day are not independent, so the error is at least that of such blocks.
        deviations = self._shares * (gains - gain)
        error = np.sqrt(max(np.sum(np.bincount(self._blocks, deviations) ** 2), np.sum(deviations**2)))
        return bool(gain > MARGIN_STANDARD_ERRORS * error)
