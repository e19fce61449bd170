"""Users' text stays text: in a terminal, and in a spreadsheet."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = r"'*[=+\-@\t\r]"


def for_terminal(text: str) -> str:
    """Control characters as visible escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def for_spreadsheet(cells: "pd.Series[str]") -> "pd.Series[str]":
    """An apostrophe before each cell that would run as a formula, or that looks already escaped."""
    return cells.str.replace(f"^({_FORMULA})", r"'\1", regex=True)


def cell_for_spreadsheet(cell: str) -> str:
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def from_spreadsheet(cells: "pd.Series[str]") -> "pd.Series[str]":
    """The inverse of `for_spreadsheet`."""
    return cells.str.replace(f"^'({_FORMULA})", r"\1", regex=True) if cells.str.startswith("'").any() else cells
