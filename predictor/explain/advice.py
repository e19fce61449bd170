"""What to change, where the evidence supports something. Each rule gives its sentence for the jobs it applies to."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.vocabulary import EARLIER_RUN
from jobrisk.models.target import Predictions
from jobrisk.predictor.explain.evidence import FEW_JOBS, LOW_RISK, Evidence
from jobrisk.predictor.explain.limits import LIKELY_TO_FAIL, Allowed, needs_more_time
from jobrisk.predictor.output.directives import DIRECTIVES, Directives
from jobrisk.predictor.output.wording import clock, memory

type _Advised = Iterator[tuple[int, str]]
_FEWEST_TASKS = 3
_USUALLY = 0.75
_EXIT_CODES = {
    126: "exit code 126 usually means that a command could not be run: check its permissions",
    127: (
        "exit code 127 is usually a command that was not found (check the modules and PATH), "
        "but sacct before Slurm 25.11 also shows 255 as 127"
    ),
}


@dataclass(frozen=True)
class Case:
    """What is known of the jobs to advise on."""

    evidence: Evidence
    predicted: Predictions
    """With the advised limits."""
    allowed: Allowed
    tasks: Ints
    """How many tasks of each job's array are waiting."""
    directives: list[str]
    """For each job, its key in DIRECTIVES."""

    def says(self, job: int) -> Directives:
        per_unknown_cpus = self.directives[job] == "slurm-per-cpu" and np.isnan(self.evidence.jobs.size("cpus")[job])
        return DIRECTIVES["slurm" if per_unknown_cpus else self.directives[job]]


def advice(case: Case) -> list[list[str]]:
    """For each job, the sentences of advice. Those for the likelier kind of failure come first."""
    found: list[list[tuple[float, str]]] = [[] for _ in case.tasks]
    rules = (_time, "p_timeout"), (_memory, "p_out_of_memory"), (_exit_code, "p_error"), (_try_one_task, "p_error")
    for rule, kind in rules:
        for job, sentence in rule(case):
            found[job].append((-case.predicted[kind][job], sentence))
    # These two are only for a job with nothing to change, which they would otherwise contradict.
    for job, sentence in chain(_resubmit(case), _look_at_the_last_failure(case)):
        if not (found[job] or case.predicted["edited"][job]):
            found[job] = [(0, sentence)]
    return [[sentence for _, sentence in sorted(each, key=lambda pair: pair[0])] for each in found]


def _each(jobs: Bools, *figures: Floats | Ints) -> zip[tuple[int, ...]]:
    return zip(np.flatnonzero(jobs).tolist(), *(each[jobs].astype(np.int64).tolist() for each in figures), strict=True)


def _time(case: Case) -> _Advised:
    limit, advised = case.evidence.jobs.size("time_limit_s"), case.predicted["advised_time_limit_s"]
    for job, seconds in _each(advised < limit, advised):
        yield job, f"lower {case.says(job).time(seconds)}, which may let it start sooner"
    for job, seconds in _each(advised > limit, advised):
        said, most = f"raise {case.says(job).time(seconds)}", case.allowed.time_limit_s[job]
        here = "this one allows" if case.allowed.told[job] else "in this one, no job has had over"
        yield job, f"{said}, in a partition that allows it: {here} {clock(most)}" if seconds > most else said
    for (job,) in _each(needs_more_time(case.predicted) & ~(advised > limit)):
        unsure = (
            f"raise {case.says(job).time_option} if the partition allows it, though no job there has had more; if not,"
        )
        known = "the partition allows no more time, so" if case.allowed.told[job] else unsure
        first = known if limit[job] > 0 else "ask for more time, or"
        yield job, f"{first} have it save checkpoints or split it into shorter jobs"


def _memory(case: Case) -> _Advised:
    jobs, advised = case.evidence.jobs, case.predicted["advised_mem_mb"]
    asked, (nodes, cpus) = jobs.size("mem_mb"), (np.fmax(jobs.size(name), 1) for name in ("nodes", "cpus"))
    for job, *sizes in _each(advised < asked, advised, nodes, cpus):
        yield job, f"lower {case.says(job).memory(*sizes)}, which may let it start sooner"
    for job, *sizes in _each(advised > asked, advised, nodes, cpus):
        largest = case.allowed.node_mem_mb[job]
        beyond = (
            f", if there are such nodes: no job here has had over {memory(int(largest))} on one"
            if sizes[0] > (largest + 1) * sizes[1]
            else ""
        )
        yield job, f"raise {case.says(job).memory(*sizes)}{beyond}"


def _try_one_task(case: Case) -> _Advised:
    for job, tasks in _each((case.predicted["p_error"] >= LOW_RISK) & (case.tasks >= _FEWEST_TASKS), case.tasks):
        yield job, f"try one task before the other {tasks - 1:,}"


def _exit_code(case: Case) -> _Advised:
    evidence = case.evidence
    codes, erred = evidence.own.exit_code[evidence.like[:, 0]], evidence.own.marks["error"][evidence.like[:, 0]]
    again = (case.predicted["p_error"] >= LOW_RISK) & ~case.predicted["edited"]
    for job, code in _each(again & erred & (codes > 0), codes):
        if code in _EXIT_CODES:
            slurms = case.directives[job].startswith("slurm")
            yield job, _EXIT_CODES[code] if slurms else _EXIT_CODES[code].partition(", but sacct")[0]


def _resubmit(case: Case) -> _Advised:
    like = case.evidence.query.ended(("application",))[0]
    tries = like.total("plain_retry")
    passed = tries - like.total("failed_plain_retry")
    risk = case.predicted["p_error"] + case.predicted["p_node_fail"]
    usually = (
        (risk >= LOW_RISK)
        & (case.predicted["p_fail"] < LIKELY_TO_FAIL)
        & (tries >= FEW_JOBS)
        & (passed >= _USUALLY * tries)
    )
    for job, good, every in _each(usually, passed, tries):
        yield job, f"this usually passes on a plain resubmission ({good:,} of {every:,} times)"


def _look_at_the_last_failure(case: Case) -> _Advised:
    evidence, likely = case.evidence, (case.predicted["p_fail"] >= LIKELY_TO_FAIL) & ~case.predicted["checkpointing"]
    of_user = evidence.recent["user"][:, :FEW_JOBS]
    rows = np.hstack([evidence.like, of_user])
    failed = evidence.own.marks["failed"][rows]
    if len(jobs := np.flatnonzero(likely & failed.any(axis=1))):
        last = rows[jobs, failed[jobs].argmax(axis=1)]
        for job, (_, job_id) in zip(jobs.tolist(), evidence.texts("job_id", jobs, last[:, None]), strict=True):
            yield job, f"find out why job {str(job_id).partition(EARLIER_RUN)[0][:40]} failed, before this one runs"
