"""History again, in true time order: each job is scored by the models that would have been serving."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Ints
from jobrisk.features.queue_features import Queue
from jobrisk.models.records import FitRecord
from jobrisk.models.retrainer import EVERYTHING, Scope, fit_window
from jobrisk.models.runner import Runner
from jobrisk.models.schedule import windows_from_scratch
from jobrisk.models.settings import Settings

RIVAL_RUNTIMES = ("PREP", "Last-2")
_RELIANCE_JOBS = 100


@dataclass(frozen=True)
class Replay:
    predicted: pd.DataFrame
    """The prediction columns, and a runtime estimate by each of RIVAL_RUNTIMES."""
    window: Ints
    """For each job, its place in `records`."""
    records: list[FitRecord]
    reliance: "pd.Series[float]"
    """How far each topic moved the risks, in all."""


@dataclass(frozen=True, eq=False)
class _Asked:
    queue: Queue
    rows: Ints
    moments: Ints
    window: Ints
    starts: Ints
    settings: Settings
    scope: Scope


def replay(
    queue: Queue,
    rows: Ints,
    moments: Ints,
    settings: Settings,
    test_from: int,
    runner: Runner,
    scope: Scope = EVERYTHING,
) -> Replay:
    """Score `rows` at `moments`, none before `test_from`, which is when a static method is fitted."""
    timeline = queue.timeline
    outcomes = timeline.outcomes()
    windows = windows_from_scratch(timeline.end[outcomes], timeline.failed[outcomes], settings, test_from)
    starts = np.array([window.start for window in windows])
    used, window = np.unique(starts[np.searchsorted(starts, moments, "right") - 1], return_inverse=True)
    asked = _Asked(queue, rows, moments, window, used, settings, scope)
    within_window = runner if len(used) == 1 and not runner.dask else Runner(threads=1)
    serve = partial(_serve, runner=within_window)
    # The last windows have the most to learn from, so they go first and the threads finish together.
    results = runner.map(serve, range(len(used))[::-1], "Replaying windows", asked)[::-1]
    frames, records, reliances = zip(*results, strict=True)
    return Replay(pd.concat(frames).sort_index(), window, list(records), pd.DataFrame(reliances).sum())


def _serve(asked: _Asked, number: int, runner: Runner) -> tuple[pd.DataFrame, FitRecord, dict[str, float]]:
    fit = fit_window(asked.queue, int(asked.starts[number]), asked.settings, runner, asked.scope)
    served, parts, reliance = np.flatnonzero(asked.window == number), [], {}
    for cases, predicted in fit.models.in_parts(asked.queue, asked.rows[served], asked.moments[served]):
        if runtime := fit.models.runtime:
            predicted |= {name: runtime.estimate(cases, name) for name in RIVAL_RUNTIMES}
        parts.append(pd.DataFrame(predicted))
    if fit.models.failure:
        some = cases[np.arange(0, len(cases.rows), len(cases.rows) // _RELIANCE_JOBS + 1)]
        influences = fit.models.failure.influences(some)
        reliance = {topic: len(served) * float(np.abs(values).mean()) for topic, values in influences.items()}
    return pd.concat(parts).set_axis(served), fit.record, reliance
