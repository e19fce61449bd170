"""A replay, judged beside the simple rules."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from jobrisk.features.errors import JobriskError
from jobrisk.features.table import NEVER, complete, iso
from jobrisk.features.timeline import Timeline
from jobrisk.models.fitted import FitRecord
from jobrisk.models.runner import Runner, Track
from jobrisk.models.settings import Settings
from jobrisk.predictor.metrics import measure
from jobrisk.predictor.predictions import predictions
from jobrisk.predictor.readers.logs import read_history
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.sources import Logs
from jobrisk.predictor.readers.times import read_moment
from jobrisk.predictor.replay import replay
from jobrisk.predictor.rules import simple_rules

MODEL = "jobrisk"
CLEAR_GAIN = 0.01


@dataclass(frozen=True)
class Evaluation:
    settings: Settings
    at: str
    test_from: str
    judged: int
    failures: int
    metrics: pd.DataFrame
    """A row for the model and one for each simple rule."""
    windows: list[FitRecord]
    predictions: pd.DataFrame

    @property
    def verdict(self) -> str:
        skill, precision = self.metrics["brier_skill"], self.metrics["average_precision"]
        if skill.isna().any():
            return "The model cannot be judged: the test period needs both failures and successes."
        rule = str(skill.drop(MODEL).idxmax())
        figures = (
            f'Brier skill {skill[MODEL]:.3f} against {skill[rule]:.3f} for the best rule, "{rule}"; '
            f"average precision {precision[MODEL]:.3f} against at most {precision.drop(MODEL).max():.3f}."
        )
        if skill[MODEL] < skill[rule] + CLEAR_GAIN or precision.idxmax() != MODEL:
            return f"The model does not beat the simple rules: {figures}"
        if skill[MODEL] < CLEAR_GAIN:
            return f"The model does not beat simply quoting the site's failure rate: {figures}"
        return f"The model beats the simple rules: {figures}"

    def to_dict(self) -> dict[str, Any]:
        """Everything but the predictions, ready for JSON."""
        return {
            "verdict": self.verdict,
            "method": self.settings.method,
            "at": self.at,
            "test_from": self.test_from,
            "policy": {"failure": self.settings.policy.failure, "success": self.settings.policy.success},
            "judged": self.judged,
            "failures": self.failures,
            "metrics": self.metrics.astype(object).where(self.metrics.notna(), None).to_dict("index"),
            "windows": [window.to_dict() for window in self.windows],
        }


def evaluate(
    logs: Logs,
    settings: Settings | None = None,
    *,
    at: Literal["submit", "start"] = "submit",
    test_from: str | datetime | None = None,
    track: Track | None = None,
    **reading: Unpack[Reading],
) -> Evaluation:
    """Score each job submitted from `test_from` on (default: the later half) at its submission or start."""
    if at not in ("submit", "start"):
        raise JobriskError(f"at should be submit or start, found {at!r}")
    settings = settings or Settings()
    since = None if test_from is None else read_moment(test_from, reading.get("timezone"), "test-from")
    jobs = complete(read_history(logs, **reading))
    timeline = Timeline(jobs, settings.policy, settings.clustering)
    since = since or int(timeline.submit[len(jobs) // 2])
    moments = timeline.submit if at == "submit" else timeline.start
    rows = np.flatnonzero((timeline.submit >= since) & (moments < NEVER))
    if not len(rows):
        which = "no job" if at == "submit" else "no job with a start time"
        raise JobriskError(
            f"{which} was submitted from {iso(since)} on; the last submission is at {iso(timeline.submit[-1])}"
        )

    result = replay(timeline, rows, moments[rows], settings, since, Runner(track))
    starts = np.array([record.start for record in result.records])[result.window]
    thresholds = np.array([record.threshold for record in result.records])[result.window]
    rivals = {MODEL: (result.risk, thresholds), **simple_rules(timeline, rows, moments[rows], starts)}
    judged = ~np.isnan(timeline.label[rows])
    failed = timeline.failed[rows][judged]
    metrics = {name: measure(failed, risk[judged], (risk >= alarm)[judged]) for name, (risk, alarm) in rivals.items()}
    return Evaluation(
        settings=settings,
        at=at,
        test_from=iso(since),
        judged=len(failed),
        failures=int(failed.sum()),
        metrics=pd.DataFrame(metrics).T.rename_axis("predictor"),
        windows=result.records,
        predictions=predictions(jobs.take(rows), result.risk),
    )
