"""Grid Engine's accounting file, in seconds or milliseconds, and the same records as `qacct -j` prints them."""

import re
from collections.abc import Iterator
from functools import lru_cache

from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.raw import RawLog, Row, as_earlier_run, in_batches, task_id
from jobrisk.predictor.readers.text import Text

# The category may hold colons. Nothing before it may, so a record with an early extra one does not match.
_RECORD = re.compile(
    r"(?P<qname>[^:]*):(?P<hostname>[^:]*):[^:]*:(?P<owner>[^:]*):(?P<jobname>[^:]*):(?P<jobnumber>\d+):"
    r"(?P<account>[^:]*):-?\d+:(?P<qsub_time>0|\d{9,}):(?P<start_time>0|\d{9,}):(?P<end_time>0|\d{9,}):"
    r"(?P<failed>\d+):(?P<exit_status>-?\d+):(?P<ru_wallclock>[\d.]+):(?:[^:]*+:){17}(?P<project>[^:]*):[^:]*:[^:]*:"
    r"(?P<slots>\d+):(?P<taskid>-?\d+):[^:]*:[^:]*:[^:]*:(?P<category>.*?):[\d.]+:(?P<pe_taskid>NONE|[\d.]*[^\d.:][^:]*):"
    r"(?P<maxvmem>[\d.]+)(?::\d+:\d+:[^:]*:(?P<deleted_by>[^:]*):\d+:\d+:[^:]*:(?P<cwd>[^:]*):(?P<submit_cmd>[^:]*))?"
)
_QACCT_PAIR = re.compile(r"\n(\w+) +(.*)")
_OPTIONAL = ("pe_taskid", "project", "cwd", "submit_cmd", "deleted_by")
_MEMORY = ("h_vmem", "h_rss", "h_data", "m_mem_free", "mem_free", "s_vmem", "virtual_free")
_RESCHEDULED, _LIMIT_ENFORCED, _SIGNALLED = (24, 25), 37, (17, 100)
_HOST_FAULTS = (1, 3, 4, 18, 19, 21)
# The job itself ran to its end, and something after it failed.
_AFTER_THE_JOB = (12, 13, 14, 15, 16)
_SIGKILL = 137


def read_accounting(text: Text) -> Iterator[RawLog]:
    lines = ((number, line) for number, line in text.lines() if line[0] != "#")
    return in_batches(lines, _accounting_row, "Grid Engine")


def read_qacct(text: Text) -> Iterator[RawLog]:
    return in_batches(text.records("={20}"), _qacct_row, "qacct")


def _accounting_row(line: str) -> Row | None:
    if not (match := _RECORD.match(line)):
        raise ValueError(line)
    return _row(match.groupdict())


def _qacct_row(record: str) -> Row | None:
    pairs = _QACCT_PAIR.findall(record.partition("\nTotal System Usage")[0])
    job = {key: value.rstrip() for key, value in pairs}
    if len(job) < len(pairs):
        raise ValueError("a key is repeated")
    for name in ("qsub_time", "start_time", "end_time"):
        # Univa prints the month first.
        if "/" in job[name]:
            job[name] = re.sub(r"^(\d\d)/(\d\d)/(\d{4})", r"\3-\1-\2", job[name]).replace("-/-", "0")
    numbers = {name: job[name].split()[0].removesuffix("s") for name in ("failed", "exit_status", "ru_wallclock")}
    return _row(job | numbers | {"maxvmem": str(_bytes(job.get("maxvmem", "0").removesuffix("B")))})


def _row(job: dict[str, str]) -> Row | None:
    given = {name: value for name in _OPTIONAL if (value := job.get(name)) != "NONE"}.get
    if given("pe_taskid"):
        return None
    slots, task = int(job["slots"]), job["taskid"]
    limit_s, memory_bytes, gpus = _request(job.get("category", ""))
    row = task_id(job["jobnumber"], task if task.isdigit() and int(task) else None) | {
        "user": job["owner"],
        "account": given("project") or (None if job["account"] == "sge" else job["account"]),
        "partition": job["qname"],
        "name": job["jobname"],
        "workdir": given("cwd"),
        "command": given("submit_cmd"),
        "cpus": job["slots"],
        "gpus": gpus,
        "mem_mb": f"{memory_bytes * slots}b",
        "time_limit_s": str(limit_s),
        "submit": job["qsub_time"],
        "start": job["start_time"],
        # A job that could not be started has no times of its own.
        "end": job["qsub_time"] if job["start_time"] == job["end_time"] == "0" else job["end_time"],
        "node_list": job["hostname"],
        "state": _state(job, limit_s, memory_bytes * slots, deleted=bool(given("deleted_by"))),
        "exit_code": job["exit_status"],
    }
    return as_earlier_run(row) if row["state"] == "REQUEUED" else row


def _state(job: dict[str, str], limit_s: int, memory_bytes: int, *, deleted: bool) -> str:
    failed, status = int(job["failed"]), int(job["exit_status"])
    out_of_time = 0 < limit_s <= float(job["ru_wallclock"])
    if failed == 0 or failed in _AFTER_THE_JOB:
        killed = "TIMEOUT" if out_of_time and status > 128 else "CANCELLED" if deleted else "FAILED"
        return killed if status else "COMPLETED"
    if failed in _RESCHEDULED:
        return "REQUEUED"
    if failed in _HOST_FAULTS:
        return "NODE_FAIL"
    if failed != _LIMIT_ENFORCED and failed not in _SIGNALLED:
        return "FAILED"
    if deleted:
        return "CANCELLED"
    if out_of_time:
        return "TIMEOUT"
    if 0 < memory_bytes <= float(job["maxvmem"]):
        return "OUT_OF_MEMORY"
    return "TIMEOUT" if failed == _LIMIT_ENFORCED else "CANCELLED" if status == _SIGKILL else "FAILED"


@lru_cache(maxsize=4_096)
def _request(category: str) -> tuple[int, int, str]:
    """The hard limit in seconds, the memory for each slot in bytes (0 where unknown), and the GPUs."""
    hard = re.findall(r"(?:^| )-l (\S+)", category.partition("-soft")[0])
    asked = dict(entry.split("=", 1) for entry in ",".join(hard).split(",") if "=" in entry)
    limit = asked.get("h_rt") or asked.get("s_rt") or "0"
    memory = next(filter(None, (_bytes(asked[name]) for name in _MEMORY if name in asked)), 0)
    gpus = next((asked[name] for name in ("gpu", "gpus", "ngpus") if asked.get(name, "").isdigit()), "0")
    return values.duration_s(limit) or 0, memory, gpus


@lru_cache(maxsize=4_096)
def _bytes(size: str) -> int:
    """Lower-case suffixes are powers of 1000, upper-case ones of 1024."""
    if not (match := re.fullmatch(r"([\d.]+)([kmgtKMGT]?)", size)):
        return 0
    power = "_kmgt".index(match[2].lower())
    return int(float(match[1]) * (1_000 if match[2].islower() else 1_024) ** power)
