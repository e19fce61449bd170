"""A model store as text."""

import click
import pandas as pd

from jobrisk.features.table import iso
from jobrisk.predictor.cli.terminal import print_table
from jobrisk.predictor.store.manifest import Manifest
from jobrisk.predictor.wording import MARGIN_NOTE


def show_store(manifest: Manifest, *, refitted: bool) -> None:
    window, (first, last) = manifest.windows[-1], manifest.span
    click.echo(f"History: {manifest.jobs:,} jobs" + f", {iso(first)} to {iso(last)}" * bool(manifest.jobs))
    click.echo(f"Labels:  {manifest.settings.policy}")
    status = "" if refitted else "; no refit is due"
    since = f", window from {iso(window.start)}" if window.start else ""
    click.echo(f"Model:   {window.described} ({manifest.settings.method}{since}){status}")
    click.echo(f"Times:   runtime by {window.runtime_winner}; wait: {window.wait_method}")
    if refitted and window.candidates:
        click.echo(f"\nLearnt from {window.outcomes:,} outcomes, {window.failures:,} of them failures.")
        rows = [(str(each), each.jobs, f"{each.brier:.4f}", "winner" * each.won) for each in window.candidates]
        print_table(pd.DataFrame(rows, columns=["candidate", "jobs", "score", ""]))
        click.echo(MARGIN_NOTE)
