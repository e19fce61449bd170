"""`jobrisk audit`."""

from pathlib import Path
from typing import Any
lazy from dataclasses import astuple, fields

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.output.terminal import progress, say_csv, say_json
from jobrisk.predictor.readers.options import Reading
lazy from jobrisk.predictor.api import Predictor, audit_slurm, write_report
lazy from jobrisk.predictor.auditing import summary
lazy from jobrisk.predictor.auditing.findings import Finding
lazy from jobrisk.predictor.auditing.report import audit_document
lazy from jobrisk.predictor.output.document import show_document


@click.command()
@options.optional_logs
@click.option("--model", metavar="DIR", type=Path, help="Audit this store's history, in place of LOG.")
@click.option("--slurm", is_flag=True, help="Ask this machine's sacct, in place of LOG.  [default: for a week]")
@click.option("--since", metavar="TIME", help="Only jobs that ended from then on, such as now-7days.")
@click.option("--until", metavar="TIME", help="Only jobs that ended before then.")
@click.option("--user", metavar="A,B", multiple=True, help="Only these users' jobs.")
@click.option("--account", metavar="A,B", multiple=True, help="Only these accounts' jobs.")
@click.option("--partition", metavar="A,B", multiple=True, help="Only the jobs in these partitions.")
@click.option("--compare-at", metavar="DATE", help="Also compare success and waits before and after then.")
@options.report
@options.labels
@options.reading
@options.output_format
def audit(
    logs: tuple[str, ...],
    model: Path | None,
    slurm: bool,
    report: Path | None,
    reading: Reading,
    output_format: str,
    **given: Any,
) -> None:
    """Show why jobs fail, what that costs, and what could be saved. With --since, also what has changed."""
    if [bool(logs), model is not None, slurm].count(True) != 1:
        raise click.UsageError("give one of LOG, --model DIR and --slurm")
    chosen = {name: given.pop(name) for name in ("since", "until", "compare_at", "anonymize")}
    chosen |= {name: options.names_in(each) for name in ("user", "account", "partition") if (each := given.pop(name))}
    with progress("Auditing") as track:
        if logs:
            result = summary.audit(logs, options.settings_from(given).policy, **chosen, **reading)
        else:
            predictor, chosen["timezone"] = Predictor(model) if model else None, reading["timezone"]
            policy = options.settings_from(given, predictor.manifest.settings if predictor else None).policy
            result = predictor.audit(policy, **chosen) if predictor else audit_slurm(policy, track=track, **chosen)
    if report:
        write_report(result, report)
    if output_format == "json":
        say_json(result.to_dict())
    elif output_format == "csv":
        say_csv((field.name for field in fields(Finding)), map(astuple, result.findings), separator=" | ")
    else:
        show_document(audit_document(result))
