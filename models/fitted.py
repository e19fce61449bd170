"""A window's models, and the prediction columns that they give."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.labels import KINDS
from jobrisk.features.queue_features import Queue
from jobrisk.models.examples import Cases
from jobrisk.models.rates import SmoothedRates
from jobrisk.models.records import FitRecord

if TYPE_CHECKING:
    from jobrisk.models.failure import FailureModel
    from jobrisk.models.runtime import RuntimeModel
    from jobrisk.models.wait import WaitModel

Predicted: TypeAlias = dict[str, Floats]
KIND_COLUMNS = [f"p_{kind}" for kind in KINDS]
_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Models:
    """One is None if its target was not asked for."""

    failure: "FailureModel | SmoothedRates | None"
    runtime: "RuntimeModel | None"
    wait: "WaitModel | None"

    def in_parts(self, queue: Queue, rows: Ints, moments: Ints) -> Iterator[tuple[Cases, Predicted]]:
        """The predictions, a bounded number at a time, with the cases that they were made from."""
        waits = self.wait.bounds(queue, rows, moments) if self.wait and len(rows) else None
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(first, first + _ROWS_AT_ONCE)
            columns: Predicted = {}
            asked = queue.asked, rows[part], moments[part]
            cases = Cases.at(*asked) if self.failure or self.runtime else Cases(*asked, {})
            if self.failure:
                risks = self.failure.risks(cases)
                columns |= {"p_fail": np.minimum(risks.sum(axis=1), 1)} | dict(zip(KIND_COLUMNS, risks.T, strict=True))
            if self.runtime:
                columns |= self.runtime.estimates(cases)
            if waits is not None:
                columns["wait_bound_s"] = waits[part]
            yield cases, columns


@dataclass(frozen=True)
class Fit:
    models: Models
    record: FitRecord
