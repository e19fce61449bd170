"""Slurm's Key=Value outputs: `scontrol show job`, and the jobcomp/filetxt log.

Neither escapes anything. Users' text is taken whole from between runs of keys that Slurm always writes,
and a record that has such a run twice is rejected.
"""

import re
from collections.abc import Callable, Iterator

from jobrisk.predictor.readers.raw import RawLog, in_batches
from jobrisk.predictor.readers.rows import Row
from jobrisk.predictor.readers.slurm import jobs as slurm
from jobrisk.predictor.readers.text import Text

_OPENING = r"JobId=\d"
_OWNER = r"UserId=(?P<user>[^\s(]*)\((?P<uid>\d+)\) GroupId=\S*"
_JOBCOMP_HEAD = re.compile(rf"JobId=(?P<id>\d+) {_OWNER} Name=")
_AFTER_JOBCOMP_NAME = re.compile(r" JobState=(?=\S+ Partition=\S* TimeLimit=\S+ StartTime=\S+ EndTime=)")
_AFTER_SCONTROL_NAME = re.compile(f" {_OWNER}")
# By the separator: a key that opens a line is Slurm's, but within a line only those that we know can be told from text.
_KEYS_AFTER_NAME = {
    "\n   ": re.compile(r"(?:\n   [A-Z]\w*=\S*(?: [A-Z]\w*=\S*)*)+$"),
    " ": re.compile(r"(?: (?:HetJobIdSet|\w*SLUID)=\S*)+$"),
}
_KEYS_AFTER_PATH = {
    "\n   ": re.compile(r"\n   [A-Z][\w/:]*=|\n\s*\n|\s*\Z"),
    " ": re.compile(
        r" (?:\w*Comment|Extra|Std(?:Err|In|Out)|Switches|Power|BurstBuffer\w*|CPU_\w+|Gres[A-Z]\w+|KillOInInvalid\w+|"
        r"SpreadJob|OOMKillStep|\w+Per(?:Tres|TRES)|Tres[A-Z]\w+|MailUser|Container\w*|SELinuxContext|ResvPorts|"
        r"SegmentSize|\w*SLUID|SubmitLine)=|\s*\Z"
    ),
}
_PAIR = re.compile(
    r" (JobId|ArrayJobId|ArrayTaskId|HetJobId|HetJobOffset|Account|QOS|Cluster|Partition|JobState|Reason|ExitCode|"
    r"TimeLimit|SubmitTime|StartTime|EndTime|NodeList|NumNodes|NumCPUs|NodeCnt|ProcCnt|ReqTRES|TRES|Tres|"
    r"AllocTRES|JOB_GRES|Gres|NumTasks|Socks/Node)=(\S*)"
)
_TRES_PER = re.compile(r" TresPer(Job|Node|Task|Socket)=(\S*)")
# The last value of an unfinished record may be half of one.
_LAST_VALUE = re.compile(r"( WorkDir=)[^=]*\Z|( TresPer\w+=)\S*\s*\Z|( ExitCode=\d+:)\d+\n\Z")


def read_jobcomp(text: Text) -> Iterator[RawLog]:
    def stops_in_users_text(record: str) -> bool:
        before, *after = _AFTER_JOBCOMP_NAME.split(record, maxsplit=1)
        return " WorkDir=" in after[0] and " ReservationName=" not in after[0] if after else " Name=" in before

    return _read(text, _jobcomp_row, stops_in_users_text, "jobcomp")


def read_scontrol(text: Text) -> Iterator[RawLog]:
    def stops_in_users_text(record: str) -> bool:
        """A record of several lines ends with a blank one."""
        if " WorkDir=" not in record:
            return " Command=" in record or (" JobName=" in record and not _AFTER_SCONTROL_NAME.search(record))
        return record.rpartition("\n   ")[2].startswith("WorkDir=") and bool(record.rpartition("\n")[2].strip())

    return _read(text, _scontrol_row, stops_in_users_text, "scontrol")


def _read(
    text: Text, parse: Callable[[str], Row | None], stops_in_users_text: Callable[[str], bool], kind: str
) -> Iterator[RawLog]:
    def records() -> Iterator[tuple[int, str]]:
        cut, victim, room = None, None, 0
        for line, record in text.records(_OPENING):
            # After a record that stops inside a name or path, this one may be the rest of that text. If it is
            # another user's, so may be those that go on naming that user.
            if cut:
                victim = _owner(record)
                room = slurm.MOST_FORGED if _owner(cut) not in (None, victim) else 1
            elif room:
                room = room - 1 if _owner(record) == victim else 0
            if text.unfinished_line == line + record.count("\n") - 1 and record.endswith("\n"):
                record = _LAST_VALUE.sub(r"\1\2\3", record)
            yield line, "" if room else record
            cut = record if record.startswith("JobId=") and stops_in_users_text(record) else None

    return map(slurm.tidied, in_batches(records(), parse, kind))


def _owner(record: str) -> str | None:
    return match[0] if (match := _AFTER_SCONTROL_NAME.search(record)) else None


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
        "gres": given("Gres"),
        "alloc_tres": given("AllocTRES"),
        "alloc_gres": given("JOB_GRES"),
        "tasks": given("NumTasks"),
        "sockets_per_node": given("Socks/Node"),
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
    if not (head := _JOBCOMP_HEAD.match(before)) or _JOBCOMP_HEAD.search(before, head.end()):
        raise ValueError("no job id, or two")
    middle, rest = after.split(" WorkDir=", 1)
    workdir, tail = rest.split(" ReservationName=")
    row = _row(head["id"], pairs := _pairs(f"JobState={middle} {tail}"), head)
    # The cluster, the submission and the array come before this last key, so without it any of them may be cut.
    if not re.fullmatch(r"\d+:\d+", pairs["ExitCode"]):
        raise ValueError("half-written")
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
    script, *submit_line = command.split(f"{between}SubmitLine=", 1)
    command = submit_line[0] if submit_line else _KEYS_AFTER_PATH[between].split(script, maxsplit=1)[0]
    workdir = _KEYS_AFTER_PATH[between].split(rest, maxsplit=1)[0]
    return _row(pairs["JobId"], pairs, owner) | {
        "name": _KEYS_AFTER_NAME[between].sub("", name.rstrip(" ")),
        "reason": pairs.get("Reason"),
        "command": None if command.rstrip() == "(null)" else command,
        "workdir": workdir,
        **{f"tres_per_{unit.lower()}": gres for unit, gres in _TRES_PER.findall(rest, len(workdir))},
    }
