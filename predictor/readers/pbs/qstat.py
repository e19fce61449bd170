"""`qstat -f -F json` from PBS Pro and OpenPBS."""

import re
from collections.abc import Iterator
from typing import Any

from jobrisk.predictor.readers.json_records import jobs_in
from jobrisk.predictor.readers.pbs import jobs as pbs
from jobrisk.predictor.readers.raw import RawLog, in_batches
from jobrisk.predictor.readers.rows import UNRECORDED, Row, task_id
from jobrisk.predictor.readers.text import Text, as_text

_STATES = dict.fromkeys("QHWT", "PENDING") | dict.fromkeys("RE", "RUNNING") | dict.fromkeys("SU", "SUSPENDED")
_HOLDS = {"H": "JobHeld", "W": "BeginTime"}
_FINISHED = ("F", "X", "C")
_DELETED_SUBSTATE = "91"
_DELETED_BY = re.compile(r"terminated by ([^@\s]+)@")


def read(text: Text) -> Iterator[RawLog]:
    return in_batches(_without_listed_arrays(jobs_in(text, "Jobs")), _row, "qstat job")


def _without_listed_arrays(members: Iterator[tuple[int, tuple[str, Any]]]) -> Iterator[tuple[int, tuple[str, Any]]]:
    """With `-t`, an array's tasks follow it, and it must not stand for them too."""
    held = None
    for member in members:
        if held:
            line, (name, _) = held
            listed = "[]" in name and member[1][0].startswith(name.partition("]")[0])
            yield (line, (name, {"job_state": "B"})) if listed else held
        held = member
    if held:
        yield held


def _texts(values: dict[str, Any] | None) -> dict[str, str]:
    """A tool that saves the JSON again may write 4 as 4.0."""
    return {
        key: as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
        for key, value in (values or {}).items()
        if value is not None and not isinstance(value, dict)
    }


def _row(member: tuple[str, Any]) -> Row | None:
    name, whole = member
    job, asked = _texts(whole), _texts(whole.get("Resource_List"))
    letter, identity = job["job_state"], pbs.identity(name)
    waiting = job.get("array_indices_remaining") or (letter != "B" and job.get("array_indices_submitted"))
    if identity is None and letter not in _FINISHED and waiting and waiting != "-":
        identity, letter = task_id(name.partition("[")[0], f"[{waiting}]"), "M" if letter == "M" else "Q"
    # A job that moved to another server is that server's to report.
    if identity is None or letter == "M":
        return None
    row, owner = identity | pbs.request(asked), job.get("euser") or job["Job_Owner"].partition("@")[0]
    row |= {
        "user": owner,
        "account": pbs.account(job.get("Account_Name"), job.get("project")),
        "partition": job.get("queue"),
        "name": job.get("Job_Name"),
        "workdir": _texts(whole.get("Variable_List")).get("PBS_O_WORKDIR"),
        "submit": job.get("ctime") or job.get("qtime"),
        "start": job.get("stime"),
        "node_list": pbs.hosts(job.get("exec_host")),
    }
    if letter not in _FINISHED:
        return row | {"state": _STATES[letter], "reason": _HOLDS.get(letter)}
    row["end"], deleted_by = job.get("obittime") or job.get("mtime"), _deleted_by(job)
    if "Exit_status" not in job:
        return row | {"state": UNRECORDED if deleted_by is None and "stime" in job else "CANCELLED"}
    used = _texts(whole.get("resources_used"))
    return row | pbs.outcome(int(job["Exit_status"]), asked, used, pro=True, owner=owner, deleted_by=deleted_by)


def _deleted_by(job: dict[str, str]) -> str | None:
    if named := _DELETED_BY.search(job.get("comment", "")):
        return named[1]
    return "" if job.get("substate") == _DELETED_SUBSTATE else None
