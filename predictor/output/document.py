"""A report's content, and how it is shown as text. `html` shows it as a page."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import click
import pandas as pd

from jobrisk.predictor.output.tables import plain_values
from jobrisk.predictor.output.terminal import print_columns
from jobrisk.predictor.output.wording import for_terminal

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
    "caught_core_hours": "caught core-hours",
    "healthy_core_hours": "healthy core-hours",
    "healthy_core_hour_share": "healthy core-hours flagged",
    "saved_core_hours": "core-hours saved",
    "destroyed_core_hours": "core-hours destroyed",
    "deliberate_core_hours": "deliberate core-hours",
    "median_notice_hours": "median notice, h",
}
_SHAPES = {
    "share": "{:.1%}",
    "_s": "{:,.0f}",
    "core_hours": "{:,.0f}",
    "gpu_hours": "{:,.0f}",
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
            values[title] = plain_values(column)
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


def show_document(document: Document) -> None:
    """Its charts are left out."""
    click.echo("\n".join([document.lead, "", *document.facts]))
    for title, blocks in document.sections.items():
        click.secho(f"\n== {title} ==", bold=True)
        for block in blocks:
            if isinstance(block, Table):
                click.echo(f"\n{block.caption}" if block.caption else "")
                print_columns(*block.columns())
            elif isinstance(block, Card):
                click.echo(for_terminal(f"* {block.title}{f' ({block.cost})' * bool(block.cost)}"))
                _paragraphs(block.evidence, f"Do: {block.action}", indent="  ")
            elif isinstance(block, str):
                _paragraphs(block)


def _paragraphs(*texts: str, indent: str = "") -> None:
    for text in texts:
        lines = textwrap.wrap(for_terminal(text), 110, break_long_words=False, break_on_hyphens=False)
        click.echo(textwrap.indent("\n".join(lines), indent))
