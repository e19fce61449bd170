"""LSF's lsb.acct: fields between spaces, with lists that begin with their length."""

import csv
import re
from collections.abc import Iterator

from jobrisk.predictor.readers.lsf import request as lsf_request
from jobrisk.predictor.readers.raw import RawLog, in_batches
from jobrisk.predictor.readers.rows import UNRECORDED, Row, as_earlier_run, by_code, task_id, unknown_code
from jobrisk.predictor.readers.slurm import jobs as slurm
from jobrisk.predictor.readers.text import Text

OPENING = r'"[A-Z][A-Z_0-9]+" "\d'
_ONE_RECORD = re.compile(r'(?:[^"\n]++|"[^"]*+")*+')
_FIELD = re.compile(r'(?:"((?:[^"]++|"")*+)"|([^ "]++))(?: |$)|(.)', re.DOTALL)
_LONGEST_COMMAND = 2**17
# Bits of jStatus.
_EXIT, _DONE = 32, 64
# exitInfo, which bacct shows as TERM_RUNLIMIT, TERM_OWNER and so on.
_STATES = by_code(
    FAILED=[0, 7, 17, 21, 24, 25, 28, 29],
    TIMEOUT=[5, 12],
    OUT_OF_MEMORY=[16, 20],
    NODE_FAIL=[18, 19, 22, 26, 32],
    CANCELLED=[8, 9, 14, 15, 23, 27, 33],
    PREEMPTED=[1, 2, 3, 13, 31, 34],
    REQUEUED=[4, 10, 11],
    DEADLINE=[6],
    REVOKED=[30],
)
# The warning at the run limit, as the job's own signal and as a shell reports it.
_SIGUSR2 = ("0:12", "140:0")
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
_NAME, _COMMAND, _PROJECT, _EXIT_STATUS, _INDEX, _PEAK_KB, _EXIT_INFO, _EXTENSIONS = 2, 3, 24, 25, 29, 30, 38, 53


def read(text: Text) -> Iterator[RawLog]:
    for raw in in_batches(_records(text), _row, "LSF"):
        # One row may need two notes, which it gives on separate lines.
        raw.notes = [note for notes in raw.notes for note in notes.split("\n")]
        yield raw


def _records(text: Text) -> Iterator[tuple[int, str]]:
    """A line break outside quotes ends a record, so a broken line takes no whole record with it."""
    for number, lines in text.records(OPENING):
        record = lines.strip()
        if "\n" in record and (match := _ONE_RECORD.match(record)) and record.startswith("\n", match.end()):
            yield number, match[0].rstrip()
            yield number + match[0].count("\n") + 1, record[match.end() :].lstrip()
        else:
            yield number, record


def _fields(record: str) -> list[str]:
    """A quote inside a string is doubled, so no string can imitate a record. A backslash means nothing."""
    try:
        return next(csv.reader([record], delimiter=" ", strict=True))
    except csv.Error as error:
        # csv is the faster, but has a limit on a field's length, which a whole job script can pass.
        fields = _FIELD.findall(record)
        if any(stray for _, _, stray in fields):
            raise ValueError(record) from error
        return [bare or quoted.replace('""', '"') for quoted, bare, _ in fields]


def _row(record: str) -> Row | None:
    if not record.startswith('"JOB_FINISH" '):
        if re.match(f"{OPENING}|#", record):
            return None
        raise ValueError(record)
    fields = _fields(record)
    at = _HOST_LISTS + 1 + int(fields[_HOST_LISTS])
    after = at + 1 + int(fields[at])
    hosts = dict.fromkeys(host.rpartition("*")[2] for host in fields[at + 1 : after])
    rest = fields[after:]
    # Every version writes more after the reason, which might otherwise be the 1 of a half-written 16.
    if len(rest) <= _EXIT_INFO + 1:
        raise ValueError(record)
    limit, effective = _limit_and_effective_request(rest)
    row = task_id(str(int(fields[_JOB])), int(rest[_INDEX]) or None) | {
        "user": fields[_USER],
        "account": rest[_PROJECT],
        "partition": fields[_QUEUE],
        "name": rest[_NAME],
        "workdir": fields[_CWD],
        "command": rest[_COMMAND][:_LONGEST_COMMAND],
        "nodes": str(len(hosts)),
        "cpus": fields[_PROCESSORS],
        "time_limit_s": limit,
        "submit": fields[_SUBMIT],
        "start": fields[_START],
        "end": fields[_END],
        "node_list": ",".join(hosts),
        "exit_code": (exit_code := slurm.from_wait_status(rest[_EXIT_STATUS])),
        "peak_mem_mb": str(-(-int(rest[_PEAK_KB]) // 1_024)),
    }
    gpu_option = lsf_request.gpu_option(rest[_COMMAND])
    row |= lsf_request.sizes(fields[_REQUEST], effective, gpu_option, int(fields[_PROCESSORS]), len(hosts))
    status, reason, start = int(rest[0]), int(rest[_EXIT_INFO]), int(fields[_START])
    if status & _DONE:
        row["state"] = "COMPLETED"
    elif reason not in _STATES:
        row |= unknown_code("LSF's termination reason", reason)
    elif reason:
        row["state"] = _STATES[reason]
    elif not start:
        row["state"] = "CANCELLED"
    elif exit_code in _SIGUSR2 and 0 < int(limit or 0) <= int(fields[_END]) - start:
        row["state"] = "TIMEOUT"
    else:
        row["state"] = "FAILED" if status & _EXIT and exit_code != "0:0" else UNRECORDED
    return as_earlier_run(row) if row["state"] == "REQUEUED" else row


def _limit_and_effective_request(rest: list[str]) -> tuple[str | None, str]:
    """They follow the key-value extensions and each host's usage. Old versions end before them."""
    try:
        at = _EXTENSIONS + 1 + 2 * int(rest[_EXTENSIONS])
        hosts, at = int(rest[at]), at + 1
        for _ in range(hosts):
            at += 6 + 2 * int(rest[at + 5])
        limit, _, _, effective = rest[at : at + 4]
    except ValueError, IndexError:
        return None, ""
    if effective.lstrip("-").isdigit():
        return None, ""
    return limit if limit.isdigit() else None, effective
