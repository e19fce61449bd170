"""How good a set of predictions is. Failure is the positive class; a figure that is undefined is NaN."""

import math

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from jobrisk.features.arrays import Bools, Floats

CALIBRATION_BINS = 10


def measure(failed: Bools, risk: Floats, alarm: Bools) -> dict[str, float]:
    jobs, failures, caught = len(failed), int(failed.sum()), int(np.sum(failed & alarm))
    alarms, right = int(alarm.sum()), int(np.sum(failed == alarm))
    sensitivity, specificity = _ratio(caught, failures), _ratio(right - caught, jobs - failures)
    mixed = 0 < failures < jobs
    return {
        "accuracy": _ratio(right, jobs),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "s_score": 2 * sensitivity * specificity / (sensitivity + specificity or 1),
        "precision": _ratio(caught, alarms),
        "f1": _ratio(2 * caught, failures + alarms),
        "roc_auc": float(roc_auc_score(failed, risk)) if mixed else math.nan,
        "average_precision": float(average_precision_score(failed, risk)) if mixed else math.nan,
        "brier_skill": 1 - float(np.mean((risk - failed) ** 2) / failed.var()) if mixed else math.nan,
        "calibration_error": _calibration_error(failed, risk) if jobs else math.nan,
    }


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def _calibration_error(failed: Bools, risk: Floats) -> float:
    """The mean gap between risk and failure rate in bins of equal count. Equal risks share a bin."""
    bins = np.searchsorted(np.sort(risk), risk) * CALIBRATION_BINS // len(risk)
    return float(np.abs(np.bincount(bins, risk - failed)).sum() / len(risk))
