"""What the experiments share: the logs named on the command line, and Markdown tables."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from jobrisk.features.schema import complete
from jobrisk.predictor import read_jobs


def named_logs(usage: str | None) -> Iterator[tuple[str, pd.DataFrame, pd.Timestamp]]:
    """For each argument LOG[@TEST_FROM]: its name, its jobs, and from when they are judged."""
    for argument in sys.argv[1:] or sys.exit(usage):
        log, _, test_from = argument.partition("@")
        jobs = complete(read_jobs(log))
        since = pd.Timestamp(test_from, tz="UTC") if test_from else jobs["submit"].iloc[len(jobs) // 2]
        yield Path(log).name.split(".")[0], jobs, since


def markdown(table: pd.DataFrame) -> str:
    def text(cell: object) -> str:
        return "-" if pd.isna(cell) else f"{cell:.3f}" if isinstance(cell, float) else str(cell)

    rows = [table.columns, ["---"] * table.shape[1], *table.astype(object).to_numpy()]
    return "\n".join(f"| {' | '.join(map(text, row))} |" for row in rows)
