"""Stores, scores and evaluations as text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
import pandas as pd

from jobrisk.features.table import iso
from jobrisk.models.fitted import FitRecord
from jobrisk.predictor.cli.terminal import print_table
from jobrisk.predictor.store.manifest import Manifest

if TYPE_CHECKING:
    from jobrisk.predictor.evaluation import Evaluation

_MARGIN_NOTE = "Brier scores on held-out jobs: lower is better. The first wins unless another is clearly ahead."
_METRIC_NAMES = {
    "s_score": "S_score",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "brier_skill": "Brier skill",
    "calibration_error": "calibration error",
}


def show_store(manifest: Manifest, *, refitted: bool) -> None:
    window, (first, last) = manifest.windows[-1], manifest.span
    click.echo(f"History: {manifest.jobs:,} jobs, {iso(first)} to {iso(last)}")
    click.echo(f"Labels:  {manifest.settings.policy}")
    status = "" if refitted else "; no refit is due"
    since = f", window from {iso(window.start)}" if window.start else ""
    click.echo(f"Model:   {_winner(window)} ({manifest.settings.method}{since}){status}")
    if refitted and window.candidates:
        click.echo(f"\nLearnt from {window.outcomes:,} outcomes, {window.failures:,} of them failures.")
        rows = [(str(each), each.jobs, f"{each.brier:.4f}", "winner" * each.won) for each in window.candidates]
        print_table(pd.DataFrame(rows, columns=["candidate", "jobs", "score", ""]))
        click.echo(_MARGIN_NOTE)


def show_scores(given: pd.DataFrame, scores: pd.DataFrame) -> None:
    """Riskiest first. `given` is what was scored, and shares its index with `scores`."""
    about = given.filter(["user", "name", "partition"]).loc[scores.index].dropna(axis=1, how="all")
    table = pd.concat([scores[["job_id", "p_fail", *["tasks"] * bool((scores["tasks"] > 1).any())]], about], axis=1)
    print_table(table.sort_values("p_fail", ascending=False, kind="stable"))


def show_evaluation(result: "Evaluation") -> None:
    click.echo(f"{result.verdict}\n")
    click.echo(f"Method: {result.settings.method}, scoring at {result.at}")
    click.echo(f"Judged: {result.judged:,} jobs submitted from {result.test_from}, of which {result.failures:,} failed")
    click.echo(f"Labels: {result.settings.policy}\n")
    print_table(result.metrics.rename(columns=_METRIC_NAMES).T.rename_axis("").reset_index())
    click.echo("Each alarm threshold was chosen for the best F1 on jobs that had ended before its window.\n")
    _show_windows(result.windows)


def _show_windows(windows: Sequence[FitRecord]) -> None:
    """A line for each training length, so that eight candidates fit a terminal."""
    rows = []
    for window in windows:
        lines: dict[float | None, dict[str, object]] = {}
        for each in window.candidates:
            line = lines.setdefault(each.train_days, {"days": f"{each.train_days:g}" if each.train_days else "all"})
            line[each.algorithm] = f"{each.brier:.4f}{'*' * each.won}"
        head = {"window from": iso(window.start), "alarm": f"{window.threshold:.2f}", "winner": _winner(window)}
        for line in lines.values() or [{}]:
            rows.append(head | line)
            head = dict.fromkeys(head, "")
    table = pd.DataFrame(rows)
    print_table(table[[*table.columns.drop("winner"), "winner"]])
    if any(window.candidates for window in windows):
        click.echo(_MARGIN_NOTE)
    if not all(window.candidates for window in windows):
        click.echo("Smoothed rates served where there was too little history to fit a model.")


def _winner(window: FitRecord) -> str:
    return window.winner + (f" + {window.specialists} user or application models" if window.specialists else "")
