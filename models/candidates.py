"""The classifiers that compete."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from jobrisk.features.arrays import Floats
from jobrisk.models.boosting import Boosted
from jobrisk.models.examples import Batch, below_all, standardised


class Classifier(Protocol):
    def predict(self, matrix: Floats) -> Floats: ...


class Trees:
    """A scikit-learn tree or forest, on the features that tell most by themselves. Its cost grows with their number."""

    _MOST_FEATURES, _ROWS_FOR_CHOICE = 32, 4_000

    def __init__(self, estimator: Any, batch: Batch) -> None:
        some = slice(None, None, len(batch.labels) // self._ROWS_FOR_CHOICE + 1)
        telling = np.abs((batch.labels[some] - batch.labels[some].mean()) @ standardised(batch.matrix[some]))
        self._features = np.sort(np.argsort(-telling.round(6), kind="stable")[: self._MOST_FEATURES])
        self._gap = below_all(batch.matrix[:, self._features])
        self._estimator = clone(estimator).fit(self._inputs(batch.matrix), batch.labels, batch.weights)

    def _inputs(self, matrix: Floats) -> Floats:
        """A value below all others is faster than NaN."""
        matrix = matrix[:, self._features]
        return np.where(np.isnan(matrix), self._gap, matrix)

    def predict(self, matrix: Floats) -> Floats:
        return np.asarray(self._estimator.predict_proba(self._inputs(matrix)) @ self._estimator.classes_)


class Network:
    """One hidden layer. It adds up many weak signs, which trees do badly, and its errors differ from theirs."""

    _STAGES, _STAGE_ROWS, _BATCH_ROWS = 12, 12_288, 384
    _DROPPED_SHARE = 0.3

    def __init__(self, batch: Batch) -> None:
        known = np.ma.masked_invalid(batch.matrix[:: len(batch.matrix) // 4_000 + 1])
        self._mean, spread = (np.float32(each.filled(0)) for each in (known.mean(0), known.std(0)))
        self._spread = np.where(spread > 1e-4, spread, np.float32(np.inf))
        inputs, jobs, random = self._scaled(batch.matrix), len(batch.labels), np.random.default_rng(0)
        rows = int(np.clip(jobs, 5 * self._BATCH_ROWS, self._STAGE_ROWS))
        dropped = random.random((rows, inputs.shape[1]), np.float32) < self._DROPPED_SHARE
        kept = ~dropped / np.float32(1 - self._DROPPED_SHARE)
        penalty = 100 * self._BATCH_ROWS / np.clip(jobs, 2_000, 20_000)
        network = MLPClassifier(
            (32,), alpha=penalty, batch_size=self._BATCH_ROWS, learning_rate_init=0.003, shuffle=False, random_state=0
        )
        # A short training would not reach a rare class's rate by itself. The first call only makes the layers.
        rate = np.clip(np.average(batch.labels, weights=batch.weights), 1e-3, 1 - 1e-3)
        network.partial_fit(kept[: self._BATCH_ROWS] * 0, np.zeros(self._BATCH_ROWS), classes=[0, 1])
        network.intercepts_[1][:] = np.log(rate / (1 - rate))
        stages = []
        for _ in range(self._STAGES):
            drawn = random.choice(jobs, rows, p=batch.weights / batch.weights.sum())
            network.partial_fit(inputs[drawn] * kept, batch.labels[drawn])
            stages.append([values.copy() for values in network.coefs_ + network.intercepts_])
        # The mean of the later stages is steadier than the last.
        means = [np.mean(values, axis=0) for values in zip(*stages[self._STAGES // 3 :], strict=True)]
        self._layers = [values.astype(np.float64) for values in means]

    def _scaled(self, matrix: Floats) -> Floats:
        scaled = np.clip((matrix - self._mean) / self._spread, -4, 4)
        return np.where(np.isnan(scaled), np.float32(0), scaled)

    def predict(self, matrix: Floats) -> Floats:
        inner, outer, inner_bias, outer_bias = self._layers
        hidden = np.maximum(self._scaled(matrix) @ inner + inner_bias, 0)
        # The last digits of a matrix product depend on how many jobs are scored together.
        return np.asarray(expit(hidden @ outer[:, 0] + outer_bias).round(9))


@dataclass(frozen=True)
class Blend:
    members: Sequence[Classifier]

    def predict(self, matrix: Floats) -> Floats:
        return np.asarray(np.mean([member.predict(matrix) for member in self.members], axis=0))


ALGORITHMS: dict[str, Callable[[Batch], Classifier]] = {
    "lightgbm": partial(Boosted, rounds=130, objective="binary", learning_rate=0.085),
    "network": Network,
    "extra_trees": partial(Trees, ExtraTreesClassifier(30, min_samples_leaf=5, random_state=0)),
    "random_forest": partial(Trees, RandomForestClassifier(20, min_samples_leaf=10, max_samples=0.5, random_state=0)),
    "decision_tree": partial(Trees, DecisionTreeClassifier(max_depth=6, min_samples_leaf=20, random_state=0)),
}
CANDIDATES = {"blend": ("lightgbm", "network")} | {name: (name,) for name in ALGORITHMS if name != "network"}
"""The algorithms whose mean each candidate is. The first is the favourite: the others must clearly beat it."""
