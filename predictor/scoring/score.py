"""The one scoring function. The command, Python and the server all come here, after the same validation."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import Floats, Ints, combined, hashed
from jobrisk.features.encoding import JobArrays
from jobrisk.features.query import AsOfQuery
from jobrisk.features.registry import HISTORY, RUNNING, in_turns
from jobrisk.features.schema import iso, timestamps
from jobrisk.features.vocabulary import HOUR
from jobrisk.models.runner import Runner
from jobrisk.models.target import Fit, Predictions
from jobrisk.predictor.explain.advice import Case, advice
from jobrisk.predictor.explain.edits import EDITED, edited_since_failure
from jobrisk.predictor.explain.evidence import Evidence
from jobrisk.predictor.explain.limits import Allowed, advised_limits
from jobrisk.predictor.explain.reasons import is_grounded, reasons
from jobrisk.predictor.explain.running import running_advice, running_reasons
from jobrisk.predictor.output.directives import DIRECTIVES
from jobrisk.predictor.output.scores import COLUMNS, TIMES, WHOLE_NUMBERS
from jobrisk.predictor.scoring.known_jobs import Batch, KnownJobs, OwnJobs
from jobrisk.predictor.scoring.partitions import STUCK, Partitions, stuck, with_slurms_limits
from jobrisk.predictor.scoring.requests import Requests

type Scores = dict[str, Any]
"""For each column, an array with an element for each job. Times are in seconds, and an unknown number is NaN."""
_WAIT_NOTES = {"no waits": "the log records no waits", "BMBP": "few waits are on record, so the bound is rough"}


def score(fit: Fit, known: KnownJobs, requests: Requests, now: int, runner: Runner) -> Scores:
    """Predict, explain and advise on some pending or running jobs.

    Parameters
    ----------
    fit : the models that serve at `now`.
    known : the history.
    requests : the jobs to score. What they leave out is imputed.
    now : the time of the score, in seconds since 1970. Only what happened before it is used.
    runner : scores the batches of a long queue side by side.

    Examples
    --------
    Jobs A and B of one user were submitted at 09:00 and 09:10, and both are pending at 09:30. Scored together at
    09:30, each knows that the other waits, and how every job had ended by 09:29:59.
    """
    batches = known.batches(requests.table["user"])
    table = known.imputed(requests.table, batches)
    submit = table["submit"].to_numpy()
    jobs, encoder = known.encoder.requests(
        table.drop_columns("submit").append_column("submit", [np.minimum(submit, now)])
    )
    running = requests.starts is not None
    jobs = jobs if requests.starts is None else replace(jobs, start=requests.starts)
    known.add_scored(table, jobs.start, encoder)
    site, array_tasks, serving = known.site(), _array_tasks(table, jobs), fit.serving(running=running)

    limits = known.partitions.time_limits(table)
    directives = [str(each) if each in DIRECTIVES else known.scheduler for each in requests.directives]

    def score_piece(own: OwnJobs, places: Ints) -> Scores:
        query = AsOfQuery(jobs[places], np.full(len(places), now), site, own.history)
        frames = {features: features.of_query(query) for features in serving.feature_sets}
        predicted, evidence = serving.predict(frames), Evidence(query, own.requests, table, places)
        predicted["edited"] = edited = edited_since_failure(evidence, predicted, requests.edited_at)
        if running:
            why, what = running_reasons(evidence, predicted), running_advice(evidence, predicted)
            unexplained = predicted["p_fail"] * [not each for each in why]
            from_before = reasons(evidence, unexplained, fit.models["failure"], frames[RUNNING])
            why = [of_run or earlier for of_run, earlier in zip(why, from_before, strict=True)]
            risky = predicted["p_fail"] >= known.precision
        else:
            allowed = with_slurms_limits(Allowed.by_history(frames[HISTORY]), limits[places])
            predicted |= advised_limits(frames, predicted, allowed) | {"allowed_s": allowed.time_limit_s}
            why = reasons(evidence, predicted["p_fail"], fit.models["failure"], frames[HISTORY])
            what = advice(Case(evidence, predicted, allowed, array_tasks[places], [directives[at] for at in places]))
            risky = fit.record.alarms(predicted["p_fail"], frames[HISTORY].amount("application.failures_in_a_row"))
        for job in np.flatnonzero(edited):
            why[job] = [EDITED, *why[job][:1]]
        predicted["warning"] = risky & ~edited & ~predicted["checkpointing"] & [is_grounded(each) for each in why]
        return predicted | {"reasons": np.fromiter(why, object), "advice": np.fromiter(what, object)}

    def score_batch(batch: Batch) -> list[tuple[Ints, Scores]]:
        return [(some, score_piece(own, some)) for own, places in known.own(batch, jobs) for some in in_turns(places)]

    places, parts = zip(*(*pieces for pieces in runner.each(score_batch, batches)), strict=True)
    order = np.argsort(np.concatenate(places))
    scores: Scores = dict.fromkeys(WHOLE_NUMBERS, np.full(len(jobs), np.nan))
    scores |= {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
    scores |= {name: table[name].to_numpy() for name in ("job_id", "cluster", "user")}
    scores |= {"submit": submit, "as_of": np.full(len(jobs), now), "tasks": jobs.tasks}
    scores["core_hours_at_risk"] = _core_hours_at_risk(jobs, scores)
    scores["wait_note"] = np.full(len(jobs), None if running else _WAIT_NOTES.get(fit.record.wait_method), object)
    if not running:
        _mark_obstacles(scores, table, requests.holds, known.partitions, directives, limits)
    return in_column_order(scores)


def _mark_obstacles(
    scores: Scores, table: pa.Table, holds: list[str], partitions: Partitions, directives: list[str], limits: Floats
) -> None:
    """A job that does not compete in the queue has no wait bound. One that never will is told what to change."""
    allowed, asked, unknown = scores.pop("allowed_s"), table["time_limit_s"].to_numpy(), cache(partitions.unknown)
    # Of a job that is in the queue, Slurm's own reason is the better word: its QOS may allow more.
    too_long = (asked > limits) & (scores["submit"] >= scores["as_of"])
    for at, (hold, *place) in enumerate(zip(holds, scores["cluster"], table["partition"].to_pylist(), strict=True)):
        reason, obstacle = "PartitionTimeLimit" if too_long[at] else hold, unknown(*place)
        if reason and re.fullmatch(STUCK, reason):
            obstacle = stuck(reason, asked[at], allowed[at], DIRECTIVES[directives[at]])
        if obstacle or reason:
            scores["wait_bound_s"][at] = np.nan
            scores["wait_note"][at] = obstacle.note if obstacle else f"held ({hold}), so its wait is not the queue's"
        if obstacle:
            # Any other advice is about a run that will not come.
            scores["advice"][at] = [obstacle.advice]
            scores["advised_time_limit_s"][at], scores["advised_mem_mb"][at] = obstacle.time_limit_s, np.nan


def _array_tasks(table: pa.Table, jobs: JobArrays) -> Ints:
    """How many tasks of each job's array are waiting, in whichever rows they are listed."""
    if not jobs.in_array.any():
        return jobs.tasks
    array = pd.factorize(combined(jobs.group("cluster"), jobs.group("user"), hashed(table["array_id"])))[0]
    return np.where(jobs.in_array, np.bincount(array, jobs.tasks)[array], jobs.tasks).astype(np.int64)


