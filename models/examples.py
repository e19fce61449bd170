"""Jobs with their features, and those features as a matrix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Ints, uniform
from jobrisk.features.history_features import Features, features_at
from jobrisk.features.questions import Questions
from jobrisk.features.table import NEVER
from jobrisk.features.timeline import Timeline
from jobrisk.models.sampling import Sample


@dataclass(frozen=True)
class Cases:
    """Jobs, each at a moment, with what was known about them then."""

    timeline: Timeline
    rows: Ints
    moments: Ints
    features: Features

    @classmethod
    def at(cls, timeline: Timeline, rows: Ints, moments: Ints) -> "Cases":
        return cls(timeline, rows, moments, features_at(timeline, rows, moments))

    def __getitem__(self, which: Ints | Bools) -> "Cases":
        features = {name: values[which] for name, values in self.features.items()}
        return Cases(self.timeline, self.rows[which], self.moments[which], features)

    def questions(self) -> Questions:
        return Questions(self.timeline, self.rows, self.moments)


@dataclass(frozen=True)
class Columns:
    """The features that varied in training, each once, and what stands in where one is missing.

    The stand-in is NaN if training saw gaps too. If it saw none, a model has learnt nothing about a
    gap, and the median is the harmless value.
    """

    stand_ins: dict[str, float]

    @classmethod
    def usable_in(cls, features: Features) -> "Columns":
        stand_ins, seen = {}, set()
        for name, values in features.items():
            gaps, content = np.isnan(values), hash(values.tobytes())
            if content not in seen and not gaps.all() and not (values == values[0]).all():
                stand_ins[name] = np.nan if gaps.any() else float(np.median(values))
            seen.add(content)
        return cls(stand_ins or {"waited": 0.0})

    def matrix(self, features: Features) -> Floats:
        gaps = np.full(len(features["waited"]), np.nan, dtype=np.float32)
        matrix = np.ascontiguousarray(np.array([features.get(name, gaps) for name in self.stand_ins]).T)
        np.copyto(matrix, np.fromiter(self.stand_ins.values(), np.float32), where=np.isnan(matrix))
        return matrix


@dataclass(frozen=True)
class Batch:
    matrix: Floats
    labels: Floats
    weights: Floats


class Examples:
    """The features of every job in some samples, computed once. `ignored` is for ablations."""

    def __init__(self, timeline: Timeline, samples: Iterable[Sample], ignored: Callable[[str], bool]) -> None:
        self.timeline = timeline
        rows = np.unique(np.concatenate([sample.rows for sample in samples]))
        self._cases = Cases.at(timeline, rows, _training_moments(timeline, rows))
        self.columns = Columns.usable_in({name: v for name, v in self._cases.features.items() if not ignored(name)})
        self._matrix = self.columns.matrix(self._cases.features)

    def cases(self, sample: Sample) -> Cases:
        return self._cases[np.searchsorted(self._cases.rows, sample.rows)]

    def batch(self, sample: Sample) -> Batch:
        matrix = self._matrix[np.searchsorted(self._cases.rows, sample.rows)]
        return Batch(matrix, self.timeline.label[sample.rows], sample.weights)


def _training_moments(timeline: Timeline, rows: Ints) -> Ints:
    """One model serves every moment, so 40% of jobs are seen at submission, 40% at start, the rest between."""
    submit, start = timeline.submit[rows], timeline.start[rows]
    share = np.clip(5 * uniform(timeline.identity[rows], salt=2) - 2, 0, 1)
    return submit + (share * np.where(start < NEVER, start - submit, 0)).astype(np.int64)
