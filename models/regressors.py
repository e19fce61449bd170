"""The runtime estimators that compete. They work in log(1 + seconds)."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from jobrisk.features.arrays import MISSING, Floats
from jobrisk.features.table import HOUR, SIZES
from jobrisk.models.boosting import Boosted
from jobrisk.models.examples import Batch, Cases, Columns

RUNTIME_WITHOUT_HISTORY_S = HOUR


class LastTwo:
    """The mean of the user's last two runs (Tsafrir, Etsion and Feitelson), or else the limit."""

    def predict(self, cases: Cases) -> Floats:
        timeline = cases.timeline
        past = cases.questions().past(timeline.runs, "user")
        last, before = (np.expm1(past.last(back=back).of(timeline.log_runtime)) for back in (0, 1))
        mean = np.log1p((last + np.where(np.isnan(before), last, before)) / 2)
        guess = np.fmin(mean, timeline.log_size["time_limit_s"][cases.rows])
        return np.asarray(np.where(np.isnan(guess), np.log1p(RUNTIME_WITHOUT_HISTORY_S), guess))


class Correction:
    """LightGBM on all jobs, predicting how far the runtime lies from that of the most similar earlier ones.

    Trees have too few leaves to repeat a runtime to the second, but can leave a good first guess alone.
    """

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._lengths = np.array([name.endswith(("runtime", "time_limit_s", "_ran")) for name in columns.stand_ins])
        self._booster: Boosted

    def _inputs(self, cases: Cases) -> tuple[Floats, Floats]:
        similar, limit = cases.features["similar.likeliest_runtime"], cases.features["time_limit_s"]
        first_guess = np.where(np.isnan(similar), np.nan_to_num(limit - 1.5, nan=6), similar)
        matrix = self._columns.matrix(cases.features)
        matrix[:, self._lengths] -= first_guess[:, None]
        return np.column_stack([matrix, first_guess]), first_guess

    def fit_estimate(self, cases: Cases, runtime: Floats, weights: Floats) -> "Correction":
        matrix, first_guess = self._inputs(cases)
        labels = runtime - first_guess

        def objective(predicted: Floats, _: Any) -> tuple[Floats, Floats]:
            """Reweighted least squares for 1 - min/max, plus a little absolute error so that far jobs count."""
            error = predicted - labels
            pull = weights * (np.exp(-np.abs(error)) + 0.2) / (np.abs(error) + 0.2)
            return error * pull, pull

        batch = Batch(matrix, labels, weights)
        self._booster = Boosted(batch, 120, objective=objective, learning_rate=0.12, feature_fraction=0.2)
        return self

    def fit_quantile(self, cases: Cases, runtime: Floats, weights: Floats, level: float) -> "Correction":
        matrix, first_guess = self._inputs(cases)
        batch = Batch(matrix, runtime - first_guess, weights)
        leaf = int(np.clip(len(runtime) // 20, 40, 100))
        self._booster = Boosted(
            batch, 100, objective="quantile", alpha=level, learning_rate=0.1, num_leaves=15, min_data_in_leaf=leaf
        )
        return self

    def predict(self, cases: Cases) -> Floats:
        matrix, first_guess = self._inputs(cases)
        return first_guess + self._booster.predict(matrix)


class Prep:
    """PREP: a small regressor for each path cluster. A thin or unseen one backs off to a wider group's."""

    FEWEST_JOBS, MOST_GROUPS = 30, 200
    _WIDEST_FIRST = ("site", "user", "parent", "application", "path_cluster")
    _FEATURES = (*SIZES, "hour", "application.last_runtime", "application.typical_runtime", "user.last_runtime")

    def __init__(self, cases: Cases, runtime: Floats, weights: Floats) -> None:
        self._trees: dict[tuple[str, int], Any] = {}
        matrix, covered = self._matrix(cases), np.zeros(len(runtime), dtype=bool)
        for kind in reversed(self._WIDEST_FIRST):
            # An application stands in for the path cluster only where the log has no paths.
            groups = {} if kind == "application" and covered.any() else self._groups(cases, kind)
            for group, members in sorted(groups.items(), key=lambda pair: -len(pair[1]))[: self.MOST_GROUPS]:
                if len(members) >= self.FEWEST_JOBS or kind == "site":
                    tree = DecisionTreeRegressor(max_depth=8, min_samples_leaf=5, random_state=0)
                    self._trees[kind, group] = tree.fit(matrix[members], runtime[members], weights[members])
                    covered[members] |= kind == "path_cluster"

    def _matrix(self, cases: Cases) -> Floats:
        gaps = np.full(len(cases.rows), np.nan)
        return np.nan_to_num(np.column_stack([cases.features.get(name, gaps) for name in self._FEATURES]), nan=-1)

    @staticmethod
    def _groups(cases: Cases, kind: str) -> dict[int, Any]:
        # Without clustering, the exact directory is the path cluster.
        hashes = cases.timeline.groups.get(kind, cases.timeline.groups["dir"])[cases.rows]
        members = pd.Series(hashes).groupby(hashes).indices
        return {int(str(group)): places for group, places in members.items() if group != MISSING}

    def predict(self, cases: Cases) -> Floats:
        matrix, runtime = self._matrix(cases), np.empty(len(cases.rows))
        for kind in self._WIDEST_FIRST:
            for group, members in self._groups(cases, kind).items():
                if tree := self._trees.get((kind, group)):
                    runtime[members] = tree.predict(matrix[members])
        return runtime
