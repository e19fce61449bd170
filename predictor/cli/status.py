"""`jobrisk status`."""

import sys
from pathlib import Path

import click
lazy from prometheus_client import CollectorRegistry, Gauge, generate_latest

from jobrisk.predictor.cli import options
from jobrisk.predictor.output.terminal import say, say_json, tabulated
from jobrisk.predictor.output.wording import counted, span
lazy from jobrisk.models.records import FEWEST_FAILURES_TO_TELL
lazy from jobrisk.predictor.api import Predictor
lazy from jobrisk.predictor.evaluation.status import Accuracy, Status

UNHEALTHY = 3
_NOT_JUDGED = "no prediction has been judged yet. Each update scores its new jobs, which count once they have ended."
_QUIET = "quiet, because most of its last warnings were wrong. It speaks again when most would be right."


@click.command()
@options.model
@click.option("--now", metavar="TIME", help="The time of the look.  [default: the clock]")
@click.option("--format", "output_format", type=click.Choice(["table", "json", "prometheus"]), default="table")
def status(model: Path, now: str | None, output_format: str) -> None:
    """Tell whether a store is up to date and its model still works. Exits with 3 if not."""
    found = Predictor(model).status(now)
    if output_format == "json":
        say_json(found.to_dict())
    elif output_format == "prometheus":
        say(*_for_prometheus(found).splitlines())
    else:
        _show(found)
    sys.exit(0 if found.healthy else UNHEALTHY)


def _show(found: Status) -> None:
    recent = found.recent
    lines = [("Status", "healthy" if found.healthy else "NOT HEALTHY"), *(("Problem", each) for each in found.problems)]
    newest = f"; the newest record is {span(found.history_age_s)} old" if found.jobs else ""
    lines += [
        ("History", f"{counted(found.jobs, 'job')}{newest}"),
        ("Model", f"{found.model}; it is {span(found.model_age_s)} old"),
        ("Warns", found.warns),
        *([("Hook", _QUIET)] if found.hook_is_quiet else []),
    ]
    judged = f"{counted(recent.jobs, 'job')} of the last {len(found.weeks)} weeks, of which {recent.failures:,} failed"
    lines.append(("Judged", judged if recent.jobs else _NOT_JUDGED))
    if recent.skill is not None and recent.failures >= FEWEST_FAILURES_TO_TELL:
        rule = f'the best simple rule, "{recent.best_rule}", has {recent.best_rule_skill:.2f}'
        lines.append(
            ("Skill", f"{recent.skill:.2f}, where 0 is knowing only the failure rate and 1 is perfect; {rule}")
        )
        lines.append(("Risks", f"off by {100 * (recent.calibration_error or 0):.1f} points on average"))
    elif recent.jobs:
        lines.append(("Skill", f"too early to tell: it takes {FEWEST_FAILURES_TO_TELL} failures, and some successes"))
    if recent.warnings:
        lines.append(("Right", _right(recent)))
    screen = [f"{f'{label}:':9}{text}" for label, text in lines]
    rows = [
        (week.since[:10], week.jobs, week.failures, week.skill, week.best_rule_skill, _right(week))
        for week in found.weeks
        if week.failures >= FEWEST_FAILURES_TO_TELL
    ]
    if len(rows) > 1:
        titles = "week from", "jobs", "failed", "skill", "best rule", "right"
        columns = dict(zip(titles, map(list, zip(*rows, strict=True)), strict=True))
        screen += ["", *tabulated(columns, {"skill": "{:.2f}", "best rule": "{:.2f}"})]
    say(*screen)


def _right(accuracy: Accuracy) -> str:
    return f"{round((accuracy.precision or 0) * accuracy.warnings):,} of {counted(accuracy.warnings, 'warning')}"


def _for_prometheus(found: Status) -> str:
    """A figure that is undefined is left out, so that no alert rule takes it for 0."""
    recent, registry = found.recent, CollectorRegistry()
    for name, value, description in (
        ("healthy", found.healthy, "1 if nothing is wrong"),
        ("history_age_seconds", found.history_age_s, "Since the newest record"),
        ("update_age_seconds", found.update_age_s, "Since the history was last known to be complete"),
        ("model_age_seconds", found.model_age_s, "Since the serving model's window began"),
        ("history_jobs", found.jobs, "Jobs in the store"),
        ("threshold_ratio", found.threshold, "The least risk that is warned about"),
        ("hook_is_quiet", found.hook_is_quiet, "1 while the hook holds back its warnings"),
        ("recent_jobs", recent.jobs, "Jobs of the last weeks whose predictions have been judged"),
        ("recent_skill", recent.skill, "The model's Brier skill on those"),
        ("recent_best_rule_skill", recent.best_rule_skill, "The best simple rule's Brier skill on those"),
        ("recent_warnings", recent.warnings, "Warnings among those"),
        ("recent_precision_ratio", recent.precision, "The share of those warnings that were right"),
        ("recent_calibration_error", recent.calibration_error, "The mean gap between risk and failure rate"),
    ):
        if value is not None:
            Gauge(f"jobrisk_{name}", description, registry=registry).set(value)
    return generate_latest(registry).decode()
