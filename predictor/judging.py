"""A replay's predictions against what then happened, and against the simple rules."""

import math
from typing import Any

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Floats, Ints, combined, hashed
from jobrisk.features.labels import KINDS
from jobrisk.features.questions import Questions
from jobrisk.features.queue_features import Queue
from jobrisk.features.table import DAY, HOUR, NEVER, iso
from jobrisk.features.timeline import Timeline
from jobrisk.models.bmbp import bmbp_bounds
from jobrisk.models.runtime import accuracy
from jobrisk.predictor.metrics import measure, precision_recall, ranking, reliability
from jobrisk.predictor.replay import RIVAL_RUNTIMES, Replay
from jobrisk.predictor.rules import simple_rules

MODEL = "jobrisk"
BURST_GAP_S = 60
FIRST_JOBS = 5
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_TOPICS = {
    "like": "how the user's jobs with like names and paths ended",
    "request": "how the user's jobs with this request ended",
    "user": "the user's other jobs, and their pace",
    "limit": "past runtimes against the limit",
    "change": "what changed in the request",
    "site": "failures on the whole site and partition",
    "asked": "the request itself, the hour and the wait",
}


class Judging:
    """Only jobs with a label are judged."""

    def __init__(self, queue: Queue, rows: Ints, moments: Ints, result: Replay) -> None:
        self._queue, self._timeline = queue, queue.timeline
        judged = ~np.isnan(queue.timeline.label[rows])
        self._rows, self._moments, self._window = rows[judged], moments[judged], result.window[judged]
        self._records, self.failed = result.records, queue.timeline.failed[self._rows]
        self._predicted = {str(name): column.to_numpy()[judged] for name, column in result.predicted.items()}
        self._submission = _submissions(queue.timeline)[self._rows]
        self._reliance = result.reliance
        self._runtime = np.expm1(queue.timeline.log_runtime[self._rows]).round()
        self._core_hours = np.nan_to_num(np.fmax(queue.timeline.size["cpus"][self._rows], 1) * self._runtime / HOUR)

    def failure(self) -> dict[str, pd.DataFrame]:
        """The tables of an evaluation that are about failure."""
        starts, thresholds = (
            np.array([getattr(each, name) for each in self._records]) for name in ("start", "threshold")
        )
        rules = simple_rules(self._timeline, self._rows, self._moments, starts[self._window])
        rivals = {MODEL: (self._predicted["p_fail"], thresholds[self._window]), **rules}
        metrics = {name: measure(self.failed, risk, risk >= alarm) for name, (risk, alarm) in rivals.items()}
        views = {}
        for view, weights in self._views().items():
            ours, *theirs = (ranking(self.failed, risk, weights) for risk, _ in rivals.values())
            best = max(rule["brier_skill"] for rule in theirs)
            views[view] = {"jobs": np.count_nonzero(weights), **ours, "best_rule_skill": best}
        kinds = {kind: self._kind(kind) for kind in KINDS}
        risks = {name: risk for name, (risk, _) in rivals.items()}
        shares = (self._reliance / self._reliance.sum()).sort_values(ascending=False).rename(_TOPICS)
        return {
            "metrics": _table(metrics, "predictor"),
            "views": _table(views, "view"),
            "kinds": _table(kinds, "kind"),
            "alarms": self._alarms(),
            "by_window": self._by_window(risks),
            "reliance": shares.rename_axis("topic").to_frame("share"),
            "precision_recall": precision_recall(
                self.failed, {name: risk for name, risk in risks.items() if risk.any()}
            ),
            "reliability": reliability(self.failed, risks[MODEL]),
        }

    def _alarms(self) -> pd.DataFrame:
        risk, rows = self._predicted["p_fail"], {}
        days = max(np.ptp(self._moments) / DAY, 1) if len(risk) else 1
        lost = self.failed * self._core_hours
        for threshold in THRESHOLDS:
            alarm = risk >= threshold
            warnings, right = (len(np.unique(self._submission[some])) for some in (alarm, alarm & self.failed))
            rows[f"{threshold:g}"] = {
                "warnings_a_day": warnings / days,
                "right_share": right / warnings if warnings else math.nan,
                "failures_caught_share": _mean(alarm[self.failed]),
                "caught_core_hours": lost[alarm].sum(),
                "caught_core_hour_share": lost[alarm].sum() / (lost.sum() or math.nan),
            }
        return _table(rows, "threshold")

    def _by_window(self, risks: dict[str, Floats]) -> pd.DataFrame:
        """Skill is against the whole test period's failure rate, which a window of only failures cannot flatter."""
        rows = []
        for number, record in enumerate(self._records):
            failed = self.failed[served := self._window == number]
            spread = _mean((failed - _mean(self.failed)) ** 2)
            ours, *rules = (1 - _mean((risk[served] - failed) ** 2) / (spread or math.nan) for risk in risks.values())
            counts = {"window_from": iso(record.start), "jobs": len(failed), "failed": int(failed.sum())}
            scores = {"brier_skill": ours, "best_rule_skill": max(rules), "alarm_from": record.threshold}
            rows.append(counts | scores | {"winner": record.described})
        return pd.DataFrame(rows)

    def _kind(self, kind: str) -> dict[str, float]:
        happened, risk = self._timeline.marks[kind][self._rows].astype(bool), self._predicted[f"p_{kind}"]
        return {"jobs": int(happened.sum()), **ranking(happened, risk, np.ones(len(risk)))}

    def _views(self) -> dict[str, Floats]:
        timeline, rows = self._timeline, self._rows
        asked = Questions(timeline, rows, self._moments)
        return {
            "every job": np.ones(len(rows)),
            "per submission": 1 / np.bincount(self._submission)[self._submission],
            "by core-hours": self._core_hours,
            "a user's first jobs": 1.0 * (asked.past(timeline.ends, "user").count < FIRST_JOBS),
            "an application's first runs": 1.0 * (asked.past(timeline.ends, "application").count == 0),
        }

    def runtime(self) -> pd.DataFrame:
        limit = self._timeline.size["time_limit_s"][self._rows]
        rivals = {
            MODEL: (self._predicted["runtime_s"], self._predicted["runtime_bound_s"]),
            **{name: (self._predicted[name], limit * np.nan) for name in RIVAL_RUNTIMES},
            "requested limit": (limit, limit),
        }
        rows = {}
        for name, (estimate, bound) in rivals.items():
            known = ~np.isnan(estimate + self._runtime)
            estimate, bound, actual = estimate[known], bound[known], self._runtime[known]
            completed = ~self.failed[known] & ~np.isnan(bound)
            rows[name] = {
                "jobs": len(actual),
                "accuracy": _mean(accuracy(estimate, actual)),
                "absolute_error_s": _mean(np.abs(estimate - actual)),
                "underestimated": _mean(estimate < actual),
                "bound_coverage": _mean((actual <= bound)[completed]),
            }
        return _table(rows, "predictor")

    def wait(self, level: float) -> pd.DataFrame:
        timeline, started = self._timeline, self._timeline.start[self._rows] < NEVER
        rows, moments = self._rows[started], self._moments[started]
        waits = timeline.start[rows] - moments
        rivals = {MODEL: self._predicted["wait_bound_s"][started]}
        rivals["BMBP"] = bmbp_bounds(self._queue, rows, moments, level) if waits.any() else np.zeros(len(rows))
        figures = {
            name: {
                "jobs": len(waits),
                "coverage": _mean(waits <= bound),
                "median_bound_s": float(np.median(bound)) if len(bound) else math.nan,
                "pinball_loss_s": _mean(np.maximum(level * (waits - bound), (1 - level) * (bound - waits))),
            }
            for name, bound in rivals.items()
        }
        return _table(figures, "predictor")


def _submissions(timeline: Timeline) -> Ints:
    """One number for an array, or a burst: a user's jobs that follow one another within BURST_GAP_S."""
    user = combined(timeline.groups["user"], timeline.cluster)
    gaps = pd.Series(timeline.submit).groupby(user).diff()
    bursts = (~(gaps <= BURST_GAP_S)).groupby(user).cumsum()
    return pd.factorize(combined(user, hashed(bursts)))[0]


def _mean(values: Floats | Bools) -> float:
    return float(values.mean()) if len(values) else math.nan


def _table(rows: dict[str, dict[str, Any]], axis: str) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(axis)
