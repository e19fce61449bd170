"""Running sacct and squeue: no shell, no settings of the caller's, and a time-out."""

import os
import subprocess

from jobrisk.features.errors import JobriskError

TIMEOUT_S = 300
DELIMITER = "\x1f"
SACCT_FORMAT = (
    "JobID,Cluster,User,Account,Partition,QOS,JobName,Submit,Start,End,"
    "State,ExitCode,ReqNodes,ReqCPUS,ReqMem,ReqTRES,Timelimit,NodeList,WorkDir"
)
_SQUEUE_FORMAT = (
    "JobArrayID,Cluster,UserName,Account,Partition,QOS,Name,State,SubmitTime,StartTime,TimeLimit,tres-alloc,Reason"
)
# What a command needs to find its cluster and its libraries.
_KEPT = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")
_SET = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC", "LC_ALL": "C"}


def sacct(*selection: str) -> bytes:
    options = "--allusers --allocations --duplicates --parsable2".split()
    return _run("sacct", *options, f"--delimiter={DELIMITER}", f"--format={SACCT_FORMAT}", *selection)


def squeue(*selection: str) -> bytes:
    fields = "".join(f"{field}:{DELIMITER}," for field in _SQUEUE_FORMAT.split(","))
    return _run("squeue", "--all", f"--Format={fields}WorkDir:", *selection)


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
