"""History again, in true time order: each job is scored by the models that would have been serving."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Replay:
    predicted: pd.DataFrame
    """The prediction columns, and a runtime estimate by each of RIVAL_RUNTIMES."""
    window: Ints
    """For each job, its place in `records`."""
    records: list[FitRecord]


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
    within_window = runner if len(used) == 1 else Runner(threads=1)

    def serve(number: int) -> tuple[pd.DataFrame, FitRecord]:
        fit, served = (
            fit_window(queue, int(used[number]), settings, within_window, scope),
            np.flatnonzero(window == number),
        )
        parts = []
        for cases, predicted in fit.models.in_parts(queue, rows[served], moments[served]):
            if runtime := fit.models.runtime:
                predicted |= {name: runtime.estimate(cases, name) for name in RIVAL_RUNTIMES}
            parts.append(pd.DataFrame(predicted))
        return pd.concat(parts).set_axis(served), fit.record

    results = runner.map(serve, range(len(used)), "Replaying windows")
    return Replay(pd.concat([frame for frame, _ in results]).sort_index(), window, [record for _, record in results])
