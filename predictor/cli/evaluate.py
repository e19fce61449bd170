"""`jobrisk evaluate`."""

import json
from pathlib import Path
from typing import Any, Literal

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.readers.options import Reading


@click.command()
@options.logs
@click.option("--at", type=click.Choice(["submit", "start"]), default="submit", help="When each job is scored.")
@click.option("--test-from", metavar="TIME", help="Score jobs submitted from then on.  [default: the later half]")
@click.option("--targets", metavar="A,B", default="failure,runtime,wait", help="What to predict.")
@click.option("--predictions", metavar="FILE", type=Path, help="Write each job's prediction to this CSV file.")
@options.settings
@options.reading
@options.output_format
def evaluate(
    logs: tuple[str, ...],
    at: Literal["submit", "start"],
    test_from: str | None,
    targets: str,
    predictions: Path | None,
    reading: Reading,
    output_format: str,
    **settings: Any,
) -> None:
    """Replay a history, and compare the model with simple rules."""
    if predictions and not predictions.parent.is_dir():
        raise click.BadParameter(f"there is no folder {predictions.parent}", param_hint="--predictions")
    from jobrisk.predictor import evaluation
    from jobrisk.predictor.cli.evaluation_view import show_evaluation
    from jobrisk.predictor.cli.terminal import progress
    from jobrisk.predictor.writers import write_table

    with progress("Evaluating") as track:
        result = evaluation.evaluate(
            logs,
            options.settings_from(settings),
            at=at,
            test_from=test_from,
            targets=targets.replace(",", " ").split(),
            track=track,
            **reading,
        )
    if predictions:
        write_table(result.predictions, predictions)
    if output_format == "json":
        click.echo(json.dumps(result.to_dict(), indent=1))
    elif output_format == "csv":
        click.echo(next((t for t in (result.metrics, result.runtime) if len(t)), result.wait).to_csv(), nl=False)
        click.echo(f"{result.verdict}\nLabels: {result.settings.policy}", err=True)
    else:
        show_evaluation(result)
