"""Given that a job fails, which kind of failure it is."""

import numpy as np

from jobrisk.features.arrays import Floats
from jobrisk.features.labels import KINDS
from jobrisk.models.boosting import Boosted
from jobrisk.models.examples import Batch


class KindModel:
    """Fitted on failures alone, labelled by their place in KINDS. A kind that was never seen gets no share."""

    def __init__(self, failures: Batch) -> None:
        seen, labels = np.unique(failures.labels, return_inverse=True)
        self._seen, self._booster = seen.astype(np.int64), None
        if len(seen) > 1:
            batch = Batch(failures.matrix, labels.astype(np.float64), failures.weights)
            self._booster = Boosted(
                batch, 30, objective="multiclass", num_class=len(seen), learning_rate=0.25, num_leaves=15, lambda_l2=5
            )

    def shares(self, matrix: Floats) -> Floats:
        shares = np.zeros((len(matrix), len(KINDS)))
        shares[:, self._seen] = self._booster.predict(matrix) if self._booster else 1
        return shares
