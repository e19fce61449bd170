"""A job script's lines, the options found in them, and the mistakes."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jobrisk.features.errors import JobriskError

type RuleName = Literal[
    "line-ends",
    "first-line",
    "unread-directive",
    "bad-directive",
    "bad-value",
    "variable-in-directive",
    "log-folder",
    "start-folder",
    "missing-file",
    "not-executable",
    "beside-the-script",
    "command-not-found",
    "syntax",
    "broken-continuation",
    "blanks-around-equals",
    "environment",
    "unset-variable",
    "left-in-background",
    "step-too-large",
    "no-gpu",
]
type Lines = list[str]
MOST_BYTES = 4 * 1_024**2
"""Slurm's own limit for a script."""
PREFIXES = {"slurm": "#SBATCH|#SLURM(?![A-Z_])", "pbs": "#PBS(?![A-Z_])", "lsf": "#BSUB", "grid-engine": r"#\$(?=\s+-)"}


@dataclass(frozen=True)
class Finding:
    rule: RuleName
    line: int
    level: Literal["error", "note"]
    """An error is certain. Anything less is a note."""
    message: str
    fix: str


def finding(rule: RuleName, line: int, message: str, fix: str, *, certain: bool = True) -> Finding:
    return Finding(rule, line, "error" if certain else "note", message, fix)


@dataclass(frozen=True)
class Option:
    value: str
    line: int = 0
    """It is 0 for one that is not from the script."""


@dataclass
class Directives:
    """What a scheduler makes of a script's directives. Options go by sbatch's long names, whatever the scheduler."""

    scheduler: str
    components: list[dict[str, Option]] = field(default_factory=lambda: [{}])
    mistakes: list[Finding] = field(default_factory=list)

    def refuse(self, rule: RuleName, line: int, message: str, fix: str) -> None:
        self.mistakes.append(finding(rule, line, f"{message}, so the job is refused", fix))


def override(options: dict[str, Option], name: str, option: Option) -> None:
    """The last value wins, and the ways of asking for memory replace one another."""
    if name in (ways := ("mem", "mem-per-cpu", "mem-per-gpu", "mem-per-job")):
        for other in ways:
            options.pop(other, None)
    options[name] = option


def read_bytes(script: Path) -> bytes:
    try:
        with script.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise JobriskError(f"{script}: cannot be read: {error.strerror}") from error
    if len(content) > MOST_BYTES:
        raise JobriskError(f"{script}: a job script may have at most {MOST_BYTES // 1_024**2} MB")
    if not content.strip():
        raise JobriskError(f"{script}: the script is empty")
    return content


def lines_of(content: bytes) -> Lines:
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").split("\n")


def read_script(script: Path) -> Lines:
    """For a score, which is of no use for a script that no scheduler takes."""
    if b"\r\n" in (content := read_bytes(script)):
        line = content.count(b"\n", 0, content.index(b"\r\n")) + 1
        raise JobriskError(f"{script}, line {line}: schedulers refuse Windows (CRLF) line breaks. Run dos2unix on it.")
    return lines_of(content)


def scheduler_of(lines: Lines) -> str | None:
    """sbatch reads the others' directives too, so a script that has any of Slurm's is Slurm's."""
    text = "\n".join(lines)
    for where in (text[: _length_of_head(lines)], text):
        for name, prefix in PREFIXES.items():
            if re.search(rf"^[ \t]*(?:{prefix})", where, re.MULTILINE):
                return name
    return None


def first_command(lines: Lines) -> int:
    """The number of the first line that is neither blank nor a comment."""
    return next((at for at, line in enumerate(lines, 1) if line.strip(" \t\r")[:1] not in ("", "#")), len(lines) + 1)


def _length_of_head(lines: Lines) -> int:
    return sum(len(line) + 1 for line in lines[: first_command(lines) - 1])


def words_of(lines: Lines, prefix: str, found: Directives, *, past_commands: bool = False) -> Iterator[tuple[int, str]]:
    """Each word of the lines that begin with a match of `prefix`, with its line's number."""
    beginning = re.compile(prefix)
    for number, line in enumerate(lines if past_commands else lines[: first_command(lines) - 1], 1):
        if match := beginning.match(line):
            try:
                yield from (
                    (number, word) for word in shlex.split(line[match.end() :][:8_192].rstrip("\\"), comments=True)
                )
            except ValueError:
                found.refuse("bad-directive", number, "a quotation is not closed", "close the quotation")
