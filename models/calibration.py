"""Raw scores into probabilities, and probabilities into alarms, from held-out jobs."""

from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Floats

PRIOR_JOBS = 500
_SUREST = 0.999


def _unsure(risk: Floats) -> Floats:
    return np.clip(risk.astype(np.float64), 1 - _SUREST, _SUREST)


def _logit(risk: Floats) -> Floats:
    risk = _unsure(risk)
    return np.log(risk / (1 - risk))


def _softened(risk: Floats, labels: Floats, weights: Floats) -> Floats:
    """Labels drawn towards the scores, as if PRIOR_JOBS more jobs had turned out just as scored."""
    trust = weights.sum() / (weights.sum() + PRIOR_JOBS)
    return np.asarray(trust * labels + (1 - trust) * risk)


@dataclass(frozen=True)
class Calibration:
    """Platt scaling of a model's over- or under-confidence, about its own average risk.

    The average is not moved. Its error on held-out jobs is drift, which the refit on those jobs takes in.
    """

    slope: float = 1.0
    intercept: float = 0.0

    @classmethod
    def fit(cls, risk: Floats, labels: Floats, weights: Floats) -> "Calibration":
        # Imported here so that an update with no refit due does not wait for scikit-learn.
        from sklearn.linear_model import LogisticRegression

        risk = _unsure(risk)
        target = _softened(risk, labels, weights)
        scores = np.tile(_logit(risk), 2)[:, None]
        fitted = LogisticRegression(C=1e4, solver="newton-cholesky").fit(
            scores, np.repeat([1, 0], len(risk)), np.append(weights * target, weights * (1 - target))
        )
        slope, sway = float(fitted.coef_[0, 0]), weights * risk * (1 - risk)
        return cls(slope, (1 - slope) * float(np.average(_logit(risk), weights=sway)))

    def __call__(self, risk: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(-(self.slope * _logit(risk) + self.intercept))))


def alarm_threshold(risk: Floats, labels: Floats, weights: Floats) -> float:
    """The lowest risk that raises an alarm: halfway between two scores, where F1 was best."""
    levels, level = np.unique(-risk, return_inverse=True)
    caught = np.bincount(level, weights * _softened(risk, labels, weights)).cumsum()
    alarms = np.bincount(level, weights).cumsum()
    best = int(np.argmax(caught / (alarms + caught[-1])))
    return float(-np.append(levels, 0)[best : best + 2].mean())
