"""`jobrisk audit`."""

import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
lazy import pandas as pd

from jobrisk.predictor.cli import options
from jobrisk.predictor.readers.options import Reading
lazy from jobrisk.predictor.api import Predictor, audit_slurm, write_report
lazy from jobrisk.predictor.auditing import summary
lazy from jobrisk.predictor.auditing.findings import Finding
lazy from jobrisk.predictor.auditing.report import audit_document
lazy from jobrisk.predictor.output.document import show_document
lazy from jobrisk.predictor.output.tables import write_csv
lazy from jobrisk.predictor.output.terminal import progress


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
            policy = options.settings_from(given, predictor.manifest.settings.policy if predictor else None).policy
            result = predictor.audit(policy, **chosen) if predictor else audit_slurm(policy, track=track, **chosen)
    if report:
        write_report(result, report)
    if output_format == "json":
        click.echo(json.dumps(result.to_dict(), indent=1))
    elif output_format == "csv":
        findings = pd.DataFrame(result.findings, columns=[field.name for field in fields(Finding)])
        write_csv(findings.assign(who=findings["who"].map(" | ".join).astype("str")), sys.stdout)
    else:
        show_document(audit_document(result))
