"""LightGBM, as every model here uses it."""

import lightgbm
import numpy as np

from jobrisk.features.arrays import Floats
from jobrisk.models.examples import Batch

# Regularised hard: a job log has far fewer independent cases than rows.
_SHARED = {
    "num_leaves": 31,
    "feature_fraction": 0.15,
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


class Boosted:
    def __init__(self, batch: Batch, rounds: int, **settings: object) -> None:
        settings = _SHARED | {"min_data_in_leaf": int(np.clip(len(batch.labels) // 50, 5, 40))} | settings
        booster = lightgbm.train(settings, lightgbm.Dataset(batch.matrix, batch.labels, weight=batch.weights), rounds)
        # Without its training settings, which may hold an objective function and its data.
        self._booster = lightgbm.Booster(model_str=booster.model_to_string())

    def predict(self, matrix: Floats) -> Floats:
        return np.asarray(self._booster.predict(matrix, num_threads=1))
