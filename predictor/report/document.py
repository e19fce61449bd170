"""A report's content, apart from how it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import pandas as pd

_TITLES = {
    "s_score": "S_score",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "brier_skill": "Brier skill",
    "caught_at_80_precision": "caught at 80% precision",
    "failed_share": "failure rate",
    "core_hour_share": "of its core-hours",
    "failed_core_hours": "failed core-hours",
    "failed_gpu_hours": "failed GPU-hours",
    "idle_core_hours": "idle core-hours",
    "failed_visit_share": "visits failed",
    "margin_share": "±",
    "caught_core_hour_share": "failed core-hours caught",
}
_SHAPES = {
    "share": "{:.1%}",
    "_s": "{:,.0f}",
    "_hours": "{:,.0f}",
    "hours": "{:,.1f}",
    "a_day": "{:,.1f}",
    "chance": "{:.1e}",
}


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    caption: str = ""

    def columns(self) -> tuple[dict[str, list[object]], dict[str, str]]:
        """The values under each title, and the formats that the columns' names call for."""
        values, shapes = {}, {}
        for name, column in self.frame.items():
            title = title_of(str(name))
            values[title] = column.astype(object).where(column.notna(), None).tolist()
            shapes[title] = next((shape for ending, shape in _SHAPES.items() if str(name).endswith(ending)), "")
        return values, shapes | {"exit code": "{}"}


def title_of(name: str) -> str:
    words = name.removesuffix("_share").removesuffix("_s").replace("_", " ")
    return _TITLES.get(name, words + ", s" * name.endswith("_s"))


@dataclass(frozen=True)
class Chart:
    """Lines of shares or scores. None of its text comes from a log."""

    title: str
    x_label: str
    y_label: str
    lines: dict[str, tuple[Sequence[object], Sequence[float]]]
    """A line whose name begins with "_" is a dashed guide."""
    percent: str = ""
    """Which axes show shares: "x", "y" or "xy"."""


@dataclass(frozen=True)
class Card:
    title: str
    cost: str
    evidence: str
    action: str


Block: TypeAlias = str | Table | Chart | Card


@dataclass(frozen=True)
class Document:
    title: str
    lead: str
    facts: list[str]
    sections: dict[str, list[Block]] = field(default_factory=dict)
