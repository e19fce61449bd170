"""Plain tables on stdout, and progress bars on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
import pandas as pd
from rich.cells import cell_len
from rich.console import Console
from rich.progress import Progress

from jobrisk.predictor.safe_text import for_terminal

if TYPE_CHECKING:
    from jobrisk.models.runner import Track


@contextmanager
def progress(description: str) -> Iterator["Track | None"]:
    """A pulse while the block runs, and a bar for each counted task in it. Only on a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        bars.add_task(description, total=None)
        yield lambda steps, total, task: bars.track(steps, total, description=task)


def print_table(table: pd.DataFrame) -> None:
    """Numbers to the right, text to the left. Nothing is cut or wrapped, so the output can be searched."""
    columns = []
    for name, values in table.items():
        shape = (
            ("{:,.1f}" if str(name).startswith("core-h") else "{:.3f}")
            if values.dtype.kind == "f"
            else "{:,}"
            if values.dtype.kind == "i"
            else "{}"
        )
        cells = [str(name), *("-" if pd.isna(value) else for_terminal(shape.format(value)) for value in values)]
        widths = [cell_len(cell) for cell in cells]
        widest, numeric = max(widths), values.dtype.kind in "fi"
        pads = (" " * (widest - width) for width in widths)
        columns.append([pad + cell if numeric else cell + pad for cell, pad in zip(cells, pads, strict=True)])
    click.echo("\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))
