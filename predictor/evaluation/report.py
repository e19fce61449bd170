"""An evaluation as a document."""

import numpy as np
import pandas as pd

from jobrisk.features.schema import iso
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.evaluation.result import Evaluation
from jobrisk.predictor.evaluation.tables import MODEL
from jobrisk.predictor.output.document import Block, Chart, Document, Table, title_of
from jobrisk.predictor.output.wording import MARGIN_NOTE, span

_MOST_WINDOWS = 40
_DELIBERATE = (
    "A job that is run to its limit on purpose gets no warning, and no saving is claimed for it. The last column has "
    "what those would have added."
)


def evaluation_document(result: Evaluation) -> Document:
    facts = [
        f"Method: {result.settings.method}, scoring at {result.at}. Each score used only what had happened before it.",
        f"Judged: {result.judged:,} jobs submitted from {result.test_from}, of which {result.failures:,} failed",
        f"Labels: {result.settings.policy}",
    ]
    if result.at == "running":
        facts[0] = facts[0].replace("at running", f"each running job every {span(HOUR * (result.every_hours or 0))}")
        return Document("jobrisk: evaluation", result.verdict, facts, _running(result))
    sections = {} if result.metrics.empty else _failure(result)
    sections["Example clusters"] = [
        Table(some.drop(columns="of"), f"{of.capitalize()}s that count as alike")
        if len(some := result.clusters[result.clusters["of"] == of])
        else f"{of.capitalize()}s: {result.missing.get(f'{of}_clusters', 'no two were clustered.')}"
        for of in ("name", "path")
    ]
    if not result.runtime.empty:
        sections["Runtime"] = _or_missing(result, "runtime") or [
            "Accuracy is the shorter of estimate and runtime over the longer. Bounds should cover 95% of successes.",
            Table(result.runtime.reset_index()),
        ]
    if not result.wait.empty:
        sections["Queue wait"] = _or_missing(result, "wait") or [
            f"The bound should cover {result.settings.wait_level:.0%} of jobs. The lower the loss, the tighter.",
            Table(result.wait.reset_index()),
        ]
    if not result.memory.empty:
        sections["Memory"] = _or_missing(result, "memory") or [
            "The bound should cover the peak of 95% of the jobs that complete.",
            Table(result.memory.reset_index()),
        ]
    if not result.advice.empty:
        sections["If users followed the advice"] = [
            "A raise is right if the job then failed for want of that resource, though the log cannot show whether "
            "the raise would have been enough. A cut is right if a job that completed would still have fitted.",
            Table(result.advice.reset_index()),
        ]
    return Document("jobrisk: evaluation", result.verdict, facts, sections)


def _or_missing(result: Evaluation, name: str) -> list[Block]:
    return [result.missing[name]] if name in result.missing else []


def _failure(result: Evaluation) -> dict[str, list[Block]]:
    return {
        "The model against simple rules": [
            "Brier skill is 0 for knowing only the failure rate, and 1 for perfect. Each alarm threshold was "
            f"chosen before its window, so that {result.settings.precision:.0%} of the warnings would be right.",
            Table(result.metrics.rename(columns=title_of).T.rename_axis("measure").reset_index()),
            *(_curves(result) if len(result.precision_recall) else ()),
            Table(result.views.reset_index(), "Counted in other ways"),
            Table(result.kinds.drop(columns="caught_at_80_precision").reset_index(), "By kind of failure"),
        ],
        "If you warned users": [
            "An array or burst gets one warning, which is right if any of its jobs that reached the threshold failed. "
            "The healthy core-hours are those of warned jobs that then succeeded.",
            _DELIBERATE,
            Table(result.alarms.reset_index()),
        ],
        "Window by window": _windows(result),
        "What the model relies on": [
            "How far each topic moves a job's risk on average, as a share of them all.",
            Table(result.reliance.reset_index()),
        ],
    }


def _running(result: Evaluation) -> dict[str, list[Block]]:
    return {
        "If you alerted users": [
            "An array or burst gets one alert, which is right if any of its alerted jobs failed. Had each job been "
            "stopped at its first alert, the rest of a failing run would have been saved, and what a healthy job had "
            "done so far would have been destroyed. The last row is much like Slurm's own mail, TIME_LIMIT_80.",
            _DELIBERATE,
            Table(result.alarms.reset_index()),
        ],
        "The model against simple rules": [
            "Each look counts by its job's cores. Brier skill is 0 for knowing only the failure rate, 1 for perfect.",
            Table(result.metrics.reset_index()),
            Table(result.views.reset_index(), "By how far the job had come"),
            Table(result.kinds.drop(columns="caught_at_80_precision").reset_index(), "By kind of failure"),
        ],
        "Remaining time": [Table(result.runtime.reset_index())],
    }


def _curves(result: Evaluation) -> list[Block]:
    curves = result.precision_recall.groupby("predictor", sort=False)
    lines = {str(name): (curve["recall"].tolist(), curve["precision"].tolist()) for name, curve in curves}
    bins = result.reliability
    most = float(bins[["risk", "failure_rate"]].to_numpy().max())
    return [
        Chart("Precision and recall", "share of failures caught", "share of alarms that are right", dict(lines), "xy"),
        Chart(
            "Reliability: on the dashed line, risks are true",
            "predicted risk",
            "share that failed",
            {"_true": ([0, most], [0, most]), MODEL: (bins["risk"].tolist(), bins["failure_rate"].tolist())},
            "xy",
        ),
    ]


def _windows(result: Evaluation) -> list[Block]:
    table = result.by_window
    shown = table[table["window_from"] > iso(0)].dropna(subset="brier_skill")
    dates = list(np.array(shown["window_from"].str.rstrip("Z").tolist(), dtype="datetime64[s]"))
    skills = {
        name: (dates, shown[column].tolist())
        for name, column in ((MODEL, "brier_skill"), ("best rule", "best_rule_skill"))
    }
    scores = [
        {"window_from": iso(window.start), "days": f"{days:g}" if days else "all"}
        | {each.algorithm: f"{each.brier:.4f}{'*' * each.won}" for each in window.candidates if each.train_days == days}
        for window in result.windows[-_MOST_WINDOWS:]
        for days in dict.fromkeys(each.train_days for each in window.candidates)
    ]
    return [
        *[Chart("Skill in each window", "window's start", "Brier skill", dict(skills))] * (len(shown) > 1),
        "Skill here is against the failure rate of the whole test period.",
        Table(table.tail(_MOST_WINDOWS), f"The last {_MOST_WINDOWS} of {len(table)}" * (len(table) > _MOST_WINDOWS)),
        *([Table(pd.DataFrame(scores), "Each window's model selection"), MARGIN_NOTE] if scores else ()),
        *["Smoothed rates served where there was too little history to fit a model."]
        * (not all(window.candidates for window in result.windows)),
    ]
