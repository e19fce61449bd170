"""The telling line of a job's output. Only the caller's own process reads it, with the caller's own rights."""

import os
import pwd
import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.diagnosis.answer import Diagnosis

TAIL_BYTES = 64 * 1_024
_MOST_NAMES, _MOST_FILES, _LONGEST_LINE = 50_000, 4, 240
_LOG_FOLDERS = ("", "log", "logs", "out", "output", "slurm", "slurm_logs")
# Most telling first: each pattern, what it shows, and what to change.
_SIGNS = [
    (
        r"CUDA out of memory|CUDA_ERROR_OUT_OF_MEMORY|CUDA error: out of memory",
        "the GPU ran out of memory",
        "use a smaller batch or model, or a GPU with more memory",
    ),
    (
        r"oom[-_ ]kill|Exceeded (?:job|step) memory limit|exceeded memory limit"
        r"|\bMemoryError|bad_alloc|(?i:out of memory)|cannot allocate (?:memory|vector)",
        "it ran out of memory",
        "ask for more memory",
    ),
    (
        r"Disk quota exceeded|No space left on device",
        "it ran out of disk space or quota",
        "free some space, or write elsewhere",
    ),
    (
        r"(?i:CUDA error|no CUDA-capable device|No CUDA GPUs|CUDA driver version|NCCL error)",
        "CUDA failed",
        "check that the job asks for a GPU, and that its CUDA fits the driver",
    ),
    (
        r"The following module\(s\) are unknown|Unable to locate a modulefile",
        "a module could not be loaded",
        "check the module's name with module avail",
    ),
    (
        r"^ModuleNotFoundError|^ImportError|there is no package called",
        "a package is missing",
        "install it, or activate the environment that has it",
    ),
    (
        r"error while loading shared libraries",
        "a shared library is missing",
        "load the modules that the program was built with",
    ),
    (
        r": (?:command )?not found$|execve\(\): .*No such file",
        "a command was not found",
        "check its name, the modules and the PATH",
    ),
    (r"^[A-Za-z_][\w.]*(?:Error|Exception)\b", "the program stopped with an error", "mend what that line names"),
    (
        r"Permission denied|No such file or directory|Segmentation fault|Illegal instruction|syntax error",
        "the program stopped with an error",
        "mend what that line names",
    ),
]


def with_output(diagnosis: Diagnosis, named: Path | None) -> Diagnosis:
    """A job that ended for a reason of the scheduler's may have printed errors that it survived."""
    if diagnosis.cause not in ("exit_code", "signal", "memory", "node", "incident") and not named:
        return diagnosis
    tails = (
        {named: _named_tail(named)}
        if named
        else {path: _own_tail(path, diagnosis.user) for path in _candidates(diagnosis)}
    )
    for pattern, shows, todo in _SIGNS:
        for path, lines in tails.items():
            if line := next((line for line in reversed(lines) if re.search(pattern, line)), None):
                quoted = [*diagnosis.evidence, f"{path} says: {line.strip()[:_LONGEST_LINE]}"]
                if diagnosis.cause not in ("exit_code", "signal"):
                    return replace(diagnosis, evidence=quoted)
                cause, ending = (
                    "memory" if shows.startswith("it ran out of memory") else diagnosis.cause,
                    re.split("[,:]", diagnosis.summary)[0],
                )
                return replace(
                    diagnosis, cause=cause, summary=f"{ending}; by its output, {shows}", evidence=quoted, advice=[todo]
                )
    return diagnosis


def _candidates(diagnosis: Diagnosis) -> Iterator[Path]:
    """The accounting does not say where the output went. Most such files have the job's id in their name."""
    parts = map(re.escape, diagnosis.job_id.split("+")[0].split("_"))
    own = re.compile(rf"(?:^|[^\d]){'[_.-]'.join(parts)}(?:\.(?:out|err|log|txt|stdout|stderr)|-?)$")
    for folder in (Path(diagnosis.workdir, name) for name in _LOG_FOLDERS if diagnosis.workdir):
        try:
            with os.scandir(folder) as entries:
                names = sorted(entry.name for entry in islice(entries, _MOST_NAMES) if own.search(entry.name))
        except OSError, ValueError:
            continue
        yield from (folder / name for name in names[:_MOST_FILES])


def _named_tail(path: Path) -> list[str]:
    try:
        return _tail(path, 0, None)
    except OSError as error:
        raise JobriskError(f"{path}: cannot be read: {error.strerror}") from error


def _own_tail(path: Path, user: str) -> list[str]:
    """The job's owner chose what lies there, and the caller may be root. So no link is followed."""
    try:
        return _tail(path, os.O_NOFOLLOW, user)
    except OSError:
        return []


def _tail(path: Path, flags: int, user: str | None) -> list[str]:
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags), "rb") as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or (user and not _may_quote(status, user)):
            return []
        file.seek(max(status.st_size - TAIL_BYTES, 0))
        return [line[:2_000] for line in file.read(TAIL_BYTES).decode(errors="replace").splitlines()]


def _may_quote(status: os.stat_result, user: str) -> bool:
    """It is the job's owner's, or the caller's own and no secret."""
    if status.st_uid == os.geteuid() and (status.st_uid or status.st_mode & stat.S_IROTH):
        return True
    try:
        return pwd.getpwuid(status.st_uid).pw_name == user
    except KeyError:
        return str(status.st_uid) == user
