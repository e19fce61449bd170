"""Adding records to a store, and refitting when a window is due."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import hashed
from jobrisk.features.attempts import ShiftedTimesError
from jobrisk.features.clustering import Clusters
from jobrisk.features.encoding import CLUSTERED_COLUMNS, Encoder
from jobrisk.features.schema import NEVER, SCHEDULER, in_order
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models import sampling
from jobrisk.models.runner import Runner
from jobrisk.models.schedule import Outcomes, Window, on_record, windows_after, windows_from_scratch
from jobrisk.models.settings import Settings
from jobrisk.models.target import Fit
from jobrisk.predictor.readers.carried import Carried
from jobrisk.predictor.store import cache, files, lookback, track_record
from jobrisk.predictor.store.files import DamagedStoreError
from jobrisk.predictor.store.folder import MANIFEST, Store
from jobrisk.predictor.store.history import History, read_part
from jobrisk.predictor.store.manifest import Manifest
from jobrisk.predictor.store.partitions import Partition
lazy from jobrisk.models import retraining

UPDATES_REMEMBERED = 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrival:
    """New records, and how far their sources have now been read."""

    jobs: pd.DataFrame
    slurm_read_until: dict[str, int] = field(default_factory=dict)
    carried: Carried = field(default_factory=Carried)
    partitions: dict[str, tuple[Partition, ...]] = field(default_factory=dict)
    complete_at: int | None = None
    """When Slurm gave all that it had. Of a log, only its last record tells how new it is."""


def train(
    store: Store,
    read: Callable[[], Arrival],
    settings: Settings,
    timezone: str,
    clock: int,
    runner: Runner,
    *,
    discard_history: bool = False,
) -> None:
    """Fit afresh, on the given jobs together with those that the store holds already.

    `read` gives the jobs. Called here, it lets them be freed once they are stored.
    """
    arrival = read()
    store.create()
    with store.writing():
        history, before = (store.new_history(), None) if discard_history else _stored_history(store, timezone)
        stored, change = history.jobs, history.add(arrival.jobs, timezone, clock)
        history = change.history
        if before:
            predictions = track_record.extended(store, before, history, change.jobs, clock, runner)
        else:
            predictions = "" if discard_history else store.newest("predictions")
        del change
        scheduler = _scheduler(arrival, history, before, clock)
        arrival = replace(arrival, jobs=pd.DataFrame())
        pa.default_memory_pool().release_unused()
        manifest = Manifest(
            settings=settings,
            timezone=timezone,
            trained_at=min(clock, max((part.last_event for part in history.parts), default=clock) + 1),
            history_folder=history.folder.name,
            parts=history.parts,
            replaced_folders=() if discard_history else _set_aside(store, history, before),
            slurm_read_until=(before.slurm_read_until if before else {}) | arrival.slurm_read_until,
            carried_file=before.carried_file if before else "",
            scheduler=scheduler,
            partitions=(before.partitions if before else {}) | arrival.partitions,
            predictions_file=predictions,
            updates=_with_update(before.updates if before else (), arrival, history, clock),
        )
        manifest = store.with_carried(manifest, arrival.carried)
        store.commit(_with_current_window(store, manifest, None, NEVER, clock, runner))
    if stored:
        _log.warning(f"The {stored:,} jobs that the store held are kept. To start afresh instead, give --replace.")
    if stored and not before:
        _log.warning(
            "The manifest was damaged or lost, and with it the settings. Those that were not given again now have "
            f"their defaults, and the time zone is {timezone}."
        )
    if before and before.settings != settings:
        changes = (
            f"{name} is now {value}, not {vars(before.settings)[name]}"
            for name, value in vars(settings).items()
            if value != vars(before.settings)[name]
        )
        _log.warning(f"The store's settings have changed: {'; '.join(changes)}.")
    for name in manifest.replaced_folders:
        _log.warning(
            f"An earlier history is set aside in {store.folder / name}. Each whole part of it can be read as a LOG."
        )


def _stored_history(store: Store, timezone: str) -> tuple[History, Manifest | None]:
    """The store's history and manifest. From a damaged store, a new history of every part that can still be read."""
    manifest = None
    if files.exists(store.folder / MANIFEST):
        with suppress(DamagedStoreError):
            manifest = store.manifest()
            return store.read(store.whole_history), manifest
    folders = [path for path in store.histories() if not (manifest and path.name in manifest.replaced_folders)]
    paths = sorted((path for folder in folders for path in folder.glob("jobs-*")), key=os.path.getmtime)
    history = store.new_history()
    for path in paths:
        try:
            history = history.add(in_order(read_part(path)), timezone).history
        except DamagedStoreError, ShiftedTimesError:
            _log.warning(f"{path} cannot be merged in, so its jobs are in the store only if the logs have them.")
    # Whatever `--slurm` had fetched may be among what is lost.
    return history, manifest and replace(manifest, slurm_read_until={})


def _set_aside(store: Store, history: History, before: Manifest | None) -> tuple[str, ...]:
    """The folders of a damaged store stay as they are, in case more can be saved from them."""
    if before and before.history_folder == history.folder.name:
        return before.replaced_folders
    return tuple(path.name for path in store.histories() if path != history.folder)


