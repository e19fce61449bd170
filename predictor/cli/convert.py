"""`jobrisk convert`."""

from pathlib import Path

import click

from jobrisk.predictor.cli import options
from jobrisk.predictor.output.terminal import progress
from jobrisk.predictor.readers.options import Reading
lazy from jobrisk.predictor.output.tables import write_table
lazy from jobrisk.predictor.readers.logs import read_history


@click.command()
@options.logs
@click.option("-o", "--output", metavar="FILE", required=True, type=Path, help="A .csv, .csv.gz or .parquet file.")
@options.reading
def convert(logs: tuple[str, ...], output: Path, reading: Reading) -> None:
    """Write logs as one job table.

    LOG is a Slurm, PBS, LSF, Grid Engine or SWF log, or a table: a file, a folder of files, or - for standard input.
    """
    if not output.name.endswith((".csv", ".csv.gz", ".parquet")):
        raise click.BadParameter("the name should end in .csv, .csv.gz or .parquet", param_hint="--output")
    with progress("Converting"):
        write_table(read_history(logs, **reading), output)
