"""What Grid Engine means by a job's request and its `failed` code. Fields have the names that qacct prints."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from jobrisk.predictor.readers.rows import NOTE, UNRECORDED, Row, as_earlier_run, by_code, task_id, unknown_code

_OPTIONAL, _UNSET = ("project", "cwd", "submit_cmd", "deleted_by"), (None, "", "NONE")
_MEMORY = ("h_vmem", "h_rss", "h_data", "m_mem_free", "mem_free", "s_vmem", "s_rss", "virtual_free")
# Each limit, and the usage that it bounds. Requests such as mem_free only guide the scheduler.
_TIME_LIMITS = {"h_rt": "ru_wallclock", "s_rt": "ru_wallclock", "h_cpu": "cpu", "s_cpu": "cpu"}
_MEMORY_LIMITS = {"h_vmem": "maxvmem", "s_vmem": "maxvmem"} | dict.fromkeys(("h_rss", "s_rss", "m_mem_free"), "maxrss")
_GPUS = re.compile(r"(?:n|num_?|nvidia_)?gpus?(?:_cards?)?", re.IGNORECASE)
_OPTION = re.compile(r"(?<!\S)-(?:(hard|soft)(?!\S)|scope (\w+)|l (\S+))")
# 44 and above are Univa's.
_STATES = by_code(
    FAILED=[11, *range(26, 34)],
    TIMEOUT=[44, 45],
    OUT_OF_MEMORY=[46, 47, 52],
    NODE_FAIL=[*range(1, 7), *range(18, 22), 23, 34, 35, 36, 38, 39],
    CANCELLED=[22],
    REQUEUED=[*range(7, 11), 24, 25],
)
# The job itself ran to its end, though the clean-up after it may have failed.
_EXITED = (0, 12, 13, 14, 15, 16)
_LIMIT_ENFORCED, _SIGNALLED = 37, (17, 100)
_BY_SIGNAL, _SIGXCPU = 128, 152
# qdel sends SIGKILL, after SIGUSR2 for a job with -notify, or SIGTERM where the site prefers it.
_AS_BY_QDEL = (137, 140, 143)
_GPU_NOTE = "Grid Engine GPU requests were counted once for the job, which is too few if the site counts them by slot."


@dataclass(frozen=True)
class _Request:
    columns: Row
    limits: dict[str, float]
    """For the whole job, in seconds or bytes."""


def row(job: dict[str, str]) -> Row | None:
    """None for a task of a parallel job, and for a failed attempt to start, which has no times at all."""
    if job.get("pe_taskid") not in _UNSET or job["qsub_time"] == job["start_time"] == "0":
        return None
    project, cwd, command, deleted_by = [None if (value := job.get(name)) in _UNSET else value for name in _OPTIONAL]
    task, request = job["taskid"], read_request(job.get("category", ""), int(job["slots"]))
    submit, start, end = _seconds(job["qsub_time"]), _seconds(job["start_time"]), _seconds(job["end_time"])
    state = _state(job, request.limits, deleted=bool(deleted_by))
    found = task_id(job["jobnumber"], task if task.isdigit() and int(task) else None) | {
        "user": job["owner"],
        "account": project or (None if job["account"] == "sge" else job["account"]),
        "partition": job["qname"],
        "name": job["jobname"],
        "workdir": cwd,
        "command": command,
        "cpus": job["slots"],
        "submit": submit,
        "start": start,
        # A job that could not be started has no times of its own.
        "end": submit if start == end == "0" else end,
        "node_list": job["hostname"],
        "state": state,
        "exit_code": job["exit_status"],
        "peak_mem_mb": _peak_mb(job, request.limits),
        **request.columns,
    }
    if not state:
        return found | unknown_code("Grid Engine's failed code", int(job["failed"]))
    # qacct's times are local, so its earlier runs get their ids when they are merged with the later ones.
    return as_earlier_run(found) if state == "REQUEUED" else found


def _peak_mb(job: dict[str, str], limits: dict[str, float]) -> str:
    """Resident memory where that is recorded, unless it is virtual memory that the job's request limits."""
    resident = 0 if limits.keys() & {"h_vmem", "s_vmem"} else float(job.get("maxrss") or 0)
    return str(math.ceil((resident or float(job.get("maxvmem") or 0)) / 2**20))


def was_killed(job: dict[str, str]) -> bool:
    """Whether the job's state depends on its limits, its usage and who deleted it."""
    return int(job["failed"]) not in _EXITED or int(job["exit_status"]) > _BY_SIGNAL


def _seconds(time: str) -> str:
    """Univa counts in milliseconds and Cluster Scheduler in microseconds."""
    return time[:10] if len(time) in (13, 16) and time.isdigit() else time


