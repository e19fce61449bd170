"""The record of how a window's models were chosen."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from jobrisk.features.arrays import Bools, Floats
from jobrisk.features.schema import iso
from jobrisk.models.schedule import FEWEST_OF_A_CLASS, FEWEST_OUTCOMES

MODEL_VERSION = 3
"""Raise it when a stored model or cluster table would no longer load, or would be given other features."""
FEWEST_FAILURES_TO_TELL, REPEATED_FAILURES = 30, 3
LEAST_THRESHOLD = 0.5
"""Whatever the precision allows, nobody is warned about a job that will probably succeed."""


@dataclass(frozen=True)
class Candidate:
    algorithm: str
    train_days: float | None
    """None for all history."""
    jobs: int
    brier: float
    won: bool

    def __str__(self) -> str:
        return self.algorithm if self.train_days is None else f"{self.algorithm}, {self.train_days:g} days"


@dataclass(frozen=True)
class RuntimeCandidate:
    name: str
    accuracy: float
    won: bool


@dataclass(frozen=True)
class FitRecord:
    start: int
    outcomes: int
    failures: int
    threshold: float | None = None
    """The least risk that is warned about. None where no risk gave the precision that the site wants."""
    held_out: int = 0
    held_out_failures: int = 0
    on_record: bool = False
    """Whether the calibration and the threshold rest on what earlier windows predicted, and not on a trial."""
    candidates: tuple[Candidate, ...] = ()
    """Empty where smoothed rates serve."""
    specialists: int = 0
    runtime_candidates: tuple[RuntimeCandidate, ...] = ()
    """Empty where Last-2 serves for want of history."""
    wait_method: str = ""

    @property
    def winner(self) -> str:
        return next((str(candidate) for candidate in self.candidates if candidate.won), "smoothed rates")

    @property
    def described(self) -> str:
        return self.winner + (f" + {self.specialists} user or application models" if self.specialists else "")

    @property
    def runtime_winner(self) -> str:
        return next((candidate.name for candidate in self.runtime_candidates if candidate.won), "Last-2")

    @property
    def too_thin_to_tell(self) -> bool:
        """Whether the want of a threshold may be only a want of history."""
        return self.threshold is None and self.held_out_failures < FEWEST_FAILURES_TO_TELL

    def alarms(self, risk: Floats, failures_in_a_row: Floats) -> Bools:
        """Which jobs are risky enough for a warning. Until a threshold can be told, repeated failures are."""
        if self.too_thin_to_tell:
            return (failures_in_a_row >= REPEATED_FAILURES) & (risk >= LEAST_THRESHOLD)
        return risk >= (self.threshold or math.inf)

    def when_it_warns(self, precision: float) -> str:
        if self.too_thin_to_tell:
            return f"after {REPEATED_FAILURES} failures in a row, until there is enough history to choose a threshold"
        if self.threshold is None:
            return f"never, because no threshold would have made {precision:.0%} of the warnings right"
        return f"from a risk of {self.threshold:.2f}, so that about {precision:.0%} of the warnings are right"

    @property
    def thin_history_note(self) -> str:
        """What users are told while smoothed rates serve, and otherwise nothing."""
        if self.candidates:
            return ""
        return (
            f"Too little history for a model, so scores are smoothed failure rates. It needs {FEWEST_OUTCOMES} "
            f"finished jobs, with {FEWEST_OF_A_CLASS} failures and {FEWEST_OF_A_CLASS} successes; "
            f"the current window began with {self.outcomes:,}, of which {self.failures:,} failed."
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"start": iso(self.start), "winner": self.winner}
