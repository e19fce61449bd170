"""An evaluation as a document: the decision first, then plain words, and the technical figures last."""

from collections.abc import Iterator

import pandas as pd

from jobrisk.features.schema import iso
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.evaluation.recommendation import FEWEST_TO_SHOW, Recommendation, Share
from jobrisk.predictor.evaluation.result import Evaluation
from jobrisk.predictor.evaluation.tables import MODEL
from jobrisk.predictor.output.document import Block, Chart, Document, Sections, Table, title_of
from jobrisk.predictor.output.periods import period_chart, period_table
from jobrisk.predictor.output.wording import MARGIN_NOTE, counted, duration, portion, span

_DECISIONS = {"yes": "Switch {} on.", "no": "Leave {} off.", "too_early": "It is too early to decide on {}."}
_FIGURES = {
    "right": "In all, {amount:,.0f} would have been right, or {share}.",
    "failures_caught": "The gain: they would have reached {amount:,.0f} jobs that failed, or {share} of all such.",
    "core_hours_caught": "Those burnt {amount:,.0f} core-hours, or {share} of all that were lost.",
    "healthy_core_hours_flagged": (
        "The cost: jobs that went on to succeed, with {amount:,.0f} core-hours, would have been doubted. That is "
        "{share} of the healthy core-hours."
    ),
}
_MEANINGS = {
    "accuracy": "The share of right calls. It flatters where failures are rare.",
    "sensitivity": "The share of failures that raised an alarm",
    "specificity": "The share of successes that raised none",
    "s_score": "The harmonic mean of those two",
    "precision": "The share of alarms that were right, job by job",
    "f1": "The harmonic mean of precision and sensitivity",
    "roc_auc": "The chance that a failure had a higher risk than a success",
    "average_precision": "Precision, averaged over all thresholds",
    "brier_skill": "Brier skill: 0 knows only the failure rate, and 1 is perfect",
    "calibration_error": "The mean gap between risk and failure rate",
    "caught_at_80_precision": "The share of failures that the best threshold catches, in hindsight",
}
_TOO_FEW = f"A share of under {FEWEST_TO_SHOW} cases is left out."
_TOO_LITTLE = "Smoothed rates served where there was too little history to fit a model."
_LIKELY = "A likely range is a 95% interval, which allows for one user's jobs of one day sharing one fate."
_DELIBERATE = (
    "A job that is run to its limit on purpose gets no warning, and no saving is claimed for it. The last column has "
    "what those would have added."
)


def evaluation_document(result: Evaluation) -> Document:
    running, decision = result.at == "running", result.recommendation
    when = f"every {span(HOUR * (result.every_hours or 0))} while it ran" if running else f"at its {result.at}"
    facts = [
        f"This replays {counted(result.judged, 'job')} submitted from {result.test_from[:10]}, of which "
        f"{result.failures:,} failed. Each was scored {when.replace('submit', 'submission')}, from only what had "
        "happened before." + (" A job that began and ended between two looks is not counted." if running else "")
    ]
    summary: Sections = {}
    lead, noun = result.verdict, "alerts" if running else "warnings"
    if decision:
        lead = f"{_DECISIONS[decision.warn].format(noun)} {decision.why}"
        if decision.warnings >= FEWEST_TO_SHOW:
            summary[f"What the {noun} gain and cost"] = list(_gains(decision, noun))
    if words := [*([result.verdict] if decision else []), *_other_targets(result)]:
        summary["How good the predictions are"] = list(words)
    details = _running(result) if running else _pending(result)
    details["What was counted"] = [f"Method: {result.settings.method}", f"Labels: {result.settings.policy}", _LIKELY]
    title = f"jobrisk: evaluation of {result.site}" if result.site else "jobrisk: evaluation"
    return Document(title, lead, facts, summary, details)


