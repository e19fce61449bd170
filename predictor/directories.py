"""Whether the directories that a job script names are there, and writable, as seen from this machine."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def directory_problems(request: Mapping[Any, object], *, own_job: bool) -> list[str]:
    """`request` is a row from `read_request`. What another user may write cannot be told from here."""
    workdir = Path(str(request["workdir"]))
    if (problem := _problem(workdir, own_job=own_job)) and not os.path.isdir(workdir):  # noqa: PTH112
        return [f"the working directory {problem}"]
    found = {workdir: f"the working directory {problem}"} if problem else {}
    for stream in ("output", "error"):
        if isinstance(pattern := request.get(stream), str) and pattern.lower() != "none":
            file = workdir / re.sub("%[xu]", lambda mark: str(request["name" if mark[0] == "%x" else "user"]), pattern)
            file = file / "any" if pattern.endswith("/") else file
            if not os.access(file, os.W_OK) and (problem := _problem(_folder_of(file), own_job=own_job)):
                found.setdefault(_folder_of(file), f"the {stream} directory {problem}")
    return list(found.values())


def _folder_of(file: Path) -> Path:
    """A folder named after a task or node may be there under any of its names. One named after the job cannot be."""
    return next(folder for folder in file.parents if not re.search(r"%\d*[^\dAJj]", str(folder)))


def _problem(folder: Path, *, own_job: bool) -> str | None:
    try:
        if not folder.is_dir():
            literal = " (~ and $ are not expanded in a directive)" * bool(re.search(r"/~|\$", str(folder)))
            return f"{folder} does not exist{literal}"
    except PermissionError:
        pass
    except (OSError, ValueError):
        return f"{folder} does not exist"
    return f"{folder} is not writable" if own_job and not os.access(folder, os.W_OK | os.X_OK) else None
