"""An evaluation: a replay of a history, with its tables and its verdict."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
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
from jobrisk.models.records import FEWEST_FAILURES_TO_TELL, FitRecord
from jobrisk.models.retraining import TARGETS
from jobrisk.models.runner import Runner, Track
from jobrisk.models.runtime import RIVALS, Runtime
from jobrisk.models.settings import Settings
from jobrisk.models.target import Target
from jobrisk.predictor.evaluation.metrics import CLEAR_GAIN
from jobrisk.predictor.evaluation.recommendation import Recommendation
from jobrisk.predictor.evaluation.replay import Replay, replay
from jobrisk.predictor.evaluation.running import Looks, looks
from jobrisk.predictor.evaluation.tables import MODEL, LabelledJobs, cluster_examples
from jobrisk.predictor.output.pseudonyms import anonymized
from jobrisk.predictor.output.tables import records
from jobrisk.predictor.readers.logs import read_history
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.sources import Logs, site_name
from jobrisk.predictor.readers.times import read_moment
from jobrisk.predictor.scoring.score import as_frame, in_column_order

TABLES = ("metrics", "views", "kinds", "runtime", "wait", "memory", "advice", "alarms", "reliance")
"""Those whose rows have names."""
LISTS = ("by_period", "by_window", "precision_recall", "reliability", "clusters")
_ALWAYS = ("remaining_s", "advised_time_limit_s", "advised_mem_mb", "mem_bound_mb")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """A table is empty if its target was not evaluated."""

    site: str
    settings: Settings
    at: str
    test_from: str
    every_hours: float | None
    """How often running jobs were looked at."""
    judged: int
    failures: int
    recommendation: Recommendation | None
    """None if failure was not evaluated."""
    metrics: pd.DataFrame
    """A row for the model and one for each simple rule."""
    views: pd.DataFrame
    """The model again, with jobs weighted or chosen in other ways."""
    kinds: pd.DataFrame
    runtime: pd.DataFrame
    wait: pd.DataFrame
    memory: pd.DataFrame
    advice: pd.DataFrame
    alarms: pd.DataFrame
    reliance: pd.DataFrame
    by_period: pd.DataFrame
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
        if self.failures < FEWEST_FAILURES_TO_TELL:
            return f"The model cannot be judged yet: only {self.failures} of the jobs that were scored failed."
        rule = str(skill.drop(MODEL).idxmax())
        figures = (
            f'Its skill is {skill[MODEL]:.2f}, against {skill[rule]:.2f} for the best rule, "{rule}". A skill of 0 is '
            "knowing only the site's failure rate, and 1 is perfect."
        )
        if skill[MODEL] < skill[rule] + CLEAR_GAIN:
            return f"The model does not beat the simple rules by any margin that matters. {figures}"
        if skill[MODEL] < CLEAR_GAIN:
            return f"The model does not beat simply quoting the site's failure rate. {figures}"
        if (best := precision.idxmax()) != MODEL:
            return f'The model does not beat the simple rules on every count: "{best}" ranks the jobs better. {figures}'
        return f"The model beats the simple rules. {figures}"

    def _verdict_on_times(self) -> str:
        said = []
        if not self.runtime.empty and not np.isnan((accuracy := self.runtime["accuracy"])[MODEL]):
            said.append(f"runtime accuracy is {accuracy[MODEL]:.3f}, against {accuracy['Last-2']:.3f} for Last-2")
        if not self.wait.empty and "wait" not in self.missing:
            said.append(f"the wait bound covers {self.wait['coverage'][MODEL]:.1%} of jobs")
        if not self.memory.empty and "memory" not in self.missing:
            said.append(f"the memory bound covers {self.memory['coverage'][MODEL]:.1%} of completed jobs")
        return f"Failures were not evaluated{''.join(f'; {each}' for each in said)}."

    def to_dict(self) -> dict[str, Any]:
        """Everything but the predictions, ready for JSON."""
        return {
            "verdict": self.verdict,
            "recommendation": self.recommendation and asdict(self.recommendation),
            "site": self.site,
            "method": self.settings.method,
            "at": self.at,
            "test_from": self.test_from,
            "every_hours": self.every_hours,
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
    at: Literal["submit", "start", "running"] = "submit",
    test_from: str | datetime | None = None,
    every_hours: float | None = None,
    targets: Sequence[str] | None = None,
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
    at : whether each job is scored at its submission, at its start, or again and again while it is running.
    test_from : the jobs submitted from then on are scored. Default: the later half.
    every_hours : how often running jobs are looked at. Default: what suits the log.
    targets : what to predict. Default: everything.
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
    if at not in ("submit", "start", "running"):
        raise ArgumentError(f"at should be submit, start or running, found {at!r}")
    if every_hours is not None and at != "running":
        raise ArgumentError("every-hours is for evaluating at running")
    chosen = _targets([targets] if isinstance(targets, str) else targets, estimator, at)
    settings = settings or Settings()
    since = None if test_from is None else read_moment(test_from, reading.get("timezone"), "test-from")
    jobs = complete(read_history(logs, **reading))
    timeline = Timeline(encode(jobs, settings.policy, settings.clustering))
    submit, as_of = timeline.jobs.submit, times_at(timeline, "start" if at == "running" else at)
    since = since or int(submit[len(jobs) // 2])
    if not len(rows := np.flatnonzero((submit >= since) & (as_of < NEVER))):
        which = "no job" if at == "submit" else "no job with a start time"
        raise JobriskError(f"{which} was submitted from {iso(since)} on; the last submission is at {iso(submit[-1])}")

    runner = Runner(track, dask=dask)
    if at == "running":
        rows, times, every_hours = looks(timeline.jobs, rows, every_hours)
        if not len(rows):
            raise JobriskError(f"no job was running at a multiple of {every_hours:g} hours: lower every-hours")
        # With no time elapsed, a running job's risk is its risk at start.
        seen = np.unique(rows)
        both = replay(timeline, np.append(rows, seen), np.append(times, as_of[seen]), settings, since, runner, chosen)
        result = both[: len(rows)]
        judged: Looks | LabelledJobs
        tables = (judged := Looks(result, both[len(rows) :])).tables()
    else:
        result = replay(timeline, rows, as_of[rows], settings, since, runner, chosen)
        judged = LabelledJobs(result)
        tables = _tables(judged, chosen.keys() - ({"wait"} if at == "start" else set()), settings, runner)
    unfitted = np.array([not record.candidates for record in result.records])
    if "failure" in chosen and (thin := len(np.unique(rows[unfitted[result.window]]))):
        _log.warning(
            f"{thin:,} of {len(np.unique(rows)):,} jobs had too little history for a model, and got smoothed rates."
        )
    labels = timeline.jobs.label[np.unique(rows)]
    shown = anonymized(jobs, timeline.jobs) if anonymize else jobs
    tables["clusters"] = cluster_examples(shown, timeline.jobs)
    return Evaluation(
        site=site_name(jobs, None if anonymize else logs),
        settings=settings,
        at=at,
        test_from=iso(since),
        every_hours=every_hours,
        judged=int(np.sum(labels >= 0)),
        failures=int(np.sum(labels == 1)),
        recommendation=judged.recommendation(settings.precision) if "failure" in chosen else None,
        windows=result.records,
        # Beside a job's real id, a pseudonym would give away all of that user's jobs.
        predictions=_predictions(jobs.assign(user=None) if anonymize else jobs, result),
        missing=_missing(jobs),
        **{name: tables.get(name, pd.DataFrame()) for name in TABLES + LISTS},
    )


def _tables(labelled: LabelledJobs, names: set[str], settings: Settings, runner: Runner) -> dict[str, pd.DataFrame]:
    tables = labelled.failure(settings.precision, runner) if "failure" in names else {}
    if "runtime" in names:
        tables["runtime"] = labelled.runtime()
    if "wait" in names:
        tables["wait"] = labelled.wait(settings.wait_level)
    if "memory" in names:
        tables["memory"] = labelled.memory()
    if {"failure", "runtime"} <= names or {"failure", "memory"} <= names:
        tables["advice"] = labelled.advice()
    return tables


def _targets(given: Sequence[str] | None, estimator: Any, at: str) -> dict[str, Target]:
    offered = [name for name in TARGETS if name != "running"]
    names = set(offered if given is None else given)
    if not names or not names <= set(offered):
        raise ArgumentError(f"targets should be among {', '.join(offered)}, found {', '.join(given or ())!r}")
    if at != "submit" and names == {"wait"}:
        raise ArgumentError("once it starts no job has any further wait: evaluate waits at submit")
    names = {"failure", "running"} if at == "running" else names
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
    times = {"submit": arrays.submit[rows], "as_of": result.as_of}
    scores = as_frame(in_column_order(dict.fromkeys(_ALWAYS, np.full(len(rows), np.nan)) | texts | predicted | times))
    after = list(scores.columns).index("user") + 1
    scores.insert(after, "state", jobs["state"].array.take(rows))
    scores.insert(after + 1, "failed", pd.Series(arrays.label[rows], dtype="Int64"))
    return scores


def _missing(jobs: pd.DataFrame) -> dict[str, str]:
    needs = {"name_clusters": "name", "path_clusters": "workdir", "runtime": "start", "wait": "start"}
    needs["memory"] = "peak_mem_mb"
    missing = (
        {} if (jobs["start"] > jobs["submit"]).any() else {"wait": "The log records no waits, so every bound is 0."}
    )
    return missing | {
        part: f"The log has no {field} field." for part, field in needs.items() if jobs[field].isna().all()
    }
