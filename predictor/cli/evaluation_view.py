"""An evaluation as text."""

from collections.abc import Sequence

import click
import pandas as pd

from jobrisk.features.table import iso
from jobrisk.models.records import FitRecord
from jobrisk.predictor.cli.store_view import MARGIN_NOTE, winner
from jobrisk.predictor.cli.terminal import print_table
from jobrisk.predictor.evaluation import Evaluation

_TITLES = {
    "s_score": "S_score",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "brier_skill": "Brier skill",
    "caught_at_80_precision": "caught at 80% precision",
}


def show_evaluation(result: Evaluation) -> None:
    click.echo(f"{result.verdict}\n")
    click.echo(f"Method: {result.settings.method}, scoring at {result.at}")
    click.echo(f"Judged: {result.judged:,} jobs submitted from {result.test_from}, of which {result.failures:,} failed")
    click.echo(f"Labels: {result.settings.policy}\n")
    if not result.metrics.empty:
        print_table(result.metrics.rename(columns=_title).T.rename_axis("").reset_index())
        click.echo("Each alarm threshold was chosen for the best F1 on jobs that had ended before its window.\n")
        _show(result.views, "")
        _show(result.kinds.drop(columns="caught_at_80_precision"), "kind of failure")
        _show_windows(result.windows)
        click.echo()
    if not result.runtime.empty:
        _show(result.runtime, "runtime")
    if not result.wait.empty:
        _show(result.wait, f"wait bound at {result.settings.wait_level:.0%}")
        if all(window.wait_method == "no waits" for window in result.windows):
            click.echo("The log records no waits, so every bound is 0.")


def _title(name: str) -> str:
    return _TITLES.get(name, name.removesuffix("_s").replace("_", " ") + ", s" * name.endswith("_s"))


def _show(table: pd.DataFrame, corner: str) -> None:
    seconds = {name: table[name].round().astype("Int64") for name in table.columns if name.endswith("_s")}
    print_table(table.assign(**seconds).rename(columns=_title).rename_axis(corner).reset_index())
    click.echo()


def _show_windows(windows: Sequence[FitRecord]) -> None:
    """A line for each training length, so that ten candidates fit a terminal."""
    rows = []
    for window in windows:
        lines: dict[float | None, dict[str, object]] = {}
        for each in window.candidates:
            line = lines.setdefault(each.train_days, {"days": f"{each.train_days:g}" if each.train_days else "all"})
            line[each.algorithm] = f"{each.brier:.4f}{'*' * each.won}"
        head = {"window from": iso(window.start), "alarm": f"{window.threshold:.2f}", "winner": winner(window)}
        for line in lines.values() or [{}]:
            rows.append(head | line)
            head = dict.fromkeys(head, "")
    table = pd.DataFrame(rows)
    print_table(table[[*table.columns.drop("winner"), "winner"]])
    if any(window.candidates for window in windows):
        click.echo(MARGIN_NOTE)
    if not all(window.candidates for window in windows):
        click.echo("Smoothed rates served where there was too little history to fit a model.")
