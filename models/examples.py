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

_ROWS_COMPARED = 4_000
_SAME = 0.99


def standardised(matrix: Floats) -> Floats:
    """Columns of mean 0 and spread 1, whose products are correlations. A gap is a value below all others."""
    filled = np.where(np.isnan(matrix), below_all(matrix), matrix).astype(np.float64)
    return np.asarray((filled - filled.mean(axis=0)) / np.maximum(filled.std(axis=0), 1e-6))


def below_all(matrix: Floats) -> Floats:
    return np.asarray(np.nan_to_num(np.fmin.reduce(matrix, axis=0)) - 1)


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
        """Of features that all but repeat one another, the first stands for the rest."""
        step = len(features["waited"]) // _ROWS_COMPARED + 1
        names, stand_ins = [], []
        for name, values in features.items():
            gaps = np.isnan(values)
            if not gaps.all() and not (values == values[0]).all():
                names.append(name)
                stand_ins.append(np.nan if gaps.any() else float(np.median(values[::step])))
        if not names:
            return cls({"waited": 0.0})
        scaled = standardised(np.column_stack([features[name][::step] for name in names]))
        alike, kept = np.abs(scaled.T @ scaled) > _SAME * len(scaled), np.ones(len(names), dtype=bool)
        for at in range(len(names)):
            kept[at] = not (alike[at, :at] & kept[:at]).any()
        return cls({name: value for name, value, keep in zip(names, stand_ins, kept, strict=True) if keep})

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
