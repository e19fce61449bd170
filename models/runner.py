"""Runs independent fits side by side, and reports them to whoever watches.

Each fit has one thread. LightGBM's own threads spin while they wait for one another, which makes it
many times slower on a shared login node.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController
lazy from distributed import Client

from jobrisk.features.errors import JobriskError
from jobrisk.features.threads import threads

type Track = Callable[[Iterable[Any], int, str], Iterable[Any]]
"""Passes on the steps that it is given, along with their number and a description."""

_pools = cache(ThreadpoolController)
_DASK_TIMEOUT_S = 10


@dataclass(frozen=True)
class Runner:
    track: Track | None = None
    threads: int = field(default_factory=threads)
    dask: str | None = None
    """The address of a Dask scheduler, whose workers then take the threads' place."""

    def map[Result](
        self, work: Callable[..., Result], items: Sequence[Any], description: str, *shared: object
    ) -> list[Result]:
        """`work(*shared, item)` for each item. `shared` is sent to each Dask worker only once."""
        running = self._on_dask(work, items, shared) if self.dask else self._on_threads(partial(work, *shared), items)
        with _pools().limit(limits=1, user_api="blas"), running as results:
            return list(self.tracked(results, len(items), description))

    def each[Item, Result](self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`map` for small steps, which are not reported. With one thread or one item, it costs no more than a loop."""
        if min(self.threads, len(items)) <= 1:
            return list(map(work, items))
        return Runner(threads=self.threads).map(work, items, "")

    @property
    def local(self) -> Runner:
        """This runner without Dask, for work that shares this process's memory."""
        return replace(self, dask=None)

    def tracked[Item](self, steps: Iterable[Item], total: int, description: str) -> Iterable[Item]:
        return self.track(steps, total, description) if self.track else steps

    @contextmanager
    def _on_threads[Result](self, work: Callable[..., Result], items: Sequence[Any]) -> Iterator[Iterable[Result]]:
        """Not joblib's: its pool starts a helper process, which prints a warning when a command is stopped."""
        pool = ThreadPoolExecutor(self.threads)
        try:
            yield pool.map(work, items) if self.threads > 1 else map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)

    @contextmanager
    def _on_dask[Result](
        self, work: Callable[..., Result], items: Sequence[Any], shared: Sequence[object]
    ) -> Iterator[Iterable[Result]]:
        try:
            client = Client(self.dask, timeout=_DASK_TIMEOUT_S)  # type: ignore[no-untyped-call, unused-ignore]
        except ImportError as error:
            raise JobriskError("Dask is not installed: install jobrisk with its `dask` extra") from error
        except (OSError, ValueError) as error:
            raise JobriskError(f"{self.dask}: no Dask scheduler answers there: {error}") from error
        with client, joblib.parallel_config("dask", client=client, scatter=list(shared)):
            parallel = joblib.Parallel(-1, return_as="generator", batch_size=1)
            yield parallel(joblib.delayed(work)(*shared, item) for item in items)