def _gains(decision: Recommendation, noun: str) -> Iterator[Block]:
    said = {
        name: _FIGURES[name].format(amount=each["amount"], share=Share(*(each[key] or 0 for key in Share._fields)))
        for name, each in decision.figures.items()
        if each["share"] is not None
    }
    yield f"There would have been {decision.warnings_a_day:,.1f} {noun} a day. {said['right']}"
    gain = [said[name] for name in ("failures_caught", "core_hours_caught") if name in said]
    yield " ".join([*gain, "That is the most that could be saved, and only if users act."])
    yield from [said[name] for name in ("healthy_core_hours_flagged",) if name in said]
    if decision.threshold and noun == "alerts":
        yield f"The threshold is a risk of {decision.threshold:.2f}, as in jobrisk watch."
    elif decision.threshold:
        yield f"The threshold is now a risk of {decision.threshold:.2f}. A store chooses it afresh as it learns."


def _range(low: float | None, high: float | None) -> str | None:
    return None if pd.isna(low) else f"{low:.1%} to {high:.1%}"


def _other_targets(result: Evaluation) -> Iterator[str]:
    def is_there(name: str) -> bool:
        table = getattr(result, name)
        return name not in result.missing and "jobs" in table and table["jobs"][MODEL] >= FEWEST_TO_SHOW

    if is_there("runtime"):
        ours, theirs = (duration(result.runtime["absolute_error_s"][name]) for name in (MODEL, "Last-2"))
        yield f"Runtime estimates are off by {ours} on average. The mean of a user's last two runs is off by {theirs}."
    if is_there("wait"):
        wait = result.wait.loc[MODEL].to_dict()
        yield (
            f"{portion(wait['coverage'])} of jobs started within the wait that they were told. The usual bound was "
            f"{duration(wait['median_bound_s'])}."
        )
    if is_there("memory"):
        memory = result.memory.loc[MODEL].to_dict()
        yield (
            f"{portion(memory['coverage'])} of completed jobs stayed within their memory bound, which was usually "
            f"{memory['median_times_the_peak']:.1f} times their peak."
        )


def _pending(result: Evaluation) -> Sections:
    sections = {} if result.metrics.empty else _failure(result)
    for name, title, words in (
        (
            "runtime",
            "Runtime",
            "Accuracy is the shorter of estimate and runtime over the longer, so 1 is perfect. The bound should cover "
            "95% of the jobs that complete. Last-2 is the mean of the user's last two runs. PREP is a published "
            "method.",
        ),
        (
            "wait",
            "Queue wait",
            f"The bound should cover {result.settings.wait_level:.0%} of jobs. Its cost, the pinball loss, counts a "
            "bound that is too high a little, and one that is too low a lot. Lower is better. BMBP is the "
            "published method.",
        ),
        ("memory", "Memory", "The bound should cover the peak of 95% of the jobs that complete."),
    ):
        if not (table := getattr(result, name)).empty:
            sections[title] = [result.missing[name]] if name in result.missing else [words, Table(table.reset_index())]
    if not (advice := result.advice).empty:
        sections["If users followed the advice"] = [
            "A raise is right if the job then failed for want of that resource, though the log cannot show whether "
            "the raise would have been enough. A cut is right if a job that completed would still have fitted.",
            Table(
                advice.assign(right_share=advice["right_share"].where(advice["jobs"] >= FEWEST_TO_SHOW)).reset_index()
            ),
        ]
    sections["Which jobs count as alike"] = [
        Table(some.drop(columns="of"), f"{of.capitalize()}s, for example")
        if len(some := result.clusters[result.clusters["of"] == of])
        else f"{of.capitalize()}s: {result.missing.get(f'{of}_clusters', 'no two were clustered.')}"
        for of in ("name", "path")
    ]
    return sections


