"""A job script's lines, and the options found in them."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from jobrisk.features.errors import JobriskError

Script: TypeAlias = list[tuple[str, str]]
"""Each line, after where it is."""


@dataclass(frozen=True)
class Option:
    value: str
    where: str = ""
    """The line or variable that it came from, if any."""


def override(options: dict[str, Option], name: str, option: Option) -> None:
    """The last value wins, and the ways of asking for memory replace one another."""
    if name.startswith("mem"):
        for other in ("mem", "mem-per-cpu", "mem-per-gpu", "mem-per-job"):
            options.pop(other, None)
    options[name] = option


def read_script(script: Path) -> Script:
    try:
        text = script.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise JobriskError(f"{script}: cannot be read: {error.strerror}") from error
    if not text.strip():
        raise JobriskError(f"{script}: the script is empty")
    if "\r\n" in text:
        line = text.count("\n", 0, text.index("\r\n")) + 1
        raise JobriskError(f"{script}, line {line}: schedulers refuse Windows (CRLF) line breaks. Run dos2unix on it.")
    return numbered(script, text)


def numbered(script: object, text: str) -> Script:
    return [(f"{script}, line {number}", line) for number, line in enumerate(text.split("\n"), 1)]


def directives(script: Script, prefix: str, *, past_commands: bool = False) -> Iterator[tuple[str, list[str]]]:
    """The words of each line that begins with a match of `prefix`, up to the script's first command."""
    for where, line in script:
        if line.strip() and not line.lstrip().startswith("#") and not past_commands:
            return
        if match := re.match(prefix, line):
            yield where, _words(line[match.end() :], where)


def _words(text: str, where: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError as error:
        raise JobriskError(f"{where}: {str(error).lower()}") from error
