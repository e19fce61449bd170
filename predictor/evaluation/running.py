"""Looks at running jobs, and the tables that judge them by the cores that they held."""

import math
from typing import Any

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.encoding import JobArrays
from jobrisk.features.errors import ArgumentError
from jobrisk.features.labels import KINDS
from jobrisk.features.schema import NEVER
from jobrisk.features.timeline import LOST_AFTER_S
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.running import in_time_for_an_alert
from jobrisk.predictor.evaluation.metrics import ranking, reliability
from jobrisk.predictor.evaluation.recommendation import Outcomes, Recommendation, recommend
from jobrisk.predictor.evaluation.replay import Replay
from jobrisk.predictor.evaluation.tables import MODEL, THRESHOLDS, named_rows

AT_START = "the risk at start"
SLURMS_SHARE = 0.8
USUAL_LOOKS, MOST_LOOKS = 50_000, 20_000_000
_USUAL_STEPS_S = (300, 900, *(hours * HOUR for hours in (1, 2, 3, 6, 12, 24)))
_SHARES_USED = (0.05, 0.25, 0.5, 0.75, 0.9)


def looks(jobs: JobArrays, rows: Ints, every_hours: float | None) -> tuple[Ints, Ints, float]:
    """Each of these jobs at each multiple of so many hours at which start < time <= end, and that number of hours."""
    start, end = jobs.start[rows], jobs.end[rows]
    last_event = max(int((times % NEVER).max()) for times in (jobs.submit, jobs.start, jobs.end))
    end = np.where(end < NEVER, end, np.minimum(start + LOST_AFTER_S, last_event))
    if every_hours is None:
        enough = (end - start).sum() / max(USUAL_LOOKS, len(rows) // 2)
        step = next((step for step in _USUAL_STEPS_S if step >= enough), _USUAL_STEPS_S[-1])
    elif not 60 <= every_hours * HOUR <= 365 * DAY:
        raise ArgumentError(f"every-hours should be from a minute to a year, found {every_hours:g} hours")
    else:
        step = round(every_hours * HOUR)
    if (counts := end // step - start // step).sum() > MOST_LOOKS:
        raise ArgumentError(f"that makes {counts.sum():,} looks, and the most is {MOST_LOOKS:,}: raise every-hours")
    of = np.arange(len(rows)).repeat(counts)
    return rows[of], (start[of] // step + 1 + np.arange(len(of)) - (counts.cumsum() - counts)[of]) * step, step / HOUR


class Looks:
    """A replay's looks, each job's in time order. `at_start` has a row for each job of those, in order."""

    def __init__(self, result: Replay, at_start: Replay) -> None:
        self._rows, self._as_of, self._jobs = result.rows, result.as_of, result.timeline.jobs[result.rows]
        self._predicted = {str(name): column.to_numpy() for name, column in result.predicted.items()}
        self._at_start = at_start.predicted["p_fail"].to_numpy()[at_start.rows.searchsorted(result.rows)]
        self._outcomes = Outcomes.of(result.timeline.jobs, result.rows, result.as_of)
        self._fitted = bool(result.records[-1].candidates)
        self._cores, self._failed = np.fmax(self._jobs.size("cpus"), 1), self._outcomes.failed
        self._weights = self._cores * ~np.isnan(self._jobs.label)
        self._used = self._predicted["elapsed_s"] / np.maximum(self._jobs.size("time_limit_s"), 1)

    def recommendation(self, precision: float) -> Recommendation:
        """On the alerts that `watch` would have raised."""
        deliberate = self._predicted["checkpointing"]
        alerted = self._first(self._in_time(self._predicted["p_fail"] >= precision) & ~deliberate)
        # One look stands for each job with a label: that of its alert, or else its first.
        one = (alerted | self._first(~np.isin(self._rows, self._rows[alerted]))) & (self._weights > 0)
        outcomes = self._outcomes[one]
        return recommend(
            outcomes, alerted[one], deliberate[one], precision, precision, fitted=self._fitted, noun="alert"
        )

    def _in_time(self, risky: Bools) -> Bools:
        return risky & in_time_for_an_alert(self._predicted["elapsed_s"], self._jobs.size("time_limit_s"))

    def tables(self) -> dict[str, pd.DataFrame]:
        risk, labelled = self._predicted["p_fail"], self._weights > 0
        rivals = {
            MODEL: risk,
            AT_START: self._at_start,
            "the share of the limit used": np.clip(np.nan_to_num(self._used), 0, 1),
        }
        kinds = {
            kind: ranking(self._failed & (self._jobs.kind == number), self._predicted[f"p_{kind}"], self._weights)
            for number, kind in enumerate(KINDS)
        }
        alarms = {f"{threshold:g}": self._alerts(risk >= threshold) for threshold in THRESHOLDS[4:]}
        alarms[f"at {SLURMS_SHARE:.0%} of the limit"] = self._alerts(self._used >= SLURMS_SHARE)
        return {
            "metrics": named_rows(
                {name: ranking(self._failed, each, self._weights) for name, each in rivals.items()}, "predictor"
            ),
            "views": named_rows(
                {name: self._view(some) for name, some in self._stages().items() if some.any()}, "view"
            ),
            "kinds": named_rows(kinds, "kind"),
            "alarms": named_rows(alarms, "threshold"),
            "reliability": reliability(self._failed[labelled], risk[labelled]),
            "runtime": self._remaining(),
        }

    def _stages(self) -> dict[str, Bools]:
        stage = np.where(np.isnan(self._used), -1, np.searchsorted(_SHARES_USED, self._used, "right"))
        names = [*(f"under {share:.0%} of the limit" for share in _SHARES_USED), "the rest of the limit"]
        return {name: stage == number for number, name in enumerate(names)} | {"no known limit": stage < 0}

    def _view(self, some: Bools) -> dict[str, Any]:
        ours, at_start = (
            ranking(self._failed, risk, self._weights * some) for risk in (self._predicted["p_fail"], self._at_start)
        )
        return {"looks": np.count_nonzero(self._weights * some), **ours, "skill_at_start": at_start["brier_skill"]}

    def _alerts(self, risky: Bools) -> dict[str, float]:
        """What stopping each job at its first alert would have done."""
        jobs, deliberate = self._jobs, self._predicted["checkpointing"]
        risky = self._in_time(risky)
        first, spared = self._first(risky & ~deliberate), self._first(risky & deliberate & self._failed)
        right, wrong = first & self._failed, first & (jobs.label == 0)
        ahead, whole = (jobs.end - self._as_of) / HOUR, self._outcomes.core_hours
        sent, (judged, hits) = self._outcomes.warnings(first)[0], self._outcomes.warnings(right | wrong)

        def share_of_core_hours(some: Bools, among: Bools) -> float:
            return float(whole[some].sum() / (whole[self._first(among)].sum() or math.nan))

        return {
            "alerts_a_day": sent / self._outcomes.days,
            "right_share": hits.share,
            "median_notice_hours": float(np.median(ahead[right])) if right.any() else math.nan,
            "saved_core_hours": (self._cores * ahead)[right].sum(),
            "destroyed_core_hours": (self._cores * self._predicted["elapsed_s"] / HOUR)[wrong].sum(),
            "caught_core_hour_share": share_of_core_hours(right, self._failed & ~deliberate),
            "healthy_core_hour_share": share_of_core_hours(wrong, jobs.label == 0),
            "deliberate_core_hours": (self._cores * ahead)[spared].sum(),
            **{"alerts": judged, "right_low_share": hits.low, "right_high_share": hits.high},
        }

    def _first(self, marked: Bools) -> Bools:
        places, first = np.flatnonzero(marked), np.zeros(len(marked), dtype=bool)
        first[places[np.unique(self._rows[places], return_index=True)[1]]] = True
        return first

    def _remaining(self) -> pd.DataFrame:
        actual, elapsed = self._jobs.end - self._as_of, self._predicted["elapsed_s"]
        rivals: dict[str, Floats] = {
            MODEL: self._predicted["remaining_s"],
            "until the limit": np.maximum(self._jobs.size("time_limit_s") - elapsed, 0),
            "as long again": elapsed,
        }
        # Every rule is judged on the same looks: those with a limit, unless none has one.
        limited = (self._weights > 0) & ~np.isnan(self._used)
        some = limited if limited.any() else self._weights > 0
        errors = {name: np.abs(guess - actual)[some] for name, guess in rivals.items()}
        rows = {
            name: {"looks": len(each), "absolute_error_s": each.mean() if len(each) else math.nan}
            for name, each in errors.items()
        }
        return named_rows(rows, "predictor")
