"""`jobrisk why`."""

from pathlib import Path
lazy from dataclasses import asdict

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.output.terminal import say, say_json
lazy from jobrisk.predictor.api import Predictor
lazy from jobrisk.predictor.cli.asking import put
lazy from jobrisk.predictor.diagnosis.answer import Diagnosis
lazy from jobrisk.predictor.diagnosis.output_file import with_output


@click.command()
@click.argument("job_id", metavar="JOBID")
@options.model_or_socket
@click.option(
    "--output", metavar="FILE", type=Path, help="The job's output file.  [default: looked for by the job's id]"
)
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
def why(job_id: str, model: Path | None, socket: Path | None, output: Path | None, output_format: str) -> None:
    """Tell why a job ended as it did, and what to change."""
    if model:
        diagnosis = Predictor(model).why(job_id, read_output=False)
    else:
        diagnosis = Diagnosis(**put(Path(str(socket)), "/why", {"job_id": job_id})["diagnosis"])
    diagnosis = with_output(diagnosis, output)
    if output_format == "json":
        say_json(asdict(diagnosis))
    else:
        say(*diagnosis.screen().splitlines())
