"""What to change, where the evidence supports something."""

import math
from collections.abc import Iterator, Mapping

from jobrisk.features.table import HOUR
from jobrisk.predictor.evidence import Evidence
from jobrisk.predictor.reasons import FEW_JOBS, LOW_RISK
from jobrisk.predictor.wording import clock, memory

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


def advice(evidence: Evidence, predicted: Mapping[str, float], tasks: int, longest_limit: float) -> list[str]:
    """`tasks` is how many of the job's array are waiting; `longest_limit`, the most its partition is known to allow."""
    return [
        *_time(evidence, predicted, longest_limit),
        *(_memory(evidence) if predicted["p_out_of_memory"] >= LOW_RISK else ()),
        *(_errors(evidence, tasks) if predicted["p_error"] >= LOW_RISK else ()),
        *(_resubmission(evidence) if predicted["p_error"] + predicted["p_node_fail"] >= LOW_RISK else ()),
    ]


def _time(evidence: Evidence, predicted: Mapping[str, float], longest_limit: float) -> Iterator[str]:
    limit, bound = evidence.size("time_limit_s"), predicted["runtime_bound_s"]
    if not limit or math.isnan(bound):
        return
    if predicted["p_timeout"] >= LOW_RISK:
        if bound > limit:
            needed = _rounded_up(bound)
            yield f"raise --time to {clock(needed)}{', if the partition allows it' * (needed > longest_limit)}"
    elif len(evidence.like("succeeded")) >= FEW_JOBS and not len(evidence.like("timeout")):
        enough = _rounded_up(max(bound, 1.25 * evidence.runtimes(evidence.like("labelled")).max(initial=0)))
        if limit >= FAR_ABOVE * enough:
            yield f"lower --time to {clock(enough)}, which may let it start sooner"


def _rounded_up(seconds: float) -> int:
    step = HOUR if seconds > 2 * HOUR else HOUR // 4
    return math.ceil(seconds / step) * step


def _memory(evidence: Evidence) -> Iterator[str]:
    """What was enough for a like job, or else twice what was too little."""

    def per_node(rows: list[int]) -> list[float]:
        return [size / (evidence.size("nodes", row) or 1) for row in rows if (size := evidence.size("mem_mb", row))]

    asked, too_little = per_node([evidence.row]), per_node(evidence.like("out_of_memory").tolist())
    if asked and too_little and asked[0] <= (most := max(too_little)):
        enough = min((size for size in per_node(evidence.like("succeeded").tolist()) if size > most), default=2 * most)
        yield f"raise --mem to {memory(math.ceil(enough / 1_024) * 1_024)}"


def _errors(evidence: Evidence, tasks: int) -> Iterator[str]:
    if tasks >= _FEWEST_TASKS:
        yield f"try one task before the other {tasks - 1:,}"
    for last in evidence.like("error", newest=1):
        if hint := _EXIT_CODES.get(evidence.timeline.exit_code[last]):
            yield hint


def _resubmission(evidence: Evidence) -> Iterator[str]:
    passed, tries = evidence.plain_retries_passed, evidence.plain_retries
    if tries >= FEW_JOBS and passed >= _USUALLY * tries:
        yield f"this usually passes on a plain resubmission ({passed:,} of {tries:,} times)"
