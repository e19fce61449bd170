"""How good a set of predictions is. Failure is the positive class; a figure that is undefined is NaN."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve, roc_auc_score

from jobrisk.features.arrays import Bools, Floats, Hashes, Ints, combined, hashed

CALIBRATION_BINS = 10
TRUSTED_PRECISION = 0.8
CLEAR_GAIN = 0.01
"""In skill. Less is no reason to prefer one predictor to another."""
BURST_GAP_S = 60
_Z = 1.96


def measure(failed: Bools, risk: Floats, alarm: Bools) -> dict[str, float]:
    # scikit-learn's own precision, recall and F1 would each count these again, and warn where they are undefined.
    passed, false_alarms, missed, caught = np.bincount(2 * failed + alarm, minlength=4).tolist()
    sensitivity, specificity = _ratio(caught, caught + missed), _ratio(passed, passed + false_alarms)
    ranked = ranking(failed, risk, np.ones(len(failed)))
    return {
        "accuracy": _ratio(caught + passed, len(failed)),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "s_score": 2 * sensitivity * specificity / (sensitivity + specificity or 1),
        "precision": _ratio(caught, caught + false_alarms),
        "f1": _ratio(2 * caught, 2 * caught + missed + false_alarms),
        "roc_auc": float(roc_auc_score(failed, risk)) if failed.any() and not failed.all() else math.nan,
        "average_precision": ranked["average_precision"],
        "brier_skill": ranked["brier_skill"],
        "calibration_error": calibration_error(failed, risk) if len(failed) else math.nan,
        "caught_at_80_precision": ranked["caught_at_80_precision"],
    }


def ranking(failed: Bools, risk: Floats, weights: Floats) -> dict[str, float]:
    """The figures that need no alarm threshold."""
    failed, risk, weights = failed[weights > 0], risk[weights > 0], weights[weights > 0]
    rate = _ratio(float(np.sum(weights * failed)), float(weights.sum()))
    figures = dict.fromkeys(["brier_skill", "average_precision", "caught_at_80_precision"], math.nan)
    if failed.any() and not failed.all():
        precision, recall, _ = precision_recall_curve(failed, risk, sample_weight=weights)
        figures = {
            "brier_skill": brier_skill(failed, risk, weights),
            # As `average_precision_score`, which would sort the jobs and draw this curve again.
            "average_precision": float(-np.sum(np.diff(recall) * precision[:-1])),
            "caught_at_80_precision": float(recall[precision >= TRUSTED_PRECISION].max()),
        }
    return {"base_rate": rate, **figures}


def brier_skill(failed: Bools, risk: Floats, weights: Floats | None = None) -> float:
    rate, error = (float(np.average(each, weights=weights)) for each in (failed, (risk - failed) ** 2))
    return 1 - _ratio(error, rate * (1 - rate))


def share_with_interval(hits: Bools, weights: Floats, blocks: Ints) -> tuple[float, float, float]:
    """The weighted share of hits, and its 95% Wilson interval. What is in one block may share one fate."""
    if not (whole := float(weights.sum())):
        return math.nan, math.nan, math.nan
    share = min(float(weights[hits].sum()) / whole, 1)
    variance = float(np.sum(np.bincount(blocks, weights * (hits - share)) ** 2)) / whole**2
    # As many independent trials would vary as much. Without both outcomes, each block can only be taken as one.
    trials = whole**2 / float(np.sum((weights if 0 < share < 1 else np.bincount(blocks, weights)) ** 2))
    trials = min(trials, share * (1 - share) / variance) if 0 < share < 1 and variance else trials
    pull = _Z**2 / trials
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return share, max((share + pull / 2 - margin) / (1 + pull), 0), min((share + pull / 2 + margin) / (1 + pull), 1)


def submissions(user: Hashes, submit: Ints) -> Ints:
    """One number for an array, or a burst: a user's jobs that follow one another within BURST_GAP_S."""
    gaps = pd.Series(submit).groupby(user).diff()
    bursts = (~(gaps <= BURST_GAP_S)).groupby(user).cumsum()
    return pd.factorize(combined(user, hashed(bursts)))[0]


def precision_recall(failed: Bools, risks: Mapping[str, Floats]) -> pd.DataFrame:
    """Each predictor's precision at the highest threshold that reaches each step of recall."""
    rows = []
    for name, risk in risks.items() if failed.any() else ():
        precision, recall = (values[::-1] for values in precision_recall_curve(failed, risk)[:2])
        steps = np.unique(np.searchsorted(recall, np.linspace(0.02, 1, 50)))
        rows += [(name, recall[step], precision[step]) for step in steps]
    return pd.DataFrame(rows, columns=["predictor", "recall", "precision"])


def reliability(failed: Bools, risk: Floats) -> pd.DataFrame:
    bins = pd.DataFrame({"risk": risk, "failure_rate": failed}).groupby(_calibration_bins(risk))
    return bins.mean().assign(jobs=bins.size()).reset_index(drop=True)


def _calibration_bins(risk: Floats) -> Ints:
    """Bins of equal count. Equal risks share one."""
    return np.searchsorted(np.sort(risk), risk) * CALIBRATION_BINS // max(len(risk), 1)


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def calibration_error(failed: Bools, risk: Floats) -> float:
    """The mean gap between risk and failure rate in the bins."""
    return float(np.abs(np.bincount(_calibration_bins(risk), risk - failed)).sum() / len(risk))
