"""A model store, from Python."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import Bools
from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.queue_features import Queue
from jobrisk.features.table import complete, iso
from jobrisk.features.timeline import Timeline
from jobrisk.models.conformal import checkpoints
from jobrisk.models.fitted import Fit
from jobrisk.models.records import FitRecord
from jobrisk.models.runner import Runner, Track
from jobrisk.models.schedule import FEWEST_OF_A_CLASS, FEWEST_OUTCOMES
from jobrisk.models.settings import Settings
from jobrisk.predictor import training
from jobrisk.predictor.live import records as slurm
from jobrisk.predictor.partitions import on_each_partition
from jobrisk.predictor.pending import among_history, holds, is_pending
from jobrisk.predictor.predictions import predictions
from jobrisk.predictor.readers.logs import read_jobs, read_records, require_jobs
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.sources import Logs
from jobrisk.predictor.readers.times import read_moment, zone_name
from jobrisk.predictor.score_columns import COLUMNS
from jobrisk.predictor.scoring import Scorer
from jobrisk.predictor.store import cache
from jobrisk.predictor.store.folder import MANIFEST, Store
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.manifest import Manifest
from jobrisk.predictor.training import Arrival

_log = logging.getLogger(__name__)


class Predictor:
    """Opens the model store in `folder`. Every call works on the store's newest state.

    Bad input, and a store that is missing, damaged or untrusted, raise JobriskError.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._store = Store(Path(folder))
        self._loaded: tuple[str, Fit] | None = None
        self._store.read(lambda manifest: None)

    @classmethod
    def train(
        cls,
        logs: Logs,
        folder: str | os.PathLike[str],
        settings: Settings | None = None,
        *,
        replace: bool = False,
        track: Track | None = None,
        **reading: Unpack[Reading],
    ) -> "Predictor":
        """Make a store from a history, given as for `read_jobs`, and fit the current window.

        The jobs of a store that is there already are kept, unless `replace` is true.
        """
        store = Store(Path(folder))
        reading["timezone"] = timezone = zone_name(reading.get("timezone") or store.timezone())
        carried = {} if replace else store.carried()
        training.train(
            store,
            lambda: Arrival(require_jobs(read_records(logs, carried=carried, **reading), logs), carried=carried),
            settings or Settings(),
            timezone,
            int(time.time()),
            Runner(track),
            discard_history=replace,
        )
        predictor = cls(folder)
        _say_if_rates_serve(predictor.windows[-1])
        return predictor

    @classmethod
    def train_from_slurm(
        cls,
        since: str | datetime,
        folder: str | os.PathLike[str],
        settings: Settings | None = None,
        *,
        replace: bool = False,
        track: Track | None = None,
        timezone: str | None = None,
    ) -> "Predictor":
        """`train` on this machine's Slurm. If sacct fails part way, a new store keeps what was read until then."""
        store, now, runner = Store(Path(folder)), int(time.time()), Runner(track)
        timezone, known = zone_name(timezone or store.timezone()), slurm.Known(History(store.folder), {})
        if not replace:
            with suppress(JobriskError):
                known = _known_of_slurm(store)
        fetched = slurm.fetch(known, _past_moment(since, timezone, now), now, runner)
        if fetched.problem and (store.folder / MANIFEST).exists():
            raise fetched.problem
        training.train(
            store,
            lambda: Arrival(fetched.jobs, fetched.read_until),
            settings or Settings(),
            timezone,
            int(time.time()),
            runner,
            discard_history=replace,
        )
        return cls(folder)._after_slurm(fetched)

    def update_from_slurm(self, since: str | datetime | None = None, *, track: Track | None = None) -> bool:
        """`update` with what this machine's Slurm has recorded since the last call, or since `since`."""
        now, runner, timezone = int(time.time()), Runner(track), self.manifest.timezone
        start = None if since is None else _past_moment(since, timezone, now)
        fetched = slurm.fetch(_known_of_slurm(self._store), start, now, runner)
        arrival = Arrival(fetched.jobs, fetched.read_until)
        refitted = training.update(self._store, arrival, timezone, int(time.time()), runner)
        self._after_slurm(fetched)
        return refitted

    def _after_slurm(self, fetched: slurm.Fetched) -> "Predictor":
        if fetched.problem:
            resume = f"`jobrisk update --slurm --model {self._store.folder}` goes on from there"
            raise JobriskError(f"{fetched.problem}. What was read until then is stored; {resume}.")
        _say_if_rates_serve(self.windows[-1])
        return self

    @property
    def manifest(self) -> Manifest:
        return self._store.read(lambda manifest: manifest)

    @property
    def windows(self) -> tuple[FitRecord, ...]:
        """Each fitted window's candidates, scores and winner. The last one serves."""
        return self.manifest.windows

    def ages(self, now: int) -> tuple[int, int]:
        """The seconds since the serving window began, and since the last event on record."""
        return self._store.read(lambda manifest: self._store.ages(manifest, now))

    def update(self, logs: Logs | None = None, *, track: Track | None = None, **reading: Unpack[Reading]) -> bool:
        """Add records, and refit if a window is due or the model is stale. Returns whether it refitted."""
        reading["timezone"] = timezone = reading.get("timezone") or self.manifest.timezone
        carried = self._store.carried()
        records = complete(pd.DataFrame()) if logs is None else read_records(logs, carried=carried, **reading)
        refitted = training.update(
            self._store, Arrival(records, carried=carried), timezone, int(time.time()), Runner(track)
        )
        _say_if_rates_serve(self.windows[-1])
        return refitted

    def score(
        self,
        jobs: Logs,
        *,
        now: str | datetime | None = None,
        only: Sequence[bool] | None = None,
        **reading: Unpack[Reading],
    ) -> pd.DataFrame:
        """The outlook of each job that is pending at `now` (default: the clock), from what was known before it.

        `jobs` need only `user`. The result keeps a data frame's own index. Jobs that have started get no row;
        they count as history for the others, as do those that `only` marks False.
        """
        given, pending, moment = self._read(jobs, now, only, reading)
        return self._store.read(lambda manifest: self._score(manifest, given, pending, moment)).set_axis(
            given.index[pending]
        )

    def compare_partitions(
        self,
        job: Logs,
        *,
        now: str | datetime | None = None,
        only: Sequence[bool] | None = None,
        **reading: Unpack[Reading],
    ) -> pd.DataFrame:
        """One job's scores on each partition that has run jobs of its size for its account, soonest finish first."""
        given, pending, moment = self._read(job, now, only, reading)
        if pending.sum() != 1:
            raise ArgumentError(f"partitions are compared for one pending job, but there are {pending.sum():,}")

        def compare(manifest: Manifest) -> pd.DataFrame:
            history = self._store.history(manifest)
            request = among_history(given, pending, history.context(given["user"], moment, moment), moment)[2]
            places = on_each_partition(request, history, moment)
            if places.empty:
                raise JobriskError("no partition has run a job of this size for this account")
            places["reason"] = holds(given[pending])[0]
            everything = pd.concat([places, complete(given[~pending])], ignore_index=True)
            scores = self._score(manifest, everything, everything.index < len(places), moment)
            scores["partition"], scores["finish_s"] = places["partition"], scores["wait_bound_s"] + scores["runtime_s"]
            return scores.sort_values("finish_s", kind="stable", ignore_index=True)

        return self._store.read(compare)

    def _read(
        self, jobs: Logs, now: str | datetime | None, only: Sequence[bool] | None, reading: Reading
    ) -> tuple[pd.DataFrame, Bools, int]:
        reading["timezone"] = timezone = reading.get("timezone") or self.manifest.timezone
        moment = int(time.time()) if now is None else read_moment(now, timezone, "now")
        given = read_jobs(jobs, history=False, **reading)
        pending = is_pending(given, moment)
        if only is not None:
            pending &= np.array(only, dtype=bool)
        elif not pending.all():
            _log.warning(f"{np.sum(~pending):,} of {len(given):,} jobs were not pending at {iso(moment)}: not scored.")
        return given, pending, moment

    def _score(self, manifest: Manifest, given: pd.DataFrame, pending: Bools, now: int) -> pd.DataFrame:
        settings, users = manifest.settings, sorted(given["user"][pending].unique())
        fit = self._fit_serving_at(manifest, now)
        _say_if_rates_serve(fit.record)
        history = self._store.history(manifest).context(users, int(checkpoints(np.array(now))), now)
        jobs, rows, asked = among_history(given, pending, history, now)
        if not len(rows):
            return predictions(asked, dict.fromkeys(COLUMNS, ()))
        clusters = cache.load_clusters(self._store.folder, manifest, users)
        queue = Queue(Timeline.of(jobs, settings.policy, settings.clustering, clusters))
        scorer = Scorer(fit.models, queue, pa.table(jobs[["name", "workdir"]]))
        return predictions(asked, scorer.score_many(rows, now, asked, holds(given[pending])))

    def _fit_serving_at(self, manifest: Manifest, now: int) -> Fit:
        if self._loaded is None or self._loaded[0] != manifest.model_file:
            self._loaded = manifest.model_file, cache.load_fit(self._store.folder, manifest)
        if self._loaded[1].record.start <= now:
            return self._loaded[1]
        _log.warning(f"The stored model has seen outcomes after {iso(now)}, so one is fitted for that moment.")
        start = max((window.start for window in manifest.schedule if window.start <= now), default=now)
        clusters = cache.load_clusters(self._store.folder, manifest)
        return training.fit_at(self._store.history(manifest), clusters, start, manifest.settings, Runner())


def _known_of_slurm(store: Store) -> slurm.Known:
    return store.read(lambda manifest: slurm.Known(store.history(manifest), manifest.slurm_read_until))


def _past_moment(since: str | datetime, timezone: str, now: int) -> int:
    if (moment := read_moment(since, timezone, "since")) > now:
        raise ArgumentError(f"since should be in the past, found {iso(moment)}")
    return moment


def _say_if_rates_serve(record: FitRecord) -> None:
    if not record.candidates:
        _log.warning(
            f"Too little history for a model, so scores are smoothed failure rates. It needs {FEWEST_OUTCOMES} "
            f"finished jobs, with {FEWEST_OF_A_CLASS} failures and {FEWEST_OF_A_CLASS} successes; "
            f"the current window began with {record.outcomes:,}, of which {record.failures:,} failed."
        )
