"""A job that is not yet submitted, from its `#PBS` script."""

import re

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.pbs import jobs as pbs
from jobrisk.predictor.scripts.directives import Option, Script, directives, override

_OPTIONS = {"A": "account", "J": "array", "N": "job-name", "d": "chdir", "q": "partition", "t": "array", "w": "chdir"}
_OPTIONS |= {"a": "begin", "e": "error", "o": "output"}
_HOSTS = {"partition": "@.*", "error": r"^[\w.-]+:", "output": r"^[\w.-]+:"}


def script_options(script: Script) -> dict[str, Option]:
    """qsub's options under sbatch's names. Unlike sbatch's, its sizes are the whole job's."""
    options: dict[str, Option] = {}
    resources: dict[str, str] = {}
    for where, words in directives(script, "#PBS"):
        rest = iter(words)
        for word in rest:
            if word.startswith("-l"):
                resources |= re.findall(r"(\w+)=([^,]+)", word[2:] or next(rest, ""))
                options |= _sizes(resources, where)
            elif word == "-h" or "depend=" in word:
                options["hold" if word == "-h" else "dependency"] = Option(word, where)
            elif word.startswith("-") and (name := _OPTIONS.get(word[1:2])):
                value = word[2:] or next(rest, "")
                override(options, name, Option(re.sub(_HOSTS.get(name, "$"), "", value), where))
    return options


def _sizes(resources: dict[str, str], where: str) -> dict[str, Option]:
    try:
        request = pbs.request(resources)
        limit_s = values.duration_s(request["time_limit_s"] or "0")
    except ValueError as error:
        raise JobriskError(f"{where}: cannot read the resource list: {error}") from error
    sizes = {"nodes": request["nodes"], "cpus": request["cpus"], "gpus": request["gpus"]}
    sizes |= {"mem-per-job": request["mem_mb"], "time-in-seconds": str(limit_s or 0)}
    return {name: Option(value, where) for name, value in sizes.items() if value and value != "0"}
