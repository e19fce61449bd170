"""From a frame of features to what an estimator is given: the usable columns, the labels and the weights."""

import re
from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.registry import FeatureFrame

_ROWS_COMPARED = 4_000
_SAME = 0.99


@dataclass(frozen=True)
class TrainingSet:
    matrix: Floats
    labels: Floats
    weights: Floats


@dataclass(frozen=True)
class Columns:
    """The columns of a frame that varied in training, and the value that is imputed where one is missing.

    That value is NaN if training saw gaps too. If it saw none, a model has learnt nothing about a gap, and the
    median is the harmless value.
    """

    places: Ints
    imputed: Floats

    @classmethod
    def usable_in(cls, frame: FeatureFrame, ignored: str = "") -> Columns:
        """Of columns that all but repeat one another, the first stands for the rest.

        `ignored` is a regular expression for columns to leave out, in an ablation.
        """
        matrix, some = frame.matrix, frame.matrix[:: len(frame) // _ROWS_COMPARED + 1]
        # The largest value is NaN wherever there is a gap.
        highest, lowest = matrix.max(axis=0), np.fmin.reduce(matrix, axis=0)
        allowed = [not (ignored and re.search(ignored, name)) for name in frame.features.columns]
        places = np.flatnonzero(~np.isnan(lowest) & (highest != lowest) & allowed & frame.features.learnt)
        scaled = standardised(some[:, places])
        alike, kept = np.abs(scaled.T @ scaled) > _SAME * len(scaled), np.ones(len(places), dtype=bool)
        for at in range(len(places)):
            kept[at] = not (alike[at, :at] & kept[:at]).any()
        places = places[kept] if len(places) else np.array([frame.features.columns["waited"]])
        has_gaps, medians = np.isnan(highest[places]), np.median(some[:, places], axis=0)
        return cls(places, np.where(has_gaps, np.nan, medians))

    def of(self, frame: FeatureFrame) -> Floats:
        matrix = frame.matrix.take(self.places, axis=1)
        np.copyto(matrix, self.imputed, where=np.isnan(matrix))
        return matrix


def standardised(matrix: Floats) -> Floats:
    """Columns of mean 0 and spread 1, whose products are correlations. A gap is a value below all others."""
    filled = np.where(np.isnan(matrix), below_all(matrix), matrix).astype(np.float64)
    return np.asarray((filled - filled.mean(axis=0)) / np.maximum(filled.std(axis=0), 1e-6))


def below_all(matrix: Floats) -> Floats:
    return np.asarray(np.nan_to_num(np.fmin.reduce(matrix, axis=0)) - 1)
