"""The records that bear on one job: its own attempts, and the site's jobs around it."""

import logging
import os
import re
from pathlib import Path

import pandas as pd

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.merging import merge_records
from jobrisk.features.schema import NEVER, complete, in_order, job_ids, seconds
from jobrisk.features.task_ranges import ranges_in
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.slurm import records as slurm
from jobrisk.predictor.store import files
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.manifest import Manifest

DAYS_BEFORE, DAYS_AFTER, MOST_AROUND = 60, 7, 200_000
_log = logging.getLogger(__name__)


def attempts_of(job_id: str, user: str | None, history: History, manifest: Manifest) -> pd.DataFrame:
    """The rows of the newest job with that id, or of an array's tasks. With `user`, nobody else's exist."""
    if not re.fullmatch(r"[^\s\x00-\x1f]{1,100}", job_id):
        raise ArgumentError(f"{job_id[:100]!r} is not a job's id")
    job_id, found = re.sub(r"^(\d+)\[(\d+)\].*", r"\1_\2", job_id), complete(pd.DataFrame())
    for part in reversed(history.parts):
        keys = files.read_by_user(history.folder / part.file, (user and [user]) or None, ["job_id", "array_id", "user"])
        if len(owners := keys["user"][_is_named(keys, job_id)]):
            jobs = complete(files.read_by_user(history.folder / part.file, sorted(set(owners))))
            found = jobs[_is_named(jobs, job_id)]
            break
    if (
        found.empty or found["end"].isna().any() or found["state"].isin(["REQUEUED", "NODE_FAIL"]).any()
    ) and _has_slurm(manifest):
        found = merge_records(found, _from_slurm(job_id, user, manifest))
    if found.empty:
        raise JobriskError(f"no job {job_id}{' of yours' if user else ''} is on record")
    newest = in_order(found).iloc[-1]
    # Ids wrap, so an old job may have the same one.
    same = (found["user"] == newest["user"]) & (found["submit"] > newest["submit"] - pd.Timedelta(days=DAYS_BEFORE))
    return in_order(found[same]).reset_index(drop=True)


def _is_named(jobs: pd.DataFrame, job_id: str) -> pd.Series[bool]:
    ids, (array, _, task) = job_ids(jobs), job_id.partition("_")
    named = (ids == job_id) | (jobs["array_id"] == job_id) | ids.str.startswith(f"{job_id}+")
    if task.isdecimal() and not named.any():
        ranges = ids[ids.str.startswith(f"{array}_[")]
        named = ids.isin([each for each in ranges if any(int(task) in tasks for tasks in ranges_in(each))])
    return named


def _has_slurm(manifest: Manifest) -> bool:
    """Without a configuration, sacct asks DNS and waits."""
    configured = "SLURM_CONF" in os.environ or Path("/etc/slurm/slurm.conf").exists()
    return bool(manifest.slurm_read_until) or (manifest.scheduler == "slurm" and configured)


def _from_slurm(job_id: str, user: str | None, manifest: Manifest) -> pd.DataFrame:
    try:
        jobs = slurm.one_job(job_id) if re.fullmatch(r"\d{1,10}(?:[_+]\d{1,10})?", job_id) else complete(pd.DataFrame())
    except JobriskError as error:
        _log.warning(f"Slurm could not be asked, so only the store's records are used: {error}")
        return complete(pd.DataFrame())
    return jobs[_is_named(jobs, job_id) & ((jobs["user"] == user) | (user is None))]


def around(attempts: pd.DataFrame, history: History) -> pd.DataFrame:
    """The site's jobs from some weeks before these until a little after, with these in their newest form."""
    first, last = int(seconds(attempts["submit"]).min()), int((seconds(attempts["end"]) % NEVER).max())
    since, until = first - DAYS_BEFORE * DAY, max(first, last) + DAYS_AFTER * DAY
    found = [complete(pd.DataFrame())]
    for part in history.newest_first(until):
        if part.last_event >= since and sum(len(jobs) for jobs in found) < 10 * MOST_AROUND:
            jobs = complete(history.read(part))
            found.append(jobs[(seconds(jobs["submit"]) >= since) & (seconds(jobs["submit"]) < until)])
    jobs = pd.concat(found, ignore_index=True)
    nearest = pd.Series(abs(seconds(jobs["submit"]) - first)).rank(method="first") <= MOST_AROUND
    return merge_records(jobs[nearest | (jobs["user"] == attempts["user"].iloc[0])], attempts)
