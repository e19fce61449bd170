"""The Python door to jobrisk: a model store, the features of a log, and reports."""

import dataclasses
import logging
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import Bools, Floats
from jobrisk.features.encoding import encode
from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.registry import HISTORY, MEMORY, QUEUE, frames_of_rows
from jobrisk.features.schema import AT_SUBMISSION, NEVER, complete, iso, timestamps
from jobrisk.features.timeline import Timeline, times_at
from jobrisk.features.vocabulary import DAY
from jobrisk.models.records import FitRecord
from jobrisk.models.runner import Runner, Track
from jobrisk.models.schedule import Window
from jobrisk.models.settings import Settings
from jobrisk.models.target import Fit
from jobrisk.predictor.diagnosis.answer import Diagnosis
from jobrisk.predictor.diagnosis.output_file import with_output
from jobrisk.predictor.output.directives import DIRECTIVES
from jobrisk.predictor.output.scores import COLUMNS
from jobrisk.predictor.readers.logs import read_history, read_jobs, read_records, require_jobs
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.sources import Logs, site_name
from jobrisk.predictor.readers.times import read_moment, zone_name
from jobrisk.predictor.scoring.known_jobs import KnownJobs
from jobrisk.predictor.scoring.partitions import STUCK, on_each_partition
from jobrisk.predictor.scoring.requests import Requests, is_scored, numbered
from jobrisk.predictor.scoring.score import as_frame, score
from jobrisk.predictor.slurm import records as slurm
from jobrisk.predictor.store import cache, files, lookback, training
from jobrisk.predictor.store.folder import MANIFEST, Store
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.manifest import Manifest
from jobrisk.predictor.store.training import Arrival
lazy from jobrisk.predictor.auditing.report import audit_document
lazy from jobrisk.predictor.auditing.selection import Choices, Selection
lazy from jobrisk.predictor.auditing.summary import Audit, audit_jobs, compared_at
lazy from jobrisk.predictor.diagnosis import causes, records
lazy from jobrisk.predictor.evaluation.report import evaluation_document
lazy from jobrisk.predictor.evaluation.result import Evaluation
lazy from jobrisk.predictor.evaluation.status import Status, status
lazy from jobrisk.predictor.output.html import write_html

_log = logging.getLogger(__name__)


