"""The directives of PBS, Torque, LSF and Grid Engine, under sbatch's names. Their sizes are the whole job's."""

import re
from collections.abc import Iterator, Mapping

from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.grid_engine import jobs as grid_engine
from jobrisk.predictor.readers.lsf import request as lsf
from jobrisk.predictor.readers.pbs import jobs as pbs
from jobrisk.predictor.readers.rows import Row
from jobrisk.predictor.scripts.directives import PREFIXES, Directives, Lines, Option, finding, words_of

_SHARED = {"q": "partition", "o": "output", "e": "error"}
_NAMES = {
    "pbs": _SHARED
    | {
        "A": "account",
        "J": "array",
        "t": "array",
        "N": "job-name",
        "d": "chdir",
        "w": "chdir",
        "a": "begin",
        "h": "hold",
    },
    "lsf": _SHARED
    | {
        "P": "account",
        "J": "job-name",
        "cwd": "chdir",
        "oo": "output",
        "eo": "error",
        "w": "dependency",
        "b": "begin",
        "H": "hold",
    },
    "grid-engine": _SHARED
    | {
        "P": "account",
        "N": "job-name",
        "t": "array",
        "wd": "chdir",
        "cwd": "chdir",
        "hold_jid": "dependency",
        "a": "begin",
        "h": "hold",
    },
}
_SIZES = {"nodes": "nodes", "cpus": "cpus", "gpus": "gpus", "mem_mb": "mem-per-job", "time_limit_s": "time-in-seconds"}
_Given = list[tuple[str, Option]]


def read_directives(lines: Lines, scheduler: str) -> Directives:
    found = Directives(scheduler)
    words = words_of(lines, PREFIXES[scheduler], found, past_commands=scheduler == "grid-engine")
    given, options = list(_options(words, joined=scheduler == "pbs")), found.components[0]
    options |= {name: option for flag, option in given if (name := _NAMES[scheduler].get(flag))}
    last = {flag: option.value for flag, option in given}
    try:
        sizes = {"pbs": _of_pbs, "lsf": _of_lsf, "grid-engine": _of_grid_engine}[scheduler](given, last, options)
        limit = values.duration_s(sizes.get("time_limit_s") or "0")
        sizes |= {"time_limit_s": str(limit or 0), "mem_mb": str(values.memory_mb(sizes.get("mem_mb") or "0") or 0)}
        sizes |= {name: str(values.count(sizes.get(name) or "0") or 0) for name in ("nodes", "cpus", "gpus")}
    except (ValueError, ArithmeticError) as error:
        line = next((option.line for flag, option in reversed(given) if flag in ("l", "R", "W", "n", "pe")), 1)
        message = f"the resources asked for cannot be read ({str(error)[:80]})"
        found.mistakes.append(finding("bad-value", line, message, "check them against the manual", certain=False))
        sizes = {}
    options |= {ours: Option(value) for name, ours in _SIZES.items() if (value := sizes.get(name)) and value != "0"}
    for name, host in (("partition", "@.*"), ("output", r"^[\w.-]*:"), ("error", r"^[\w.-]*:")):
        if name in options:
            options[name] = Option(re.sub(host, "", options[name].value), options[name].line)
    return found


def _options(words: Iterator[tuple[int, str]], *, joined: bool) -> Iterator[tuple[str, Option]]:
    """Each flag, with the words that follow it on its line. PBS's flags are one letter, which a value may touch."""
    flag, line, taken = "", 0, list[str]()
    for at, word in [*words, (0, "-")]:
        if word.startswith("-") or at != line:
            if flag:
                yield flag, Option(" ".join(taken), line)
            flag, line = (word[1 : 2 if joined else None] if word.startswith("-") else ""), at
            taken = [word[2:]] if joined and word[2:] else []
        else:
            taken.append(word)


def _of_pbs(given: _Given, last: Mapping[str, str], options: dict[str, Option]) -> Row:
    if "P" in last:
        options.setdefault("account", Option(last["P"]))
    if "depend=" in " ".join(option.value for flag, option in given if flag == "W"):
        options["dependency"] = Option("yes")
    listed = ",".join(option.value for flag, option in given if flag == "l")
    return pbs.request(dict(re.findall(r"(\w+)=([^,\s]+)", listed)))


def _of_lsf(given: _Given, last: Mapping[str, str], options: dict[str, Option]) -> Row:
    if "J" in last and (array := re.fullmatch(r"(.*)\[([\d,:-]+)\](%\d+)?", last["J"])):
        options |= {"job-name": Option(array[1]), "array": Option(array[2] + (array[3] or ""))}
    requirement = " ".join(option.value for flag, option in given if flag == "R")
    tasks = int(last.get("n", "1").split(",")[0])
    hosts = int(last.get("nnodes") or lsf.hosts_asked(requirement, tasks) or 1)
    gpus = lsf.gpu_option(f"#BSUB -gpu {last['gpu'] if 'num=' in last['gpu'] else 'num=1'}") if "gpu" in last else ""
    hours, _, minutes = last.get("W", "0").partition("/")[0].rpartition(":")
    limit = 60 * (60 * int(hours or 0) + int(minutes))
    return lsf.sizes(requirement, "", gpus, tasks, hosts) | {
        "nodes": str(hosts),
        "cpus": str(tasks),
        "time_limit_s": str(limit),
    }


def _of_grid_engine(given: _Given, last: Mapping[str, str], options: dict[str, Option]) -> Row:
    if "A" in last:
        options.setdefault("account", Option(last["A"]))
    slots = int(next(iter(re.findall(r"\s(\d+)", last.get("pe", ""))), 1))
    category = " ".join(f"-{flag} {option.value}" for flag, option in given if flag in ("l", "hard", "soft", "scope"))
    return grid_engine.read_request(category, slots).columns | {"cpus": str(slots)}
