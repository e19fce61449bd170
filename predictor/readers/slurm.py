"""What Slurm's outputs share: steps, array ids, TRES lists and starts that never happened."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.predictor.live.commands import SACCT_FORMAT
from jobrisk.predictor.readers.raw import RawLog, converted
from jobrisk.predictor.readers.values import UNKNOWN

SACCT_COMMAND = f"sacct -a -X -D -P -S now-365days -o {SACCT_FORMAT}"
SQUEUE_COMMAND = (
    "squeue -a -O 'JobArrayID:|,UserName:|,Account:|,Partition:|,QOS:|,Name:|,State:|,SubmitTime:|,StartTime:|,"
    "TimeLimit:|,tres-alloc:|,Reason:|,WorkDir:'"
)
SACCT_FIELDS = {"job_id": "JobID", "user": "User", "submit": "Submit", "end": "End", "state": "State"}
SQUEUE_FIELDS = {"user": "USER", "submit": "SUBMIT_TIME", "state": "STATE"}

_TRES = {"nodes": "node", "cpus": "cpu", "mem_mb": "mem"}
# The order of Slurm's job_states enum, which its database stores.
_DATABASE_STATES = (
    "PENDING RUNNING SUSPENDED COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE OUT_OF_MEMORY"
)
_DATABASE_FLAGS = {0x400: "REQUEUED", 0x2000: "RESIZING", 0x80000: "REVOKED"}
_DATABASE_NO_LIMIT = r"429496729[45]"


def tidied(raw: RawLog) -> RawLog:
    """Every rule here is harmless to a table that did not come from Slurm."""
    columns = raw.columns
    if "job_id" in columns and columns["job_id"].dtype.kind == "O":
        columns = _without_steps(columns)
        raw.skipped += len(raw.columns) - len(columns)
        if "array_id" not in columns:
            columns = columns.assign(array_id=_array_ids(columns["job_id"].astype("str").str.strip()))
    raw.columns = _without_false_starts(_with_sizes(columns))
    return raw


def job_id(job: object, array: object, task: object, het: object, offset: object) -> str:
    """A job's id as sacct writes it, from its parts. `task` may be a range."""
    if array and task not in (None, ""):
        return f"{array}_{task}" if str(task).isdigit() else f"{array}_[{task}]"
    return f"{het}+{offset or 0}" if het else str(job or "")


def from_wait_status(status: str | int) -> str:
    """A status as wait() gives it, as `code:signal`."""
    number = int(status)
    return f"{number >> 8 & 0xFF}:{number & 0x7F}"


def from_database(columns: dict[str, "pd.Series[Any]"]) -> dict[str, "pd.Series[Any]"]:
    """slurmdbd's job table numbers its states, counts limits in minutes, and flags memory in a high bit."""
    states = {str(number): state for number, state in enumerate(_DATABASE_STATES.split())}
    decoders: dict[str, Callable[[str], str]] = {
        "state": lambda code: (
            next((flag for bit, flag in _DATABASE_FLAGS.items() if int(code) & bit), None)
            or states.get(str(int(code) & 0xFF), code)
        ),
        "array_id": lambda array: "" if array == "0" else array,
        "exit_code": from_wait_status,
        "time_limit": lambda limit: "" if re.fullmatch(_DATABASE_NO_LIMIT, limit) else f"{limit}min",
        "mem_mb": lambda size: f"{int(size) - 2**63}Mc" if int(size) >= 2**63 else size,
    }
    for name in decoders.keys() & columns.keys():
        text = columns[name].astype("str").str.strip()
        columns[name] = text.replace(
            {value: decoders[name](value) for value in text.dropna().unique() if value.isdecimal()}
        )
    return columns