class Predictor:
    """A model store. Every call works on its newest state.

    Parameters
    ----------
    folder : a store that `train` made.

    Raises
    ------
    JobriskError : from any method, for bad input, and for a store that is missing, damaged or untrusted.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._store = Store(Path(folder))
        self._loaded: tuple[str, Fit] | None = None
        self._store.read(lambda manifest: None, even_if_damaged=True)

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
    ) -> Predictor:
        """Make a store from a history, and fit the models of the current window.

        Parameters
        ----------
        logs, reading : as for `read_jobs`.
        folder : where the store goes. The jobs of a store that is there already are kept.
        settings : the method, labels and windows. The store keeps them. Default: those of the existing store.
        replace : delete the jobs of an existing store instead.
        track : wraps each long loop, for a progress bar.
        """
        (store := Store(Path(folder))).require_a_place()
        reading["timezone"] = timezone = zone_name(reading.get("timezone") or store.timezone())
        carried = {} if replace else store.carried()
        training.train(
            store,
            lambda: Arrival(require_jobs(read_records(logs, carried=carried, **reading), logs), carried=carried),
            settings or store.settings(),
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
    ) -> Predictor:
        """`train` on what this machine's Slurm has recorded from `since` on. The other parameters are `train`'s.

        If sacct fails part way, a new store keeps what was read until then, and JobriskError is raised.
        """
        store, now, runner = Store(Path(folder)), int(time.time()), Runner(track)
        timezone, known = zone_name(timezone or store.timezone()), slurm.Known(History(store.folder), {})
        store.require_a_place()
        if not replace:
            with suppress(JobriskError):
                known = store.read(
                    lambda manifest: slurm.Known(store.whole_history(manifest), manifest.slurm_read_until)
                )
        fetched = slurm.fetch(known, _past_moment(since, timezone, now), now, runner)
        if fetched.problem and files.exists(store.folder / MANIFEST):
            raise fetched.problem
        training.train(
            store,
            lambda: _arrival(fetched, now),
            settings or store.settings(),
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
        known = self._store.read(lambda manifest: slurm.Known(self._store.history(manifest), manifest.slurm_read_until))
        fetched = slurm.fetch(known, start, now, runner)
        refitted = training.update(self._store, _arrival(fetched, now), timezone, int(time.time()), runner)
        self._after_slurm(fetched)
        return refitted

    def _after_slurm(self, fetched: slurm.Fetched) -> Predictor:
        if fetched.problem:
            resume = f"`jobrisk update --slurm --model {self._store.folder}` goes on from there"
            raise JobriskError(f"{fetched.problem}. What was read until then is stored; {resume}.")
        _say_if_rates_serve(self.windows[-1])
        return self

    @property
    def manifest(self) -> Manifest:
        return self._store.read(lambda manifest: manifest, even_if_damaged=True)

    @property
    def windows(self) -> tuple[FitRecord, ...]:
        """Each fitted window's candidates, scores and winner. The last one serves."""
        return self.manifest.windows

    def ages(self, now: int) -> tuple[int, int]:
        """The seconds since the serving window began, and since the last event on record."""
        return self._store.read(lambda manifest: self._store.ages(manifest, now))

    def status(self, now: str | datetime | None = None) -> Status:
        """Whether the store is kept up, and how well its models have predicted the jobs of the last weeks."""
        return status(self._store, self.moment(now))

    def audit(
        self,
        policy: LabelPolicy | None = None,
        *,
        compare_at: str | datetime | None = None,
        anonymize: bool = False,
        timezone: str | None = None,
        **choices: Unpack[Choices],
    ) -> Audit:
        """`audit` on the stored history, of which it reads only what it needs. The labels and zone are the store's."""

        def audited(manifest: Manifest) -> Audit:
            history, zone = self._store.history(manifest), timezone or manifest.timezone
            selection = Selection.of(choices, zone).ending_by(history.last_event(int(time.time())) or 0)
            jobs, labels = lookback.jobs_between(history, *selection.context), policy or manifest.settings.policy
            moment = compared_at(compare_at, zone)
            return audit_jobs(jobs, labels, selection, moment, site_name(jobs), anonymize=anonymize)

        return self._store.read(audited)

    def update(self, logs: Logs | None = None, *, track: Track | None = None, **reading: Unpack[Reading]) -> bool:
        """Add records to the store, and refit if a window is due or the model is stale.

        Parameters
        ----------
        logs, reading : as for `read_jobs`. They may overlap the stored history. Without logs, it only rebuilds.
        track : wraps each long loop, for a progress bar.

        Returns
        -------
        Whether it refitted. Either way, the store has been written.
        """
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
        running: bool = False,
        edited_at: int | None = None,
        **reading: Unpack[Reading],
    ) -> pd.DataFrame:
        """Predict how the pending jobs will fare, from what was known before `now`.

        Parameters
        ----------
        jobs : as for `read_jobs`. Only `user` is required. Jobs that have started get no row, but count as history.
        now : the time of the score. Default: the clock.
        only : for each row, whether to score it. The others count as history.
        running : score the running jobs in place of the pending ones, costliest first. They need a `start`.
        edited_at : when the jobs' script was last saved, in seconds since 1970.
        reading : as for `read_jobs`.

        Returns
        -------
        A row for each pending job, with a data frame's own index. docs/commands.md lists the columns.

        Examples
        --------
        A job that was submitted at 09:00 and started at 09:20 is scored with ``now="2026-01-31T09:10Z"``, even if
        the store knows how it ended. With ``now="2026-01-31T09:30Z"`` it gets no row.
        """
        given, chosen, as_of = self._read(jobs, now, only, reading, running=running)
        if not chosen.any():
            return as_frame(dict.fromkeys(COLUMNS, ())).set_axis(given.index[:0])

        def scored(manifest: Manifest) -> pd.DataFrame:
            fit, known = self._fit_serving_at(manifest, as_of), self._known(manifest, given, chosen, as_of)
            requests = Requests.of_table(given[chosen], as_of, running=running, edited_at=edited_at)
            return as_frame(score(fit, known, requests, as_of, Runner()))

        scores = self._store.read(scored).set_axis(given.index[chosen])
        pa.default_memory_pool().release_unused()
        return scores.sort_values("core_hours_at_risk", ascending=False, kind="stable") if running else scores

    def running_jobs(self, now: str | datetime | None = None) -> pd.DataFrame:
        """The stored jobs that were running at `now`. One that has ended since the last update is among them."""
        as_of = self.moment(now)
        return self._store.read(lambda manifest: lookback.running_jobs(self._store.history(manifest), as_of))

    def moment(self, now: str | datetime | None, timezone: str | None = None) -> int:
        """A time in seconds since 1970. By default it is the clock's, and in the store's zone."""
        return int(time.time()) if now is None else read_moment(now, timezone or self.manifest.timezone, "now")

    def compare_partitions(
        self,
        job: Logs,
        *,
        now: str | datetime | None = None,
        only: Sequence[bool] | None = None,
        **reading: Unpack[Reading],
    ) -> pd.DataFrame:
        """Score one job on each partition that is large enough, and that its account may use.

        It takes the parameters of `score`, and gives its columns with `partition` and `finish_s`, soonest first.
        """
        given, pending, as_of = self._read(job, now, only, reading)
        if pending.sum() != 1:
            raise ArgumentError(f"partitions are compared for one pending job, but there are {pending.sum():,}")

        def compared(manifest: Manifest) -> pd.DataFrame:
            known, request = self._known(manifest, given, pending, as_of), Requests.of_table(given[pending], as_of)
            whole = known.imputed(request.table, known.batches(request.table["user"]), with_account=True)
            places = on_each_partition(whole.to_pandas(), self._store.history(manifest), known.partitions, as_of)
            if places.empty:
                raise JobriskError("no partition that this account may use has run a job of this size")
            # Why it is stuck where it is says nothing of the other partitions.
            holds = ["" if re.fullmatch(STUCK, request.holds[0]) else request.holds[0]] * len(places)
            requests = Requests(Requests.of_table(places, as_of).table, holds, request.directives * len(places))
            known.partitions = dataclasses.replace(known.partitions, in_history=frozenset(places["partition"]))
            scores = as_frame(score(self._fit_serving_at(manifest, as_of), known, requests, as_of, Runner()))
            after = list(scores.columns).index("as_of")
            scores.insert(after, "partition", places["partition"])
            scores.insert(after + 1, "finish_s", scores["wait_bound_s"] + scores["runtime_s"])
            return scores.sort_values("finish_s", kind="stable", ignore_index=True)

        return self._store.read(compared)

    def why(self, job_id: str | int, *, user: str | None = None, read_output: bool = True) -> Diagnosis:
        """Why a job ended as it did. Slurm is asked about one that the store does not know to have ended.

        Parameters
        ----------
        job_id : of a job, a task or an array. Of an array, the first task that failed is explained.
        user : look only at this user's jobs.
        read_output : quote the telling line of the job's output file, if it is found and can be read.
        """

        def diagnosed(manifest: Manifest) -> Diagnosis:
            history, policy = self._store.history(manifest), manifest.settings.policy
            attempts = records.attempts_of(str(job_id).strip(), user, history, manifest)
            job = attempts.loc[[causes.chosen(attempts, policy)]]
            inquiry = causes.Inquiry(job, records.around(attempts, history), policy, DIRECTIVES[manifest.scheduler])
            return inquiry.diagnosis(self._risk_at_submission(job, manifest))

        diagnosis = self._store.read(diagnosed)
        return with_output(diagnosis, None) if read_output else diagnosis

    def _risk_at_submission(self, job: pd.DataFrame, manifest: Manifest) -> float | None:
        """Only if the stored model was serving then. An older one would take as long to fit as `train`."""
        submit, serving = int(job["submit"].iloc[0].timestamp()), manifest.windows[-1]
        with suppress(cache.StaleCacheError):
            if serving.start <= submit and serving.candidates and pd.notna(job["start"].iloc[0]):
                return float(self.score(job[list(AT_SUBMISSION)], now=str(submit))["p_fail"].iloc[0])
        return None

    def _read(
        self,
        jobs: Logs,
        now: str | datetime | None,
        only: Sequence[bool] | None,
        reading: Reading,
        *,
        running: bool = False,
    ) -> tuple[pd.DataFrame, Bools, int]:
        reading["timezone"] = timezone = reading.get("timezone") or self.manifest.timezone
        as_of, given = self.moment(now, timezone), read_jobs(jobs, history=False, **reading)
        chosen = is_scored(given, as_of, running=running)
        if only is not None:
            if len(only) != len(given):
                raise ArgumentError(f"only should have a value for each of {len(given):,} jobs, found {len(only):,}")
            chosen = chosen & np.array(only, dtype=bool)
        elif not chosen.all():
            state = "known to be running" if running else "pending"
            _log.warning(f"{np.sum(~chosen):,} of {len(given):,} jobs were not {state} at {iso(as_of)}: not scored.")
        return given.assign(job_id=numbered(given)), chosen, as_of

    def _known(self, manifest: Manifest, given: pd.DataFrame, chosen: Bools, now: int) -> KnownJobs:
        users, others = sorted(given["user"][chosen].unique()), complete(given[~chosen]).dropna(subset="submit")
        # Other users' jobs feed only the site's totals, so their text need not be clustered.
        others = others.assign(**{text: others[text].where(others["user"].isin(users)) for text in ("name", "workdir")})
        encoder = cache.load_encoder(self._store.folder, manifest, users)
        return KnownJobs(self._store.history(manifest), encoder, now, manifest, others)

    def _fit_serving_at(self, manifest: Manifest, now: int) -> Fit:
        if self._loaded is None or self._loaded[0] != manifest.model_file:
            self._loaded = manifest.model_file, cache.load_fit(self._store.folder, manifest)
        fit = self._loaded[1]
        if fit.record.start > now:
            _log.warning(f"The stored model has seen outcomes after {iso(now)}, so one is fitted for that time.")
            schedule = [window for window in manifest.schedule if window.start <= now] or [Window(now, 0, 0)]
            encoder = cache.load_encoder(self._store.folder, manifest)
            fit = training.fit_at(self._store.history(manifest), encoder, schedule, manifest.settings, Runner())
        _say_if_rates_serve(fit.record)
        return fit


