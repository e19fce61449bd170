"""The job table of slurmdbd's database, whose numbers become what sacct would print."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from jobrisk.predictor.readers.raw import converted
from jobrisk.predictor.readers.slurm import jobs as slurm

# In the order of Slurm's job_states enum.
_STATES = (
    "PENDING RUNNING SUSPENDED COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL DEADLINE OUT_OF_MEMORY"
).split()
_FLAGS = {0x400: "REQUEUED", 0x2000: "RESIZING", 0x80000: "REVOKED"}
# Each site numbers its other resources, GPUs among them, in its own way.
_TRES = {"1": "cpu", "2": "mem", "4": "node"}
_ID_PARTS = ("job_id", "array_id", "array_task", "array_tasks", "array_throttle", "het_job", "het_offset")
_UNSET = {*slurm.NO_VALUE, 2**64 - 2, 2**64 - 1, -2, -1}


def decoded(columns: dict[str, pd.Series[Any]], keys: Mapping[str, str]) -> dict[str, pd.Series[Any]]:
    """`keys` has the plain name of each column in the file."""
    decoders: dict[str, Callable[[int], str]] = {
        **dict.fromkeys([*_ID_PARTS, "nodes", "cpus"], lambda number: str(number or "")),
        "array_task": str,
        "state": _state,
        "exit_code": slurm.from_wait_status,
        "time_limit": "{}min".format,
    }
    if keys.get("mem_mb") == "memreq":
        decoders["mem_mb"] = _memory
    columns = columns | {
        name: converted(columns[name], partial(_number_as, decoders[name])) for name in decoders.keys() & columns.keys()
    }
    if "tres" in columns:
        columns["tres"] = converted(columns["tres"], _named_tres)
    if "job_id" in columns:
        parts = pd.DataFrame({name: columns[name].array for name in _ID_PARTS if name in columns})
        columns["job_id"] = _job_ids(parts.reindex(columns=_ID_PARTS).astype("str")).set_axis(columns["job_id"].index)
    return columns


def _number_as(decode: Callable[[int], str], text: str) -> str:
    """pandas writes a column with gaps as floats, and a float that needs an exponent has lost its last digits."""
    if match := re.fullmatch(r"(-?\d{1,20})(?:[.,]0+)?", text):
        return "" if int(match[1]) in _UNSET else decode(int(match[1]))
    return "" if re.fullmatch(r"-?\d[.,]\d+[eE]\+?\d+|NULL|\\N", text) else text


def _state(code: int) -> str:
    base = _STATES[code & 0xFF] if code & 0xFF < len(_STATES) else str(code)
    return next((flag for bit, flag in _FLAGS.items() if code & bit), base)


def _memory(size: int) -> str:
    """Per CPU if the top bit is set, else per node. Before 17.02 the number had 32 bits."""
    bits = 32 if -(2**31) <= size < 2**32 else 64
    per_cpu, megabytes = divmod(size % 2**bits, 2 ** (bits - 1))
    return f"{megabytes}M{'c' if per_cpu else 'n'}"


def _named_tres(tres: str) -> str:
    entries = (entry.partition("=") for entry in tres.split(","))
    return ",".join(f"{_TRES.get(name, name)}={_number_as(str, count)}" for name, _, count in entries)


def _job_ids(parts: pd.DataFrame) -> pd.Series[str]:
    parts = parts.fillna("")
    compound = (parts["array_id"] != "") | (parts["het_job"] != "")
    ids = [
        slurm.job_id(job, array, task or slurm.task_range(tasks, throttle), het, offset)
        for job, array, task, tasks, throttle, het, offset in parts[compound].to_numpy().tolist()
    ]
    return parts["job_id"].mask(compound, pd.Series(ids, parts.index[compound], "str"))
