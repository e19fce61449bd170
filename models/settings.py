"""What a site can choose about training."""

import math
from dataclasses import dataclass, field, fields
from typing import Annotated, Literal

import msgspec
import numpy as np

from jobrisk.features.clustering import Clustering
from jobrisk.features.errors import ArgumentError
from jobrisk.features.labels import LabelPolicy

type Method = Literal["dynamic", "coarse", "fine"]
type Days = Annotated[float, msgspec.Meta(gt=0, le=36_500)]
_EXPECTED = {
    "method": "dynamic, coarse or fine",
    "clustering": "fuzzy, keys or off",
    **dict.fromkeys(["window_days", "max_window_days", "train_days"], "above 0 and at most 36,500 days"),
    "policy": "a LabelPolicy",
    **dict.fromkeys(["wait_level", "precision"], "from 0.5 to 0.99"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Training settings. The window lengths apply to the dynamic method.

    Parameters
    ----------
    method : "dynamic" refits as jobs arrive; "coarse" and "fine" are fitted once.
    clustering : "fuzzy" joins near-miss keys, "keys" only equal ones, "off" only equal texts.
    window_days : the usual prediction window.
    max_window_days : how long a window may last when little is new.
    train_days : the lengths of the training windows to select from.
    policy : which states are failures and successes.
    wait_level : the share of jobs that should start within their wait bound.
    precision : the share of warnings that should be right.
    """

    method: Method = "dynamic"
    clustering: Clustering = "fuzzy"
    window_days: Days = 1
    max_window_days: Days = 30
    train_days: Annotated[tuple[Days, ...], msgspec.Meta(min_length=1)] = (30, 365)
    policy: LabelPolicy = field(default_factory=LabelPolicy)
    wait_level: Annotated[float, msgspec.Meta(ge=0.5, le=0.99)] = 0.95
    precision: Annotated[float, msgspec.Meta(ge=0.5, le=0.99)] = 0.8

    def __post_init__(self) -> None:
        for each in fields(self):
            given = getattr(self, each.name)
            # Through numpy, any kind of number or sequence becomes a plain one.
            plain = np.array(given, ndmin=int(each.name == "train_days")).tolist()
            try:
                object.__setattr__(self, each.name, msgspec.convert(plain, each.type, strict=False))
            except msgspec.ValidationError as error:
                raise ArgumentError(f"{each.name} should be {_EXPECTED[each.name]}, found {given!r}") from error

    @property
    def training_days(self) -> list[float]:
        """Longest first. The static methods learn from all history."""
        return sorted(set(self.train_days), reverse=True) if self.method == "dynamic" else [math.inf]
