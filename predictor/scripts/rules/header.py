"""Rules on a script's first line, its line ends and its directives."""

import os
import re
import shutil
from collections.abc import Iterator
lazy import difflib

from jobrisk.predictor.scripts.directives import PREFIXES, Finding, RuleName, finding, first_command
from jobrisk.predictor.scripts.directories import directory_problems
from jobrisk.predictor.scripts.rules.context import Rule, Script

_FEW_MEGABYTES = 100


def line_ends(script: Script) -> Iterator[Finding]:
    if (at := script.content.find(b"\r\n")) >= 0:
        outcome = "sbatch refuses it" if script.scheduler == "slurm" else "its commands fail"
        line = script.content.count(b"\n", 0, at) + 1
        yield finding("line-ends", line, f"the script has Windows (CRLF) line ends, so {outcome}", "run dos2unix on it")
    elif b"\r" in script.content.partition(b"\n")[0]:
        message = "the script has old Mac (CR) line ends, so it is all one line and nothing in it runs"
        yield finding("line-ends", 1, message, "run mac2unix on it")
    if (at := script.content.find(b"\0")) >= 0 and script.scheduler == "slurm":
        line = script.content.count(b"\n", 0, at) + 1
        yield finding(
            "line-ends", line, "the script has a null byte, so sbatch refuses it", "save it as plain UTF-8 text"
        )


def first_line(script: Script) -> Iterator[Finding]:
    if not script.content.startswith(b"#!"):
        if script.scheduler == "slurm":
            mark = ", but with an invisible byte order mark" if script.content.startswith(b"\xef\xbb\xbf") else ""
            message = f"the script does not begin with #!{mark}, so sbatch refuses it"
            yield finding(
                "first-line", 1, message, "make #!/bin/bash the very first line", certain=script.has_directives
            )
    elif program := next(iter(script.lines[0][2:].split()), ""):
        message, fix = "there is no interpreter {}, so the job fails at launch", "correct the first line"
        if not program.startswith("/"):
            exists = script.portable or os.path.exists(os.path.join(script.submission.cwd, program))
            if script.portable or not exists:
                yield finding(
                    "first-line",
                    1,
                    message.format(program),
                    "give its whole path",
                    certain=not exists and "/" in program,
                )
        elif not script.portable and (missing := script.is_missing(program)) is not False:
            yield finding("first-line", 1, message.format(program), fix, certain=bool(missing))
        elif not script.portable and script.interpreter[:1] != [program] and "-S" not in script.lines[0]:
            name = next(iter(script.interpreter), "sh")
            if "\0" in name or not shutil.which(name, path=script.submission.environment.get("PATH")):
                yield finding("first-line", 1, message.format(name), fix, certain=script.scheduler == "slurm")


def unread_directive(script: Script) -> Iterator[Finding]:
    if script.scheduler not in ("slurm", "pbs"):
        return
    directive, start = re.compile(rf"([ \t]*)(?:{PREFIXES[script.scheduler]})\s+-"), first_command(script.lines)
    read = {line.strip() for line in script.lines[: start - 1] if line.startswith("#")}
    for number, line in enumerate(script.lines, 1):
        if "#" not in line or (
            number >= start
            and (number in script.walk.quoted_lines or (script.shell and number > script.walk.last_line))
        ):
            continue
        if (match := directive.match(line)) and number >= start:
            message = f"this directive comes after the first command, on line {start}, so it is silently ignored"
            certain = bool(script.shell) and line.strip() not in read
            yield finding("unread-directive", number, message, f"move it above line {start}", certain=certain)
        elif match and match[1] and script.scheduler == "slurm":
            yield finding(
                "unread-directive",
                number,
                "this directive is indented, so it is silently ignored",
                "begin the line with #SBATCH",
            )
        elif number < start and not match and (word := _misspelt_sbatch(line)):
            message = f"#{word} is only a comment, so its option is silently ignored"
            certain = word.isupper() and len(word) < 7
            yield finding("unread-directive", number, message, "write #SBATCH", certain=certain)


def _misspelt_sbatch(line: str) -> str | None:
    word = re.match(r"#([A-Za-z]{5,7})\s+--?[A-Za-z]", line)
    return word[1] if word and difflib.SequenceMatcher(None, word[1].upper(), "SBATCH").ratio() >= 0.8 else None


def refused_directive(script: Script) -> Iterator[Finding]:
    yield from script.submission.directives.mistakes


def variable_in_directive(script: Script) -> Iterator[Finding]:
    """One in a number is refused, which `refused_directive` tells."""
    for name in ("output", "error", "input", "chdir", "job-name", "account") if script.scheduler == "slurm" else ():
        if (option := script.options.get(name)) and option.line and re.search(r"^~|\$[{(A-Za-z_]", option.value):
            folder = {"job-name": "", "account": "", "chdir": option.value}.get(name, os.path.dirname(option.value))
            wrong = bool(re.search(r"^~|\$", folder)) and (script.portable or not os.path.isdir(folder))
            message = f"~ and $ are not expanded in a directive, so --{name} is just {option.value[:80]!r}"
            fix = "write it out, or use %u, %x and %j for the user, the job's name and its id"
            yield finding("variable-in-directive", option.line, message, fix, certain=wrong)


def little_memory(script: Script) -> Iterator[Finding]:
    for name in ("mem", "mem-per-cpu"):
        option = script.options.get(name)
        if (
            option
            and option.line
            and re.fullmatch(r"[1-9]\d{0,5}", option.value)
            and int(option.value) < _FEW_MEGABYTES
        ):
            message = f"--{name}={option.value} is {option.value} megabytes"
            yield finding(
                "bad-value", option.line, message, f"if you meant gigabytes, write {option.value}G", certain=False
            )


def folders(script: Script) -> Iterator[Finding]:
    if script.portable or script.scheduler not in ("slurm", "pbs"):
        return
    job = script.submission.jobs()[0] | {"user": script.submission.environment.get("USER", "%u")}
    for problem in directory_problems(job, own_job=True):
        option = script.options.get(problem.option)
        if option and not re.search(r"^~|\$", option.value):
            rule: RuleName = "start-folder" if problem.option == "chdir" else "log-folder"
            on_the_nodes_too = script.is_missing(str(problem.folder)) is not None
            certain = problem.fatal and on_the_nodes_too and "dependency" not in script.options
            fix = "create it before you submit the job: mkdir in the script comes too late"
            yield finding(rule, option.line or 1, problem.text, fix, certain=certain and script.scheduler == "slurm")


RULES: list[Rule] = [
    line_ends,
    first_line,
    unread_directive,
    refused_directive,
    variable_in_directive,
    little_memory,
    folders,
]
