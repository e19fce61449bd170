"""Feature matrices for the sampled jobs, and no others."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Floats, Ints, uniform
from jobrisk.features.history_features import Features, features_at
from jobrisk.features.table import NEVER
from jobrisk.features.timeline import Timeline
from jobrisk.models.sampling import Sample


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
        matrix = np.empty((len(self.stand_ins), len(features["waited"])), dtype=np.float32)
        for column, (name, stand_in) in zip(matrix, self.stand_ins.items(), strict=True):
            column[:] = features.get(name, np.nan)
            column[np.isnan(column)] = stand_in
        return np.ascontiguousarray(matrix.T)


@dataclass(frozen=True)
class Batch:
    matrix: Floats
    labels: Floats
    weights: Floats


class Examples:
    """The features of every job in some samples, computed once."""

    def __init__(self, timeline: Timeline, samples: Iterable[Sample]) -> None:
        self.timeline = timeline
        self._rows = np.unique(np.concatenate([sample.rows for sample in samples]))
        features = features_at(timeline, self._rows, _training_moments(timeline, self._rows))
        self.columns = Columns.usable_in(features)
        self._matrix = self.columns.matrix(features)

    def batch(self, sample: Sample) -> Batch:
        matrix = self._matrix[np.searchsorted(self._rows, sample.rows)]
        return Batch(matrix, self.timeline.label[sample.rows], sample.weights)


def _training_moments(timeline: Timeline, rows: Ints) -> Ints:
    """One model serves every moment, so 40% of jobs are seen at submission, 40% at start, the rest between."""
    submit, start = timeline.submit[rows], timeline.start[rows]
    share = np.clip(5 * uniform(timeline.identity[rows], salt=2) - 2, 0, 1)
    return submit + (share * np.where(start < NEVER, start - submit, 0)).astype(np.int64)
