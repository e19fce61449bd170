"""Choosing among candidates, and calibrating the chosen one, on the newest outcomes, which none was fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from jobrisk.features.arrays import Floats, Hashes, Ints, combined
from jobrisk.features.encoding import JobArrays
from jobrisk.features.vocabulary import DAY
from jobrisk.models.records import LEAST_THRESHOLD

MARGIN_STANDARD_ERRORS = 2.0
PRIOR_JOBS = 500
PRIOR_WARNINGS = 20
_SUREST = 0.999


class HeldOut:
    """Compares predictions of held-out jobs. The default loss is the Brier score, which rewards true probabilities."""

    def __init__(self, jobs: JobArrays, weights: Floats, losses: Callable[[Floats], Floats] | None = None) -> None:
        self._labels, self._weights, self._shares = jobs.label, weights, weights / weights.sum()
        self._losses = losses or (lambda risk: (risk - self._labels) ** 2)
        self._blocks = user_days(jobs.group("user"), jobs.submit)

    def loss(self, predicted: Floats) -> float:
        return float(np.sum(self._shares * self._losses(predicted)))

    def selected(self, predictions: Sequence[Floats]) -> int:
        """The best of those that clearly beat the first, which is the default, or else the first.

        Without a margin, the luckiest of many would often serve in place of the best.
        """
        clear = [at for at in range(1, len(predictions)) if self._clearly_better(predictions[at], predictions[0])]
        return min(clear, key=lambda at: self.loss(predictions[at]), default=0)

    def calibration(self, risk: Floats) -> Calibration:
        """The correction that the held-out jobs call for. One that could be chance would only add error."""
        fitted = Calibration.fit(risk, self._labels, self._weights)
        return fitted if self._clearly_better(fitted(risk), risk) else Calibration()

    def _clearly_better(self, predicted: Floats, than: Floats) -> bool:
        return is_clear_gain(self._losses(than) - self._losses(predicted), self._shares, self._blocks)


def user_days(user: Hashes, submit: Ints) -> Ints:
    """A number for each user's jobs of one day. They are not independent, so errors are counted by such blocks."""
    return pd.factorize(combined(user, (submit // DAY).astype(np.uint64)))[0]


def is_clear_gain(gains: Floats, shares: Floats, blocks: Ints) -> bool:
    """Whether the jobs' mean gain, in which each has its share, is too large for chance."""
    gain = np.sum(shares * gains)
    deviations = shares * (gains - gain)
    error = np.sqrt(max(np.sum(np.bincount(blocks, deviations) ** 2), np.sum(deviations**2)))
    return bool(gain > MARGIN_STANDARD_ERRORS * error)


@dataclass(frozen=True)
class Calibration:
    """Platt scaling of a model's over- or under-confidence, about its own average risk.

    The average is not moved. Its error on held-out jobs is drift, which the refit on those jobs takes in.
    """

    slope: float = 1.0
    intercept: float = 0.0

    @classmethod
    def fit(cls, risk: Floats, labels: Floats, weights: Floats) -> Calibration:
        risk = _unsure(risk)
        target = _softened(risk, labels, weights)
        fitted = LogisticRegression(alpha=1e-4, solver="newton-cholesky").fit(
            np.tile(logit(risk), 2)[:, None],
            np.repeat([1, 0], len(risk)),
            np.append(weights * target, weights * (1 - target)),
        )
        slope, sway = float(fitted.coef_[0, 0]), weights * risk * (1 - risk)
        return cls(slope, (1 - slope) * float(np.average(logit(risk), weights=sway)))

    def __call__(self, risk: Floats) -> Floats:
        return np.asarray(expit(self.slope * logit(_unsure(risk)) + self.intercept))


def alarm_threshold(risk: Floats, labels: Floats, weights: Floats, precision: float) -> float | None:
    """The lowest risk from which that share of the warnings were right, or None if there is no such risk.

    The share is drawn towards the risks themselves, so that a few lucky warnings set no threshold.
    """
    levels, level = np.unique(-risk, return_inverse=True)
    alarms, caught, expected = (np.bincount(level, weights * each).cumsum() for each in (1, labels, risk))
    right = (caught + PRIOR_WARNINGS * expected / alarms) / (alarms + PRIOR_WARNINGS)
    if not len(enough := np.flatnonzero((right >= precision) & (-levels >= LEAST_THRESHOLD))):
        return None
    return max(float(-np.append(levels, 0)[enough[-1] : enough[-1] + 2].mean()), LEAST_THRESHOLD)


def _unsure(risk: Floats) -> Floats:
    return np.clip(risk.astype(np.float64), 1 - _SUREST, _SUREST)


def _softened(risk: Floats, labels: Floats, weights: Floats) -> Floats:
    """Labels drawn towards the scores, as if PRIOR_JOBS more jobs had turned out just as scored."""
    trust = weights.sum() / (weights.sum() + PRIOR_JOBS)
    return np.asarray(trust * labels + (1 - trust) * risk)
