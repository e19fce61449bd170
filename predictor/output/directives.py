"""How each scheduler's users write a time limit and a request for memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from jobrisk.predictor.output.wording import clock, memory


@dataclass(frozen=True)
class Directives:
    time_option: str
    limit: Callable[[int], str]
    memory_option: str
    memory_for: str
    """What the option's amount is for: a node, a CPU or the job."""
    unit: Callable[[str], str] = str

    def time(self, seconds: int) -> str:
        return f"{self.time_option} to {self.limit(seconds)}"

    def memory(self, megabytes: int, nodes: int, cpus: int) -> str:
        """`megabytes` are the whole job's."""
        each = math.ceil(megabytes / {"node": nodes, "cpu": cpus, "job": 1}[self.memory_for])
        in_all = " for the whole job" if self.memory_for == "job" and nodes > 1 else ""
        return f"{self.memory_option} to {self.unit(memory(each))}{in_all}"


def _hours(seconds: int) -> str:
    return f"{seconds // 3_600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


DIRECTIVES = {
    "slurm": Directives("--time", clock, "--mem", "node"),
    "slurm-per-cpu": Directives("--time", clock, "--mem-per-cpu", "cpu"),
    "pbs": Directives("-l walltime", _hours, "-l mem", "job", lambda size: f"{size.lower()}b"),
    "lsf": Directives("-W", lambda seconds: _hours(seconds)[:-3], "rusage[mem]", "node", "{}B".format),
    "grid-engine": Directives("-l h_rt", _hours, "-l h_vmem", "cpu"),
}
