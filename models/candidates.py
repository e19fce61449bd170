"""The algorithms that compete."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from jobrisk.features.arrays import Floats
from jobrisk.models.examples import Batch
from jobrisk.models.fitted import Classifier

# Regularised hard: a job log has far fewer independent cases than rows.
_BOOSTING = {
    "objective": "binary",
    "learning_rate": 0.05,
    "num_leaves": 31,
    "feature_fraction": 0.15,
    "lambda_l2": 20,
    "extra_trees": True,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}
_ROUNDS = 250


class Boosted:
    def __init__(self, batch: Batch) -> None:
        settings = _BOOSTING | {"min_data_in_leaf": int(np.clip(len(batch.labels) // 50, 5, 40))}
        self._booster = lightgbm.train(
            settings, lightgbm.Dataset(batch.matrix, batch.labels, weight=batch.weights), _ROUNDS
        )

    def risk(self, matrix: Floats) -> Floats:
        return np.asarray(self._booster.predict(matrix, num_threads=1))


class Trees:
    """A scikit-learn tree or forest. Gaps become a value below all others, which is faster than NaN."""

    def __init__(self, estimator: Any, batch: Batch) -> None:
        self._gap = np.nan_to_num(np.fmin.reduce(batch.matrix, axis=0)) - 1
        self._estimator = clone(estimator).fit(self._filled(batch.matrix), batch.labels, batch.weights)

    def _filled(self, matrix: Floats) -> Floats:
        return np.where(np.isnan(matrix), self._gap, matrix)

    def risk(self, matrix: Floats) -> Floats:
        return np.asarray(self._estimator.predict_proba(self._filled(matrix)) @ self._estimator.classes_)


ALGORITHMS: dict[str, Callable[[Batch], Classifier]] = {
    "lightgbm": Boosted,
    "extra_trees": partial(Trees, ExtraTreesClassifier(50, min_samples_leaf=5, random_state=0)),
    "random_forest": partial(Trees, RandomForestClassifier(40, min_samples_leaf=10, max_samples=0.5, random_state=0)),
    "decision_tree": partial(Trees, DecisionTreeClassifier(max_depth=6, min_samples_leaf=20, random_state=0)),
}
"""The first is the favourite: the others must clearly beat it."""
