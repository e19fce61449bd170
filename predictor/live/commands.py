"""Running sacct and squeue: no shell, no settings of the caller's, and a time-out."""

import os
import subprocess
from typing import TypeAlias

from jobrisk.features.errors import JobriskError

Rows: TypeAlias = list[list[str]]
"""The first is the header."""

TIMEOUT_S = 300
SACCT_FORMAT = (
    "JobID,Cluster,User,Account,Partition,QOS,JobName,Submit,Start,End,"
    "State,ExitCode,ReqNodes,ReqCPUS,ReqMem,ReqTRES,Timelimit,NodeList,WorkDir"
)
_SQUEUE_FORMAT = (
    "JobArrayID,Cluster,UserName,Account,Partition,QOS,Name,State,SubmitTime,StartTime,TimeLimit,tres-alloc,"
    "Reason,WorkDir"
)
# What a command needs to find its cluster and its libraries.
_KEPT = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")
_SET = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC", "LC_ALL": "C"}


def sacct(*selection: str) -> Rows:
    mark, options = _fresh_mark(), "--allusers --allocations --duplicates --parsable".split()
    return _rows(_run("sacct", *options, f"--delimiter={mark}", f"--format={SACCT_FORMAT}", *selection), mark)


def squeue(*selection: str) -> Rows:
    mark = _fresh_mark()
    fields = ",".join(f"{field}:{mark}" for field in _SQUEUE_FORMAT.split(","))
    return _rows(_run("squeue", "--all", f"--Format={fields}", *selection), mark)


def _fresh_mark() -> str:
    """Slurm escapes nothing. With a delimiter known beforehand, a job's name could forge other users' records."""
    return f"~{os.urandom(8).hex()}~"


def _rows(output: bytes, mark: str) -> Rows:
    text = output.decode(errors="replace")
    width, (*cells, rest) = text.partition("\n")[0].count(mark), text.split(mark)
    if not width or len(cells) % width or rest.strip():
        raise JobriskError(f"Slurm's output is cut short, or is not what was asked for: {text[:80]!r}")
    return [[cells[at].removeprefix("\n"), *cells[at + 1 : at + width]] for at in range(0, len(cells), width)]


def _run(program: str, *arguments: str) -> bytes:
    environment = {name: os.environ[name] for name in _KEPT if name in os.environ} | _SET
    try:
        done = subprocess.run(
            [program, *arguments], env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_S
        )
    except OSError as error:
        raise JobriskError(f"{program} cannot be run: {error.strerror}. Is Slurm on this machine's PATH?") from error
    except subprocess.TimeoutExpired as error:
        raise JobriskError(f"{program} gave no answer in {TIMEOUT_S} s") from error
    complaint = " ".join(done.stderr.decode(errors="replace").split())
    # Before 23.11.4, some failed queries exit with 0.
    if done.returncode or "error" in complaint.lower() or not done.stdout.strip():
        raise JobriskError(f"{program} failed (status {done.returncode}): {complaint[:500] or 'it printed nothing'}")
    return done.stdout
