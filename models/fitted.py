"""A window's model, and the record of how it was chosen."""

from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.history_features import features_at
from jobrisk.features.table import iso
from jobrisk.features.timeline import Timeline
from jobrisk.models.calibration import Calibration
from jobrisk.models.examples import Columns
from jobrisk.models.rates import SmoothedRates

_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Candidate:
    algorithm: str
    train_days: float | None
    """None for all history."""
    jobs: int
    brier: float
    won: bool

    def __str__(self) -> str:
        return self.algorithm if self.train_days is None else f"{self.algorithm}, {self.train_days:g} days"


@dataclass(frozen=True)
class FitRecord:
    start: int
    outcomes: int
    failures: int
    threshold: float = 0.5
    held_out: int = 0
    candidates: tuple[Candidate, ...] = ()
    """Empty where smoothed rates serve."""
    specialists: int = 0

    @property
    def winner(self) -> str:
        return next((str(candidate) for candidate in self.candidates if candidate.won), "smoothed rates")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"start": iso(self.start), "winner": self.winner}


class Classifier(Protocol):
    def risk(self, matrix: Floats) -> Floats: ...


@dataclass(frozen=True)
class Calibrated:
    classifier: Classifier
    calibration: Calibration

    def risk(self, matrix: Floats) -> Floats:
        return self.calibration(self.classifier.risk(matrix))


@dataclass(frozen=True)
class Specialist:
    """A model for the jobs of one user or application."""

    kind: str
    group: int
    model: Calibrated


@dataclass(frozen=True)
class FailureModel:
    columns: Columns
    general: Calibrated
    specialists: list[Specialist] = field(default_factory=list)
    """Where two apply to a job, the later one serves."""

    def risk(self, timeline: Timeline, rows: Ints, moments: Ints) -> Floats:
        risk = np.empty(len(rows))
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            matrix = self.columns.matrix(features_at(timeline, rows[part], moments[part]))
            risk[part] = self.general.risk(matrix)
            for specialist in self.specialists:
                if (theirs := timeline.groups[specialist.kind][rows[part]] == specialist.group).any():
                    risk[part][theirs] = specialist.model.risk(matrix[theirs])
        return risk


@dataclass(frozen=True)
class Fit:
    model: FailureModel | SmoothedRates
    record: FitRecord
