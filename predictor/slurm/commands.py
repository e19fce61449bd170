"""Running sacct, squeue and scontrol: no shell, no settings of the caller's, and a time-out."""

import os
import re
import subprocess

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers.slurm.fields import SACCT_FORMAT, SQUEUE_FORMAT

type Rows = list[list[str]]
"""The first is the header."""

TIMEOUT_S = 300
_FAILED_QUERY = re.compile(
    r"too wide|problem talking|connection|unable to (?:contact|connect)|timed out|denied|slurm_load|unpack|fatal:", re.I
)
_ABOUT_CONFIGURATION = re.compile(
    r"ignor|deprecat|obsolete|defunct|no longer|more than once|removed|duplicate|"
    r"\.conf\b|config|pars(?:e|ing)|NodeNames?=",
    re.I,
)
# What a command needs to find its cluster and its libraries.
_KEPT = ("PATH", "LD_LIBRARY_PATH", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")
_SET = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC", "LC_ALL": "C"}
_harmless: set[str] = set()
"""Complaints that have come with a list of jobs, and so are no sign of failure when they come without."""


def sacct(*selection: str) -> Rows:
    mark, options = _fresh_mark(), "--allusers --duplicates --parsable".split()
    return _rows(_run("sacct", *options, f"--delimiter={mark}", f"--format={SACCT_FORMAT}", *selection), mark)


def squeue(*selection: str) -> Rows:
    mark = _fresh_mark()
    fields = ",".join(f"{field}:{mark}" for field in SQUEUE_FORMAT.split(","))
    return _rows(_run("squeue", "--all", f"--Format={fields}", *selection), mark)


def scontrol(*request: str) -> str:
    return _run("scontrol", "--all", "--oneliner", *request).decode(errors="backslashreplace")


def _fresh_mark() -> str:
    """Slurm escapes nothing. With a delimiter known beforehand, a job's name could forge other users' records."""
    return f"~{os.urandom(8).hex()}~"


def _rows(output: bytes, mark: str) -> Rows:
    text = output.decode(errors="backslashreplace")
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
    said = [" ".join(line.split()) for line in done.stderr.decode(errors="replace").splitlines()]
    has_jobs = b"\n" in done.stdout.strip()
    failures = [line for line in said if _is_failure(line, has_jobs or line in _harmless)]
    _harmless.update(said if has_jobs and not failures else ())
    if done.returncode or failures or not done.stdout.strip():
        complaint = " ".join(failures or said[-3:])[:500] or "it printed nothing"
        raise JobriskError(f"{program} failed (status {done.returncode}): {complaint}")
    return done.stdout


def _is_failure(line: str, has_jobs: bool) -> bool:
    """Before 23.11.4, a failed query may exit with 0 and print a header, just like a day without jobs.

    But every command also calls it an error when the configuration has a setting that it passes over.
    """
    if not re.search("error|fatal|too wide", line, re.I) or re.search(r"\bignored\b", line, re.I):
        return False
    return bool(_FAILED_QUERY.search(line)) or not (has_jobs or _ABOUT_CONFIGURATION.search(line))
