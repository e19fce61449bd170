"""What a site can choose about training."""

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, get_args

import numpy as np

from jobrisk.features.errors import ArgumentError
from jobrisk.features.groups import Clustering
from jobrisk.features.labels import LabelPolicy

Method: TypeAlias = Literal["dynamic", "coarse", "fine"]
TARGETS = ("failure", "runtime", "wait")
WAIT_LEVELS = (0.5, 0.99)
_MOST_DAYS = 36_500


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Training settings. The window lengths apply to the dynamic method.

    Parameters
    ----------
    method : "dynamic" refits as jobs arrive; "coarse" and "fine" are fitted once.
    clustering : "fuzzy" joins near-miss keys, "keys" only equal ones, "off" only equal texts.
    window_days : the usual prediction window.
    max_window_days : how long a window may last when little is new.
    train_days : the training windows that compete.
    policy : which states are failures and successes.
    wait_level : the share of jobs that should start within their wait bound.
    """

    method: Method = "dynamic"
    clustering: Clustering = "fuzzy"
    window_days: float = 1
    max_window_days: float = 30
    train_days: tuple[float, ...] = (30, 365)
    policy: LabelPolicy = field(default_factory=LabelPolicy)
    wait_level: float = 0.95

    def __post_init__(self) -> None:
        for name in ("window_days", "max_window_days", "wait_level"):
            object.__setattr__(self, name, float(getattr(self, name)))
        for name, choices in (("method", get_args(Method)), ("clustering", get_args(Clustering))):
            if getattr(self, name) not in choices:
                raise ArgumentError(f"{name} should be one of {', '.join(choices)}, found {getattr(self, name)!r}")
        object.__setattr__(self, "train_days", tuple(np.array(self.train_days, dtype=float, ndmin=1).tolist()))
        lengths = (self.window_days, self.max_window_days, *self.train_days)
        if not self.train_days or not all(0 < days <= _MOST_DAYS for days in lengths):
            raise ArgumentError(f"window lengths should be above 0 and at most {_MOST_DAYS:,} days")
        if not WAIT_LEVELS[0] <= self.wait_level <= WAIT_LEVELS[1]:
            raise ArgumentError("wait_level should be from {} to {}".format(*WAIT_LEVELS))

    @property
    def training_days(self) -> list[float]:
        """Longest first. The static methods learn from all history."""
        return sorted(set(self.train_days), reverse=True) if self.method == "dynamic" else [math.inf]
