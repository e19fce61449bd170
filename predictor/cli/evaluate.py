"""`jobrisk evaluate`."""

from pathlib import Path
from typing import Any, Literal

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.output.terminal import progress, say, say_json
from jobrisk.predictor.readers.options import Reading
lazy from jobrisk.predictor.api import write_report
lazy from jobrisk.predictor.evaluation import result as evaluation
lazy from jobrisk.predictor.evaluation.report import evaluation_document
lazy from jobrisk.predictor.output.document import show_document
lazy from jobrisk.predictor.output.tables import write_table


@click.command()
@options.logs
@click.option(
    "--at", type=click.Choice(["submit", "start", "running"]), default="submit", help="When each job is scored."
)
@click.option(
    "--every-hours", type=float, metavar="N", help="How often a running job is scored.  [default: by the log]"
)
@click.option("--test-from", metavar="TIME", help="Score jobs submitted from then on.  [default: the later half]")
@click.option("--targets", metavar="A,B", default="failure,runtime,wait,memory", help="What to predict.")
@options.output_file("--predictions", "Write each job's prediction to this CSV file.")
@options.report
@click.option("--dask", metavar="ADDRESS", help="Fit the windows on this Dask cluster.")
@options.settings
@options.reading
@options.output_format
def evaluate(
    logs: tuple[str, ...],
    at: Literal["submit", "start", "running"],
    every_hours: float | None,
    test_from: str | None,
    targets: str,
    predictions: Path | None,
    report: Path | None,
    anonymize: bool,
    dask: str | None,
    reading: Reading,
    output_format: str,
    **settings: Any,
) -> None:
    """Replay a history, compare the model with simple rules, and recommend whether to warn."""
    with progress("Evaluating") as track:
        result = evaluation.evaluate(
            logs,
            options.settings_from(settings),
            at=at,
            test_from=test_from,
            every_hours=every_hours,
            targets=targets.replace(",", " ").split(),
            anonymize=anonymize,
            dask=dask,
            track=track,
            **reading,
        )
    if predictions:
        write_table(result.predictions, predictions)
    if report:
        write_report(result, report)
    if output_format == "json":
        say_json(result.to_dict())
    elif output_format == "csv":
        first = next((table for table in (result.metrics, result.runtime, result.wait) if len(table)), result.memory)
        say(*first.to_csv().splitlines())
        advised = [f"Warn: {result.recommendation.warn}. {result.recommendation.why}"] if result.recommendation else []
        say(result.verdict, *advised, f"Labels: {result.settings.policy}", to_stderr=True)
    else:
        show_document(evaluation_document(result))
