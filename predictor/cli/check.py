"""`jobrisk check`."""

import sys
from pathlib import Path
lazy import json

import click

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.output.terminal import say, say_json
from jobrisk.predictor.output.wording import counted
lazy from jobrisk.predictor.output.hook import framed
lazy from jobrisk.predictor.scripts.check import Checked, check_script
lazy from jobrisk.predictor.scripts.directives import Finding

HAS_AN_ERROR = 3
MOST_SHOWN, MOST_IN_THE_HOOK = 50, 3
_LONGEST_LINE = 200
# sbatch has taken the job by the time that the hook asks.
_SETTLED_BY_SBATCH = ("bad-directive", "bad-value", "line-ends", "log-folder")


@click.command()
@click.argument("scripts", metavar="SCRIPT...", nargs=-1, required=True, type=Path)
@click.option(
    "--portable", is_flag=True, help="Skip what depends on this machine's files, programs, variables or site."
)
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
def check(scripts: tuple[Path, ...], portable: bool, output_format: str) -> None:
    """Find mistakes in job scripts before they are submitted. Nothing in them is run."""
    status, answers = 0, []
    for script in scripts:
        try:
            checked = check_script(script, portable=portable)
        except JobriskError as error:
            say(f"Error: {error}", to_stderr=True)
            status = status or 1
            continue
        status = HAS_AN_ERROR if checked.errors else status
        if output_format == "json":
            answers.append(checked.to_dict() | ({"script": str(script)} if len(scripts) > 1 else {}))
        else:
            errors, notes = (
                counted(len(checked.errors), "error"),
                counted(len(checked.findings) - len(checked.errors), "note"),
            )
            summary = f"{errors}, {notes}" if checked.findings else "no mistake found"
            say(*laid_out(script, checked, checked.findings), f"{script}: {summary}")
    if output_format == "json" and (answers or len(scripts) > 1):
        say_json(answers if len(scripts) > 1 else answers[0])
    sys.exit(status)


def laid_out(script: Path, checked: Checked, findings: list[Finding]) -> list[str]:
    lines = []
    for each in findings[:MOST_SHOWN]:
        source = checked.lines[each.line - 1].expandtabs(4)[:_LONGEST_LINE]
        lines += [f"{script}:{each.line}: {each.level}: {each.message} [{each.rule}]", f"{each.line:5} | {source}"]
        lines += [f"      = fix: {each.fix}", ""]
    lines += [f"... and {len(findings) - MOST_SHOWN:,} more", ""] if len(findings) > MOST_SHOWN else []
    return lines


@click.command("check-for-hook", hidden=True)
def check_for_hook() -> None:
    """For cli_filter.lua: sbatch's options come as JSON on standard input, and the errors go out in its frame."""
    given = json.loads(sys.stdin.buffer.read().decode(errors="surrogateescape"), strict=False)
    script = next(iter(given.pop("argv", ())), None)
    # A pipe has been read already, and opening it again could hang.
    if script and "wrap" not in given and Path(script).is_file():
        errors = check_script(script, options={name: str(value) for name, value in given.items() if value}).errors
        errors = [each for each in errors if each.rule not in _SETTLED_BY_SBATCH][:MOST_IN_THE_HOOK]
        lines = [f"error: {script}:{each.line}: {each.message}. Fix: {each.fix}." for each in errors]
        say(*framed(lines).splitlines())
