"""The simple rules that a site could follow without a model. They see the same past as the model does."""

import numpy as np

from jobrisk.features import history
from jobrisk.features.arrays import Floats
from jobrisk.features.query import Feature
from jobrisk.features.registry import FeatureFrame, FeatureSet

ALWAYS_SUCCEEDS, USERS_RATE, LAST_JOB = RULES = (
    "always succeeds",
    "the user's failure rate",
    "same as the user's last job",
)
FOR_RULES = FeatureSet(
    [
        Feature("rate", history.USER, "The user's smoothed failure rate", history.smoothed_rate),
        Feature("ended", history.CLOSEST, "How many jobs have ended", lambda query, groups: query.ended(groups).count),
        Feature(
            "last",
            history.USER,
            "Whether the last job with a label failed",
            lambda query, groups: query.own.marks["failed"][history.last(query, groups, "labelled")],
        ),
    ],
    by_user=True,
)


def rule_risks(frame: FeatureFrame) -> dict[str, Floats]:
    """Each rule's risks, from a frame of FOR_RULES."""
    rate, last = (frame.column(f"user.{name}").astype(float) for name in ("rate", "last"))
    return {ALWAYS_SUCCEEDS: np.zeros(len(frame)), USERS_RATE: rate, LAST_JOB: last}
