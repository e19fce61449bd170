"""Tables from a scheduler's numbered codes to states."""

from collections.abc import Iterable

from jobrisk.predictor.readers.raw import NOTE, Row

UNRECORDED = "UNRECORDED"
"""The state of a job that ended in a way that its record does not tell. It carries no label."""


def by_code(**codes: Iterable[int]) -> dict[int, str]:
    return {code: state for state, numbers in codes.items() for code in numbers}


def unknown_code(kind: str, code: int) -> Row:
    """A newer version's code need not be a failure."""
    return {"state": UNRECORDED, NOTE: f"{kind} {code} is not one that jobrisk knows, so its jobs get no label."}
