"""History again, in true time order: each job is scored by the model that would have been serving."""

from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.timeline import Timeline
from jobrisk.models.fitted import FitRecord
from jobrisk.models.retrainer import fit_window
from jobrisk.models.runner import Runner
from jobrisk.models.schedule import windows_from_scratch
from jobrisk.models.settings import Settings


@dataclass(frozen=True)
class Replay:
    risk: Floats
    window: Ints
    """For each job, its place in `records`."""
    records: list[FitRecord]


def replay(timeline: Timeline, rows: Ints, moments: Ints, settings: Settings, test_from: int, runner: Runner) -> Replay:
    """Score `rows` at `moments`, none before `test_from`, which is when a static method is fitted."""
    outcomes = timeline.outcomes()
    windows = windows_from_scratch(timeline.end[outcomes], timeline.failed[outcomes], settings, test_from)
    starts = np.array([window.start for window in windows])
    used, window = np.unique(starts[np.searchsorted(starts, moments, "right") - 1], return_inverse=True)
    risk = np.empty(len(rows))
    within_window = runner if len(used) == 1 else Runner(threads=1)

    def serve(number: int) -> tuple[Floats, FitRecord]:
        fit, served = fit_window(timeline, int(used[number]), settings, within_window), window == number
        return fit.model.risk(timeline, rows[served], moments[served]), fit.record

    results = runner.map(serve, range(len(used)), "Replaying windows")
    risk[np.argsort(window, kind="stable")] = np.concatenate([risks for risks, _ in results])
    return Replay(risk, window, [record for _, record in results])
