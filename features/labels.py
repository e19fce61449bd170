"""Which end states count as failure, which as success, and which as neither."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Distinct, Floats, Ints
from jobrisk.features.errors import ArgumentError
from jobrisk.features.schema import NEVER, numbers, seconds
from jobrisk.features.vocabulary import FINAL_STATES

KINDS = ("timeout", "out_of_memory", "node_fail", "error")
NEAR_MEMORY_LIMIT = 0.8
"""Peaks are sampled, so the last one before a kill lies somewhat below the limit."""
_KIND_OF = {"TIMEOUT": 0, "OUT_OF_MEMORY": 1, "NODE_FAIL": 2, "BOOT_FAIL": 2}


def kinds(jobs: pd.DataFrame) -> Ints:
    """Each job's place in KINDS, should its state count as a failure."""
    # Without cgroups, Slurm calls a job that was killed for memory FAILED. Before 25.11, sacct may show 137 as 9.
    at_its_limit = numbers(jobs["peak_mem_mb"]) >= NEAR_MEMORY_LIMIT * numbers(jobs["mem_mb"])
    state = Distinct(jobs["state"])
    killed = at_its_limit & state.among(["FAILED"]) & np.isin(numbers(jobs["exit_code"]), [9, 137])
    by_state = np.select([state.among([each]) for each in _KIND_OF], list(_KIND_OF.values()), KINDS.index("error"))
    return np.where(killed, KINDS.index("out_of_memory"), by_state)


@dataclass(frozen=True)
class LabelPolicy:
    """States in neither list, and jobs that never started, are history but not labels."""

    failure: tuple[str, ...] = ("BOOT_FAIL", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT")
    success: tuple[str, ...] = ("COMPLETED",)

    def __post_init__(self) -> None:
        _check_states([*self.failure, *self.success])
        if not (self.failure and self.success):
            raise ArgumentError("the label policy needs at least one failure state and one success state")

    def moved(self, moves: Mapping[str, Sequence[str]]) -> LabelPolicy:
        """This policy with states moved to "failure", "success" or "ignore"."""
        if unknown := moves.keys() - {"failure", "success", "ignore"}:
            raise ArgumentError(f"unknown label {min(unknown)!r}: expected failure, success or ignore")
        for label, states in moves.items():
            if not isinstance(states, list | tuple) or not all(isinstance(state, str) for state in states):
                raise ArgumentError(f'{label} should be a list of states, such as ["TIMEOUT"]')
        named = {label: {state.strip().upper() for state in states} for label, states in moves.items()}
        moving = [state for states in named.values() for state in states]
        _check_states(moving)
        failure, success = (
            tuple(sorted(set(kept).difference(moving) | named.get(label, set())))
            for label, kept in (("failure", self.failure), ("success", self.success))
        )
        return LabelPolicy(failure, success)

    def labels(self, jobs: pd.DataFrame) -> Floats:
        """1 for a failure, 0 for a success, NaN for the rest."""
        started = (seconds(jobs["start"]) < NEVER) | jobs["start_unknown"].to_numpy()
        ran, state = started & (seconds(jobs["end"]) < NEVER), Distinct(jobs["state"])
        return np.select([ran & state.among(self.failure), ran & state.among(self.success)], [1.0, 0.0], np.nan)

    def __str__(self) -> str:
        return f"failure = {', '.join(self.failure)}; success = {', '.join(self.success)}"


def _check_states(states: list[str]) -> None:
    for state in states:
        if state not in FINAL_STATES:
            raise ArgumentError(f"unknown state {state!r}: expected one of {', '.join(FINAL_STATES)}")
        if states.count(state) > 1:
            raise ArgumentError(f"state {state} is given more than one label")
