"""Lengths of time, sizes and sets of names, as people read and type them."""

import re
from collections.abc import Sequence
from itertools import takewhile

lazy import pandas as pd

MARGIN_NOTE = "Brier scores on held-out jobs: lower is better. The first wins unless another is clearly ahead."
_SHAPES = {float: "{:,.3f}", int: "{:,}"}
_SPANS = (("day", 86_400), ("hour", 3_600), ("minute", 60))
_UNITS = (("days", 86_400), ("h", 3_600), ("min", 60))
_LONGEST_TEXT = 80


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cells(values: Sequence[object], shape: str = "") -> tuple[list[str], bool]:
    """A column's values as text, and whether they are numbers."""
    numbers = next((_SHAPES.get(type(value)) for value in values if value is not None), None)
    write = ((shape or numbers) if numbers else "{}").format
    return ["-" if value is None else write(value) for value in values], bool(numbers)


def percent(chance: float) -> str:
    return "under 1%" if chance < 0.005 else "over 99%" if chance >= 0.995 else f"{chance:.0%}"


def portion(share: float) -> str:
    """Of something that was counted, which unlike a chance may be none or all."""
    return f"{share:.0%}" if round(share, 9) in (0, 1) else percent(share)


def span(seconds: float) -> str:
    """In whole units, of which there are at least two: `90 minutes`, `2 hours`."""
    unit, length = next(((unit, length) for unit, length in _SPANS if seconds >= 2 * length), ("second", 1))
    return counted(int(seconds // length), unit)


def duration(seconds: float) -> str:
    """For a table: `45 s`, `12 min`, `3.5 h`."""
    unit, length = next(((unit, length) for unit, length in _UNITS if seconds >= 2 * length), ("s", 1))
    return f"{seconds / length:,.{int(length > 60)}f} {unit}"


def model_age(model_s: int, history_s: int) -> str:
    return f"The model is {span(model_s)} old, and the newest record {span(history_s)}."


def clock(seconds: float) -> str:
    """As Slurm takes it: `6:00:00`, `2-12:00:00`."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{f'{days}-{hour:02}' if days else hour}:{minute:02}:{second:02}"


def progress_of(elapsed: int, limit: float) -> str:
    """`it has run 31 of its 48 hours`. A limit that is not known is NaN."""
    if not elapsed <= limit:
        return f"it has run for {span(elapsed)}" + (f", past its limit of {clock(limit)}" if limit > 0 else "")
    unit, length = ("hour", 3_600) if limit > 3 * 3_600 else ("minute", 60)
    if limit % length:
        return f"it has run {clock(elapsed)} of its {clock(limit)}"
    so_far = f"{elapsed // length:,}" if elapsed >= 2 * length else span(elapsed)
    return f"it has run {so_far} of its {counted(int(limit // length), unit)}"


def memory(megabytes: int) -> str:
    return f"{megabytes}M" if megabytes % 1_024 else f"{megabytes // 1_024}G"


def amount(megabytes: float) -> str:
    """Memory that was measured, where `memory` is for a request."""
    return f"{megabytes:,.0f} MB" if megabytes < 1_024 else f"{megabytes / 1_024:,.1f} GB"


def glob(texts: Sequence[str]) -> str:
    """A short pattern that matches them all: `relax_*`."""
    if len(set(texts)) == 1 and len(texts[0]) <= _LONGEST_TEXT:
        return texts[0]
    head = _shared_start(texts).rstrip("0123456789")[:_LONGEST_TEXT]
    tail = _shared_start([text[len(head) :][::-1] for text in texts]).rstrip("0123456789")[: _LONGEST_TEXT // 4]
    return f"{head}*{tail[::-1]}"


def _shared_start(texts: Sequence[str]) -> str:
    pairs = zip(min(texts), max(texts), strict=False)
    return "".join(letter for letter, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


_FORMULA = r"'*[=+\-@\t\r]"


def for_terminal(text: str) -> str:
    """Control characters as visible escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def for_spreadsheet(cells: pd.Series[str]) -> pd.Series[str]:
    """An apostrophe before each cell that would run as a formula, or that looks already escaped."""
    return cells.str.replace(f"^({_FORMULA})", r"'\1", regex=True)


def cell_for_spreadsheet(cell: str) -> str:
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def from_spreadsheet(cells: pd.Series[str]) -> pd.Series[str]:
    """The inverse of `for_spreadsheet`."""
    return cells.str.replace(f"^'({_FORMULA})", r"\1", regex=True) if cells.str.startswith("'").any() else cells
