"""Candidates compete on the newest outcomes, which none of them was fitted on."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Floats, combined
from jobrisk.features.table import DAY
from jobrisk.features.timeline import Timeline
from jobrisk.models.calibration import Calibration
from jobrisk.models.sampling import Sample

MARGIN_STANDARD_ERRORS = 2.0


class Judge:
    """Scores predictions of held-out jobs. The default loss is the Brier score, which rewards honest probabilities."""

    def __init__(self, timeline: Timeline, held_out: Sample, losses: Callable[[Floats], Floats] | None = None) -> None:
        rows = held_out.rows
        self._labels = timeline.label[rows]
        self._losses = losses or (lambda risk: (risk - self._labels) ** 2)
        self._weights = held_out.weights
        self._shares = held_out.weights / held_out.weights.sum()
        user_day = combined(timeline.groups["user"][rows], (timeline.submit[rows] // DAY).astype(np.uint64))
        self._blocks = pd.factorize(user_day)[0]

    def loss(self, predicted: Floats) -> float:
        return float(np.sum(self._shares * self._losses(predicted)))

    def winner(self, risks: Sequence[Floats]) -> int:
        """The best of those that clearly beat the first, or else the first.

        Without a margin, the luckiest of many would often serve in place of the best.
        """
        clear = [at for at in range(1, len(risks)) if self._clearly_better(risks[at], risks[0])]
        return min(clear, key=lambda at: self.loss(risks[at]), default=0)

    def calibration(self, risk: Floats) -> Calibration:
        """The correction that the held-out jobs call for. One that could be chance would only add error."""
        fitted = Calibration.fit(risk, self._labels, self._weights)
        return fitted if self._clearly_better(fitted(risk), risk) else Calibration()

    def _clearly_better(self, risk: Floats, than: Floats) -> bool:
        gains = self._losses(than) - self._losses(risk)
        gain = np.sum(self._shares * gains)
        # One user's jobs of one day are not independent, so the error is at least that of such blocks.
        deviations = self._shares * (gains - gain)
        error = np.sqrt(max(np.sum(np.bincount(self._blocks, deviations) ** 2), np.sum(deviations**2)))
        return bool(gain > MARGIN_STANDARD_ERRORS * error)
