"""The options that sbatch would take from a job script and the environment, by their long names."""

import re
from collections.abc import Iterator, Mapping

from jobrisk.predictor.scripts.directives import Option, Script, directives, override

PREFIX = "#SBATCH|#SLURM"
# The options that bear on a prediction: each one's short form and environment variable.
OPTIONS = {
    "account": ("A", "SBATCH_ACCOUNT"),
    "array": ("a", "SBATCH_ARRAY_INX"),
    "begin": ("b", ""),
    "chdir": ("D", ""),
    "clusters": ("M", "SBATCH_CLUSTERS"),
    "cpus-per-gpu": ("", "SBATCH_CPUS_PER_GPU"),
    "cpus-per-task": ("c", ""),
    "dependency": ("d", ""),
    "error": ("e", "SBATCH_ERROR"),
    "gpus": ("G", "SBATCH_GPUS"),
    "gpus-per-node": ("", "SBATCH_GPUS_PER_NODE"),
    "gpus-per-task": ("", "SBATCH_GPUS_PER_TASK"),
    "gres": ("", "SBATCH_GRES"),
    "job-name": ("J", "SBATCH_JOB_NAME"),
    "mem": ("", "SBATCH_MEM_PER_NODE"),
    "mem-per-cpu": ("", "SBATCH_MEM_PER_CPU"),
    "mem-per-gpu": ("", "SBATCH_MEM_PER_GPU"),
    "nodes": ("N", ""),
    "ntasks": ("n", ""),
    "ntasks-per-node": ("", ""),
    "output": ("o", "SBATCH_OUTPUT"),
    "partition": ("p", "SBATCH_PARTITION"),
    "qos": ("q", "SBATCH_QOS"),
    "time": ("t", "SBATCH_TIMELIMIT"),
}
_SHORT = {short: name for name, (short, _) in OPTIONS.items() if short}
_SHORT_WITHOUT_VALUE = "HOQWsv"
_FOREIGN = {
    "#PBS": {
        "A": "account",
        "J": "array",
        "N": "job-name",
        "e": "error",
        "o": "output",
        "q": "partition",
        "t": "array",
    },
    "#BSUB": {
        "J": "job-name",
        "M": "mem-per-cpu",
        "W": "time",
        "e": "error",
        "n": "ntasks",
        "o": "output",
        "q": "partition",
    },
}
_PBS_RESOURCES = {"mem": "mem", "nodes": "nodes", "ppn": "ntasks-per-node", "select": "nodes", "walltime": "time"}


def script_options(script: Script, environment: Mapping[str, str]) -> list[dict[str, Option]]:
    """The options of each component of the job. Most jobs have one."""
    components: list[dict[str, Option]] = [{}]
    foreign = "SBATCH_IGNORE_PBS" not in environment
    for where, words in directives(script, PREFIX):
        if words[:1] in (["hetjob"], ["packjob"]):
            components.append({})
        foreign = foreign and "--ignore-pbs" not in words
        for name, value in _sbatch_options(words):
            override(components[-1], name, Option(value, where))
    for prefix in _FOREIGN if foreign else ():
        for where, words in directives(script, prefix, past_commands=True):
            for name, value in _foreign_options(prefix, words):
                override(components[0], name, Option(value, where))
    for options in components:
        for name, (_, variable) in OPTIONS.items():
            if environment.get(variable):
                override(options, name, Option(environment[variable], variable))
    return components


def _sbatch_options(words: list[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        if word in ("--hold", "-H"):
            yield "hold", "yes"
        elif word.startswith("--"):
            typed, equals, value = word[2:].partition("=")
            names = [typed] if typed in OPTIONS else [name for name in OPTIONS if name.startswith(typed)]
            if len(names) == 1:
                yield names[0], value if equals else next(rest, "")
        elif word.startswith("-") and (letters := word[1:].lstrip(_SHORT_WITHOUT_VALUE))[:1] in _SHORT:
            yield _SHORT[letters[0]], letters[1:] or next(rest, "")


def _foreign_options(directive: str, words: list[str]) -> Iterator[tuple[str, str]]:
    """sbatch reads PBS and LSF directives too, after its own."""
    rest = iter(words)
    for word in rest:
        if word.startswith("-l") and directive == "#PBS":
            for resource, value in re.findall(r"(\w+)=([^,:]+(?::\d+(?![\w=]))*)", word[2:] or next(rest, "")):
                if resource in _PBS_RESOURCES:
                    yield _PBS_RESOURCES[resource], value
        elif word.startswith("-") and (name := _FOREIGN[directive].get(word[1:2])):
            value = word[2:] or next(rest, "")
            # LSF's memory limit is in kilobytes.
            yield name, f"{value}K" if name == "mem-per-cpu" else value
