"""Fits the models of prediction windows. `train`, `update` and the replay all come through here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jobrisk.features.arrays import Ints
from jobrisk.features.registry import FeatureFrame, FeatureSet
from jobrisk.features.timeline import Timeline
from jobrisk.models.failure import Failure
from jobrisk.models.records import FitRecord
from jobrisk.models.runner import Runner
from jobrisk.models.running import Running
from jobrisk.models.runtime import Runtime
from jobrisk.models.sampling import TrainingWindow
from jobrisk.models.settings import Settings
from jobrisk.models.target import Fit, Model, Target
from jobrisk.models.wait import Wait

TARGETS: dict[str, Target] = {"failure": Failure(), "runtime": Runtime(), "wait": Wait(), "running": Running()}
WINDOWS_AT_ONCE = 32
"""These share their examples' features. More would hold too many in memory."""
_TIME_BITS = 32


def fit_windows(
    timeline: Timeline,
    starts: Sequence[int],
    settings: Settings,
    runner: Runner,
    targets: Mapping[str, Target] = TARGETS,
) -> list[Fit]:
    """Select and fit each target's model for each window.

    Parameters
    ----------
    timeline : the history. It may go on past the starts, since each window learns only from what came before its own.
    starts : when each prediction window begins, in seconds since 1970.
    settings : the site's choices of method and training windows.
    runner : runs the fits side by side.
    targets : what to predict, by name.

    Examples
    --------
    A window that starts on Monday at 00:00 learns from the jobs that had ended by Sunday at 23:59:59. A job that was
    submitted on Saturday and fails on Monday is left for a later window.
    """
    fits = []
    for first in range(0, len(starts), WINDOWS_AT_ONCE):
        windows = runner.local.map(
            lambda start: TrainingWindow(timeline, start, settings), starts[first : first + WINDOWS_AT_ONCE], "Sampling"
        )
        fits += _fit_together(timeline, windows, runner, targets)
    return fits


@dataclass(frozen=True, eq=False)
class _Work:
    windows: list[TrainingWindow]
    targets: Mapping[str, Target]
    frames: dict[FeatureSet, FeatureFrame]
    places: dict[tuple[int, str], Ints]
    """For each window and target: where its examples stand in their frame."""


def _fit_together(
    timeline: Timeline, windows: list[TrainingWindow], runner: Runner, targets: Mapping[str, Target]
) -> list[Fit]:
    """A job's features as of a time are the same in every window, so they are computed once."""
    work = _Work(windows, targets, {}, {})
    for features in dict.fromkeys(target.features for target in targets.values()):
        keys = {
            (number, name): np.bitwise_or(examples[0] << _TIME_BITS, examples[1])
            for name, target in targets.items()
            if target.features is features
            for number, examples in enumerate(map(target.examples, windows))
        }
        distinct = np.unique(np.concatenate(list(keys.values())))
        rows, as_of = distinct >> _TIME_BITS, distinct & (2**_TIME_BITS - 1)
        work.frames[features] = features.of_rows(timeline, rows, as_of, runner.each)
        work.places.update({task: distinct.searchsorted(some) for task, some in keys.items()})

    fitted: dict[tuple[int, str], tuple[Model, Mapping[str, Any]]] = {}
    for later in (False, True):
        # The last windows have the most to learn from, so they go first and the threads finish together.
        tasks = [
            (number, name, {target.builds_on: fitted[number, target.builds_on][0]} if later else {})
            for number in reversed(range(len(windows)))
            for name, target in targets.items()
            if bool(target.builds_on) == later
        ]
        if tasks:
            within = Runner(threads=1 if runner.dask else max(runner.threads // len(tasks), 1))
            models = runner.map(partial(_fit, runner=within), tasks, "Fitting models", work)
            fitted |= {task[:2]: model for task, model in zip(tasks, models, strict=True)}
    return [
        Fit(
            {name: fitted[number, name][0] for name in targets},
            FitRecord(
                window.start,
                len(window.pool),
                window.failures,
                **{field: value for name in targets for field, value in fitted[number, name][1].items()},
            ),
        )
        for number, window in enumerate(windows)
    ]


def _fit(work: _Work, task: tuple[int, str, dict[str, Model]], runner: Runner) -> tuple[Model, Mapping[str, Any]]:
    number, name, earlier = task
    target = work.targets[name]
    return target.fit(work.windows[number], work.frames[target.features][work.places[number, name]], runner, earlier)
