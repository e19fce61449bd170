"""A report's content, and how it is shown as text. `html` shows it as a page."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from jobrisk.predictor.output.tables import plain_values
from jobrisk.predictor.output.terminal import aligned, say
from jobrisk.predictor.output.wording import amount, duration, for_terminal

MOST_ROWS = 500
_ALL_ROWS = "all_rows"
_ADDS_UP = r"^(jobs|(previous_)?failed|at_first_retry|hours)$|_(core|gpu|gb)_hours$"
_TITLES = {
    "s_score": "S_score",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "brier_skill": "skill",
    "best_rule_skill": "best rule's skill",
    "base_rate": "failure rate",
    "caught_at_80_precision": "caught at 80% precision",
    "failed_share": "failure rate",
    "lost_share": "of its core-hours",
    "lost_core_hours": "core-hours lost",
    "previous_lost_core_hours": "lost in the period before",
    "change_core_hours": "change",
    "failed_gpu_hours": "failed GPU-hours",
    "idle_core_hours": "idle core-hours",
    "spare_core_hours": "spare core-hours",
    "spare_gb_hours": "spare GB-hours",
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
    "absolute_error_s": "mean error",
    "pinball_loss_s": "cost of the bound",
}
_SHARES = ("share", "base_rate", "coverage", "underestimated", "caught_at_80_precision")
_SHAPES = {
    **dict.fromkeys(_SHARES, "{:.1%}"),
    "change_core_hours": "{:+,.0f}",
    **dict.fromkeys(("core_hours", "gpu_hours", "gb_hours"), "{:,.0f}"),
    **dict.fromkeys(("hours", "a_day", "the_peak"), "{:,.1f}"),
    "chance": "{:.1e}",
}
_LONGEST_CELL = 200


def with_remainder(frame: pd.DataFrame, most: int = MOST_ROWS) -> pd.DataFrame:
    """At most so many rows, and then one that says how many are left out and has their sums.

    A frame that has been cut so may be cut again.
    """
    if len(frame) <= most + 1:
        return frame
    rows = frame.attrs.get(_ALL_ROWS, len(frame))
    types = dict.fromkeys(frame.select_dtypes(np.int64), "Int64") | {frame.columns[0]: "str"}
    table = frame[:most].astype(types).reset_index(drop=True).reindex(range(most + 1))
    for name, values in frame[most:].filter(regex=_ADDS_UP).items():
        table.loc[most, str(name)] = values.sum()
    table.iloc[most, 0] = f"(the other {rows - most:,})"
    table.attrs = {_ALL_ROWS: rows}
    return table


class Column(NamedTuple):
    title: str
    texts: list[str]
    numbers: list[float | None] | None
    """What the texts stand for, unless they are only text."""


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    caption: str = ""
    name: str = ""
    """What a card links to it by."""
    most_as_text: int = 15

    @property
    def has_remainder(self) -> bool:
        return _ALL_ROWS in self.frame.attrs

    def cut(self, most: int) -> Table:
        return replace(self, frame=with_remainder(self.frame, most))

    def columns(self) -> list[Column]:
        """A column's name tells its title and its unit."""
        return [_column(str(name), values) for name, values in self.frame.items()]


def _column(name: str, column: pd.Series[float]) -> Column:
    values = plain_values(column)
    if column.dtype.kind not in "iuf":
        texts = ("-" if value is None else str(value) for value in values)
        cut = (text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…" for text in texts)
        return Column(title_of(name), list(map(for_terminal, cut)), None)
    plain = "{}" if name == "exit_code" else "{:z,.3f}" if column.dtype.kind == "f" else "{:,}"
    shape = next((shape for ending, shape in _SHAPES.items() if name.endswith(ending)), plain)
    write = duration if name.endswith("_s") else amount if name.endswith("_mb") else shape.format
    return Column(title_of(name), ["-" if value is None else write(value) for value in values], values)


def title_of(name: str) -> str:
    return _TITLES.get(name, name.removesuffix("_share").removesuffix("_s").removesuffix("_mb").replace("_", " "))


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
    who: Sequence[str] = ()
    table: str = ""
    """The name of the table that has the evidence."""


type Block = str | Table | Chart | Card
type Sections = dict[str, list[Block]]


@dataclass(frozen=True)
class Document:
    title: str
    lead: str
    facts: list[str]
    summary: Sections
    details: Sections = field(default_factory=dict)
    """On a page, each stays closed until it is asked for."""


def show_document(document: Document) -> None:
    """Its charts are left out."""
    say(document.title, bold=True)
    _paragraphs(document.lead, *(["", *document.facts] if document.facts else []))
    for title, blocks in (document.summary | document.details).items():
        say("", f"== {title} ==", bold=True)
        for block in blocks:
            if isinstance(block, Table):
                say("", *filter(None, [block.caption]))
                columns = block.cut(block.most_as_text).columns()
                say(*aligned([(title, texts, numbers is not None) for title, texts, numbers in columns]))
            elif isinstance(block, Card):
                say(f"* {block.title} ({block.cost})" if block.cost else f"* {block.title}")
                _paragraphs(block.evidence, *(f"Who: {each}" for each in block.who), f"Do: {block.action}", indent="  ")
            elif isinstance(block, str):
                _paragraphs(block)


def _paragraphs(*texts: str, indent: str = "") -> None:
    for text in texts:
        lines = textwrap.wrap(for_terminal(text), 110, break_long_words=False, break_on_hyphens=False)
        say(*[indent + line for line in lines] or [""])
