"""`jobrisk score`."""

import sys
from pathlib import Path
from typing import Any
lazy import getpass

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.cli.check import laid_out
from jobrisk.predictor.output.terminal import say
from jobrisk.predictor.readers.options import Reading
lazy from jobrisk.predictor.cli.asking import ScoreOptions, ask_server, ask_store
lazy from jobrisk.predictor.output.scores import show
lazy from jobrisk.predictor.scripts.check import check_script
lazy from jobrisk.predictor.scripts.directories import directory_problems

TOO_RISKY = 3
_SBATCH_NAMES = {"name": "job-name", "workdir": "chdir", "cluster": "clusters"}


@click.command()
@click.argument("file", required=False)
@options.model_or_socket
@click.option("--slurm", is_flag=True, help="Score Slurm's queue. --user, --partition and --job filter them.")
@click.option("--running", is_flag=True, help="Score the running jobs of FILE, of --slurm, or else of the store.")
@click.option(
    "--job", "ids", metavar="ID", multiple=True, help="Of Slurm's jobs or the store's: only this job or array."
)
@click.option(
    "--script", metavar="FILE", type=Path, help="A job script, which is checked too. The options below override it."
)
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
@click.option("--now", metavar="TIME", help="The time of the score.  [default: the clock]")
@click.option("--compare-partitions", is_flag=True, help="Score one job on each partition that could run it.")
@click.option("--fail-above", metavar="P", type=click.FloatRange(0, 1), help="Exit with 3 if any risk is above P.")
@options.reading
@options.output_format
def score(model: Path | None, socket: Path | None, fail_above: float | None, output_format: str, **given: Any) -> None:
    """Tell how likely pending or running jobs are to fail, why, and when they will start and end.

    The jobs come from FILE (a table, or the output of squeue, scontrol, sacct or qstat; - for standard input) or
    from --slurm, or one job comes from --script and the options.
    """
    chosen = _options(**given)
    errors = _show_errors(chosen.script, chosen, as_text=output_format == "table") if chosen.script else 0
    answer = ask_store(model, chosen) if model else ask_server(Path(str(socket)), chosen)
    if chosen.script:
        problems = directory_problems(answer["jobs"][0], own_job=answer["jobs"][0]["user"] == getpass.getuser())
        for each in answer["scores"]:
            each["advice"] = [problem.text for problem in problems] + each["advice"]
        for job in answer["jobs"]:
            job["script_errors"] = errors
    answer |= {"submitted": chosen.slurm or chosen.running or chosen.file is not None, "running": chosen.running}
    show(answer, output_format, compared=chosen.compare_partitions)
    if fail_above is not None and (errors or any(each["p_fail"] > fail_above for each in answer["scores"])):
        sys.exit(TOO_RISKY)


def _show_errors(script: Path, chosen: ScoreOptions, *, as_text: bool) -> int:
    """Returns how many there are. What another user's files and programs are cannot be told from here."""
    portable = chosen.request.get("user", getpass.getuser()) != getpass.getuser()
    checked = check_script(script, portable=portable, options=chosen.request)
    say(*laid_out(script, checked, checked.errors), to_stderr=not as_text)
    return len(checked.errors)


def _options(
    file: str | None,
    slurm: bool,
    running: bool,
    ids: tuple[str, ...],
    script: Path | None,
    now: str | None,
    compare_partitions: bool,
    reading: Reading,
    **job: str | None,
) -> ScoreOptions:
    request = {_SBATCH_NAMES.get(name, name): value for name, value in job.items() if value is not None}
    filtered = slurm or (running and file is None)
    described = script is not None or bool(request.keys() - ({"user", "partition"} if filtered else set()))
    if running and (described or compare_partitions):
        raise click.UsageError("--running scores jobs that have started: it takes FILE, --slurm or neither")
    if [file is not None, filtered, described].count(True) != 1:
        raise click.UsageError("give either FILE, or --slurm, or one job by --script and options such as --name")
    if ids and not filtered:
        raise click.UsageError("--job needs --slurm, or --running without FILE")
    wanted = ",".join(ids).split(",") if ids else []
    return ScoreOptions(file, slurm, wanted, script, request, now, compare_partitions, reading, running)
