"""All that a command prints: lines, JSON, CSV, plain tables and progress bars. ruff lets no other module print."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from types import SimpleNamespace
from typing import Any
lazy import csv
lazy import json

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import Progress

from jobrisk.predictor.output import wording
lazy from jobrisk.models.runner import Track

_ROWS_AT_ONCE = 10_000


def say(*lines: str, bold: bool = False, to_stderr: bool = False) -> None:
    """Each is one line, whatever a job's name has put into it: control characters become visible escapes."""
    # The stream is looked up each time, because a progress bar replaces stderr while it runs.
    stream, text = sys.stderr if to_stderr else sys.stdout, "\n".join(map(wording.for_terminal, lines))
    if lines:
        # In one write, so that a reader such as `head -1` cannot leave between two and change the exit status.
        stream.write(f"\x1b[1m{text}\x1b[0m\n" if bold and stream.isatty() else f"{text}\n")
        stream.flush()


def say_json(content: object) -> None:
    say(*json.dumps(content, indent=1).split("\n"))


def say_csv(header: Iterable[str], rows: Iterable[Iterable[object]], *, separator: str) -> None:
    """A list becomes one cell, with that separator. No cell can run as a formula."""

    def cell(value: object) -> object:
        value = separator.join(value) if isinstance(value, list | tuple) else value
        return wording.cell_for_spreadsheet(value) if isinstance(value, str) else value

    say(",".join(header))
    for some in batched(rows, _ROWS_AT_ONCE, strict=False):
        lines: list[str] = []
        csv.writer(SimpleNamespace(write=lines.append), lineterminator="").writerows(map(cell, row) for row in some)
        say(*lines)


@contextmanager
def progress(description: str) -> Iterator[Track | None]:
    """A pulse while the block runs, and a bar for each counted task in it. Only on a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        bars.add_task(description, total=None)
        yield lambda steps, total, task: bars.track(steps, total, description=task)


def tabulated(columns: Mapping[str, list[Any]], shapes: Mapping[str, str] = frozendict()) -> list[str]:
    return aligned([(name, *wording.cells(values, shapes.get(name, ""))) for name, values in columns.items()])


def aligned(columns: list[tuple[str, list[str], bool]]) -> list[str]:
    """Each has a title, its texts, and whether they are numbers, which go to the right. Nothing is cut or wrapped."""
    padded = []
    for name, texts, numbers in columns:
        cells = [name, *map(wording.for_terminal, texts)]
        widths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        widest = max(widths)
        pads = (" " * (widest - width) for width in widths)
        padded.append([pad + cell if numbers else cell + pad for cell, pad in zip(cells, pads, strict=True)])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
