"""`jobrisk score`."""

import sys
from pathlib import Path

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.readers.options import Reading

_SBATCH_NAMES = {"name": "job-name", "workdir": "chdir", "cluster": "clusters"}


@click.command()
@click.argument("file", required=False)
@options.model
@click.option("--script", metavar="FILE", type=Path, help="An sbatch or qsub script. The options below override it.")
@click.option("--user", help="[default: you]")
@click.option("--name", help="The job's name.")
@click.option("--workdir", metavar="DIR")
@click.option("--account")
@click.option("--partition")
@click.option("--qos")
@click.option("--cluster")
@click.option("--nodes", metavar="N")
@click.option("--cpus", metavar="N", help="For the whole job.")
@click.option("--gpus", metavar="N", help="For the whole job.")
@click.option("--mem", metavar="SIZE", help="For each node, as in sbatch: 4G.")
@click.option("--time", metavar="LIMIT", help="As in sbatch: minutes, 2:00:00 or 1-12.")
@click.option("--now", metavar="TIME", help="The moment of scoring.  [default: the clock]")
@options.reading
@options.output_format
def score(
    file: str | None,
    model: Path,
    script: Path | None,
    now: str | None,
    reading: Reading,
    output_format: str,
    **job: str | None,
) -> None:
    """Tell how likely pending jobs are to fail.

    The jobs come from FILE (a table, or the output of squeue, scontrol, sacct or qstat; - for standard input),
    or one job comes from --script and the options.
    """
    request = {_SBATCH_NAMES.get(name, name): value for name, value in job.items() if value is not None}
    if (file is None) == (script is None and not request):
        raise click.UsageError("give either FILE, or one job by --script and options such as --user and --name")
    from jobrisk.predictor.api import Predictor
    from jobrisk.predictor.cli.views import show_scores
    from jobrisk.predictor.readers.logs import read_jobs
    from jobrisk.predictor.readers.request import read_request
    from jobrisk.predictor.writers import with_iso_times, write_csv

    predictor = Predictor(model)
    reading["timezone"] = timezone = reading["timezone"] or predictor.manifest.timezone
    given = read_request(script, request) if file is None else read_jobs(file, history=False, **reading)
    scores = predictor.score(given, now=now, timezone=timezone)
    if output_format == "csv":
        write_csv(scores, sys.stdout)
    elif output_format == "json":
        click.echo(with_iso_times(scores).to_json(orient="records", indent=1, double_precision=15))
    else:
        show_scores(given, scores)
