"""An evaluation: a replay of a history, with its tables and its verdict."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from jobrisk.features.encoding import encode
from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.schema import NEVER, complete, iso
from jobrisk.features.timeline import Timeline, times_at
from jobrisk.models.estimators import ScikitLearn
from jobrisk.models.failure import Failure
from jobrisk.models.records import FitRecord
from jobrisk.models.retraining import TARGETS
from jobrisk.models.runner import Runner, Track
from jobrisk.models.runtime import RIVALS, Runtime
from jobrisk.models.settings import Settings
from jobrisk.models.target import Target
from jobrisk.predictor.evaluation.replay import Replay, replay
from jobrisk.predictor.evaluation.tables import MODEL, LabelledJobs, cluster_examples
from jobrisk.predictor.output.pseudonyms import anonymized
from jobrisk.predictor.output.tables import records
from jobrisk.predictor.readers.logs import read_history
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.sources import Logs
from jobrisk.predictor.readers.times import read_moment
from jobrisk.predictor.scoring.score import as_frame, in_column_order

TABLES = ("metrics", "views", "kinds", "runtime", "wait", "alarms", "reliance")
"""Those whose rows have names."""
LISTS = ("by_window", "precision_recall", "reliability", "clusters")
CLEAR_GAIN = 0.01
_log = logging.getLogger(__name__)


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
    targets: Sequence[str] = tuple(TARGETS),
    anonymize: bool = False,
    dask: str | None = None,
    estimator: Any = None,
    track: Track | None = None,
    **reading: Unpack[Reading],
) -> Evaluation:
    """Replay a history in time order, and compare the predictions with what happened and with simple rules.

    Parameters
    ----------
    logs, reading : as for `read_jobs`.
    settings : the method, labels and windows, as for `Predictor.train`.
    at : whether each job is scored at its submission or at its start.
    test_from : the jobs submitted from then on are scored. Default: the later half.
    targets : what to predict.
    anonymize : replace users, names and paths in the example clusters, and leave out the predictions' users.
    dask : the address of a Dask scheduler, whose workers then fit the windows.
    estimator : a scikit-learn classifier, which then takes the place of jobrisk's own candidates for failure. In each
        window, a copy is fitted on the same features and samples, and calibrated in the same way.
    track : wraps each long loop, for a progress bar.

    Examples
    --------
    With ``test_from="2026-03-01"``, a job submitted on 10 March is scored by a model that was fitted on the jobs that
    had ended before its window began, and with features as of its own submission.
    """
    chosen = _targets((targets,) if isinstance(targets, str) else tuple(targets), estimator)
    if at == "start" and chosen.keys() == {"wait"}:
        raise ArgumentError("at its start no job has any further wait: evaluate waits at submit")
    settings = settings or Settings()
    since = None if test_from is None else read_moment(test_from, reading.get("timezone"), "test-from")
    jobs = complete(read_history(logs, **reading))
    timeline = Timeline(encode(jobs, settings.policy, settings.clustering))
    submit, as_of = timeline.jobs.submit, times_at(timeline, at)
    since = since or int(submit[len(jobs) // 2])
    if not len(rows := np.flatnonzero((submit >= since) & (as_of < NEVER))):
        which = "no job" if at == "submit" else "no job with a start time"
        raise JobriskError(f"{which} was submitted from {iso(since)} on; the last submission is at {iso(submit[-1])}")

    runner = Runner(track, dask=dask)
    result = replay(timeline, rows, as_of[rows], settings, since, runner, chosen)
    if "failure" in chosen and (thin := sum(not result.records[window].candidates for window in result.window)):
        _log.warning(f"{thin:,} of {len(rows):,} jobs had too little history for a model, and got smoothed rates.")
    labelled = LabelledJobs(result)
    tables = labelled.failure(runner) if "failure" in chosen else {}
    if "runtime" in chosen:
        tables["runtime"] = labelled.runtime()
    # At its start, no job has any further wait.
    if "wait" in chosen and at == "submit":
        tables["wait"] = labelled.wait(settings.wait_level)
    shown = anonymized(jobs, timeline.jobs) if anonymize else jobs
    tables["clusters"] = cluster_examples(shown, timeline.jobs)
    return Evaluation(
        settings=settings,
        at=at,
        test_from=iso(since),
        judged=len(labelled.failed),
        failures=int(labelled.failed.sum()),
        windows=result.records,
        # Beside a job's real id, a pseudonym would give away all of that user's jobs.
        predictions=_predictions(jobs.assign(user=None) if anonymize else jobs, result),
        missing=_missing(jobs),
        **{name: tables.get(name, pd.DataFrame()) for name in TABLES + LISTS},
    )


def _targets(names: tuple[str, ...], estimator: Any) -> dict[str, Target]:
    if not names or not set(names) <= set(TARGETS):
        raise ArgumentError(f"targets should be among {', '.join(TARGETS)}, found {', '.join(names)!r}")
    targets = TARGETS | {"runtime": Runtime(with_rivals=True)}
    if estimator is not None:
        if not (isinstance(estimator, BaseEstimator) and is_classifier(estimator)):
            raise ArgumentError(f"estimator should be a scikit-learn classifier, found {estimator!r}")
        if "failure" not in names:
            raise ArgumentError("an estimator predicts failure, so that must be among the targets")
        targets["failure"] = Failure({type(estimator).__name__: [partial(ScikitLearn, estimator)]})
    return {name: target for name, target in targets.items() if name in names}


def _predictions(jobs: pd.DataFrame, result: Replay) -> pd.DataFrame:
    rows, arrays = result.rows, result.timeline.jobs
    texts = {name: jobs[name].array.take(rows) for name in ("job_id", "cluster", "user")}
    predicted = {str(name): values.to_numpy() for name, values in result.predicted.items() if name not in RIVALS}
    scores = as_frame(in_column_order(texts | predicted | {"submit": arrays.submit[rows], "as_of": result.as_of}))
    return scores.assign(state=jobs["state"].array.take(rows), failed=pd.Series(arrays.label[rows], dtype="Int64"))


def _missing(jobs: pd.DataFrame) -> dict[str, str]:
    needs = {"name_clusters": "name", "path_clusters": "workdir", "runtime": "start", "wait": "start"}
    missing = (
        {} if (jobs["start"] > jobs["submit"]).any() else {"wait": "The log records no waits, so every bound is 0."}
    )
    return missing | {
        part: f"The log has no {field} field." for part, field in needs.items() if jobs[field].isna().all()
    }