def _core_hours_at_risk(jobs: JobArrays, predicted: Predictions) -> Floats:
    """A timeout burns the whole limit, unless it is deliberate, and another failure the expected runtime."""
    limit = jobs.size("time_limit_s")
    runtime = np.where(np.isnan(predicted["runtime_s"]), limit, predicted["runtime_s"])
    timeout = predicted["p_timeout"] * np.where(predicted["checkpointing"], 0, np.fmax(limit, runtime))
    seconds = np.maximum(predicted["p_fail"] - predicted["p_timeout"], 0) * runtime + timeout
    return np.asarray(jobs.tasks * np.fmax(jobs.size("cpus"), 1) * seconds / HOUR)


def in_column_order(scores: Scores) -> Scores:
    """A new target's columns follow the documented ones."""
    return {name: scores[name] for name in COLUMNS if name in scores} | scores


def as_frame(scores: Scores) -> pd.DataFrame:
    def typed(name: str, values: Any) -> pd.Series[Any]:
        return timestamps(np.asarray(values, np.int64)) if name in TIMES else pd.Series(values, dtype=COLUMNS.get(name))

    return pd.DataFrame({name: typed(name, values) for name, values in scores.items()})


def as_records(scores: Scores) -> list[dict[str, Any]]:
    """The same values as `as_frame`, ready for JSON."""

    def plain(name: str, value: Any) -> Any:
        return (
            None if value != value else iso(value) if name in TIMES else int(value) if name in WHOLE_NUMBERS else value
        )

    columns = [[plain(name, value) for value in values.tolist()] for name, values in scores.items()]
    return [dict(zip(scores, row, strict=True)) for row in zip(*columns, strict=True)]
