"""`jobrisk why`."""

import json
from dataclasses import asdict
from pathlib import Path

import click


@click.command()
@click.argument("job_id", metavar="JOBID")
@click.option("--model", metavar="DIR", type=Path, help="The model store.")
@click.option("--socket", metavar="PATH", type=Path, help="Ask `jobrisk serve` instead of reading a store.")
@click.option(
    "--output", metavar="FILE", type=Path, help="The job's output file.  [default: looked for by the job's id]"
)
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
def why(job_id: str, model: Path | None, socket: Path | None, output: Path | None, output_format: str) -> None:
    """Tell why a job ended as it did, and what to change."""
    from jobrisk.predictor.diagnosis.answer import Diagnosis
    from jobrisk.predictor.diagnosis.output_file import with_output

    if model and not socket:
        from jobrisk.predictor.api import Predictor

        diagnosis = Predictor(model).why(job_id, read_output=False)
    elif socket and not model:
        from jobrisk.predictor.cli.asking import put

        diagnosis = Diagnosis(**put(socket, "/why", {"job_id": job_id})["diagnosis"])
    else:
        raise click.UsageError("give either --model DIR or --socket PATH")
    diagnosis = with_output(diagnosis, output)
    click.echo(json.dumps(asdict(diagnosis), indent=1) if output_format == "json" else diagnosis.screen())
