"""Adding records to a store, and refitting when a window is due."""

import logging
from collections.abc import Callable
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from jobrisk.features.groups import group_jobs
from jobrisk.features.job_arrays import JobArrays
from jobrisk.features.queue_features import Queue
from jobrisk.features.table import DAY, NEVER, in_order
from jobrisk.features.timeline import Timeline
from jobrisk.models import sampling
from jobrisk.models.fitted import Fit
from jobrisk.models.runner import Runner
from jobrisk.models.schedule import Window, windows_after, windows_from_scratch
from jobrisk.models.settings import Settings
from jobrisk.predictor.store import cache
from jobrisk.predictor.store.folder import Store
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.manifest import Manifest

_log = logging.getLogger(__name__)


def train(
    store: Store,
    read: Callable[[], pd.DataFrame],
    settings: Settings,
    timezone: str,
    clock: int,
    runner: Runner,
    slurm_read_until: int = 0,
) -> None:
    """`read` gives the jobs. Called here, it lets them be freed once they are stored."""
    jobs = read()
    store.create()
    with store.writing():
        replaced = store.current_histories()
        history = store.new_history().add(jobs)[0]
        del jobs
        pa.default_memory_pool().release_unused()
        manifest = Manifest(
            settings=settings,
            timezone=timezone,
            trained_at=min(clock, max(part.last_event for part in history.parts) + 1),
            history_folder=history.folder.name,
            parts=history.parts,
            replaced_folders=replaced,
            slurm_read_until=slurm_read_until,
        )
        store.commit(_with_current_window(store, manifest, None, NEVER, clock, runner))
    for name in replaced:
        _log.warning(f"The store's earlier history is kept in {store.folder / name} until the next train.")


def update(store: Store, records: pd.DataFrame, clock: int, runner: Runner, slurm_read_until: int = 0) -> bool:
    """Returns whether a model was fitted."""
    with store.writing():
        before = store.read(lambda manifest: manifest)
        history, changed, earliest = store.history(before).add(records)
        _log.info(f"{len(changed):,} jobs are new or changed.")
        manifest = replace(before, parts=history.parts, slurm_read_until=max(before.slurm_read_until, slurm_read_until))
        try:
            cache.model_bytes(store.folder, before)
            known = cache.load_clusters(store.folder, before)
        except cache.StaleCacheError:
            _log.info("Rebuilding the model from the history.")
            clusters, manifest = None, replace(manifest, schedule=())
        else:
            clusters = group_jobs(in_order(changed), before.settings.clustering, known).clusters
            if clusters is not known:
                manifest = cache.save_clusters(store.folder, manifest, clusters)
        manifest = _with_current_window(store, manifest, clusters, earliest, clock, runner)
        if manifest != before:
            store.commit(manifest)
        return manifest.model_file != before.model_file


def fit_at(history: History, clusters: pd.DataFrame, start: int, settings: Settings, runner: Runner) -> Fit:
    """Fit a window from just the part of the history that it needs."""
    # Imported here so that an update with no refit due does not wait for scikit-learn.
    from jobrisk.models.retrainer import fit_window, without_history

    longest = settings.training_days[0]
    pool = history.outcomes(settings.policy, int(max(0, start - longest * DAY)), start, sampling.MOST_OUTCOMES)
    if pool.empty:
        return without_history(start, settings)
    pool = pool[sampling.window_begins(pool["end"].to_numpy(), start, longest, longest) :]
    parts = history.context_in_parts(pool["user"].unique(), since=int(pool["submit"].min()), until=start)
    jobs = JobArrays.joined(JobArrays.of(part, settings.policy, settings.clustering, clusters) for part in parts)
    del pool
    pa.default_memory_pool().release_unused()
    return fit_window(Queue(Timeline(jobs)), start, settings, runner)


def _with_current_window(
    store: Store, manifest: Manifest, clusters: pd.DataFrame | None, earliest_change: int, clock: int, runner: Runner
) -> Manifest:
    """Fit the newest window, unless its model is there and nothing from before its start has changed."""
    history, settings = store.history(manifest), manifest.settings
    if clusters is None:
        for part in runner.tracked(history.parts, len(history.parts), "Clustering names and paths"):
            clusters = group_jobs(in_order(history.read(part)), settings.clustering, clusters).clusters
        assert clusters is not None
        manifest = cache.save_clusters(store.folder, manifest, clusters)
    settled = [window for window in manifest.schedule if window.start <= earliest_change]
    schedule = _extended(settled, history, manifest, clock)
    if len(schedule) == len(settled) == len(manifest.schedule):
        return manifest
    fit = fit_at(history, clusters, schedule[-1].start, settings, runner)
    return cache.save_fit(store.folder, replace(manifest, schedule=tuple(schedule)), fit)


def _extended(settled: list[Window], history: History, manifest: Manifest, clock: int) -> list[Window]:
    """The clock keeps a record with a mistyped year from opening a window in the future."""
    outcomes = history.outcomes(manifest.settings.policy, settled[-1].start if settled else 0, clock)
    ends, failed = outcomes["end"].to_numpy(), outcomes["failed"].to_numpy()
    if settled:
        return settled + windows_after(settled[-1], ends, failed, manifest.settings)
    return windows_from_scratch(ends, failed, manifest.settings, manifest.trained_at)
