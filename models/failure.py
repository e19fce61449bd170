"""A fitted failure model: the risk, its kinds, and which evidence raised it."""

import re
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.models.calibration import Calibration
from jobrisk.models.candidates import Classifier
from jobrisk.models.examples import Cases, Columns
from jobrisk.models.kinds import KindModel

_ROWS_AT_ONCE = 1_000
# A feature belongs to the first topic that matches it.
_TOPICS = {
    "limit": r"_vs_limit$|^(?!site|partition).*(timeout_rate|timed_out|near_limit)",
    "change": r"_vs_(last|success)$",
    "like": r"^(application|name\w*|dir|path_cluster|\w*parent|similar)\.",
    "request": r"^(request|cpus|limit)\.",
    "user": r"^user\.",
    "site": r"^(site|partition)\.",
    "asked": "",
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
        return self._risk(matrix, self._owners(cases))[:, None] * self.kinds.shares(matrix)

    def influences(self, cases: Cases) -> dict[str, Floats]:
        """How much each topic's features raise each job's risk.

        Topics overlap, so one alone may be redundant or may need another. Hence the mean of two changes:
        making the topic usual in this job, and making it this job's in a usual one.
        """
        matrix, owners = self.columns.matrix(cases.features), self._owners(cases)
        topics = np.array([_topic_of(name) for name in self.columns.stand_ins])
        alone = np.array([topics == topic for topic in _TOPICS] + [topics == topics])
        own_features = np.vstack([alone, ~alone])[:, None, :]
        parts = []
        for first in range(0, len(matrix), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            variants = np.where(own_features, matrix[part], self.usual).reshape(-1, len(topics))
            risks = self._risk(variants, np.tile(owners[part], len(own_features))).reshape(2, len(alone), -1)
            gains = risks[0] - risks[1]
            parts.append((gains[:-1] + gains[-1]) / 2)
        return dict(zip(_TOPICS, np.hstack(parts), strict=True))

    def _owners(self, cases: Cases) -> Ints:
        """Each job's place in `specialists`, or -1."""
        owners = np.full(len(cases.rows), -1)
        for place, specialist in enumerate(self.specialists):
            owners[cases.timeline.groups[specialist.kind][cases.rows] == specialist.group] = place
        return owners

    def _risk(self, matrix: Floats, owners: Ints) -> Floats:
        risk = self.general.predict(matrix)
        for place in set(owners.tolist()) - {-1}:
            risk[owners == place] = self.specialists[place].model.predict(matrix[owners == place])
        return risk


@cache
def _topic_of(feature: str) -> str:
    return next(topic for topic, pattern in _TOPICS.items() if re.search(pattern, feature))
