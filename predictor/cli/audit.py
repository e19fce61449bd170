"""`jobrisk audit`."""

import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.readers.options import Reading


@click.command()
@options.logs
@click.option("--compare-at", metavar="DATE", help="Also compare success and waits before and after then.")
@options.report
@options.labels
@options.reading
@options.output_format
def audit(
    logs: tuple[str, ...],
    compare_at: str | None,
    report: Path | None,
    anonymize: bool,
    reading: Reading,
    output_format: str,
    **labels: Any,
) -> None:
    """Show why jobs fail, what that costs, and which failures the site could remove."""
    import pandas as pd

    from jobrisk.predictor.auditing import summary
    from jobrisk.predictor.auditing.findings import Finding
    from jobrisk.predictor.auditing.report import audit_document
    from jobrisk.predictor.output.document import show_document
    from jobrisk.predictor.output.tables import write_csv
    from jobrisk.predictor.output.terminal import progress

    with progress("Auditing"):
        result = summary.audit(
            logs, options.settings_from(labels).policy, compare_at=compare_at, anonymize=anonymize, **reading
        )
    if report:
        from jobrisk.predictor.api import write_report

        write_report(result, report)
    if output_format == "json":
        click.echo(json.dumps(result.to_dict(), indent=1))
    elif output_format == "csv":
        write_csv(pd.DataFrame(result.findings, columns=[field.name for field in fields(Finding)]), sys.stdout)
    else:
        show_document(audit_document(result))
