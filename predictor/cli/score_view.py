"""Scores as text: a card for one job, and a table for more."""

import time
from typing import Any

import click
import pandas as pd

from jobrisk.features.table import iso
from jobrisk.predictor.cli.card import card
from jobrisk.predictor.cli.terminal import print_table
from jobrisk.predictor.readers.times import read_moment
from jobrisk.predictor.safe_text import for_terminal
from jobrisk.predictor.store.manifest import Manifest
from jobrisk.predictor.wording import clock, model_age


def show_scores(given: pd.DataFrame, scores: pd.DataFrame, manifest: Manifest, now: str | None) -> None:
    """`given` is what was scored, and shares its index with `scores`."""
    jobs = scores.join(given.filter(["array_id", "user", "name", "partition"]).dropna(axis=1, how="all"))
    if len(jobs) == 1:
        click.echo(card(_plain(jobs), manifest.settings.wait_level))
    else:
        lines = _arrays_on_one_line(jobs).sort_values(["core_hours_at_risk", "p_fail"], ascending=False, kind="stable")
        table = lines[["job_id", "p_fail"]].assign(**{"core-h at risk": lines["core_hours_at_risk"].round(1)})
        table = table.join(lines.filter(["tasks"] * bool((lines["tasks"] > 1).any()) + ["user", "name", "partition"]))
        print_table(table.assign(**_times(lines), why=[next(iter(texts), "") for texts in lines["reasons"]]))
    _show_age(manifest, now)


def show_partitions(scores: pd.DataFrame, manifest: Manifest, now: str | None) -> None:
    moment = _moment(manifest, now)
    finish = scores["finish_s"].map(lambda seconds: iso(moment + seconds), na_action="ignore")
    table = scores[["cluster", "partition", "p_fail"]].dropna(axis=1, how="all")
    print_table(table.assign(**_times(scores), **{"expected to finish by": finish}))
    for line in dict.fromkeys(scores["advice"].iloc[0]):
        click.echo(f"Advice: {for_terminal(line)}")
    _show_age(manifest, now)


def _plain(jobs: pd.DataFrame) -> dict[str, Any]:
    return {str(name): value for name, value in jobs.iloc[0].dropna().items()}


def _times(scores: pd.DataFrame) -> dict[str, "pd.Series[Any]"]:
    runtime, wait = (scores[name].map(clock, na_action="ignore") for name in ("runtime_s", "wait_bound_s"))
    return {"starts within": wait.astype("str").fillna("held"), "runs for": runtime}


def _arrays_on_one_line(jobs: pd.DataFrame) -> pd.DataFrame:
    """Each array's riskiest row, with the mean risk, the longest wait and the totals of them all."""
    if "array_id" not in jobs:
        return jobs
    arrays = jobs.assign(failures=jobs["p_fail"] * jobs["tasks"]).groupby(
        [jobs["cluster"].fillna(""), "user", "array_id"]
    )
    totals = arrays[["tasks", "failures", "core_hours_at_risk"]].transform("sum")
    several = arrays["tasks"].transform("size") > 1
    merged = jobs[several].assign(
        job_id=jobs["array_id"] + "_*",
        p_fail=totals["failures"] / totals["tasks"],
        tasks=totals["tasks"],
        core_hours_at_risk=totals["core_hours_at_risk"],
        wait_bound_s=arrays["wait_bound_s"].transform("max"),
    )
    riskiest = jobs["p_fail"][several].sort_values(ascending=False, kind="stable").index
    one_each = merged.loc[riskiest].drop_duplicates(["cluster", "user", "array_id"])
    return pd.concat([jobs[~several], one_each]).astype({"tasks": "int64"})


def _moment(manifest: Manifest, now: str | None) -> int:
    return int(time.time()) if now is None else read_moment(now, manifest.timezone, "now")


def _show_age(manifest: Manifest, now: str | None) -> None:
    click.echo(model_age(*manifest.ages(_moment(manifest, now))))
