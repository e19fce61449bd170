"""A replay, judged beside the simple rules."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.queue_features import Queue
from jobrisk.features.table import NEVER, complete, iso
from jobrisk.features.timeline import Timeline
from jobrisk.models.records import FitRecord
from jobrisk.models.retrainer import Scope
from jobrisk.models.runner import Runner, Track
from jobrisk.models.settings import TARGETS, Settings
from jobrisk.predictor.cluster_examples import cluster_examples
from jobrisk.predictor.judging import MODEL, Judging
from jobrisk.predictor.predictions import predictions
from jobrisk.predictor.pseudonyms import anonymized
from jobrisk.predictor.readers.logs import read_history
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.sources import Logs
from jobrisk.predictor.readers.times import read_moment
from jobrisk.predictor.replay import RIVAL_RUNTIMES, replay
from jobrisk.predictor.writers import records

TABLES = ("metrics", "views", "kinds", "runtime", "wait", "alarms", "reliance")
"""Those whose rows have names."""
LISTS = ("by_window", "precision_recall", "reliability", "clusters")
CLEAR_GAIN = 0.01


@dataclass(frozen=True)
class Evaluation:
    """A table is empty if its target was not evaluated."""

    settings: Settings
    at: str
    test_from: str
    judged: int
    failures: int
    metrics: pd.DataFrame
    """A row for the model and one for each simple rule."""
    views: pd.DataFrame
    """The model again, with jobs weighted or chosen in other ways."""
    kinds: pd.DataFrame
    runtime: pd.DataFrame
    wait: pd.DataFrame
    alarms: pd.DataFrame
    reliance: pd.DataFrame
    by_window: pd.DataFrame
    precision_recall: pd.DataFrame
    reliability: pd.DataFrame
    clusters: pd.DataFrame
    missing: dict[str, str]
    """For each part that the log cannot support, why not."""
    windows: list[FitRecord]
    predictions: pd.DataFrame

    @property
    def verdict(self) -> str:
        if self.metrics.empty:
            return self._verdict_on_times()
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

    def _verdict_on_times(self) -> str:
        said = []
        if not self.runtime.empty and not np.isnan((accuracy := self.runtime["accuracy"])[MODEL]):
            said.append(f"runtime accuracy is {accuracy[MODEL]:.3f}, against {accuracy['Last-2']:.3f} for Last-2")
        if not self.wait.empty and "wait" not in self.missing:
            said.append(f"the wait bound covers {self.wait['coverage'][MODEL]:.1%} of jobs")
        return f"Failures were not evaluated{''.join(f'; {each}' for each in said)}."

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
            **{name: json.loads(getattr(self, name).to_json(orient="index", double_precision=15)) for name in TABLES},
            **{name: records(getattr(self, name)) for name in LISTS},
            "missing": self.missing,
            "wait_level": self.settings.wait_level,
            "windows": [window.to_dict() for window in self.windows],
        }


def evaluate(
    logs: Logs,
    settings: Settings | None = None,
    *,
    at: Literal["submit", "start"] = "submit",
    test_from: str | datetime | None = None,
    targets: Sequence[str] = TARGETS,
    anonymize: bool = False,
    dask: str | None = None,
    track: Track | None = None,
    **reading: Unpack[Reading],
) -> Evaluation:
    """Score each job submitted from `test_from` on (default: the later half) at its submission or start."""
    if at not in ("submit", "start"):
        raise JobriskError(f"at should be submit or start, found {at!r}")
    targets = (targets,) if isinstance(targets, str) else tuple(targets)
    if not targets or not set(targets) <= set(TARGETS):
        raise ArgumentError(f"targets should be among {', '.join(TARGETS)}, found {', '.join(targets)!r}")
    if at == "start" and set(targets) == {"wait"}:
        raise ArgumentError("at its start no job has any further wait: evaluate waits at submit")
    settings = settings or Settings()
    since = None if test_from is None else read_moment(test_from, reading.get("timezone"), "test-from")
    jobs = complete(read_history(logs, **reading))
    timeline = Timeline.of(jobs, settings.policy, settings.clustering)
    queue = Queue(timeline)
    since = since or int(timeline.submit[len(jobs) // 2])
    moments = timeline.submit if at == "submit" else timeline.start
    rows = np.flatnonzero((timeline.submit >= since) & (moments < NEVER))
    if not len(rows):
        which = "no job" if at == "submit" else "no job with a start time"
        raise JobriskError(
            f"{which} was submitted from {iso(since)} on; the last submission is at {iso(timeline.submit[-1])}"
        )

    result = replay(queue, rows, moments[rows], settings, since, Runner(track, dask=dask), Scope(targets))
    judging = Judging(queue, rows, moments[rows], result)
    tables = judging.failure() if "failure" in targets else {}
    if "runtime" in targets:
        tables["runtime"] = judging.runtime()
    # At its start, no job has any further wait.
    if "wait" in targets and at == "submit":
        tables["wait"] = judging.wait(settings.wait_level)
    tables["clusters"] = cluster_examples(anonymized(jobs, timeline.groups) if anonymize else jobs, timeline.groups)
    predicted = {str(name): values for name, values in result.predicted.items() if name not in RIVAL_RUNTIMES}
    return Evaluation(
        settings=settings,
        at=at,
        test_from=iso(since),
        judged=len(judging.failed),
        failures=int(judging.failed.sum()),
        windows=result.records,
        predictions=predictions(jobs.take(rows), predicted),
        missing=_missing(jobs),
        **{name: tables.get(name, pd.DataFrame()) for name in TABLES + LISTS},
    )


def _missing(jobs: pd.DataFrame) -> dict[str, str]:
    needs = {"name_clusters": "name", "path_clusters": "workdir", "runtime": "start", "wait": "start"}
    missing = (
        {} if (jobs["start"] > jobs["submit"]).any() else {"wait": "The log records no waits, so every bound is 0."}
    )
    return missing | {
        part: f"The log has no {field} field." for part, field in needs.items() if jobs[field].isna().all()
    }
