"""Slurm's Key=Value outputs: `scontrol show job`, and the jobcomp/filetxt log.

Neither escapes anything. Users' text is taken whole from between runs of keys that Slurm always writes,
and a record that has such a run twice is rejected.
"""

import re
from collections.abc import Callable, Iterator

from jobrisk.predictor.readers import slurm
from jobrisk.predictor.readers.raw import RawLog, Row, in_batches
from jobrisk.predictor.readers.text import Text

_OPENING = r"JobId=\d"
_OWNER = r"UserId=(?P<user>[^\s(]*)\((?P<uid>\d+)\) GroupId=\S*"
_JOBCOMP_HEAD = re.compile(rf"JobId=(?P<id>\d+) {_OWNER} Name=")
_AFTER_JOBCOMP_NAME = re.compile(r" JobState=(?=\S+ Partition=\S* TimeLimit=\S+ StartTime=\S+ EndTime=)")
_AFTER_SCONTROL_NAME = re.compile(f" {_OWNER}")
_AFTER_WORKDIR = re.compile(
    r"(?:\n   | )(?:AdminComment|SystemComment|Comment|Extra|StdErr|StdIn|Switches|Power)=|\n|$"
)
_PAIR = re.compile(
    r" (JobId|ArrayJobId|ArrayTaskId|HetJobId|HetJobOffset|Account|QOS|Cluster|Partition|JobState|Reason|ExitCode|"
    r"TimeLimit|SubmitTime|StartTime|EndTime|NodeList|NumNodes|NumCPUs|NodeCnt|ProcCnt|ReqTRES|TRES|Tres)=(\S*)"
)


def read_jobcomp(text: Text) -> Iterator[RawLog]:
    return _read(text, _jobcomp_row, _AFTER_JOBCOMP_NAME, "jobcomp")


def read_scontrol(text: Text) -> Iterator[RawLog]:
    return _read(text, _scontrol_row, _AFTER_SCONTROL_NAME, "scontrol")


def _read(text: Text, parse: Callable[[str], Row | None], after_name: re.Pattern[str], kind: str) -> Iterator[RawLog]:
    def records() -> Iterator[tuple[int, str]]:
        inside_name = False
        for line, record in text.records(_OPENING):
            # If the last record stopped inside its name, this one may be the rest of that name.
            yield line, "" if inside_name else record
            inside_name = "Name=" in record and record.startswith("JobId=") and not after_name.search(record)

    return map(slurm.tidied, in_batches(records(), parse, kind))


def _pairs(text: str) -> dict[str, str]:
    found = _PAIR.findall(f" {text}")
    if len(pairs := dict(found)) < len(found):
        raise ValueError("a key is repeated")
    return pairs


def _row(job: str, pairs: dict[str, str], owner: re.Match[str]) -> Row:
    given = {key: value for key, value in pairs.items() if value not in ("(null)", "unknown")}.get
    return {
        "job_id": slurm.job_id(
            job, given("ArrayJobId"), given("ArrayTaskId"), given("HetJobId"), given("HetJobOffset")
        ),
        "user": owner["user"] or owner["uid"],
        "cluster": given("Cluster"),
        "account": given("Account"),
        "partition": given("Partition"),
        "qos": given("QOS"),
        "nodes": given("NumNodes") or given("NodeCnt"),
        "cpus": given("NumCPUs") or given("ProcCnt"),
        "tres": given("ReqTRES") or given("TRES") or given("Tres"),
        "time_limit_s": given("TimeLimit"),
        "submit": given("SubmitTime"),
        "start": given("StartTime"),
        "end": given("EndTime"),
        "node_list": given("NodeList") or "None assigned",
        "state": pairs["JobState"],
        "exit_code": given("ExitCode"),
    }


def _jobcomp_row(record: str) -> Row:
    before, after = _AFTER_JOBCOMP_NAME.split(record)
    if not (head := _JOBCOMP_HEAD.match(before)):
        raise ValueError("no job id")
    middle, rest = after.split(" WorkDir=", 1)
    workdir, tail = rest.split(" ReservationName=")
    row = _row(head["id"], pairs := _pairs(f"JobState={middle} {tail}"), head)
    return row | {
        "name": before[head.end() :],
        "workdir": workdir,
        "time_limit_s": f"{limit}min" if (limit := pairs["TimeLimit"]).isdigit() else limit,
        # The log has a line for each run that ends. If the job is then pending, it was requeued.
        "state": "REQUEUED" if row["state"] == "PENDING" else row["state"],
    }


def _scontrol_row(record: str) -> Row | None:
    if record.strip() == "No jobs in the system":
        return None
    (owner,) = _AFTER_SCONTROL_NAME.finditer(record)
    ids, name = record[: owner.start()].split(" JobName=", 1)
    between = "\n   " if name.endswith("\n  ") else " "
    name = name.removesuffix(between[:-1])
    middle, rest = record[owner.end() :].split(f"{between}Command=", 1)
    command, rest = rest.split(f"{between}WorkDir=")
    pairs = _pairs(f"{ids} {middle}")
    command = command.split(f"{between}SubmitLine=", 1)[-1]
    return _row(pairs["JobId"], pairs, owner) | {
        "name": name.rpartition(f"{between}HetJobIdSet=")[0]
        if "HetJobId" in pairs and "HetJobIdSet=" in name
        else name,
        "reason": pairs.get("Reason"),
        "command": None if command.rstrip() == "(null)" else command,
        "workdir": _AFTER_WORKDIR.split(rest, maxsplit=1)[0],
    }
