"""Plain tables on stdout, and progress bars on stderr."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click
lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import Progress

from jobrisk.predictor.output import wording
lazy from jobrisk.models.runner import Track


@contextmanager
def progress(description: str) -> Iterator[Track | None]:
    """A pulse while the block runs, and a bar for each counted task in it. Only on a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        bars.add_task(description, total=None)
        yield lambda steps, total, task: bars.track(steps, total, description=task)


def print_columns(columns: Mapping[str, list[Any]], shapes: Mapping[str, str] = frozendict()) -> None:
    print_aligned([(name, *wording.cells(values, shapes.get(name, ""))) for name, values in columns.items()])


def print_aligned(columns: list[tuple[str, list[str], bool]]) -> None:
    """Each has a title, its texts, and whether they are numbers, which go to the right. Nothing is cut or wrapped."""
    padded = []
    for name, texts, numbers in columns:
        cells = [name, *texts]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        widest = max(widths)
        pads = (" " * (widest - width) for width in widths)
        padded.append([pad + cell if numbers else cell + pad for cell, pad in zip(cells, pads, strict=True)])
    click.echo("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))
