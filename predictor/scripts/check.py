"""Mistakes in a job script. It runs nothing of the script, and needs no store, scheduler or learning library."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from jobrisk.predictor.scripts.directives import Finding, lines_of, read_bytes
from jobrisk.predictor.scripts.rules import commands, files, header
from jobrisk.predictor.scripts.rules.context import Script
from jobrisk.predictor.scripts.submission import Submission

RULES = [*header.RULES, *commands.RULES, *files.RULES]
_SILENCE = re.compile(r"#\s*jobrisk:\s*ignore[ =]+([\w, -]+)")
_REQUEST = "name account partition qos cluster workdir job_id array_id nodes cpus gpus mem_mb time_limit_s".split()


@dataclass(frozen=True)
class Checked:
    jobs: list[dict[str, Any]]
    """What each component asks for."""
    findings: list[Finding]
    """Errors first, and then by line."""
    lines: list[str]

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.findings if each.level == "error"]

    def to_dict(self) -> dict[str, Any]:
        return {"jobs": self.jobs, "findings": list(map(asdict, self.findings))}


def check_script(
    path: str | os.PathLike[str], *, portable: bool = False, options: Mapping[str, str] | None = None
) -> Checked:
    """Find the mistakes in a job script, as if it were submitted from the current folder.

    Parameters
    ----------
    path : a script for Slurm, PBS, Torque, LSF or Grid Engine.
    portable : skip what depends on this machine's files, programs, variables or site.
    options : what sbatch's command line adds, by the options' long names.
    """
    content, name = read_bytes(Path(path)), os.fsencode(Path(path).name).decode(errors="backslashreplace")
    submission = Submission(options or {}, name, lines_of(content), {} if portable else os.environ, str(Path.cwd()))
    script = Script(content, str(Path(path).absolute().parent), submission, portable)
    silenced = {
        (rule, 0 if line.lstrip().startswith(match[0]) else number)
        for number, line in enumerate(script.lines, 1)
        if "jobrisk" in line and (match := _SILENCE.search(line))
        for rule in re.split("[, ]+", match[1])
    }
    found = dict.fromkeys(each for rule in RULES for each in rule(script))
    findings = [each for each in found if not {(each.rule, 0), (each.rule, each.line)} & silenced]
    jobs = [{name: job.get(name) for name in _REQUEST} for job in submission.jobs()]
    return Checked(jobs, sorted(findings, key=lambda each: (each.level, each.line)), script.lines)
