"""`jobrisk train` and `jobrisk update`."""

from pathlib import Path
from typing import Any

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.readers.options import Reading


@click.command()
@options.logs
@options.model
@options.settings
@options.reading
def train(logs: tuple[str, ...], model: Path, reading: Reading, **settings: Any) -> None:
    """Make a model store from a history of jobs.

    LOG is a Slurm, PBS, LSF, Grid Engine or SWF log, or a table: a file, a folder of files, or - for standard input.
    """
    from jobrisk.predictor.api import Predictor
    from jobrisk.predictor.cli.store_view import show_store
    from jobrisk.predictor.cli.terminal import progress

    with progress("Training") as track:
        predictor = Predictor.train(logs, model, options.settings_from(settings), track=track, **reading)
    show_store(predictor.manifest, refitted=True)


@click.command()
@click.argument("logs", metavar="[LOG]...", nargs=-1)
@options.model
@options.reading
def update(logs: tuple[str, ...], model: Path, reading: Reading) -> None:
    """Add records to a store, and refit if a window is due.

    Safe to repeat, and to run from cron. With no LOG, it rebuilds a model that an upgrade made stale.
    """
    from jobrisk.predictor.api import Predictor
    from jobrisk.predictor.cli.store_view import show_store
    from jobrisk.predictor.cli.terminal import progress

    predictor = Predictor(model)
    with progress("Updating") as track:
        refitted = predictor.update(logs or None, track=track, **reading)
    show_store(predictor.manifest, refitted=refitted)
