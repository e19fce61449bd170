"""A whole job's memory and GPUs, from LSF's resource requirement strings."""

import math
import re
from functools import lru_cache

from jobrisk.predictor.readers.rows import NOTE, Row

_MEMORY, _GPUS = (
    re.compile(rf"rusage\s*\[[^]]*?\b{name}\s*=\s*(\([^)]*\)|[\d.]+ ?[a-z]*)(?:/(task|host|job))?", re.IGNORECASE)
    for name in ("mem", r"ngpus\w*")
)
_AMOUNT = re.compile(r"(\d+\.?\d*|\.\d+) ?([kmgtpe]?)")
_GPU_OPTION = re.compile(r"#BSUB\s+-gpu\s[^;\n]*?\bnum=(\d+(?:/task|/host)?)")
_TERM = re.compile(r"(?:(\d+)\s*\*\s*)?\{([^}]*)\}")
_ALTERNATIVE = re.compile(r"(?<=\})\s*\|\|")
_SPAN = re.compile(r"span\[[^]]*?\b(?:hosts=1\b|ptile=([1-9]\d*))")
_UNIT_NOTE = "LSF memory requests without a unit were read as megabytes, which is wrong if LSF_UNIT_FOR_LIMITS differs."
_SCOPE_NOTE = (
    "LSF requests without /task, /host or /job were counted once for each host, "
    "which is too little if RESOURCE_RESERVE_PER_TASK is set."
)


def gpu_option(command: str) -> str:
    """A script's `#BSUB -gpu num=2`, as the requirement that LSF makes of it."""
    match = _GPU_OPTION.search(command) if "-gpu" in command else None
    return f"rusage[ngpus_physical={match[1]}]" if match else ""


@lru_cache(maxsize=4_096)
def sizes(submitted: str, effective: str, from_script: str, tasks: int, hosts: int) -> Row:
    """The effective requirement adds the queue's defaults and `-gpu`, and shows which alternative was taken."""
    requirements = (effective, submitted) if "||" in submitted else (submitted, effective)
    hosts = hosts or hosts_asked(submitted, tasks)
    row: Row = {}
    notes: list[str] = []
    for column, resource in (("mem_mb", _MEMORY), ("gpus", _GPUS)):
        if requirement := next(filter(resource.search, (*requirements, from_script)), None):
            total = _total(resource, requirement, tasks, hosts, notes)
            row[column] = None if total is None else str(math.ceil(total))
    return row | {NOTE: "\n".join(sorted(set(notes)))} if notes else row


def hosts_asked(requirement: str, tasks: int) -> int:
    """For a job that never started. It is 0 if the scheduler was left to choose."""
    span = _SPAN.search(requirement)
    return math.ceil(tasks / int(span[1] or tasks or 1)) if span else int(tasks == 1)


def _total(resource: re.Pattern[str], requirement: str, tasks: int, hosts: int, notes: list[str]) -> float | None:
    """In a compound requirement, `2*{...} + 8*{...}`, each term is for that many tasks, or else for the rest."""
    terms = _TERM.findall(_ALTERNATIVE.split(requirement)[0]) or [("", requirement)]
    total, left = 0.0, tasks - sum(int(count or 0) for count, _ in terms)
    for count, term in terms:
        if not (match := resource.search(term)):
            continue
        its_tasks = int(count or left)
        its_hosts = hosts if len(terms) == 1 else hosts_asked(term, its_tasks)
        times = {"task": its_tasks, "job": 1}.get((match[2] or "").lower(), its_hosts)
        # A reservation in phases, `(50 10)`, needs its largest.
        phases = _AMOUNT.findall(match[1].lower())
        if times <= 0 or not phases:
            return None
        total += times * max(float(number) * 1_024.0 ** ("kmgtpe".index(unit or "m") - 1) for number, unit in phases)
        if resource is _MEMORY and not all(unit for _, unit in phases):
            notes.append(_UNIT_NOTE)
        if not match[2] and its_tasks > its_hosts:
            notes.append(_SCOPE_NOTE)
    return total
