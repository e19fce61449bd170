"""LSF's lsb.acct: fields between spaces, with lists that begin with their length."""

import csv
import re
from collections.abc import Iterator

from jobrisk.predictor.readers import slurm
from jobrisk.predictor.readers.raw import RawLog, Row, as_earlier_run, in_batches, task_id
from jobrisk.predictor.readers.text import Text

OPENING = r'"[A-Z][A-Z_0-9]+" "\d'
_MEMORY, _GPUS = (re.compile(rf"rusage\[[^]]*\b{key}=([\d.]+[KMGT]?)") for key in ("mem", r"ngpus\w*"))
_DONE = 64
# exitInfo, which bacct shows as TERM_RUNLIMIT, TERM_OWNER and so on.
_STATES = {
    **dict.fromkeys([1, 2, 3, 13, 31], "PREEMPTED"),
    **dict.fromkeys([5, 12], "TIMEOUT"),
    **dict.fromkeys([8, 9, 14, 15, 23], "CANCELLED"),
    **dict.fromkeys([10, 11], "REQUEUED"),
    **dict.fromkeys([16, 20], "OUT_OF_MEMORY"),
    **dict.fromkeys([19, 26], "NODE_FAIL"),
    6: "DEADLINE",
}
# Places from the record's start, and then from jStatus, which follows the two host lists.
_END, _JOB, _PROCESSORS, _SUBMIT, _START, _USER, _QUEUE, _REQUEST, _CWD, _HOST_LISTS = (
    2,
    3,
    6,
    7,
    10,
    11,
    12,
    13,
    17,
    22,
)
_NAME, _COMMAND, _PROJECT, _EXIT_STATUS, _INDEX, _EXIT_INFO, _EXTENSIONS = 2, 3, 24, 25, 29, 38, 53


def read(text: Text) -> Iterator[RawLog]:
    return in_batches(text.records(OPENING), _row, "LSF")


def _fields(record: str) -> list[str]:
    """A quote inside a string is doubled. A backslash means nothing."""
    try:
        return next(csv.reader([record.rstrip()], delimiter=" ", strict=True))
    except csv.Error as error:
        raise ValueError(record) from error


def _row(record: str) -> Row | None:
    if not record.startswith('"JOB_FINISH" '):
        if re.match(f"{OPENING}|#", record):
            return None
        raise ValueError(record)
    fields = _fields(record)
    at = _HOST_LISTS + 1 + int(fields[_HOST_LISTS])
    after = at + 1 + int(fields[at])
    hosts = dict.fromkeys(host.rpartition("*")[2] for host in fields[at + 1 : after])
    rest, request, started = fields[after:], fields[_REQUEST], fields[_START] != "0"
    reason = int(rest[_EXIT_INFO])
    memory, gpus = _MEMORY.search(request), _GPUS.search(request)
    row = task_id(str(int(fields[_JOB])), int(rest[_INDEX]) or None) | {
        "user": fields[_USER],
        "account": rest[_PROJECT],
        "partition": fields[_QUEUE],
        "name": rest[_NAME],
        "workdir": fields[_CWD],
        "command": rest[_COMMAND],
        "nodes": str(len(hosts)),
        "cpus": fields[_PROCESSORS],
        "gpus": gpus and gpus[1],
        "mem_mb": memory and memory[1],
        "time_limit_s": _run_limit(rest),
        "submit": fields[_SUBMIT],
        "start": fields[_START],
        "end": fields[_END],
        "node_list": ",".join(hosts),
        "state": "COMPLETED" if int(rest[0]) & _DONE else _STATES.get(reason, "FAILED" if started else "CANCELLED"),
        "exit_code": slurm.from_wait_status(rest[_EXIT_STATUS]),
    }
    return as_earlier_run(row) if row["state"] == "REQUEUED" else row


def _run_limit(rest: list[str]) -> str | None:
    """It follows the key-value extensions and each host's usage. Old versions end before it."""
    try:
        at = _EXTENSIONS + 1 + 2 * int(rest[_EXTENSIONS])
        hosts, at = int(rest[at]), at + 1
        for _ in range(hosts):
            at += 6 + 2 * int(rest[at + 5])
        limit, _, _, effective_request = rest[at : at + 4]
    except (ValueError, IndexError):
        return None
    return limit if limit.isdigit() and not effective_request.lstrip("-").isdigit() else None
