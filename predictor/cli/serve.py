"""`jobrisk serve` and `jobrisk hooks`."""

from pathlib import Path

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.output.terminal import say
lazy from jobrisk.predictor.server import listening
lazy from jobrisk.predictor.slurm.hooks import write_hooks


@click.command()
@options.model
@click.option("--socket", "path", metavar="PATH", required=True, type=Path, help="The Unix socket to make.")
def serve(model: Path, path: Path) -> None:
    """Keep the model warm, for the submission hook and `score --socket`."""
    listening.serve(model, path)


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
def hooks(folder: Path) -> None:
    """Write the scheduler hooks, the node checker and example settings. Nothing is installed."""
    say(*map(str, write_hooks(folder)))
