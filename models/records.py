"""The record of how a window's models were chosen."""

from dataclasses import asdict, dataclass
from typing import Any

from jobrisk.features.schema import iso
from jobrisk.models.schedule import FEWEST_OF_A_CLASS, FEWEST_OUTCOMES

MODEL_VERSION = 3
"""Raise it when a stored model or cluster table would no longer load, or would be given other features."""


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
    threshold: float = 0.5
    held_out: int = 0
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
    def thin_history_note(self) -> str:
        """What users are told while smoothed rates serve, and otherwise nothing."""
        return (
            f"Too little history for a model, so scores are smoothed failure rates. It needs {FEWEST_OUTCOMES} "
            f"finished jobs, with {FEWEST_OF_A_CLASS} failures and {FEWEST_OF_A_CLASS} successes; "
            f"the current window began with {self.outcomes:,}, of which {self.failures:,} failed."
        ) * (not self.candidates)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"start": iso(self.start), "winner": self.winner}
