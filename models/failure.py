"""A fitted failure model: the risk, its kinds, and which evidence raised it."""

import re
from dataclasses import dataclass, field

import numpy as np

from jobrisk.features.arrays import Floats
from jobrisk.models.calibration import Calibration
from jobrisk.models.candidates import Classifier
from jobrisk.models.examples import Cases, Columns
from jobrisk.models.kinds import KindModel

# A feature belongs to the first topic that matches it.
_TOPICS = {
    "limit": r"_vs_limit$|^(?!site|account|partition|shape).*(timeout_rate|timed_out|near_limit)",
    "change": r"_vs_(last|success)$",
    "like": r"^(application|name\w*|dir|path_cluster|\w*parent|similar)\.",
    "request": r"^(request|cpus|limit)\.",
    "user": r"^user\.",
    "site": r"^site\.",
}


@dataclass(frozen=True)
class Calibrated:
    classifier: Classifier
    calibration: Calibration

    def predict(self, matrix: Floats) -> Floats:
        return self.calibration(self.classifier.predict(matrix))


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
    kinds: KindModel
    usual: Floats
    """The median features of jobs that succeeded."""
    specialists: list[Specialist] = field(default_factory=list)
    """Where two apply to a job, the later one serves."""

    def risks(self, cases: Cases) -> Floats:
        """A row for each job and a column for each kind of failure."""
        matrix = self.columns.matrix(cases.features)
        return self._risk(cases, matrix)[:, None] * self.kinds.shares(matrix)

    def influences(self, cases: Cases) -> dict[str, Floats]:
        """How much each topic's features raise each job's risk.

        Topics overlap, so one alone may be redundant or may need another. Hence the mean of two changes:
        making the topic usual in this job, and making it this job's in a usual one.
        """
        matrix = self.columns.matrix(cases.features)
        usual = np.tile(self.usual, (len(matrix), 1))
        topics = np.array([_topic_of(name) for name in self.columns.stand_ins])
        gap = self._risk(cases, matrix) - self._risk(cases, usual)
        influences: dict[str, Floats] = {}
        for topic in _TOPICS:
            alone, without = (np.where(topics == topic, *pair) for pair in ((matrix, usual), (usual, matrix)))
            influences[topic] = (gap + self._risk(cases, alone) - self._risk(cases, without)) / 2
        return influences

    def _risk(self, cases: Cases, matrix: Floats) -> Floats:
        risk = self.general.predict(matrix)
        for specialist in self.specialists:
            if (theirs := cases.timeline.groups[specialist.kind][cases.rows] == specialist.group).any():
                risk[theirs] = specialist.model.predict(matrix[theirs])
        return risk


def _topic_of(feature: str) -> str:
    return next((topic for topic, pattern in _TOPICS.items() if re.search(pattern, feature)), "")
