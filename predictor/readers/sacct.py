"""`sacct -P` or `-p` output with its header."""

import re

import pandas as pd

from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.sacct_records import header_names, split_records

EXPORT_COMMAND = (
    "sacct -a -X -D -P -S now-365days -o JobID,Cluster,User,Account,Partition,QOS,JobName,Submit,Start,End,"
    "State,ExitCode,ReqNodes,ReqCPUS,ReqMem,ReqTRES,Timelimit,NodeList,WorkDir"
)
# The first field that an export has is used. Requests come first: allocations are known only at the start.
_FIELDS = {
    "job_id": ("JobID", "JobIDRaw"),
    "cluster": ("Cluster",),
    "user": ("User", "UID"),
    "account": ("Account",),
    "partition": ("Partition",),
    "qos": ("QOS",),
    "name": ("JobName",),
    "workdir": ("WorkDir",),
    "command": ("SubmitLine",),
    "submit": ("Submit",),
    "nodes": ("ReqNodes", "ReqTRES", "NNodes", "AllocNodes"),
    "cpus": ("ReqCPUS", "ReqTRES", "NCPUS", "AllocCPUS"),
    "gpus": ("ReqTRES", "ReqGRES"),
    "mem_mb": ("ReqMem", "ReqTRES"),
    "time_limit_s": ("Timelimit", "TimelimitRaw"),
    "start": ("Start",),
    "node_list": ("NodeList",),
    "end": ("End",),
    "state": ("State",),
    "exit_code": ("ExitCode",),
}
_TRES = {"nodes": "node", "cpus": "cpu", "mem_mb": "mem"}


def recognises(data: bytes) -> bool:
    known = {field.lower() for fields in _FIELDS.values() for field in fields}
    return len(known.intersection(header_names(data))) >= 2


def read(data: bytes, source: str) -> RawLog:
    """`data` is valid UTF-8."""
    header = header_names(data)
    present = {ours: [field for field in fields if field.lower() in header] for ours, fields in _FIELDS.items()}
    chosen = {ours: fields[0] for ours, fields in present.items() if fields}
    records, lost = split_records(data.replace(b"\r\n", b"\n"), {field.lower() for field in chosen.values()})
    columns = pd.DataFrame({ours: _column(records[field.lower()], ours, field) for ours, field in chosen.items()})
    if "job_id" in columns:
        columns = columns[~columns["job_id"].str.contains(r"^[\d_+]+\.\w")]
        array_id = columns["job_id"].str.replace("_.*", "", regex=True)
        columns["array_id"] = array_id.where(array_id != columns["job_id"])
    raw = RawLog(
        source,
        _without_false_starts(columns),
        field_names={ours: fields[0] for ours, fields in _FIELDS.items()} | chosen,
        steps=len(records) - len(columns),
        export_hint=f"Export with: {EXPORT_COMMAND}",
    )
    raw.reject_lines(lost, f"cannot be split into the header's {len(header)} fields beyond doubt")
    return raw


def _column(text: "pd.Series[str]", ours: str, field: str) -> "pd.Series[str]":
    if field == "TimelimitRaw":
        return text.str.replace(r"^(\d+)$", r"\1:00", regex=True)
    if field not in ("ReqTRES", "ReqGRES"):
        return text
    found = {tres: _gpus(tres, field) if ours == "gpus" else _entry(tres, _TRES[ours]) for tres in text.unique()}
    return text.map(found).astype("str")


def _entry(tres: str, name: str) -> str:
    match = re.search(f"(?:^|,){name}=([^,]*)", tres)
    return match[1] if match else ""


def _gpus(tres: str, field: str) -> str:
    """`gres/gpu=2` is the total; without it, the typed entries (`gres/gpu:a100=2`) add up to it."""
    if field == "ReqTRES" and not tres:
        return ""
    typed = re.findall(r"(?:^|,)(?:gres/)?gpu(?::[^,=:]+)?[=:](\d+)(?=,|$)", tres)
    return _entry(tres, "gres/gpu") or str(sum(map(int, typed)))


def _without_false_starts(columns: pd.DataFrame) -> pd.DataFrame:
    """A job cancelled while it waited may show Start = End. It has no nodes."""
    if "node_list" in columns:
        never_ran = columns["node_list"] == "None assigned"
    elif {"state", "start", "end"} <= set(columns):
        never_ran = columns["state"].str.startswith("CANCELLED") & (columns["start"] == columns["end"])
    else:
        return columns
    return columns.assign(**{name: columns[name].mask(never_ran) for name in ("start", "node_list") if name in columns})
