"""What a format's reader hands on: unparsed columns under the job table's names."""

from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True)
class Rejection:
    """Rows of one file that were left out for one reason."""

    source: str
    reason: str
    count: int
    where: str
    found: str = ""

    def __str__(self) -> str:
        found = f", found {self.found[:60]!r}" if self.found else ""
        more = f" (and {self.count - 1:,} more like it)" if self.count > 1 else ""
        return f"{self.source}, {self.where}: {self.reason}{found}{more}"


@dataclass
class RawLog:
    source: str
    columns: pd.DataFrame
    """Indexed by the line (or row) on which each record begins."""
    unit: str = "line"
    field_names: dict[str, str] = field(default_factory=dict)
    """What the file calls each column, for messages."""
    rejections: list[Rejection] = field(default_factory=list)
    steps: int = 0
    export_hint: str = ""

    def reject_lines(self, lines: list[int], reason: str) -> None:
        if lines:
            self.rejections.append(Rejection(self.source, reason, len(lines), f"{self.unit} {min(lines)}"))
