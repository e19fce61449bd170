"""The learning algorithms. Each is fitted when it is made, is seeded, and uses one thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import lightgbm
import numpy as np
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from jobrisk.features.arrays import Floats
from jobrisk.models.training_set import TrainingSet, below_all, standardised

# Regularised hard: a job log has far fewer independent cases than rows.
_BOOSTING = {
    "num_leaves": 31,
    "feature_fraction": 0.25,
    "lambda_l2": 20,
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 1_000,
    "enable_bundle": False,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "num_threads": 1,
    "verbosity": -1,
}
_FEWEST_DRAWN_OF_A_CLASS = 5


class Estimator(Protocol):
    def predict(self, matrix: Floats) -> Floats: ...


type Algorithm = Callable[[TrainingSet], Estimator]


class Boosted:
    """LightGBM, as every target uses it."""

    def __init__(self, data: TrainingSet, rounds: int, start_from: Floats | None = None, /, **settings: object) -> None:
        settings = _BOOSTING | {"min_data_in_leaf": int(np.clip(len(data.labels) // 50, 5, 40))} | settings
        examples = lightgbm.Dataset(data.matrix, data.labels, weight=data.weights, init_score=start_from)
        booster = lightgbm.train(settings, examples, rounds)
        # Its training settings may hold an objective function, and with it all the training data.
        booster.params = {}
        self._booster = booster

    def predict(self, matrix: Floats, *, raw: bool = False) -> Floats:
        """With `raw`, the sum of the trees, which the caller adds to what they started from."""
        return np.asarray(self._booster.predict(matrix, raw_score=raw, num_threads=1))


def boosted_classifier(data: TrainingSet) -> Boosted:
    """A small sample is learnt in fewer and longer steps."""
    jobs = len(data.labels)
    rounds = int(np.clip(jobs // 120, 30, 60))
    shape = {"extra_trees": False, "feature_fraction": 0.12, "max_bin": 15, "min_data_in_leaf": min(jobs // 50 + 1, 60)}
    return Boosted(data, rounds, objective="binary", learning_rate=9 / rounds, **shape)


class ScikitLearn:
    """Any scikit-learn classifier, whether or not it takes gaps and weights or gives probabilities."""

    def __init__(self, estimator: Any, data: TrainingSet, *, keep_gaps: bool = True) -> None:
        self._gap = np.nan if keep_gaps and get_tags(estimator).input_tags.allow_nan else below_all(data.matrix)
        inputs, labels, self._estimator = self._inputs(data.matrix), data.labels.astype(int), clone(estimator)
        if not hasattr(estimator, "predict_proba"):
            self._estimator = CalibratedClassifierCV(self._estimator, cv=3, ensemble=False)
        step, last = estimator.steps[-1] if isinstance(self._estimator, Pipeline) else ("", estimator)
        if has_fit_parameter(last, "sample_weight"):
            self._estimator.fit(inputs, labels, **{f"{step}__sample_weight" if step else "sample_weight": data.weights})
        else:
            # The sample favours the rarer class, and only its weights undo that. No job is drawn twice, since it
            # would then stand on both sides of the estimator's own cross-validation.
            drawn = np.random.default_rng(0).random(len(labels)) < data.weights / np.quantile(data.weights, 0.9)
            for label in (0, 1):
                drawn[np.flatnonzero(labels == label)[-_FEWEST_DRAWN_OF_A_CLASS:]] = True
            self._estimator.fit(inputs[drawn], labels[drawn])

    def _inputs(self, matrix: Floats) -> Floats:
        return np.where(np.isnan(matrix), self._gap, matrix)

    def predict(self, matrix: Floats) -> Floats:
        return np.asarray(self._estimator.predict_proba(self._inputs(matrix)) @ self._estimator.classes_)


class Trees:
    """A scikit-learn tree or forest, on the features that tell most by themselves. Its cost grows with their number."""

    _MOST_FEATURES, _ROWS_FOR_CHOICE = 32, 4_000

    def __init__(self, estimator: Any, data: TrainingSet) -> None:
        some = slice(None, None, len(data.labels) // self._ROWS_FOR_CHOICE + 1)
        telling = np.abs((data.labels[some] - data.labels[some].mean()) @ standardised(data.matrix[some]))
        self._features = np.sort(np.argsort(-telling.round(6), kind="stable")[: self._MOST_FEATURES])
        # A value below all others is faster than NaN.
        chosen = replace(data, matrix=data.matrix[:, self._features])
        self._estimator = ScikitLearn(estimator, chosen, keep_gaps=False)

    def predict(self, matrix: Floats) -> Floats:
        return self._estimator.predict(matrix[:, self._features])


class Network:
    """One hidden layer. It adds up many weak signs, which trees do badly, and its errors differ from theirs."""

    _STAGES, _STAGE_ROWS, _BATCH_ROWS = 8, 18_432, 768
    _DROPPED_SHARE = 0.2

    def __init__(self, data: TrainingSet) -> None:
        known = np.ma.masked_invalid(data.matrix[:: len(data.matrix) // 4_000 + 1])
        self._mean, spread = (np.float32(each.filled(0)) for each in (known.mean(0), known.std(0)))
        self._spread = np.where(spread > 1e-4, spread, np.float32(np.inf))
        inputs, jobs, random = self._scaled(data.matrix), len(data.labels), np.random.default_rng(0)
        rows = int(np.clip(jobs, 3 * self._BATCH_ROWS, self._STAGE_ROWS))
        dropped = random.random((rows, inputs.shape[1]), np.float32) < self._DROPPED_SHARE
        kept = ~dropped / np.float32(1 - self._DROPPED_SHARE)
        penalty = 100 * self._BATCH_ROWS / np.clip(jobs, 2_000, 20_000)
        network = MLPClassifier(
            (32,), alpha=penalty, batch_size=self._BATCH_ROWS, learning_rate_init=0.007, shuffle=False, random_state=0
        )
        # A short training would not reach a rare class's rate by itself. The first call only makes the layers.
        rate = np.clip(np.average(data.labels, weights=data.weights), 1e-3, 1 - 1e-3)
        network.partial_fit(kept[: self._BATCH_ROWS] * 0, np.zeros(self._BATCH_ROWS), classes=[0, 1])
        network.intercepts_[1][:] = logit(rate)
        stages = []
        for _ in range(self._STAGES):
            drawn = random.choice(jobs, rows, p=data.weights / data.weights.sum())
            network.partial_fit(inputs[drawn] * kept, data.labels[drawn])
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
    members: Sequence[Estimator]

    def predict(self, matrix: Floats) -> Floats:
        return np.asarray(np.mean([member.predict(matrix) for member in self.members], axis=0))


ALGORITHMS: dict[str, Algorithm] = {
    "lightgbm": boosted_classifier,
    "network": Network,
    "extra_trees": partial(Trees, ExtraTreesClassifier(12, min_samples_leaf=5, random_state=0)),
    "random_forest": partial(Trees, RandomForestClassifier(8, min_samples_leaf=10, max_samples=0.5, random_state=0)),
    "decision_tree": partial(Trees, DecisionTreeClassifier(max_depth=6, min_samples_leaf=20, random_state=0)),
}
CANDIDATES: dict[str, tuple[Algorithm, ...]] = {
    "blend": (ALGORITHMS["lightgbm"], ALGORITHMS["network"]),
    **{name: (algorithm,) for name, algorithm in ALGORITHMS.items() if name != "network"},
}
"""The algorithms whose mean each candidate is. The first is the default, which the others must clearly beat."""
