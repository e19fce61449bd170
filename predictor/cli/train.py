"""`jobrisk train` and `jobrisk update`."""

from pathlib import Path
from typing import Any

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.output.terminal import progress, say, tabulated
from jobrisk.predictor.output.wording import MARGIN_NOTE
from jobrisk.predictor.readers.options import Reading
lazy from jobrisk.features.schema import iso
lazy from jobrisk.predictor.api import Predictor
lazy from jobrisk.predictor.store.folder import Store
lazy from jobrisk.predictor.store.manifest import Manifest

_slurm = click.option("--slurm", is_flag=True, help="Ask this machine's sacct and squeue, in place of LOG.")


@click.command()
@options.optional_logs
@options.model
@_slurm
@click.option("--since", metavar="DATE", help="With --slurm: where the history begins.")
@click.option("--replace", is_flag=True, help="Delete the jobs that the store holds, in place of keeping them.")
@options.settings
@options.reading
def train(
    logs: tuple[str, ...], model: Path, slurm: bool, since: str | None, replace: bool, reading: Reading, **settings: Any
) -> None:
    """Make a model store from a history of jobs, or fit an existing one afresh with more jobs.

    An existing store keeps each setting that is not given.

    LOG is a Slurm, PBS, LSF, Grid Engine or SWF log, or a table: a file, a folder of files, or - for standard input.
    """
    if bool(logs) == slurm or bool(since) != slurm:
        raise click.UsageError("give either LOG, or --slurm with --since DATE")
    with progress("Training") as track:
        chosen = options.settings_from(settings, Store(model).settings())
        if since:
            predictor = Predictor.train_from_slurm(
                since, model, chosen, replace=replace, track=track, timezone=reading["timezone"]
            )
        else:
            predictor = Predictor.train(logs, model, chosen, replace=replace, track=track, **reading)
    _show_store(predictor.manifest, refitted=True)


@click.command()
@options.optional_logs
@options.model
@_slurm
@click.option("--since", metavar="DATE", help="With --slurm: read again from this far back.")
@options.reading
def update(logs: tuple[str, ...], model: Path, slurm: bool, since: str | None, reading: Reading) -> None:
    """Add records to a store, and refit if a window is due.

    Safe to repeat, and to run from cron. With no LOG, it rebuilds a model that an upgrade made stale.
    """
    if (logs and slurm) or (since and not slurm):
        raise click.UsageError("give either LOG, or --slurm; --since needs --slurm")
    predictor = Predictor(model)
    with progress("Updating") as track:
        if slurm:
            refitted = predictor.update_from_slurm(since, track=track)
        else:
            refitted = predictor.update(logs or None, track=track, **reading)
    _show_store(predictor.manifest, refitted=refitted)


def _show_store(manifest: Manifest, *, refitted: bool) -> None:
    window, (first, last) = manifest.windows[-1], manifest.span
    say(f"History: {manifest.jobs:,} jobs" + (f", {iso(first)} to {iso(last)}" if manifest.jobs else ""))
    say(f"Labels:  {manifest.settings.policy}")
    status = "" if refitted else "; no refit is due"
    since = f", window from {iso(window.start)}" if window.start else ""
    say(f"Model:   {window.described} ({manifest.settings.method}{since}){status}")
    say(f"Warns:   {window.when_it_warns(manifest.settings.precision)}")
    say(f"Times:   runtime by {window.runtime_winner}; wait: {window.wait_method}")
    if refitted and window.candidates:
        say("", f"Learnt from {window.outcomes:,} outcomes, {window.failures:,} of them failures.")
        rows = [(str(each), each.jobs, f"{each.brier:.4f}", "winner" if each.won else "") for each in window.candidates]
        columns = dict(zip(("candidate", "jobs", "score", ""), map(list, zip(*rows, strict=True)), strict=True))
        say(*tabulated(columns), MARGIN_NOTE)