def update(store: Store, arrival: Arrival, timezone: str, clock: int, runner: Runner) -> bool:
    """Add records, score them, and refit if a window is due or the cache is stale. Returns whether it refitted."""
    with store.writing():
        before = store.read(lambda manifest: manifest)
        change = store.history(before).add(arrival.jobs, timezone, clock)
        _log.info(f"{len(change.jobs):,} jobs are new or changed.")
        read_until = before.slurm_read_until | arrival.slurm_read_until
        manifest = replace(before, parts=change.history.parts, slurm_read_until=read_until)
        scheduler = _scheduler(arrival, change.history, before, clock)
        manifest = replace(manifest, scheduler=scheduler, partitions=before.partitions | arrival.partitions)
        manifest = replace(
            store.with_carried(manifest, arrival.carried),
            predictions_file=track_record.extended(store, before, change.history, change.jobs, clock, runner),
            updates=_with_update(before.updates, arrival, change.history, clock),
        )
        try:
            cache.model_bytes(store.folder, before)
            known = cache.load_encoder(store.folder, before)
        except cache.StaleCacheError:
            _log.info("Rebuilding the model from the history.")
            known, manifest = None, replace(manifest, schedule=())
        encoder = None
        if known and not change.reworded:
            encoder = known.knowing(change.jobs)
            if encoder.clusters is not known.clusters:
                manifest = cache.save_clusters(store.folder, manifest, encoder.clusters)
        manifest = _with_current_window(store, manifest, encoder, change.earliest, clock, runner)
        if manifest != before:
            store.commit(manifest)
        return manifest.model_file != before.model_file


def _scheduler(arrival: Arrival, history: History, before: Manifest | None, clock: int) -> str:
    """That of the newest job. So a site may move to another, and still add its old logs afterwards."""
    known = before.scheduler if before else Manifest.scheduler
    told, newest = arrival.jobs.attrs.get(SCHEDULER, (known, 0))
    return known if told == known or (before and newest < history.last_submit(clock)) else str(told)


def _with_update(updates: tuple[int, ...], arrival: Arrival, history: History, clock: int) -> tuple[int, ...]:
    reached = arrival.complete_at or history.last_event(clock) or 0
    earlier = tuple(moment for moment in updates if moment <= clock)
    return (*earlier, reached)[-UPDATES_REMEMBERED:] if reached > max(earlier, default=0) else earlier


def fit_at(history: History, encoder: Encoder, schedule: list[Window], settings: Settings, runner: Runner) -> Fit:
    """Fit the last of these windows, from just the part of the history that it needs."""
    longest, start = settings.training_days[0], schedule[-1].start
    first = min(on_record(schedule, start), default=start)
    pool = lookback.outcomes(
        history, settings.policy, int(max(0, first - longest * DAY)), first, sampling.MOST_OUTCOMES
    )
    pool = pool[sampling.window_begins(pool["end"].to_numpy(), first, longest, longest) :]
    pool = pd.concat([pool, lookback.outcomes(history, settings.policy, first, start)])
    users, since = pool["user"].unique(), int(pool["submit"].to_numpy().min(initial=start))
    del pool
    timeline = lookback.timeline_in_sight(history, encoder, users, since, start)
    return retraining.fit_windows(timeline, [start], settings, runner, schedule=schedule)[0]


def _with_current_window(
    store: Store, manifest: Manifest, encoder: Encoder | None, earliest_change: int, clock: int, runner: Runner
) -> Manifest:
    """Fit the newest window, unless its model is there and nothing from before its start has changed.

    Without an encoder, the clusters are made afresh.
    """
    history, settings = store.history(manifest), manifest.settings
    if encoder is None:
        encoder, parts = Encoder(settings.policy, settings.clustering, Clusters()), history.parts
        for part in runner.tracked(parts, len(parts), "Clustering") if settings.clustering == "fuzzy" else ():
            encoder = encoder.knowing(files.read_by_user(history.folder / part.file, columns=CLUSTERED_COLUMNS))
        encoder = replace(encoder, clusters=Clusters(encoder.clusters.table))
        manifest = cache.save_clusters(store.folder, manifest, encoder.clusters)
    settled = [window for window in manifest.schedule if window.start <= earliest_change]
    schedule = _extended(settled, history, manifest, clock)
    if len(schedule) == len(settled) == len(manifest.schedule):
        return manifest
    fit = fit_at(history, encoder, schedule, settings, runner)
    return cache.save_fit(store.folder, replace(manifest, schedule=tuple(schedule)), fit)


def _extended(settled: list[Window], history: History, manifest: Manifest, clock: int) -> list[Window]:
    """The clock keeps a record with a mistyped year from opening a window in the future."""
    since = settled[-1].start // HOUR * HOUR if settled else 0
    found = lookback.outcomes(history, manifest.settings.policy, since, clock)
    outcomes = Outcomes(hashed(found["user"].astype("str")), found["end"].to_numpy(), found["failed"].to_numpy())
    if settled:
        return settled + windows_after(settled[-1], outcomes, manifest.settings)
    return windows_from_scratch(outcomes, manifest.settings, manifest.trained_at)
