"""Fits the models of prediction windows. `train`, `update` and the replay all come through here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jobrisk.features.arrays import Ints
from jobrisk.features.registry import FeatureFrame, FeatureSet, frames_of_rows
from jobrisk.features.timeline import Timeline
from jobrisk.models.failure import Failure, recalibrated
from jobrisk.models.memory import Memory
from jobrisk.models.records import FitRecord
from jobrisk.models.runner import Runner
from jobrisk.models.running import Running
from jobrisk.models.runtime import Runtime
from jobrisk.models.sampling import TrainingWindow
from jobrisk.models.schedule import Window, on_record
from jobrisk.models.settings import Settings
from jobrisk.models.target import Fit, Model, Target
from jobrisk.models.wait import Wait

TARGETS: dict[str, Target] = {
    "failure": Failure(),
    "runtime": Runtime(),
    "wait": Wait(),
    "memory": Memory(),
    "running": Running(),
}
WINDOWS_AT_ONCE = 32
"""These share their examples' features. More would hold too many in memory."""
_TIME_BITS = 32


def fit_windows(
    timeline: Timeline,
    starts: Sequence[int],
    settings: Settings,
    runner: Runner,
    targets: Mapping[str, Target] = TARGETS,
    schedule: Sequence[Window] = (),
) -> list[Fit]:
    """Select and fit each target's model for each window.

    Parameters
    ----------
    timeline : the history. It may go on past the starts, since each window learns only from what came before its own.
    starts : when each prediction window begins, in seconds since 1970.
    settings : the site's choices of method and training windows.
    runner : runs the fits side by side.
    targets : what to predict, by name.
    schedule : every window. A window's risks are calibrated on what those before it predicted.

    Examples
    --------
    A window that starts on Monday at 00:00 learns from the jobs that had ended by Sunday at 23:59:59. A job that was
    submitted on Saturday and fails on Monday is left for a later window.
    """
    fits = []
    for first in range(0, len(starts), WINDOWS_AT_ONCE):
        before = {
            start: on_record(schedule, start) if "failure" in targets else []
            for start in starts[first : first + WINDOWS_AT_ONCE]
        }
        every = sorted(set(before).union(*before.values()))
        windows = runner.local.map(lambda start: TrainingWindow(timeline, start, settings), every, "Sampling")
        fits += _fit_together(timeline, dict(zip(every, windows, strict=True)), before, runner, targets)
    return fits


type _Task = tuple[int, str]
"""A window's start, and a target's name."""
type _Fitted = tuple[Model, Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class _Work:
    windows: dict[int, TrainingWindow]
    targets: Mapping[str, Target]
    frames: dict[FeatureSet, FeatureFrame]
    places: dict[_Task, Ints]
    """Where each task's examples stand in their frame."""

    def examples(self, task: _Task) -> FeatureFrame:
        return self.frames[self.targets[task[1]].features][self.places[task]]


def _fit_together(
    timeline: Timeline,
    windows: dict[int, TrainingWindow],
    before: dict[int, list[int]],
    runner: Runner,
    targets: Mapping[str, Target],
) -> list[Fit]:
    """`before` has each wanted window's start, and those of the windows that are fitted only for their record."""
    # The last windows have the most to learn from, so they go first and the threads finish together.
    tasks = [(start, name) for start in reversed(windows) for name in targets if start in before or name == "failure"]
    work, fitted = _with_features(timeline, _Work(windows, targets, {}, {}), tasks, runner), dict[_Task, _Fitted]()

    def run(step: Callable[..., _Fitted], given: Mapping[_Task, object], description: str) -> None:
        if given:
            within = Runner(threads=1 if runner.dask else max(runner.threads // len(given), 1))
            results = runner.map(partial(step, runner=within), list(given.items()), description, work)
            fitted.update(zip(given, results, strict=True))

    run(_fit, {task: {} for task in tasks if not targets[task[1]].builds_on}, "Fitting models")
    on_record = {
        (start, "failure"): (fitted[start, "failure"], {each: fitted[each, "failure"][0] for each in earlier})
        for start, earlier in before.items()
        if earlier
    }
    run(_recalibrate, on_record, "Calibrating")
    later = ((start, name, base) for start, name in tasks if (base := targets[name].builds_on))
    run(_fit, {(start, name): {base: fitted[start, base][0]} for start, name, base in later}, "Fitting models")
    return [
        Fit(
            {name: fitted[start, name][0] for name in targets},
            FitRecord(
                start,
                len(windows[start].pool),
                windows[start].failures,
                **{field: value for name in targets for field, value in fitted[start, name][1].items()},
            ),
        )
        for start in before
    ]


def _with_features(timeline: Timeline, work: _Work, tasks: list[_Task], runner: Runner) -> _Work:
    """A job's features as of a time are the same in every window, so they are computed once."""
    wanted = {}
    for features in dict.fromkeys(target.features for target in work.targets.values()):
        keys = {}
        for start, name in tasks:
            if work.targets[name].features is features:
                rows, as_of = work.targets[name].examples(work.windows[start])
                keys[start, name] = rows << _TIME_BITS | as_of
        distinct = np.unique(np.concatenate(list(keys.values())))
        wanted[features] = distinct >> _TIME_BITS, distinct & (2**_TIME_BITS - 1)
        work.places.update({task: distinct.searchsorted(some) for task, some in keys.items()})
    work.frames.update(frames_of_rows(timeline, wanted, runner.each))
    return work


def _fit(work: _Work, item: tuple[_Task, dict[str, Model]], runner: Runner) -> _Fitted:
    (start, name), earlier = item
    return work.targets[name].fit(work.windows[start], work.examples((start, name)), runner, earlier)


def _recalibrate(work: _Work, item: tuple[_Task, tuple[_Fitted, dict[int, Model]]], runner: Runner) -> _Fitted:
    task, ((model, record), served) = item
    model, renewed = recalibrated(model, work.windows[task[0]], work.examples(task), served)
    return model, {**record, **renewed}
