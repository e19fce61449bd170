"""Runs independent fits side by side, and reports them to whoever watches.

Each fit has one thread. LightGBM's own threads spin while they wait for one another, which makes it
many times slower on a shared login node.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import joblib
from threadpoolctl import threadpool_limits

MOST_THREADS = 4

Item = TypeVar("Item")
Result = TypeVar("Result")
Track: TypeAlias = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Passes on the steps that it is given, along with their number and a description."""


@dataclass(frozen=True)
class Runner:
    track: Track | None = None
    threads: int = field(default_factory=lambda: min(int(joblib.cpu_count()), MOST_THREADS))

    def map(self, work: Callable[[Item], Result], items: Sequence[Item], description: str) -> list[Result]:
        parallel = joblib.Parallel(self.threads, prefer="threads", return_as="generator", batch_size=1)
        with threadpool_limits(1, "blas"):
            return list(self.tracked(parallel(map(joblib.delayed(work), items)), len(items), description))

    def tracked(self, steps: Iterable[Item], total: int, description: str) -> Iterable[Item]:
        return self.track(steps, total, description) if self.track else steps
