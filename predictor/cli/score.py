"""`jobrisk score`."""

import getpass
import sys
from pathlib import Path

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.directories import directory_problems
from jobrisk.predictor.readers.options import Reading

TOO_RISKY = 3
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
@click.option("--compare-partitions", is_flag=True, help="Score one job on each partition that could run it.")
@click.option("--fail-above", metavar="P", type=click.FloatRange(0, 1), help="Exit with 3 if any risk is above P.")
@options.reading
@options.output_format
def score(
    file: str | None,
    model: Path,
    script: Path | None,
    now: str | None,
    compare_partitions: bool,
    fail_above: float | None,
    reading: Reading,
    output_format: str,
    **job: str | None,
) -> None:
    """Tell how likely pending jobs are to fail, why, and when they will start and end.

    The jobs come from FILE (a table, or the output of squeue, scontrol, sacct or qstat; - for standard input),
    or one job comes from --script and the options.
    """
    request = {_SBATCH_NAMES.get(name, name): value for name, value in job.items() if value is not None}
    if (file is None) == (script is None and not request):
        raise click.UsageError("give either FILE, or one job by --script and options such as --user and --name")
    from jobrisk.predictor.api import Predictor
    from jobrisk.predictor.cli.score_view import show_partitions, show_scores
    from jobrisk.predictor.readers.logs import read_jobs
    from jobrisk.predictor.readers.request import read_request
    from jobrisk.predictor.writers import with_iso_times, write_csv

    predictor = Predictor(model)
    reading["timezone"] = timezone = reading["timezone"] or predictor.manifest.timezone
    given = read_request(script, request) if file is None else read_jobs(file, history=False, **reading)
    scores = (predictor.compare_partitions if compare_partitions else predictor.score)(
        given, now=now, timezone=timezone
    )
    if script:
        first = given.iloc[0].to_dict()
        problems = directory_problems(first, own_job=first["user"] == getpass.getuser())
        scores["advice"] = [problems + advice for advice in scores["advice"]]
    if output_format == "csv":
        write_csv(
            scores.assign(**{name: scores[name].map("; ".join).astype("str") for name in ("reasons", "advice")}),
            sys.stdout,
        )
    elif output_format == "json":
        click.echo(with_iso_times(scores).to_json(orient="records", indent=1, double_precision=15))
    elif compare_partitions:
        show_partitions(scores, predictor.manifest, now)
    else:
        show_scores(given, scores, predictor.manifest, now)
    if fail_above is not None and (scores["p_fail"] > fail_above).any():
        sys.exit(TOO_RISKY)
