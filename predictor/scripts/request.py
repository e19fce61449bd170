"""A job that is not yet submitted, from its script, from options, or both."""

import getpass
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.raw import task_id
from jobrisk.predictor.readers.slurm import jobs as slurm
from jobrisk.predictor.readers.validation import clean_text
from jobrisk.predictor.scripts import qsub, sbatch
from jobrisk.predictor.scripts.directives import Option, Script, directives, numbered, override, read_script

_TEXT = {
    "user": "user",
    "job-name": "name",
    "account": "account",
    "partition": "partition",
    "qos": "qos",
    "clusters": "cluster",
    "output": "output",
    "error": "error",
}
MOST_COMPONENTS = 128
"""Slurm's own limit for a heterogeneous job."""
MOST_CHARACTERS = 4_096
_LARGEST_SIZE = 2**30
_MAPPINGS = ("options", "environment")
_HOLDS = {"begin": "BeginTime", "dependency": "Dependency", "hold": "JobHeldUser"}


def read_request(
    script: str | os.PathLike[str] | None = None,
    options: Mapping[str, object] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> pd.DataFrame:
    """Read what a job script and sbatch's options ask for.

    Parameters
    ----------
    script : the path of an sbatch or qsub script.
    options : by sbatch's long names, plus `user` and `cpus` (the whole job's). They beat the environment.
    environment : its SBATCH_* variables beat the script.

    Returns
    -------
    A frame to score, with a row for each component of the job and a column for each thing that is known.
    """
    given = {name: str(value) for name, value in (options or {}).items()}
    given = given if "user" in given else given | {"user": getpass.getuser()}
    name, lines = (None, []) if script is None else (Path(script).name, read_script(Path(script)))
    return pd.DataFrame(Submission(given, name, lines, environment, str(Path.cwd())).jobs())


@dataclass(frozen=True)
class Submission:
    options: Mapping[str, str]
    script_name: str | None
    script: Script
    environment: Mapping[str, str]
    cwd: str

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> "Submission":
        name = body.get("script_name") and str(body["script_name"])
        options, environment = ({key: str(value) for key, value in body.get(part, {}).items()} for part in _MAPPINGS)
        return cls(options, name, numbered(name, body.get("script", "")), environment, str(body.get("cwd", "/")))

    def jobs(self) -> list[dict[str, Any]]:
        """What is known of each component."""
        if unknown := self.options.keys() - {*sbatch.OPTIONS, "user", "cpus"}:
            raise ArgumentError(
                f"unknown option {min(unknown)!r}: expected user, cpus or one of {', '.join(sbatch.OPTIONS)}"
            )
        components: list[dict[str, Option]] = [{}]
        defaults, for_pbs = {}, False
        if self.script_name is not None:
            lines = self.script
            for_pbs = any(directives(lines, "#PBS")) and not any(directives(lines, sbatch.PREFIX))
            components = [qsub.script_options(lines)] if for_pbs else sbatch.script_options(lines, self.environment)
            defaults = {"job-name": components[0].get("job-name", Option(self.script_name)), "chdir": Option(".")}
        for component in components:
            for long_name, value in self.options.items():
                override(component, long_name, Option(value))
        if len(components) > MOST_COMPONENTS:
            raise JobriskError(f"a job may have at most {MOST_COMPONENTS} components")
        jobs = [_Request(defaults | each).columns(self.cwd, all_said=bool(defaults)) for each in components]
        for job, options in zip(jobs, components, strict=True):
            if defaults or "mem-per-cpu" in options:
                job["directives"] = "pbs" if for_pbs else "slurm-per-cpu" if "mem-per-cpu" in options else "slurm"
        # As in a table, what one component says, the others say to be unknown.
        said = dict.fromkeys(name for job in jobs for name in job)
        return [{name: _valid(name, value) for name, value in (said | job).items()} for job in jobs]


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


class _Request:
    def __init__(self, options: dict[str, Option]) -> None:
        self.options = options

    def columns(self, cwd: str, *, all_said: bool) -> dict[str, object]:
        """A script says all there is to say, so sbatch's own defaults apply: one CPU on one node."""
        columns: dict[str, object] = {
            ours: self.options[name].value for name, ours in _TEXT.items() if name in self.options
        }
        for name in sorted(_HOLDS.keys() & self.options.keys()):
            columns["reason"] = _HOLDS[name]
        if "chdir" in self.options:
            columns["workdir"] = os.path.normpath(Path(cwd, self.options["chdir"].value))
        if "array" in self.options:
            columns |= task_id("1", f"[{self.options['array'].value}]")
        if self.options.keys() & {"time", "time-in-seconds"}:
            columns["time_limit_s"] = self._number("time", values.requested_time_s) or self._number("time-in-seconds")
        sizes = self._sizes()
        said = {name for name in sizes if all_said or name in self.options}
        if any(name.startswith("mem") for name in self.options):
            # The total rests on the number of nodes, so that must not be filled in otherwise later.
            said |= {"mem_mb", "nodes"}
        else:
            said.discard("mem_mb")
        return columns | {name: size for name, size in sizes.items() if name in said}

    def _sizes(self) -> dict[str, int | None]:
        tasks, per_node = self._number("ntasks"), self._number("ntasks-per-node")
        nodes = self._number("nodes") or 1
        tasks = tasks or nodes * (per_node or 1)
        gpus = (
            self._number("gpus", _gpus)
            or nodes * (self._number("gpus-per-node", _gpus) or self._number("gres", _gres_gpus) or 0)
            or tasks * (self._number("gpus-per-task", _gpus) or 0)
        )
        cpus = (
            self._number("cpus")
            or gpus * (self._number("cpus-per-gpu") or 0)
            or tasks * (self._number("cpus-per-task") or 1)
        )
        shares = {"mem": nodes, "mem-per-cpu": cpus, "mem-per-gpu": gpus, "mem-per-job": 1}
        memory = sum(count * (self._number(name, values.memory_mb) or 0) for name, count in shares.items())
        return {"nodes": nodes, "cpus": cpus, "gpus": gpus, "mem_mb": memory or None}

    def _number(self, name: str, parse: Callable[[str], int | None] = values.count) -> int | None:
        if (option := self.options.get(name)) is None:
            return None
        try:
            return parse(option.value)
        except ValueError as error:
            problem = f"{option.value!r} is not a valid --{name}"
            raise (JobriskError(f"{option.where}: {problem}") if option.where else ArgumentError(problem)) from error


def _gpus(text: str) -> int:
    """`2`, `a100:2`, or several of those with commas."""
    return sum(int(entry.rpartition(":")[2]) for entry in text.split(","))


def _gres_gpus(text: str) -> int:
    return int(slurm.gpus_in(text))
