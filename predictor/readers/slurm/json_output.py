"""`sacct --json` and `squeue --json`, from Slurm 21.08 on."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from jobrisk.features.errors import JobriskError
from jobrisk.features.vocabulary import FINAL_STATES
from jobrisk.predictor.readers.json_records import jobs_in
from jobrisk.predictor.readers.other_output import not_a_log
from jobrisk.predictor.readers.raw import RawLog, in_batches
from jobrisk.predictor.readers.rows import Row
from jobrisk.predictor.readers.slurm import jobs as slurm
from jobrisk.predictor.readers.slurm.tres import PER_UNIT
from jobrisk.predictor.readers.text import Text, as_text

_NO_SOCKETS = (2**16 - 2, 2**16 - 1)


def read(text: Text) -> Iterator[RawLog]:
    failure = re.search(r'(?<!\\)"errors"\s*:\s*\[\s*(\{[^}]*)', text.head)
    if failure and re.search(r'"jobs"\s*:\s*\[\s*\]', text.head):
        raise JobriskError(f"{text.source}: the query failed, and listed no jobs: {' '.join(failure[1].split())[:200]}")
    return map(slurm.tidied, in_batches(_slurms_jobs(text), _row, "Slurm job"))


def _slurms_jobs(text: Text) -> Iterator[tuple[int, tuple[str, Any]]]:
    """Many programs list their "jobs"."""
    for number, (line, (name, job)) in enumerate(jobs_in(text, "jobs")):
        if not number and isinstance(job, dict) and {"time", "job_state", "submit_time"}.isdisjoint(job):
            raise JobriskError(f"{text.source}: {not_a_log(text.head)}")
        yield line, (name, job)


def _row(member: tuple[str, Any]) -> Row:
    job = member[1]
    values = _from_sacct(job) if "time" in job else _from_squeue(job)
    values |= {name: job.get(name) for name in ("cluster", "account", "partition", "qos", "name")}
    values["node_list"] = job.get("nodes") or "None assigned" if "nodes" in job else None
    return {name: None if value is None else as_text(value) for name, value in values.items()}


def _number(value: Any) -> Any:
    """From 23.02, many numbers are objects that say whether they are set."""
    if isinstance(value, dict):
        value = value.get("number") if value.get("set", True) and not value.get("infinite") else None
    return None if value in slurm.NO_VALUE else value


def _minutes(value: Any) -> str | None:
    return None if _number(value) is None else f"{_number(value)}min"


def _state(value: Any) -> Any:
    """From 23.11 it is a list: the base state, then flags. A requeued run is PENDING with a flag."""
    if not isinstance(value, list):
        return value
    return next((flag for flag in ("REQUEUED", "RESIZING", "REVOKED") if flag in value), value[0])


def _from_sacct(job: dict[str, Any]) -> dict[str, object]:
    times, array, het = job["time"], job.get("array") or {}, job.get("het") or {}
    task = _number(array.get("task_id"))
    task = _task_range(array) if task is None else task
    state = _state(job["state"]["current"])
    tres = job.get("tres") or {}
    return {
        "job_id": slurm.job_id(
            job["job_id"], array.get("job_id"), task, het.get("job_id"), _number(het.get("job_offset"))
        ),
        "user": job.get("user") or job.get("association", {}).get("user"),
        "workdir": job.get("working_directory"),
        "command": job.get("submit_line"),
        "cpus": (job.get("required") or {}).get("CPUs"),
        "tres": _tres_list(tres.get("requested") or []),
        "alloc_tres": _tres_list(each for each in tres.get("allocated") or [] if each["type"] == "gres"),
        "alloc_gres": job.get("used_gres"),
        "time_limit_s": _minutes(times.get("limit")),
        "submit": _number(times["submission"]),
        "start": _number(times.get("start")),
        "end": _number(times.get("end")),
        "state": state,
        "exit_code": _exit_code(job.get("exit_code"), state),
        "reason": job["state"].get("reason"),
        "peak_mem_mb": _peak_mb(job.get("steps") or []),
    }


def _peak_mb(steps: list[dict[str, Any]]) -> int | None:
    """As for sacct's text: that of the largest step, unless steps ran side by side."""
    peak, spans = 0, []
    for step in steps:
        totals = ((step.get("tres") or {}).get("requested") or {}).get("total") or []
        used = sum(each["count"] for each in totals if each.get("type") == "mem" and 0 < each["count"] < 2**50)
        peak, about, times = max(peak, used), step.get("step") or {}, step.get("time") or {}
        if used and not re.search("batch|extern|interactive", str(about.get("id"))):
            spans.append((_number(times.get("start")) or 0, _number(times.get("end")) or 0))
    side_by_side = any(later[0] < earlier[1] for earlier, later in pairwise(spans))
    return None if side_by_side else math.ceil(peak / 2**20)


def _tres_list(entries: Iterable[dict[str, Any]]) -> str:
    return ",".join(
        f"{each['type']}{'/' if each.get('name') else ''}{each.get('name') or ''}={each['count']}" for each in entries
    )


def _task_range(array: dict[str, Any]) -> str | None:
    if not array.get("task"):
        return None
    return slurm.task_range(array["task"], array.get("limits", {}).get("max", {}).get("running", {}).get("tasks"))


def _from_squeue(job: dict[str, Any]) -> dict[str, object]:
    task, state = _number(job.get("array_task_id")), _state(job["job_state"])
    array = _number(job.get("array_job_id")), job.get("array_task_string") if task is None else task
    return {
        "job_id": slurm.job_id(
            job["job_id"], *array, _number(job.get("het_job_id")), _number(job.get("het_job_offset"))
        ),
        "user": job.get("user_name") or job.get("user_id"),
        "workdir": job.get("current_working_directory"),
        "command": job.get("command"),
        "reason": job.get("state_reason"),
        "nodes": _number(job.get("node_count")),
        "cpus": _number(job.get("cpus")),
        "tres": job.get("tres_req_str"),
        **{name: job.get(name) for name in PER_UNIT},
        "tasks": _number(job.get("tasks")),
        "sockets_per_node": None if (sockets := _number(job.get("sockets_per_node"))) in _NO_SOCKETS else sockets,
        "alloc_tres": job.get("tres_alloc_str"),
        # One entry for each node.
        "alloc_gres": ",".join(job.get("gres_detail") or []),
        "time_limit_s": _minutes(job.get("time_limit")),
        "submit": _number(job["submit_time"]),
        "start": _number(job.get("start_time")),
        # In the queue, a requeued job is waiting for its next run.
        "state": "PENDING" if state == "REQUEUED" else state,
        "end": _number(job.get("end_time")) if state in FINAL_STATES else None,
        "exit_code": _exit_code(job.get("exit_code"), state),
    }


def _exit_code(value: Any, state: str) -> object:
    if not isinstance(value, dict):
        return None if _number(value) is None else slurm.from_wait_status(value)
    signal = value.get("signal") or {}
    if number := _number(signal.get("id") or signal.get("signal_id")):
        return f"0:{number}"
    # Slurm 22.05 reports every exit code as 0.
    return _number(value.get("return_code")) or (None if state == "FAILED" else 0)
