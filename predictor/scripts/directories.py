"""Whether the directories that a job script names are there, and writable, as seen from this machine."""

import os
import re
import stat
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

_CREATES_DIRECTORIES = (23, 2)


@dataclass(frozen=True)
class Problem:
    option: str
    folder: Path
    text: str
    fatal: bool
    """Whether the job is sure to suffer, if the compute nodes see the folder as this machine does."""


def directory_problems(request: Mapping[Any, object], *, own_job: bool) -> list[Problem]:
    """`request` is a row from `read_request`. What another user may write cannot be told from here."""
    workdir = Path(str(request["workdir"]))
    if _is_missing(workdir):
        return [Problem("chdir", workdir, f"the working directory {_missing(workdir)}", fatal=True)]
    found, version = {}, cache(slurm_version)
    if own_job and _is_locked(workdir):
        found[workdir] = Problem("chdir", workdir, f"the working directory {workdir} is not writable", fatal=False)
    for stream in ("output", "error"):
        if isinstance(pattern := request.get(stream), str) and pattern.lower() != "none":
            file = workdir / re.sub("%[xu]", lambda mark: str(request["name" if mark[0] == "%x" else "user"]), pattern)
            file = file / "any" if pattern.endswith("/") else file
            folder, problem, fatal = _folder_of(file), None, False
            if _is_missing(folder) and str(request.get("directives", "slurm")).startswith("slurm"):
                problem = _left_to_slurm(folder, version(), own_job)
                fatal = (version() or _CREATES_DIRECTORIES) < _CREATES_DIRECTORIES or "cannot be created" in (
                    problem or ""
                )
            elif _is_missing(folder):
                problem = _missing(folder)
            elif own_job and _is_locked(folder) and not os.access(file, os.W_OK):
                problem = f"{folder} is not writable"
            if problem:
                found.setdefault(folder, Problem(stream, folder, f"the {stream} directory {problem}", fatal))
    return list(found.values())


def _folder_of(file: Path) -> Path:
    """A folder named after a task or node may be there under any of its names. One named after the job cannot be."""
    return next((folder for folder in file.parents if not re.search(r"%\d*[^\dAJj]", str(folder))), file)


def _left_to_slurm(folder: Path, version: tuple[int, int] | None, own_job: bool) -> str | None:
    """What comes of a missing output directory, if that is worth telling."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if _is_missing(nearest):
        return f"{_missing(folder)}, and cannot be created: {nearest} is not a directory"
    if own_job and _is_locked(nearest):
        return f"{_missing(folder)}, and cannot be created: {nearest} is not writable"
    if version is None:
        return f"{_missing(folder)}: Slurm before 23.02 fails such a job, and later versions create the directory"
    if version < _CREATES_DIRECTORIES:
        return f"{_missing(folder)}: the Slurm here is older than 23.02, and fails such a job"
    return f"{folder} will be created under that very name{note}" if (note := _unexpanded(folder)) else None


def _missing(folder: Path) -> str:
    return f"{folder} does not exist{_unexpanded(folder)}"


def _unexpanded(folder: Path) -> str:
    return " (~ and $ are not expanded in a directive)" if re.search(r"/~|\$", str(folder)) else ""


def _is_missing(folder: Path) -> bool:
    """One that we may not look at is not known to be missing."""
    try:
        return not stat.S_ISDIR(folder.stat().st_mode)
    except PermissionError:
        return False
    except OSError, ValueError:
        return True


def _is_locked(folder: Path) -> bool:
    return "\0" not in str(folder) and not os.access(folder, os.W_OK | os.X_OK)


TIMEOUT_S = 2
# Slurm loads its configuration even for --version. Without one it asks DNS, and waits a minute for one that is missing.
_CONFIGURATION = "ClusterName=none\nSlurmctldHost=localhost(127.0.0.1)\n"


def slurm_version() -> tuple[int, int] | None:
    """Such as (24, 11). None if there is no Slurm, or it does not say in time."""
    try:
        with tempfile.NamedTemporaryFile("w", suffix=".conf", buffering=1) as configuration:
            configuration.write(_CONFIGURATION)
            said = subprocess.run(
                ["sinfo", "--version"],  # Not sbatch, which many sites wrap.
                env=os.environ | {"SLURM_CONF": configuration.name},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_S,
                check=True,
            ).stdout
    except OSError, subprocess.SubprocessError:
        return None
    found = re.search(rb"(?m)^slurm\S* (\d+)\.(\d+)", said)
    return (int(found[1]), int(found[2])) if found else None