def _failure(result: Evaluation) -> Sections:
    metrics = result.metrics.assign(
        precision=result.metrics["precision"].where(result.metrics["alarms"] >= FEWEST_TO_SHOW)
    )
    kinds = result.kinds[["jobs", "base_rate", "brier_skill"]]
    technical = metrics[list(_MEANINGS)].T.assign(meaning=list(_MEANINGS.values())).rename(index=title_of)
    return {
        "At other thresholds": [
            "An array or burst gets one warning, which is right if any of its jobs that reached the threshold failed. "
            f"The healthy core-hours are those of warned jobs that then succeeded. {_TOO_FEW}",
            _DELIBERATE,
            _thresholds(result.alarms, "warnings"),
        ],
        "Over time": _over_time(result.by_period),
        "Which failures it foresees": [
            "Skill is 0 for knowing only the failure rate, and 1 for perfect.",
            Table(kinds.rename(index=title_of).reset_index(), "By kind of failure"),
            Table(
                result.views[["jobs", "base_rate", "brier_skill", "best_rule_skill"]].reset_index(),
                "Counted in other ways",
            ),
            Table(result.reliance.reset_index(), "How far each topic moves a job's risk, as a share of them all"),
        ],
        "Technical figures on failure": [
            f"Each alarm threshold was chosen before its window, so that {result.settings.precision:.0%} of the "
            "alarms would be right.",
            Table(technical.rename_axis("measure").reset_index()),
            *(_curves(result) if len(result.precision_recall) else ()),
        ],
        "Window by window": _windows(result),
    }


def _thresholds(alarms: pd.DataFrame, noun: str) -> Table:
    enough = alarms[noun] >= FEWEST_TO_SHOW
    table = alarms.drop(columns=[noun, "right_low_share", "right_high_share"])
    table["right_share"] = table["right_share"].where(enough)
    ranges = list(map(_range, alarms["right_low_share"].where(enough), alarms["right_high_share"], strict=True))
    table.insert(0, noun, alarms[noun])
    table.insert(3, "likely range", pd.Series(ranges, table.index, "str"))
    return Table(table.reset_index())


def _running(result: Evaluation) -> Sections:
    return {
        "At other thresholds": [
            "An array or burst gets one alert, which is right if any of its alerted jobs failed. Had each job been "
            "stopped at its first alert, the rest of a failing run would have been saved, and what a healthy job had "
            "done so far would have been destroyed. The last row is much like Slurm's own mail, TIME_LIMIT_80.",
            _TOO_FEW,
            _DELIBERATE,
            _thresholds(result.alarms, "alerts"),
        ],
        "Technical figures on failure": [
            "Each look counts by its job's cores. Skill is 0 for knowing only the failure rate, and 1 for perfect.",
            Table(result.metrics.reset_index()),
            Table(result.views.reset_index(), "By how far the job had come"),
            Table(result.kinds.drop(columns="caught_at_80_precision").reset_index(), "By kind of failure"),
        ],
        "Remaining time": [Table(result.runtime.reset_index())],
    }


def _over_time(table: pd.DataFrame) -> list[Block]:
    if table.empty:
        return ["No job that was scored has a label."]
    lines = {MODEL: "brier_skill", "best simple rule": "best_rule_skill"}
    return [
        *period_chart(table, "Skill in each whole period", "skill", lines),
        "Skill is 0 for knowing only the period's failure rate, and 1 for perfect. "
        f"Measuring it takes {FEWEST_TO_SHOW} failures.",
        period_table(table),
    ]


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
    table = result.by_window.replace({"window_from": {iso(0): "the beginning"}})
    scores = [
        {"window_from": iso(window.start), "days": f"{days:g}" if days else "all"}
        | {
            each.algorithm: f"{each.brier:.4f}{'*' if each.won else ''}"
            for each in window.candidates
            if each.train_days == days
        }
        for window in reversed(result.windows)
        for days in dict.fromkeys(each.train_days for each in window.candidates)
    ]
    return [
        "A window is the time in which one fitted model served. "
        "Skill here is against the whole test period's failure rate.",
        Table(table[::-1], "The windows, newest first"),
        *([Table(pd.DataFrame(scores), "Each window's model selection"), MARGIN_NOTE] if scores else ()),
        *([] if all(window.candidates for window in result.windows) else [_TOO_LITTLE]),
    ]
