"""A job that is not yet submitted, sized as its scheduler would size it. It loads no library."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.rows import task_id
from jobrisk.predictor.readers.slurm.gres import entry, gpus_in
from jobrisk.predictor.scripts import other_schedulers, sbatch
from jobrisk.predictor.scripts.directives import Directives, Lines, Option, override, scheduler_of

MOST_COMPONENTS = 128
"""Slurm's own limit for a heterogeneous job."""
_TEXT = {
    "job-name": "name",
    "clusters": "cluster",
    **{name: name for name in "user account partition qos output error".split()},
}
_MAPPINGS = ("options", "environment")
_HOLDS = {"begin": "BeginTime", "dependency": "Dependency", "hold": "JobHeldUser"}


@dataclass(frozen=True)
class Submission:
    options: Mapping[str, str]
    """As on sbatch's command line, plus `user` and `cpus`."""
    script_name: str | None
    script: Lines
    environment: Mapping[str, str]
    cwd: str

    @classmethod
    def from_json(cls, body: Mapping[str, Any]) -> Submission:
        name = body.get("script_name") and str(body["script_name"])
        options, environment = ({key: str(value) for key, value in body.get(part, {}).items()} for part in _MAPPINGS)
        return cls(options, name, body.get("script", "").split("\n"), environment, str(body.get("cwd", "/")))

    @cached_property
    def directives(self) -> Directives:
        if self.script_name is None:
            found = Directives("slurm")
        elif (scheduler := scheduler_of(self.script) or "slurm") == "slurm":
            found = sbatch.read_directives(self.script, self.environment)
        else:
            found = other_schedulers.read_directives(self.script, scheduler)
        if len(found.components) > MOST_COMPONENTS:
            raise JobriskError(f"a job may have at most {MOST_COMPONENTS} components")
        for component in found.components:
            for name, value in self.options.items():
                override(component, name, Option(value))
        return found

    def jobs(self) -> list[dict[str, Any]]:
        """What is known of each component."""
        components, scheduler, defaults = self.directives.components, self.directives.scheduler, {}
        if self.script_name is not None:
            defaults = {"job-name": components[0].get("job-name", Option(self.script_name)), "chdir": Option(".")}
        jobs = [Request(defaults | each).columns(self.cwd, all_said=bool(defaults)) for each in components]
        for job, options in zip(jobs, components, strict=True):
            if defaults or "mem-per-cpu" in options:
                job["directives"] = "slurm-per-cpu" if "mem-per-cpu" in options else scheduler
        # As in a table, what one component says, the others say to be unknown.
        said = dict.fromkeys(name for job in jobs for name in job)
        return [said | job for job in jobs]


class Request:
    """One component's options."""

    def __init__(self, options: Mapping[str, Option]) -> None:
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
            columns |= task_id("1", f"[{re.sub(r'[][]', '', self.options['array'].value)}]")
        if self.options.keys() & {"time", "time-in-seconds"}:
            columns["time_limit_s"] = (
                self.number("time", values.requested_time_s) or self.number("time-in-seconds") or None
            )
        sizes = self.sizes()
        said = {name for name in sizes if all_said or name in self.options}
        if any(name.startswith("mem") and name != "mem-bind" for name in self.options):
            # The total rests on the number of nodes, so that must not be filled in otherwise later.
            said |= {"mem_mb", "nodes"}
        else:
            said.discard("mem_mb")
        return columns | {name: size for name, size in sizes.items() if name in said}

    def sizes(self) -> dict[str, int | None]:
        number, tasks, per_node = self.number, self.number("ntasks"), self.number("ntasks-per-node")
        nodes = number("nodes", _least) or number("nodelist", _hosts) or (per_node and math.ceil(tasks / per_node)) or 1
        nodes = min(nodes, tasks or nodes)
        gpus_a_task = number("gpus-per-task", _gpus) or number("tres-per-task", lambda tres: int(gpus_in(tres)))
        gpus_a_node = number("gpus-per-node", _gpus) or number("gres", lambda gres: int(gpus_in(gres)))
        gpus = number("gpus", _gpus) or nodes * (
            gpus_a_node or number("gpus-per-socket", _gpus) * number("sockets-per-node")
        )
        per_node = per_node or number("ntasks-per-socket") * number("sockets-per-node")
        tasks = (
            tasks
            or gpus * number("ntasks-per-gpu")
            or nodes * per_node
            or (gpus_a_task and gpus // gpus_a_task)
            or nodes
        )
        gpus = gpus or tasks * gpus_a_task or (number("ntasks-per-gpu") and math.ceil(tasks / number("ntasks-per-gpu")))
        cpus_a_task = number("cpus-per-task") or number(
            "tres-per-task", lambda tres: int(entry(tres.replace(":", "="), "cpu") or 0)
        )
        cpus = max(gpus * number("cpus-per-gpu"), tasks * (cpus_a_task or 1), nodes * number("mincpus"))
        cpus = number("cpus") or (
            nodes * max(number("mincpus"), cpus_a_task, 1) if "overcommit" in self.options else cpus
        )
        shares = {"mem": nodes, "mem-per-cpu": cpus, "mem-per-gpu": gpus, "mem-per-job": 1}
        memory = sum(count * number(name, values.memory_mb) for name, count in shares.items())
        return {"nodes": nodes, "cpus": cpus, "gpus": gpus, "mem_mb": memory or None}

    def number(self, name: str, parse: Callable[[str], int | None] = values.count) -> int:
        """0 for an option that is not given. A script's own lines have been checked by its scheduler's rules."""
        if (option := self.options.get(name)) is None:
            return 0
        try:
            return parse(option.value) or 0
        except (ValueError, OverflowError) as error:
            if option.line:
                return 0
            raise ArgumentError(f"{option.value!r} is not a valid --{name}") from error


def _least(nodes: str) -> int | None:
    """Of `2-4`, `2-8:2` or `2,4`."""
    return values.count(re.split(r"(?<=.)[-,]", nodes)[0])


def _hosts(names: str) -> int:
    """`a,b[1-3,7]` are five. A path names a file of them, which may not be this process's to open."""
    if "/" in names:
        return 0
    count = 0
    for host in re.findall(r"(?:[^,\[]|\[[^]]*\])+", names):
        spans = (re.findall(r"(\d+)(?:-(\d+))?", part) for part in re.findall(r"\[([^]]*)\]", host))
        count += math.prod(sum(int(last or first) - int(first) + 1 for first, last in each) for each in spans)
    return count


def _gpus(text: str) -> int:
    """`2`, `a100:2`, `a100`, or several of those with commas."""
    return sum(
        1 if re.fullmatch(r"[A-Za-z][\w.-]*", each) else int(each.rpartition(":")[2]) for each in text.split(",")
    )
