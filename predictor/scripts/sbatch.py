"""The options that sbatch would take from a job script and the environment, and what it would refuse."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
lazy import difflib

from jobrisk.predictor.scripts.directives import PREFIXES, Directives, Lines, Option, finding, override, words_of

# The options that bear on a prediction: each one's environment variable.
OPTIONS = {
    **dict.fromkeys("begin chdir cpus-per-task dependency mincpus nodelist nodes ntasks ntasks-per-gpu".split(), ""),
    **dict.fromkeys("ntasks-per-node ntasks-per-socket sockets-per-node gpus-per-socket".split(), ""),
    **{
        name: f"SBATCH_{name.upper().replace('-', '_')}"
        for name in "account clusters cpus-per-gpu error gpus gpus-per-node gpus-per-task gres job-name mem-per-cpu "
        "mem-per-gpu output overcommit partition qos tres-per-task".split()
    },
    **{"array": "SBATCH_ARRAY_INX", "mem": "SBATCH_MEM_PER_NODE", "time": "SBATCH_TIMELIMIT"},
}
_FLAGS = (
    "contiguous exclusive get-user-env help hold ignore-pbs nice no-kill no-requeue overcommit oversubscribe parsable "
    "propagate quiet reboot requeue spread-job test-only usage use-min-nodes verbose version wait"
).split()
"""These take no value, or only after an equals sign."""
_OTHERS = (
    "acctg-freq batch bb bbf cluster cluster-constraint comment constraint container context core-spec "
    "cores-per-socket cpu-freq deadline delay-boot distribution exclude export export-file extra-node-info gid "
    "gpu-bind gpu-freq gres-flags hint input kill-on-invalid-dep licenses mail-type mail-user mcs-label mem-bind "
    "network nodefile ntasks-per-core ntasks-per-tres open-mode power prefer priority profile reservation signal "
    "switches tasks-per-node thread-spec threads-per-core time-min tmp uid wait-all-nodes wckey wrap"
).split()
_LATER_FLAGS = "consolidate-segments external oom-kill-step resv-ports spread-segments stepmgr".split()
_LATER = [
    *_LATER_FLAGS,
    *"container-id container-type extra mem-update resources segment tres-bind tres-per-task".split(),
]
"""Those that came after Slurm 22.05. They make no older abbreviation a certain mistake."""
_KNOWN = {*OPTIONS, *_FLAGS, *_OTHERS, *_LATER}
_ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node", "ntasks-per-tres": "ntasks-per-gpu"}
_MEANT = {"workdir": "chdir", "share": "oversubscribe", "memory": "mem", "walltime": "time", "queue": "partition"}
_SHORT = dict(
    zip(
        "AabBcCdDeFGhHiJkLmMnNoOpqQsStvVwWx",
        "account array begin extra-node-info cpus-per-task constraint dependency chdir error nodefile gpus help "
        "hold input job-name no-kill licenses distribution clusters ntasks nodes output overcommit partition qos "
        "quiet oversubscribe core-spec time verbose version nodelist wait exclude".split(),
        strict=True,
    )
)
_COUNT = r"\+?\d+[kKmM]?", "a whole number"
_SIZE = r"(?i)\+?\d+(?:[kmgt](?:i?b)?)?", "a whole number with K, M, G or T, such as 2500M"
_TIME = r"(?i)(?:\d+-)?\d*(?::\d*){0,2}|-1|infinite|unlimited", "minutes, or [days-]hours:minutes:seconds"
_TASKS = r"\d+(?:-\d+(?::\d+)?)?"
_FORMS = {
    **dict.fromkeys("cpus-per-gpu cpus-per-task mincpus ntasks ntasks-per-core ntasks-per-gpu".split(), _COUNT),
    **dict.fromkeys(["ntasks-per-node", "ntasks-per-socket"], _COUNT),
    **dict.fromkeys(["mem", "mem-per-cpu", "mem-per-gpu", "tmp"], _SIZE),
    **dict.fromkeys(["time", "time-min"], _TIME),
    "nodes": (r"\d+[kKmM]?(?:[-,:]\d+[kKmM]?)*-?", "a whole number, or a range such as 2-4"),
    "array": (rf"\[?{_TASKS}(?:, ?{_TASKS})*,?\]?(?:%\d+)?\]?", "a list or range such as 1-9 or 1,3,5-9:2%4"),
    "mail-type": (
        r"(?i).*\b(?:none|begin|end|fail|requeue|all|invalid_depend|stage_out|time_limit\w*|array_tasks)\b.*",
        "END, FAIL or ALL",
    ),
    "dependency": (r"[^$`]*", "job ids"),
    "partition": (r"[^$`]*", "the partition's name"),
}
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_INHERITED = ("account", "begin", "chdir", "clusters", "dependency", "error", "job-name", "output", "qos", "time")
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


def read_directives(lines: Lines, environment: Mapping[str, str]) -> Directives:
    found = Directives("slurm")
    for name, option in _options(words_of(lines, PREFIXES["slurm"], found), found):
        options = found.components[-1]
        if name == "hetjob":
            found.components.append({name: options[name] for name in _INHERITED if name in options})
        elif _is_valid(name, option, found):
            if name in _MEMORY and (other := next((each for each in _MEMORY if each in options.keys() - {name}), None)):
                found.refuse("bad-value", option.line, f"--{other} and --{name} exclude each other", "keep one of them")
            override(options, name, option)
    for earlier, options in pairwise(found.components):
        if "mem" in earlier and not options.keys() & {*_MEMORY}:
            options["mem"] = earlier["mem"]
    if "SBATCH_IGNORE_PBS" not in environment and not any("ignore-pbs" in each for each in found.components):
        for prefix in _FOREIGN:
            for name, option in _foreign_options(prefix, words_of(lines, prefix, Directives(""), past_commands=True)):
                override(found.components[0], name, option)
    for options in found.components:
        for name, variable in OPTIONS.items():
            if environment.get(variable):
                override(options, name, Option(environment[variable]))
    return found


def _options(words: Iterator[tuple[int, str]], found: Directives) -> Iterator[tuple[str, Option]]:
    """As getopt reads them: the words of all lines are one command line."""
    unsure_line = 0
    for line, word in words:
        if word.lower() in ("hetjob", "packjob"):
            yield "hetjob", Option("", line)
            continue
        if not re.match(r"--?[^-]", word) and word != "--":
            # It may be the value of an option that we do not know.
            if line != unsure_line:
                _refuse_stray(word, line, found)
            unsure_line = line
            continue
        names, value = _long(word, line, found) if word.startswith("--") else _short(word, line, found)
        for name in names:
            if name in (*_FLAGS, *_LATER_FLAGS):
                yield name, Option(value or "yes", line)
                continue
            value_line, text = (line, value) if value is not None else next(words, (0, ""))
            if value_line == line or (value_line and not text.startswith("-")):
                yield _ALIASES.get(name, name), Option(text, line)
            else:
                found.mistakes.append(finding("bad-directive", line, f"--{name} has no value", f"write --{name}=VALUE"))
                unsure_line = value_line
        unsure_line = unsure_line if names else line


def _refuse_stray(word: str, line: int, found: Directives) -> None:
    fix = "put a value with blanks in quotes, write no blanks around =, and put # before a remark"
    if not word.isascii():
        fix = "type the line again: it has a pasted character that only looks like a hyphen, a blank or a quote"
    found.refuse("bad-directive", line, f"{word[:60]!r} belongs to no option", fix)


def _long(word: str, line: int, found: Directives) -> tuple[list[str], str | None]:
    typed, equals, value = word[2:].partition("=")
    names = [typed] if typed in _KNOWN else sorted(name for name in _KNOWN if typed and name.startswith(typed))
    names = [name for name in names if name not in _LATER] or names
    if len({_ALIASES.get(name, name) for name in names}) == 1:
        return names[:1], value if equals else None
    plain = typed[:60].lower().replace("_", "-")
    alike = [_MEANT[plain]] if plain in _MEANT else [name for name in _KNOWN if sorted(name) == sorted(plain)]
    if names:
        found.refuse(
            "bad-directive", line, f"--{typed} could be any of several options", f"write it out, as --{names[0]}"
        )
    elif alike := alike or difflib.get_close_matches(plain, _KNOWN, 1, 0.86):
        found.refuse("bad-directive", line, f"sbatch has no option --{typed[:60]}", f"write --{alike[0]}")
    elif not typed.isascii():
        _refuse_stray(word, line, found)
    elif typed:
        message = f"sbatch has no option --{typed[:60]}, unless a plugin adds it here"
        found.mistakes.append(finding("bad-directive", line, message, "look for it in sbatch --help", certain=False))
    return [], None


def _short(word: str, line: int, found: Directives) -> tuple[list[str], str | None]:
    if (typed := word[1:].partition("=")[0]) in _KNOWN:
        message = f"{word[:60]!r} has one hyphen, so it is read as -{word[1]} with the rest for its value"
        found.mistakes.append(
            finding(
                "bad-directive",
                line,
                message,
                f"write --{typed}",
                certain=word[1] not in "oec" or typed.startswith("cpus"),
            )
        )
        return [], None
    names = []
    for at, letter in enumerate(word[1:], 2):
        if letter not in _SHORT:
            found.refuse(
                "bad-directive", line, f"sbatch has no option -{letter}", "write a long option with two hyphens"
            )
            return [], None
        names.append(_SHORT[letter])
        if names[-1] not in _FLAGS or letter == "k":
            return names, word[at:] or None
    return names, None


def _is_valid(name: str, option: Option, found: Directives) -> bool:
    (form, expected), value = _FORMS.get(name, ("(?s).*", "")), option.value
    if not value and name in ("array", "dependency", "partition", "mail-type"):
        return False
    backwards = name in ("array", "nodes") and any(
        int(a) > int(b) for a, b in re.findall(r"(\d{1,9})-(\d{1,9})", value)
    )
    if re.fullmatch(form, value.strip(), re.ASCII) and not backwards and (value or not expected):
        return True
    if re.search("[$`]", value):
        fix = f"write the value out, or give --{name} on sbatch's command line"
        found.refuse("variable-in-directive", option.line, f"{value[:60]!r} is not expanded in a directive", fix)
    else:
        found.refuse("bad-value", option.line, f"{value[:60]!r} is not a valid --{name}", f"write {expected}")
    return False


def _foreign_options(prefix: str, words: Iterator[tuple[int, str]]) -> Iterator[tuple[str, Option]]:
    """sbatch reads PBS and LSF directives too, after its own."""
    for line, word in words:
        if word.startswith("-l") and prefix == "#PBS":
            listed = word[2:] or next(words, (0, ""))[1]
            for resource, value in re.findall(r"(\w+)=([^,:]+(?::\d+(?![\w=]))*)", listed):
                if resource in _PBS_RESOURCES:
                    yield _PBS_RESOURCES[resource], Option(value, line)
        elif word.startswith("-") and (name := _FOREIGN[prefix].get(word[1:2])):
            value = word[2:] or next(words, (0, ""))[1]
            # LSF's memory limit is in kilobytes.
            yield name, Option(f"{value}K" if name == "mem-per-cpu" else value, line)
