"""History again, in true time order: each job is scored by the models that would have been serving."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Ints
from jobrisk.features.registry import HISTORY, TOPICS, FeatureFrame, FeatureSet, frames_of_rows
from jobrisk.features.timeline import Timeline
from jobrisk.models.failure import FailureModel, SmoothedRates
from jobrisk.models.records import FitRecord
from jobrisk.models.retraining import fit_windows
from jobrisk.models.runner import Runner
from jobrisk.models.schedule import Outcomes, windows_from_scratch
from jobrisk.models.settings import Settings
from jobrisk.models.target import Fit, Target
from jobrisk.predictor.explain.limits import Allowed, advised_limits

JOBS_AT_ONCE = 500_000
_RELIANCE_JOBS = 100


@dataclass(frozen=True)
class Replay:
    timeline: Timeline
    rows: Ints
    as_of: Ints
    predicted: pd.DataFrame
    """The models' columns, with a row for each of `rows`."""
    window: Ints
    """For each job, its place in `records`."""
    records: list[FitRecord]
    reliance: pd.Series[float]
    """How far each topic moved the risks, in all."""

    def __getitem__(self, which: slice) -> Replay:
        some = {name: getattr(self, name)[which] for name in ("rows", "as_of", "predicted", "window")}
        return replace(self, **some)


def replay(
    timeline: Timeline,
    rows: Ints,
    as_of: Ints,
    settings: Settings,
    test_from: int,
    runner: Runner,
    targets: Mapping[str, Target],
) -> Replay:
    """Score some jobs of a history, each as of its own time.

    Parameters
    ----------
    timeline : the whole history.
    rows, as_of : the jobs to score, and when. No time lies before `test_from`.
    settings : the method, and the lengths of its windows.
    test_from : when a static method is fitted.
    runner : fits the windows side by side.
    targets : what to predict, by name. With "running" among them, the jobs are scored as running ones.

    Examples
    --------
    Windows start on Monday and on Thursday. A job that is submitted on Wednesday and starts on Friday is scored at
    its submission by Monday's models, with features as of Wednesday. At its start it is scored by Thursday's.
    """
    ended = timeline.outcomes()
    outcomes = Outcomes(timeline.jobs.group("user")[ended], timeline.jobs.end[ended], timeline.failed[ended])
    schedule = windows_from_scratch(outcomes, settings, test_from)
    starts = np.array([window.start for window in schedule])
    used, window = np.unique(starts[np.searchsorted(starts, as_of, "right") - 1], return_inverse=True)
    fitted, served = fit_windows(timeline, used.tolist(), settings, runner, targets, schedule), []
    fits = [fit.serving(running="running" in targets) for fit in fitted]
    for part in np.array_split(np.argsort(as_of, kind="stable"), -(-len(rows) // JOBS_AT_ONCE)):
        frames = frames_of_rows(timeline, dict.fromkeys(fits[0].feature_sets, (rows[part], as_of[part])), runner.each)
        tasks = [(fits[number], part, np.flatnonzero(window[part] == number)) for number in np.unique(window[part])]
        served += runner.local.map(_serve, tasks, "Scoring", frames)
    predicted, reliances = zip(*served, strict=True)
    records, reliance = [fit.record for fit in fits], pd.DataFrame(reliances).sum()
    return Replay(timeline, rows, as_of, pd.concat(predicted).sort_index(), window, records, reliance)


def _serve(
    frames: dict[FeatureSet, FeatureFrame], task: tuple[Fit, Ints, Ints]
) -> tuple[pd.DataFrame, dict[str, float]]:
    fit, part, places = task
    frames, reliance = {features: frame[places] for features, frame in frames.items()}, {}
    if isinstance(failure := fit.models.get("failure"), FailureModel | SmoothedRates):
        some = frames[HISTORY][:: len(places) // _RELIANCE_JOBS + 1]
        influences = failure.influences(some, dict.fromkeys(TOPICS, np.ones(len(some), dtype=bool)))
        reliance = {topic: len(places) * float(np.abs(values).mean()) for topic, values in influences.items()}
    predicted = fit.predict(frames)
    if failure:
        predicted |= advised_limits(frames, predicted, Allowed.by_history(frames[HISTORY]))
    return pd.DataFrame(predicted, part[places]), reliance
