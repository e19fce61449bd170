"""What PBS Pro, OpenPBS and Torque mean by their ids, resources and exit statuses."""

import re
from collections.abc import Mapping
from functools import lru_cache

from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.rows import Row, by_code, task_id

_SIZES = ("select", "nodes", "nodect", "ncpus", "procs", "ngpus", "gpus", "mem", "pmem", "vmem")
_TIME_LIMITS, _MEMORY_LIMITS = ("walltime", "cput"), ("mem", "vmem")
LIMITS = (*_TIME_LIMITS, *_MEMORY_LIMITS)
RESOURCES = (*_SIZES, *LIMITS)
_ID = re.compile(r"(\d+)(?:\[(\d*)\]|-(\d+))?(?:\..*)?")
# JOB_EXEC_* in each family's job.h. They reuse each other's numbers below -9. The rest say that the job failed.
_BOTH = by_code(REQUEUED=[-3], NODE_FAIL=[-4, -5, -6])
_PRO = _BOTH | by_code(
    TIMEOUT=[-28, -29],
    OUT_OF_MEMORY=[-26, -27, -31],
    NODE_FAIL=[-14, -20, -30, -32],
    REQUEUED=[-11, -12, -15, -16, -18, -22],
    CANCELLED=[-19],
)
_TORQUE = _BOTH | by_code(TIMEOUT=[-11, -12], OUT_OF_MEMORY=[-10], REQUEUED=[-13, -14])
SHELL_SIGNALLED, _SIGNALLED = 128, 256
_SIGKILL, _SIGTERM, _SIGXCPU = 9, 15, 24
# The accounts that delete a job to enforce a limit. A deletion that names nobody may be theirs too.
_ENFORCERS = ("", "root", "maui", "moab", "pbs_mom", "pbs_server", "server", "scheduler")


def identity(text: str) -> Row | None:
    """`7.server` or `7[3].server`, with or without the server. An array's parent, `7[]`, is not a job."""
    match = _ID.fullmatch(text)
    if not match:
        raise ValueError(text)
    return None if match[2] == "" else task_id(match[1], match[2] or match[3])


def account(named: str | None, project: str | None) -> str | None:
    """The account, or else the project, unless that is only PBS Pro's stand-in for none."""
    return named or (None if project == "_pbs_project_default" else project)


def hosts(exec_host: str | None) -> str | None:
    """`a/0-3+a/4+b/0*8` gives `a,b`."""
    return exec_host and ",".join(dict.fromkeys(part.partition("/")[0] for part in exec_host.split("+")))


def request(resources: Mapping[str, str]) -> Row:
    """Sizes and limit from a Resource_List. The server's totals come first, then sums over the chunks."""
    return _sizes(tuple(map(resources.get, _SIZES))) | {"time_limit_s": resources.get("walltime")}


@lru_cache(maxsize=4_096)
def _sizes(given: tuple[str | None, ...]) -> Row:
    resources = dict(zip(_SIZES, given, strict=True))
    nodes, cpus, gpus, memory_mb = _chunk_totals(resources.get("select"), resources.get("nodes"))
    all_cpus = resources.get("ncpus") or resources.get("procs") or str(cpus)
    per_process = _megabytes(resources.get("pmem")) * (values.count(all_cpus) or 1)
    memory_mb = _megabytes(resources.get("mem")) or memory_mb or per_process or _megabytes(resources.get("vmem"))
    return {
        "nodes": resources.get("nodect") or str(nodes),
        "cpus": all_cpus,
        "gpus": resources.get("ngpus") or resources.get("gpus") or gpus,
        "mem_mb": str(memory_mb),
    }


def _megabytes(size: str | None) -> int:
    """A bare number is bytes, and a word is eight of them."""
    if size and size[-1] in "wW":
        return 8 * _megabytes(f"{size[:-1]}b")
    return (values.memory_mb(f"{size}b" if size.isdigit() else size) or 0) if size else 0


def _chunk_totals(select: str | None, node_spec: str | None) -> tuple[int, int, str | None, int]:
    """`2:ncpus=4:mem=8gb+1:ngpus=1` for PBS Pro, `2:ppn=4:gpus=1+host7` for Torque.

    A site may hand out GPUs by queue or under a name of its own, so chunks that name none prove nothing.
    """
    nodes = cpus = memory_mb = 0
    gpus = []
    for chunk in filter(None, (select or node_spec or "").split("+")):
        count = int(first) if (first := chunk.partition(":")[0]).isdigit() else 1
        each = dict(part.split("=", 1) for part in chunk.split(":") if "=" in part)
        nodes += count
        cpus += count * int(each.get("ncpus") or each.get("ppn") or 1)
        if asked := each.get("ngpus") or each.get("gpus"):
            gpus.append(count * int(asked))
        memory_mb += count * _megabytes(each.get("mem"))
    return nodes, cpus, str(sum(gpus)) if gpus else None, memory_mb


def outcome(
    status: int, asked: Mapping[str, str], used: Mapping[str, str], *, pro: bool, owner: str, deleted_by: str | None
) -> Row:
    """`deleted_by` is None without a deletion, and empty if the deletion names nobody."""
    if status < 0:
        state = (_PRO if pro else _TORQUE).get(status, "FAILED")
    elif deleted_by is None and status <= SHELL_SIGNALLED:
        state = "FAILED" if status else "COMPLETED"
    elif deleted_by is None:
        unexplained = "CANCELLED" if status == _SIGNALLED + _SIGTERM else "FAILED"
        state = _limit_reached(status % SHELL_SIGNALLED, asked, used) or unexplained
    elif deleted_by == owner or deleted_by.lower() not in _ENFORCERS:
        state = "CANCELLED"
    else:
        state = _limit_reached(_SIGTERM, asked, used) or ("PREEMPTED" if deleted_by == "Scheduler" else "CANCELLED")
    # The peak is of the kind of memory that the job's request limits.
    kind = "vmem" if "vmem" in asked and "mem" not in asked else "mem"
    code = status - SHELL_SIGNALLED if status > _SIGNALLED else status
    return {"state": state, "exit_code": str(code), "peak_mem_mb": str(_peak_mb(used.get(kind)))}


def _peak_mb(size: str | None) -> int:
    """Nearly every peak is in kilobytes and distinct, so that form is spared the general parser."""
    return -(-int(size[:-2]) // 1_024) if size and size.endswith("kb") and size[:-2].isdecimal() else _megabytes(size)


def _limit_reached(signal: int, asked: Mapping[str, str], used: Mapping[str, str]) -> str | None:
    """Old versions, and Maui or Moab, end a job at its limit just as qdel does, so its usage has to tell."""
    if signal == _SIGXCPU or any(0 < _seconds(asked.get(kind)) <= _seconds(used.get(kind)) for kind in _TIME_LIMITS):
        return "TIMEOUT"
    for kind in _MEMORY_LIMITS:
        limit, peak = _megabytes(asked.get(kind)), _megabytes(used.get(kind))
        # Cached files fill a healthy job's cgroup to the brim, so only the kernel's SIGKILL makes that a cause.
        if (signal == _SIGKILL and 0 < limit <= peak) or (signal == _SIGTERM and 0 < limit < peak):
            return "OUT_OF_MEMORY"
    return None


def _seconds(duration: str | None) -> int:
    return (values.duration_s(duration) or 0) if duration else 0