def _without_steps(columns: pd.DataFrame) -> pd.DataFrame:
    """A step (`7.0`) has no user, or stands beside its job. A job whose id a spreadsheet wrote as 7.0 does not."""
    ids = columns["job_id"].astype("str").str.strip()
    dotted = ids.str.contains(".", regex=False).to_numpy()
    if "user" not in columns or not dotted.any():
        return columns
    user = columns["user"].astype("str").str.strip().str.lower()
    steps = dotted & (user.isna() | user.isin(UNKNOWN)).to_numpy()
    if (doubtful := dotted & ~steps).any():
        beside_job = ids[doubtful].str.replace(r"\.\d+$", "", regex=True).isin(ids[~dotted])
        steps[doubtful] = beside_job | ids[doubtful].str.endswith((".batch", ".extern", ".interactive"))
    return columns[~steps]


def _array_ids(ids: "pd.Series[str]") -> "pd.Series[str]":
    tasks = ids.where(ids.str.contains("_", regex=False))
    parts = pc.split_pattern(pa.array(tasks), "_", max_splits=1)
    arrays = pd.Series(pc.list_element(parts, 0), ids.index, "str")
    return arrays.where(arrays.str.isdecimal())


def _with_sizes(columns: pd.DataFrame) -> pd.DataFrame:
    sizes: dict[str, pd.Series[Any]] = {}
    if "mem_per_cpu_or_node" in columns and {"cpus", "nodes"} <= set(columns):
        # squeue does not say which, so it is certain only with one CPU on each node.
        memory = columns["mem_per_cpu_or_node"].astype("str").str.strip()
        sizes["mem_mb"] = (memory + "n").where((columns["cpus"] == columns["nodes"]) & memory.str.match(r"\d"))
    if "gres" in columns:
        sizes["gpus"] = converted(columns["gres"], gpus_in)
    if "gres_per_node" in columns and "nodes" in columns:
        both = columns["nodes"].astype("str") + " " + columns["gres_per_node"].astype("str")
        sizes["gpus"] = converted(both, _gpus_on_all_nodes)
    if "tres" in columns:
        tres = columns["tres"].astype("str").astype("category")
        # The database numbers its TRES (`1=4,2=4000`), and old versions count GPUs elsewhere.
        in_tres = converted(tres, lambda text: gpus_in(text) if text[:1].isalpha() else "")
        sizes["gpus"] = in_tres.mask(in_tres.isin(["", "0"]), sizes["gpus"]) if "gpus" in sizes else in_tres
        for ours, name in _TRES.items():
            sizes[ours] = converted(tres, partial(_entry, name=name))
    for ours in sizes.keys() & set(columns):
        # TRES gives the job's total, where the other fields may be per node or abbreviated.
        sizes[ours] = sizes[ours].where(sizes[ours].notna() & (sizes[ours] != ""), columns[ours].astype("str"))
    return columns.assign(**sizes)


def _entry(tres: str, name: str) -> str:
    match = re.search(f"(?:^|,){name}=([^,]*)", tres)
    return match[1] if match else ""


def gpus_in(tres: str) -> str:
    """`gres/gpu=2` is the total; without it, the typed entries (`gres/gpu:a100=2`, `gpu:2`) add up to it."""
    typed = re.findall(r"(?:^|,)(?:gres[/:])?gpu(?::[^,=:]+?)??(?:[=:](\d{1,9}))?(?=,|$)", tres)
    return _entry(tres, "gres/gpu") or str(sum(int(count or 1) for count in typed))


def _gpus_on_all_nodes(text: str) -> str:
    nodes, _, gres = text.partition(" ")
    each = gpus_in(gres.strip())
    return str(int(nodes) * int(each)) if nodes.isdecimal() and each.isdecimal() else ""


def _without_false_starts(columns: pd.DataFrame) -> pd.DataFrame:
    """A job cancelled while it waited may show Start = End. It has no nodes."""
    if "node_list" in columns:
        never_ran = columns["node_list"].isin(["None assigned", "None assig+", "(null)"])
    elif {"state", "start", "end"} <= set(columns):
        never_ran = columns["state"].astype("str").str.startswith("CANCELLED") & (columns["start"] == columns["end"])
    else:
        return columns
    cleared = [name for name in ("start", "node_list") if name in columns and never_ran.any()]
    return columns.assign(**{name: columns[name].mask(never_ran) for name in cleared})