def job_features(
    logs: Logs, at: Literal["submit", "start"] = "submit", settings: Settings | None = None, **reading: Unpack[Reading]
) -> pd.DataFrame:
    """Every job's features, from only what had happened before its submission or its start.

    Parameters
    ----------
    logs, reading : as for `read_jobs`.
    at : when each job is seen. At "start", a job that never started has no features.
    settings : its `policy` and `clustering` apply.

    Returns
    -------
    A row for each row of `read_jobs(logs)`, with the same index. It has `job_id`, `cluster`, `submit` and `as_of`, and
    then the columns of docs/features.md. It holds nothing of the job's own outcome.

    Examples
    --------
    Job A fails at 09:06. The same user's job B is submitted at 09:00 and starts at 09:30. B's `user.last_outcome`
    is missing at "submit", and 1 at "start".
    """
    jobs, settings = complete(read_history(logs, **reading)), settings or Settings()
    timeline = Timeline(encode(jobs, settings.policy, settings.clustering))
    as_of = times_at(timeline, at)
    rows, columns = np.flatnonzero(as_of < NEVER), dict[str, Floats]()
    wanted = dict.fromkeys((HISTORY, QUEUE, MEMORY), (rows, as_of[rows]))
    for features, frame in frames_of_rows(timeline, wanted, Runner().each).items():
        columns |= {name: frame.column(name) for name in features.columns}
    keys = jobs[["job_id", "cluster", "submit"]].assign(as_of=timestamps(as_of))
    return keys.join(pd.DataFrame(columns, rows))


