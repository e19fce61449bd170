"""The options that sbatch would take from a job script and the environment, by their long names."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from jobrisk.features.errors import JobriskError

# The options that bear on a prediction: each one's short form and environment variable.
_OPTIONS = {
    "account": ("A", "SBATCH_ACCOUNT"),
    "array": ("a", "SBATCH_ARRAY_INX"),
    "chdir": ("D", ""),
    "clusters": ("M", "SBATCH_CLUSTERS"),
    "cpus-per-gpu": ("", "SBATCH_CPUS_PER_GPU"),
    "cpus-per-task": ("c", ""),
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
    "partition": ("p", "SBATCH_PARTITION"),
    "qos": ("q", "SBATCH_QOS"),
    "time": ("t", "SBATCH_TIMELIMIT"),
}
_SHORT = {short: name for name, (short, _) in _OPTIONS.items() if short}
_SHORT_WITHOUT_VALUE = "HOQWsv"
_FOREIGN = {
    "#PBS": {"A": "account", "J": "array", "N": "job-name", "q": "partition", "t": "array"},
    "#BSUB": {"J": "job-name", "M": "mem-per-cpu", "W": "time", "n": "ntasks", "q": "partition"},
}
_PBS_RESOURCES = {"mem": "mem", "nodes": "nodes", "ppn": "ntasks-per-node", "select": "nodes", "walltime": "time"}


@dataclass(frozen=True)
class Option:
    value: str
    where: str = ""
    """The line or variable that it came from, if any."""


def script_options(script: Path, environment: Mapping[str, str]) -> list[dict[str, Option]]:
    """The options of each component of the job. Most jobs have one."""
    lines = _lines(script)
    components: list[dict[str, Option]] = [{}]
    foreign = "SBATCH_IGNORE_PBS" not in environment
    for where, line in lines:
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if directive := re.match("#SBATCH|#SLURM", line):
            words = _words(line[directive.end() :], where)
            if words[:1] in (["hetjob"], ["packjob"]):
                components.append({})
            foreign = foreign and "--ignore-pbs" not in words
            for name, value in _sbatch_options(words):
                override(components[-1], name, Option(value, where))
    for where, line in lines if foreign else []:
        if directive := re.match("#PBS|#BSUB", line):
            for name, value in _foreign_options(directive[0], _words(line[directive.end() :], where)):
                override(components[0], name, Option(value, where))
    for options in components:
        for name, (_, variable) in _OPTIONS.items():
            if environment.get(variable):
                override(options, name, Option(environment[variable], variable))
    return components


def override(options: dict[str, Option], name: str, option: Option) -> None:
    """The last value wins, and the ways of asking for memory replace one another."""
    if name.startswith("mem"):
        for other in ("mem", "mem-per-cpu", "mem-per-gpu"):
            options.pop(other, None)
    options[name] = option


def _lines(script: Path) -> list[tuple[str, str]]:
    try:
        text = script.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise JobriskError(f"{script}: cannot be read: {error.strerror}") from error
    if not text.strip():
        raise JobriskError(f"{script}: the script is empty")
    if "\r\n" in text:
        line = text.count("\n", 0, text.index("\r\n")) + 1
        raise JobriskError(f"{script}, line {line}: sbatch refuses Windows (CRLF) line breaks. Run dos2unix on it.")
    return [(f"{script}, line {number}", line) for number, line in enumerate(text.split("\n"), 1)]


def _words(text: str, where: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError as error:
        raise JobriskError(f"{where}: {str(error).lower()}") from error


def _sbatch_options(words: list[str]) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        if word.startswith("--"):
            typed, equals, value = word[2:].partition("=")
            names = [typed] if typed in _OPTIONS else [name for name in _OPTIONS if name.startswith(typed)]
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
