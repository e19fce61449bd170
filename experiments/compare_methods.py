"""Coarse, fine and dynamic prediction on real logs, as the Markdown tables of docs/results.md.

python experiments/compare_methods.py LOG[@TEST_FROM]...
"""

import sys
import time
from pathlib import Path

import pandas as pd

from jobrisk.predictor import Settings, evaluate, read_jobs

METHODS = ("coarse", "fine", "dynamic")
DETAIL = ["accuracy", "sensitivity", "specificity", "s_score", "roc_auc", "calibration_error"]


def measure(log: str, test_from: str | None) -> list[dict[str, object]]:
    jobs, rows = read_jobs(log), []
    for at in ("submit", "start"):
        row: dict[str, object] = {"log": Path(log).name.split(".")[0], "at": at}
        for method in METHODS:
            began = time.perf_counter()
            metrics = evaluate(jobs, Settings(method=method), at=at, test_from=test_from, timezone="UTC").metrics
            row[method] = _pair(metrics.loc["jobrisk"])
            print(row["log"], at, method, row[method], f"{time.perf_counter() - began:.0f} s", file=sys.stderr)
        rules = metrics.drop("jobrisk")
        rows.append(row | {"best rule": _pair(rules.max())} | metrics.loc["jobrisk", DETAIL].to_dict())
    return rows


def _pair(figures: pd.Series) -> str:
    return f"{figures['brier_skill']:.3f} / {figures['average_precision']:.3f}"


def markdown(table: pd.DataFrame) -> str:
    rows = [[f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row] for row in table.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in [table.columns, ["---"] * table.shape[1], *rows])


if __name__ == "__main__":
    logs = [argument.partition("@") for argument in sys.argv[1:]] or sys.exit(__doc__)
    results = pd.DataFrame([row for log, _, test_from in logs for row in measure(log, test_from or None)])
    print(markdown(results.drop(columns=DETAIL)), markdown(results[["log", "at", *DETAIL]]), sep="\n\n")