def audit_slurm(
    policy: LabelPolicy | None = None,
    *,
    compare_at: str | datetime | None = None,
    anonymize: bool = False,
    timezone: str | None = None,
    track: Track | None = None,
    **choices: Unpack[Choices],
) -> Audit:
    """`audit` on what this machine's Slurm has recorded. Without `since`, it is of a week."""
    selection, moment, now = Selection.of(choices, timezone), compared_at(compare_at, timezone), int(time.time())
    if selection.since > now:
        raise ArgumentError(f"since should be in the past, found {iso(selection.since)}")
    selection = dataclasses.replace(selection, since=selection.since or min(selection.until, now) - 7 * DAY)
    first, last = (selection := selection.ending_by(now)).context
    jobs = complete(slurm.between(first, min(last, now + 1), Runner(track))).reset_index(drop=True)
    return audit_jobs(jobs, policy or LabelPolicy(), selection, moment, site_name(jobs), anonymize=anonymize)


def write_report(result: Audit | Evaluation, path: str | os.PathLike[str]) -> None:
    """Write what `audit` or `evaluate` gave as one HTML file, which only its owner can read."""
    if isinstance(result, Audit):
        write_html(audit_document(result), Path(path))
    else:
        write_html(evaluation_document(result), Path(path))


def _arrival(fetched: slurm.Fetched, now: int) -> Arrival:
    complete_at = None if fetched.problem else now
    return Arrival(fetched.jobs, fetched.read_until, partitions=fetched.partitions, complete_at=complete_at)


def _past_moment(since: str | datetime, timezone: str, now: int) -> int:
    if (moment := read_moment(since, timezone, "since")) > now:
        raise ArgumentError(f"since should be in the past, found {iso(moment)}")
    return moment


def _say_if_rates_serve(record: FitRecord) -> None:
    if record.thin_history_note:
        _log.warning(record.thin_history_note)
