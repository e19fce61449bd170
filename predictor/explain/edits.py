"""A script that has been edited since its application last failed need not fail in that way again."""

import numpy as np

from jobrisk.features.arrays import Bools
from jobrisk.models.target import Predictions
from jobrisk.predictor.explain.evidence import LOW_RISK, Evidence

EDITED = "the script has been edited since the last failure, which may have mended it"


def edited_since_failure(evidence: Evidence, predicted: Predictions, edited_at: int | None) -> Bools:
    """The scheduler copies a script when it is submitted. Time and memory show in the request, so only errors count."""
    if edited_at is None:
        return np.zeros(len(evidence.jobs), dtype=bool)
    failure = evidence.newest(evidence.marked("failed"))
    saved_since = (evidence.own.submit[failure] < edited_at) & (edited_at <= evidence.query.as_of)
    by_error = evidence.own.marks["error"][failure] & (
        predicted["p_error"] >= np.maximum(predicted["p_fail"] / 2, LOW_RISK)
    )
    return np.asarray(saved_since & by_error)
