"""`jobrisk demo`."""

from contextlib import nullcontext
from pathlib import Path
lazy import tempfile

import click

lazy from jobrisk.features.schema import AT_SUBMISSION, as_of, iso, seconds
lazy from jobrisk.predictor.cli.audit import audit
lazy from jobrisk.predictor.cli.evaluate import evaluate
lazy from jobrisk.predictor.cli.score import score
lazy from jobrisk.predictor.cli.train import train
lazy from jobrisk.predictor.cli.watch import watch
lazy from jobrisk.predictor.output.tables import write_table
lazy from jobrisk.predictor.synthetic.faults import with_doomed_run, with_site_faults
lazy from jobrisk.predictor.synthetic.site import synthetic_site

_QUEUE_SHOWN = 12


@click.command()
@click.option("--jobs", type=click.IntRange(min=100), default=8_000, help="The size of the synthetic site.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@click.option(
    "--keep", metavar="DIR", type=Path, help="Leave the log, the pending jobs and the store in this new folder."
)
@click.pass_context
def demo(context: click.Context, jobs: int, seed: int, keep: Path | None) -> None:
    """Train, score, watch, evaluate and audit on a made-up cluster."""
    if keep:
        try:
            keep.mkdir(parents=True)
        except OSError as error:
            raise click.ClickException(f"{keep}: cannot be made: {error.strerror}") from error
    click.echo(f"This site is synthetic: {jobs:,} made-up jobs. Its figures say nothing about a real cluster.")
    site = with_site_faults(synthetic_site(jobs, seed=seed), seed=seed)
    # The moment, late in the log, when the most users have a job waiting.
    moments = seconds(site["submit"])[int(0.9 * jobs) :: max(1, jobs // 2_000)]
    submit, start = seconds(site["submit"]), seconds(site["start"])
    now = int(max(moments, key=lambda moment: site["user"][(submit <= moment) & (start >= moment)].nunique()))
    history = as_of(with_doomed_run(site, now), now)
    waiting = history[history["state"] == "PENDING"].drop_duplicates(["user", "name"]).tail(_QUEUE_SHOWN)

    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as name:
        log, pending, model = (Path(name, file) for file in ("history.csv", "pending.csv", "model"))
        write_table(history, log)
        write_table(waiting[list(AT_SUBMISSION)], pending)
        _heading("jobrisk train history.csv --model model")
        context.invoke(train, logs=(str(log),), model=model, timezone="UTC")
        _heading(f"jobrisk score pending.csv --model model --now {iso(now)}")
        context.invoke(score, file=str(pending), model=model, now=iso(now))
        write_table(history[history["state"] == "RUNNING"], running := Path(name, "running.csv"))
        _heading(f"jobrisk score --running --model model --now {iso(now)}")
        context.invoke(score, running=True, model=model, now=iso(now))
        _heading(f"jobrisk watch running.csv --model model --now {iso(now)}")
        context.invoke(watch, file=str(running), model=model, now=iso(now))
        reports = keep or Path(tempfile.mkdtemp(prefix="jobrisk-demo-"))
        for command, name in ((evaluate, "evaluation.html"), (audit, "audit.html")):
            _heading(f"jobrisk {command.name} history.csv --report {name}")
            context.invoke(command, logs=(str(log),), report=reports / name)
    click.echo(f"\nThe reports are {reports / 'evaluation.html'} and {reports / 'audit.html'}")
    click.echo("All of the above is synthetic. For figures that mean something, evaluate your own log.")


def _heading(command: str) -> None:
    click.secho(f"\n$ {command}", bold=True)
