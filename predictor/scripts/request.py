"""A job that is not yet submitted, as rows to score."""

import getpass
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.predictor.readers.validation import clean_text
from jobrisk.predictor.scripts import sbatch
from jobrisk.predictor.scripts.directives import read_script
from jobrisk.predictor.scripts.submission import Submission

MOST_CHARACTERS = 4_096
_LARGEST_SIZE = 2**30


def read_request(
    script: str | os.PathLike[str] | None = None,
    options: Mapping[str, object] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> pd.DataFrame:
    """Read what a job script and sbatch's options ask for.

    Parameters
    ----------
    script : the path of a script for Slurm, PBS, Torque, LSF or Grid Engine.
    options : by sbatch's long names, plus `user` and `cpus` (the whole job's). They beat the environment.
    environment : its SBATCH_* variables beat the script.

    Returns
    -------
    A frame to score, with a row for each component of the job and a column for each thing that is known.
    """
    given = {name: str(value) for name, value in (options or {}).items()}
    given = given if "user" in given else given | {"user": getpass.getuser()}
    name, lines = (None, []) if script is None else (Path(script).name, read_script(Path(script)))
    return pd.DataFrame(jobs_to_score(Submission(given, name, lines, environment, str(Path.cwd()))))


def jobs_to_score(submission: Submission) -> list[dict[str, Any]]:
    if unknown := submission.options.keys() - {*sbatch.OPTIONS, "user", "cpus"}:
        raise ArgumentError(
            f"unknown option {min(unknown)!r}: expected user, cpus or one of {', '.join(sorted(sbatch.OPTIONS))}"
        )
    for mistake in submission.directives.mistakes:
        if mistake.level == "error":
            raise JobriskError(
                f"{submission.script_name}, line {mistake.line}: {mistake.message}. To mend it, {mistake.fix}."
            )
    return [{name: _valid(name, value) for name, value in job.items()} for job in submission.jobs()]


def _valid(name: str, value: object) -> object:
    """A value as it would come out of a table's validation, so that a request scores the same by every route."""
    if isinstance(value, str):
        if len(value) > MOST_CHARACTERS:
            raise ArgumentError(f"a name, path or array may have at most {MOST_CHARACTERS:,} characters")
        try:
            text = os.fsencode(value).decode(errors="backslashreplace")
        except UnicodeEncodeError as error:
            raise ArgumentError(f"the job's {name} is not valid text") from error
        value = clean_text(name, pa.array([text], pa.large_string()))[0].as_py()
    elif isinstance(value, int) and value >= _LARGEST_SIZE:
        raise ArgumentError(f"the request comes to {name} = {value:,}, which is more than any job can have")
    if name == "user" and value is None:
        raise ArgumentError("the user's name is empty")
    return value
