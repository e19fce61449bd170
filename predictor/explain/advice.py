"""What to change, where the evidence supports something. Each rule gives its sentence for the jobs it applies to."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.schema import HOUR
from jobrisk.models.target import Predictions
from jobrisk.predictor.explain.evidence import FEW_JOBS, LOW_RISK, Evidence
from jobrisk.predictor.output.wording import clock, memory

_Advised: TypeAlias = Iterator[tuple[int, str]]
FAR_ABOVE = 3
"""A limit this many times the bound is worth lowering."""
_FEWEST_TASKS = 3
_USUALLY = 0.75
_EXIT_CODES = {
    126: "exit code 126 usually means that a command could not be run: check its permissions",
    127: (
        "exit code 127 is usually a command that was not found (check the modules and PATH), "
        "but sacct before Slurm 25.11 also shows 255 as 127"
    ),
}


def advice(evidence: Evidence, predicted: Predictions, tasks: Ints) -> list[list[str]]:
    """For each job, the sentences of advice.

    Parameters
    ----------
    evidence : the facts about the jobs.
    predicted : their risks and runtimes.
    tasks : how many tasks of each job's array are waiting.
    """
    found: list[list[str]] = [[] for _ in tasks]
    rules = (
        (_raise_time, (predicted["p_timeout"] >= LOW_RISK) & ~predicted["checkpointing"]),
        (_lower_time, predicted["p_timeout"] < LOW_RISK),
        (_raise_memory, predicted["p_out_of_memory"] >= LOW_RISK),
        (_try_one_task, predicted["p_error"] >= LOW_RISK),
        (_exit_code, predicted["p_error"] >= LOW_RISK),
        (_resubmit, predicted["p_error"] + predicted["p_node_fail"] >= LOW_RISK),
    )
    for rule, jobs in rules:
        for job, sentence in rule(evidence, jobs, predicted | {"tasks": 1.0 * tasks}) if jobs.any() else ():
            found[job].append(sentence)
    return found


def _each(jobs: Bools, *figures: Floats | Ints) -> "zip[tuple[int, ...]]":
    return zip(np.flatnonzero(jobs).tolist(), *(each[jobs].astype(np.int64).tolist() for each in figures), strict=True)


def _rounded_up(seconds: Floats) -> Floats:
    step = np.where(seconds > 2 * HOUR, HOUR, HOUR // 4)
    return np.asarray(np.ceil(seconds / step) * step)


def _raise_time(evidence: Evidence, jobs: Bools, score: Predictions) -> _Advised:
    query, needed = evidence.query, _rounded_up(score["runtime_bound_s"])
    jobs, site = jobs & (score["runtime_bound_s"] > evidence.jobs.size("time_limit_s")), query.site.timeline.jobs
    partitions, granted = query.jobs.group("partition"), {}
    for job, limit in _each(jobs, needed):
        if (partition := partitions[job]) not in granted:
            began = (site.group("partition") == partition) & (site.start < query.as_of[job])
            granted[partition] = np.fmax.reduce(site.size("time_limit_s")[began], initial=0)
        yield job, f"raise --time to {clock(limit)}" + ", if the partition allows it" * bool(limit > granted[partition])


def _lower_time(evidence: Evidence, jobs: Bools, score: Predictions) -> _Advised:
    enough = _rounded_up(np.maximum(score["runtime_bound_s"], 1.25 * evidence.longest_runtime()))
    proven = (evidence.marked("succeeded").sum(axis=1) >= FEW_JOBS) & ~evidence.marked("timeout").any(axis=1)
    for job, limit in _each(jobs & proven & (evidence.jobs.size("time_limit_s") >= FAR_ABOVE * enough), enough):
        yield job, f"lower --time to {clock(limit)}, which may let it start sooner"


def _raise_memory(evidence: Evidence, jobs: Bools, score: Predictions) -> _Advised:
    """To what was enough for a like job, or else to twice what was too little. Sizes are for each node."""
    asked = evidence.jobs.size("mem_mb") / np.fmax(evidence.jobs.size("nodes"), 1)
    had = evidence.own.size["mem_mb"][evidence.like] / np.fmax(evidence.own.size["nodes"][evidence.like], 1)
    too_little = np.fmax.reduce(np.where(evidence.marked("out_of_memory"), had, np.nan), axis=1)
    enough = np.fmin.reduce(np.where(evidence.marked("succeeded") & (had > too_little[:, None]), had, np.nan), axis=1)
    for job, size in _each(jobs & (asked <= too_little), np.ceil(np.where(np.isnan(enough), 2 * too_little, enough))):
        yield job, f"raise --mem to {memory(math.ceil(size / 1_024) * 1_024)}"


def _try_one_task(evidence: Evidence, jobs: Bools, score: Predictions) -> _Advised:
    for job, tasks in _each(jobs & (score["tasks"] >= _FEWEST_TASKS), score["tasks"]):
        yield job, f"try one task before the other {tasks - 1:,}"


def _exit_code(evidence: Evidence, jobs: Bools, score: Predictions) -> _Advised:
    codes = evidence.own.exit_code[evidence.like[:, 0]]
    for job, code in _each(jobs & evidence.marked("error")[:, 0] & (codes > 0), codes):
        if code in _EXIT_CODES:
            yield job, _EXIT_CODES[code]


def _resubmit(evidence: Evidence, jobs: Bools, score: Predictions) -> _Advised:
    like = evidence.query.ended(("application",))[0]
    tries = like.total("plain_retry")
    passed = tries - like.total("failed_plain_retry")
    for job, good, every in _each(jobs & (tries >= FEW_JOBS) & (passed >= _USUALLY * tries), passed, tries):
        yield job, f"this usually passes on a plain resubmission ({good:,} of {every:,} times)"