def _state(job: dict[str, str], limits: dict[str, float], *, deleted: bool) -> str | None:
    failed, status = int(job["failed"]), int(job["exit_status"])
    state = _STATES.get(failed)
    if deleted and failed != _LIMIT_ENFORCED and state not in ("TIMEOUT", "OUT_OF_MEMORY", "REQUEUED"):
        return "CANCELLED"
    if state:
        return state
    if failed in _EXITED and status <= _BY_SIGNAL:
        return "FAILED" if status else "COMPLETED"
    if reached := _limit_reached(job, limits, status):
        return reached
    if failed == _LIMIT_ENFORCED:
        return "CANCELLED" if deleted else _limit_left(job, limits)
    if failed in _SIGNALLED:
        return "CANCELLED" if status in _AS_BY_QDEL else "FAILED" if status else UNRECORDED
    return "FAILED" if failed in _EXITED else None


def _limit_reached(job: dict[str, str], limits: dict[str, float], status: int) -> str | None:
    """A job may survive a soft limit's signal, so the hard limits are asked first."""
    for name, limit in sorted(limits.items(), key=lambda entry: (entry[0][0] == "s", entry[0] in _MEMORY_LIMITS)):
        usage = _TIME_LIMITS.get(name) or _MEMORY_LIMITS[name]
        # Only s_rt is followed by a kill. The other soft limits just send SIGXCPU.
        applies = name[0] != "s" or name == "s_rt" or status == _SIGXCPU
        if applies and limit <= float(job.get(usage) or 0) + (usage == "cpu"):
            return "TIMEOUT" if name in _TIME_LIMITS else "OUT_OF_MEMORY"
    by_cpu, by_memory = "s_cpu" in limits, "s_vmem" in limits or "s_rss" in limits
    if status == _SIGXCPU and by_cpu != by_memory:
        return "TIMEOUT" if by_cpu else "OUT_OF_MEMORY"
    return None


def _limit_left(job: dict[str, str], limits: dict[str, float]) -> str:
    """Code 37 is for h_rt, h_cpu or h_vmem. Here the usage shows none, as when the limit is the queue's."""
    if not 0 < float(job["ru_wallclock"]) < 0.95 * limits.get("h_rt", 0):
        return "TIMEOUT"
    return "OUT_OF_MEMORY" if "h_vmem" in limits and "h_cpu" not in limits else "FAILED"


@lru_cache(maxsize=4_096)
def read_request(category: str, slots: int) -> _Request:
    """Memory and CPU time are asked for each slot, and may differ between the master and the others."""
    master, others = _hard_requests(category)

    def total(names: tuple[str, ...]) -> float:
        first, rest = (
            next(filter(None, (in_bytes(asked.get(name, "")) for name in names)), 0) for asked in (master, others)
        )
        return first + rest * (slots - 1) if first and (rest or slots == 1) else 0

    limits = {name: total((name,)) for name in _MEMORY_LIMITS}
    limits |= {name: _duration_s(master.get(name, "")) * (slots if "cpu" in name else 1) for name in _TIME_LIMITS}
    counts = (re.fullmatch(r"(\d+)(?:\.0*)?(?:\(.*)?", master[name]) for name in master if _GPUS.fullmatch(name))
    gpus = next((count[1] for count in counts if count), None)
    columns: Row = {"gpus": gpus, "mem_mb": f"{total(_MEMORY)}b", "time_limit_s": str(limits["h_rt"] or limits["s_rt"])}
    if slots > 1 and int(gpus or 0):
        columns[NOTE] = _GPU_NOTE
    return _Request(columns, {name: limit for name, limit in limits.items() if limit})


def _hard_requests(category: str) -> tuple[dict[str, str], dict[str, str]]:
    """What the master task asks for, and what each other task does."""
    asked: dict[str, dict[str, str]] = {"global": {}, "master": {}, "slave": {}}
    strength, scope = "hard", "global"
    for new_strength, new_scope, resources in _OPTION.findall(category):
        strength, scope = new_strength or strength, new_scope or scope
        if strength == "hard" and scope in asked:
            asked[scope] |= (entry.split("=", 1) for entry in resources.split(",") if "=" in entry)
    return asked["global"] | asked["master"], asked["global"] | asked["slave"]


def _duration_s(time: str) -> int:
    """Seconds, or `H:M:S` in which a zero may be left out. It is 0 for INFINITY."""
    if not re.fullmatch(r"\d+(?:\.\d*)?|\d*:\d*:\d*", time):
        return 0
    return sum(int(float(part or 0)) * 60**place for place, part in enumerate(reversed(time.split(":"))))


@lru_cache(maxsize=4_096)
def in_bytes(size: str) -> int:
    """Lower-case suffixes are powers of 1000, upper-case ones of 1024. It is 0 for INFINITY."""
    if not (match := re.fullmatch(r"([\d.]+)([kmgtKMGT]?)B?", size)):
        return 0
    power = "_kmgt".index(match[2].lower())
    return int(float(match[1]) * (1_000 if match[2].islower() else 1_024) ** power)
