"""What PBS Pro, OpenPBS and Torque mean by their ids, resources and exit statuses."""

import re
from collections.abc import Mapping
from functools import lru_cache

from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.raw import Row, task_id

_SIZES = ("select", "nodes", "nodect", "ncpus", "procs", "ngpus", "mem", "pmem", "vmem")
RESOURCES = (*_SIZES, "walltime")
_ID = re.compile(r"(\d+)(?:\[(\d*)\]|-(\d+))?(?:\..*)?")
_BOTH = {-3: "REQUEUED", -4: "NODE_FAIL", -5: "NODE_FAIL", -6: "NODE_FAIL"}
# The two families reuse each other's numbers below -9.
_PRO = _BOTH | {
    **dict.fromkeys([-11, -12, -15, -16, -18], "REQUEUED"),
    **dict.fromkeys([-14, -20], "NODE_FAIL"),
    **dict.fromkeys([-26, -27], "OUT_OF_MEMORY"),
    **dict.fromkeys([-28, -29], "TIMEOUT"),
    -19: "CANCELLED",
}
_TORQUE = _BOTH | {-10: "OUT_OF_MEMORY", -11: "TIMEOUT", -12: "TIMEOUT"}
_SHELL_SIGNALLED, _SIGNALLED = 128, 256
_TERMINATED = _SIGNALLED + 15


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
        "gpus": resources.get("ngpus") or str(gpus),
        "mem_mb": str(memory_mb),
    }


def _megabytes(size: str | None) -> int:
    """A bare number is bytes."""
    return (values.memory_mb(f"{size}b" if size.isdigit() else size) or 0) if size else 0


def _chunk_totals(select: str | None, node_spec: str | None) -> tuple[int, int, int, int]:
    """`2:ncpus=4:mem=8gb+1:ngpus=1` for PBS Pro, `2:ppn=4:gpus=1+host7` for Torque."""
    nodes = cpus = gpus = memory_mb = 0
    for chunk in filter(None, (select or node_spec or "").split("+")):
        count = int(first) if (first := chunk.partition(":")[0]).isdigit() else 1
        each = dict(part.split("=", 1) for part in chunk.split(":") if "=" in part)
        nodes += count
        cpus += count * int(each.get("ncpus") or each.get("ppn") or 1)
        gpus += count * int(each.get("ngpus") or each.get("gpus") or 0)
        memory_mb += count * _megabytes(each.get("mem"))
    return nodes, cpus, gpus, memory_mb


def outcome(status: int, asked: Mapping[str, str], used: Mapping[str, str], *, pro: bool, deleted: bool) -> Row:
    """Old versions, and Maui or Moab, end a job at its limit just as qdel does, so its usage has to tell."""
    if status <= 0:
        state = (_PRO if pro else _TORQUE).get(status, "FAILED") if status else "COMPLETED"
    elif status <= _SHELL_SIGNALLED and not deleted:
        state = "FAILED"
    elif 0 < _seconds(asked.get("walltime")) <= _seconds(used.get("walltime")):
        state = "TIMEOUT"
    elif any(0 < _megabytes(asked.get(kind)) <= _megabytes(used.get(kind)) for kind in ("mem", "vmem")):
        state = "OUT_OF_MEMORY"
    else:
        state = "CANCELLED" if deleted or status == _TERMINATED else "FAILED"
    return {"state": state, "exit_code": str(status - 128 if status > _SIGNALLED else status)}


def _seconds(duration: str | None) -> int:
    return (values.duration_s(duration) or 0) if duration else 0
