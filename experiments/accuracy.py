"""What `jobrisk evaluate` finds on real logs, as the Markdown tables of docs/results.md.

python experiments/accuracy.py LOG[@TEST_FROM]...
"""

from collections import defaultdict

import pandas as pd

from jobrisk.predictor import Evaluation, evaluate
from logs import markdown, named_logs

FAILURE = ["brier_skill", "average_precision", "roc_auc", "caught_at_80_precision", "calibration_error"]


def failure(result: Evaluation) -> dict[str, object]:
    best_rule = result.metrics["brier_skill"].drop("jobrisk").max()
    return {"at": result.at, **result.metrics.loc["jobrisk", FAILURE], "best rule's skill": best_rule}


def recommendation(result: Evaluation) -> dict[str, object]:
    found = result.recommendation
    shares = {name.replace("_", " "): each["share"] for name, each in found.figures.items()}
    return {"warn": found.warn, "warnings a day": f"{found.warnings_a_day:.1f}", **shares}


def runtime(table: pd.DataFrame) -> dict[str, object]:
    ours, errors = table.loc["jobrisk"], table["absolute_error_s"]
    ratio = {"error / Last-2's": errors["jobrisk"] / errors["Last-2"]}
    return {**table["accuracy"], **ratio, **ours[["underestimated", "bound_coverage"]]}


def wait(table: pd.DataFrame) -> dict[str, object]:
    ours, bmbp = table.loc["jobrisk"], table.loc["BMBP"]
    return {
        "coverage": ours["coverage"],
        "BMBP's": bmbp["coverage"],
        "median bound, min": f"{ours['median_bound_s'] / 60:,.0f}",
        "BMBP's, min": f"{bmbp['median_bound_s'] / 60:,.0f}",
        "pinball loss / BMBP's": ours["pinball_loss_s"] / bmbp["pinball_loss_s"],
    }


def running(result: Evaluation) -> dict[str, object]:
    skill, alerts = result.metrics["brier_skill"], result.alarms.loc["0.8"]
    return {
        "Brier skill": skill["jobrisk"],
        "of the risk at start": skill["the risk at start"],
        "alerts a day": f"{alerts['alerts_a_day']:.1f}",
        "right": alerts["right_share"],
        "median notice, h": f"{alerts['median_notice_hours']:.1f}",
        "failed core-hours caught": alerts["caught_core_hour_share"],
        "healthy core-hours hit": alerts["healthy_core_hour_share"],
    }


def advice(table: pd.DataFrame) -> dict[str, object]:
    given = table[table["jobs"] > 0].iterrows()
    return {kind: f"{row['given_share']:.1%} / {row['right_share']:.1%}" for kind, row in given}


if __name__ == "__main__":
    tables = defaultdict(list)
    for name, jobs, since in named_logs(__doc__):
        log, result = {"log": name}, evaluate(jobs, test_from=since)
        at_start = evaluate(jobs, at="start", test_from=since, targets=["failure"])
        tables["failure"] += [log | failure(result), log | failure(at_start)]
        tables["recommendation"].append(log | recommendation(result))
        tables["views"].append(log | result.views["brier_skill"].to_dict())
        tables["kinds"].append(log | result.kinds["brier_skill"].to_dict())
        tables["runtime"].append(log | runtime(result.runtime))
        if result.wait["pinball_loss_s"]["BMBP"]:
            tables["wait"].append(log | wait(result.wait))
        tables["advice"].append(log | advice(result.advice))
        tables["memory"] += [log | row for row in result.memory.query("jobs > 0").reset_index().to_dict("records")]
        tables["running"].append(log | running(evaluate(jobs, at="running", test_from=since)))
    for title, rows in tables.items():
        print(f"{title}\n\n{markdown(pd.DataFrame(rows))}\n")
