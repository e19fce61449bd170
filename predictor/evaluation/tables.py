"""An evaluation's tables: a replay's predictions against what then happened, and against the simple rules."""

import math
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss

from jobrisk.features.arrays import MISSING, Bools, Floats
from jobrisk.features.encoding import JobArrays
from jobrisk.features.labels import KINDS
from jobrisk.features.registry import TOPICS, FeatureFrame
from jobrisk.features.schema import NEVER, iso
from jobrisk.features.vocabulary import HOUR
from jobrisk.models.bmbp import bmbp_bounds
from jobrisk.models.rules import FOR_RULES, USERS_RATE, rule_risks
from jobrisk.models.runner import Runner
from jobrisk.models.runtime import RIVALS, accuracy
from jobrisk.models.selection import alarm_threshold
from jobrisk.predictor.evaluation.metrics import brier_skill, measure, precision_recall, ranking, reliability
from jobrisk.predictor.evaluation.recommendation import FEWEST_TO_SHOW, Outcomes, Recommendation, recommend
from jobrisk.predictor.evaluation.replay import Replay
from jobrisk.predictor.output.periods import periods

MODEL = "jobrisk"
FIRST_JOBS = 5
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MOST_CLUSTERS, MOST_TEXTS, _LONGEST_TEXT = 6, 3, 80
_THRESHOLD_JOBS, _MOST_PERIODS = 10_000, 30


class LabelledJobs:
    """The jobs of a replay that have a label, which are the only ones that can be measured."""

    def __init__(self, result: Replay) -> None:
        self._timeline, labelled = result.timeline, ~np.isnan(result.timeline.jobs.label[result.rows])
        self._rows, self._as_of, self._window = result.rows[labelled], result.as_of[labelled], result.window[labelled]
        self._records, self._reliance, self._jobs = result.records, result.reliance, result.timeline.jobs[self._rows]
        self._predicted = {str(name): column.to_numpy()[labelled] for name, column in result.predicted.items()}
        self._outcomes = Outcomes.of(result.timeline.jobs, self._rows, self._as_of)
        self.failed, self._core_hours = self._outcomes.failed, self._outcomes.core_hours
        self._thresholds = np.array([record.threshold for record in self._records], dtype=float)[self._window]

    def recommendation(self, precision: float) -> Recommendation:
        """On the warnings that each window's own threshold would have given, so hindsight has no part in it."""
        chosen = [record.threshold for record in self._records if record.threshold]
        risky, deliberate = self._predicted["p_fail"] >= self._thresholds, self._predicted["checkpointing"]
        fitted, threshold = bool(self._records[-1].candidates), chosen[-1] if chosen else None
        return recommend(self._outcomes, risky, deliberate, threshold, precision, fitted=fitted, noun="warning")

    def _rules(self, precision: float, runner: Runner) -> tuple[dict[str, tuple[Floats, Floats]], FeatureFrame]:
        """Each simple rule's risks and alarm thresholds. They see the same past as the model."""
        jobs, outcomes, halfway = self._timeline.jobs, self._timeline.outcomes(), np.full(len(self._rows), 0.5)
        known = jobs.end[outcomes].searchsorted([record.start for record in self._records])
        skipped = max(int(known[0]) - _THRESHOLD_JOBS, 0)
        outcomes = outcomes[skipped : known[-1]]
        rows, as_of = np.append(outcomes, self._rows), np.append(jobs.submit[outcomes], self._as_of)
        both = FOR_RULES.of_rows(self._timeline, rows, as_of, runner.each)
        rate, labels, frame = rule_risks(both)[USERS_RATE], jobs.label[outcomes], both[len(outcomes) :]
        pasts = [slice(max(count - _THRESHOLD_JOBS, 0), count) for count in (known - skipped).tolist()]
        chosen = [alarm_threshold(rate[p], labels[p], np.ones(p.stop - p.start), precision) for p in pasts]
        thresholds = {USERS_RATE: np.array(chosen, dtype=float)[self._window]}
        return {name: (risk, thresholds.get(name, halfway)) for name, risk in rule_risks(frame).items()}, frame

    def failure(self, precision: float, runner: Runner) -> dict[str, pd.DataFrame]:
        """The tables that are about failure, by name."""
        rules, past = self._rules(precision, runner)
        rivals = {MODEL: (self._predicted["p_fail"], self._thresholds), **rules}
        metrics = {
            name: measure(self.failed, risk, risk >= alarm) | {"alarms": int(np.sum(risk >= alarm))}
            for name, (risk, alarm) in rivals.items()
        }
        views = {}
        for view, weights in self._views(past).items():
            ours, *theirs = (ranking(self.failed, risk, weights) for risk, _ in rivals.values())
            best = max(rule["brier_skill"] for rule in theirs)
            views[view] = {"jobs": np.count_nonzero(weights), **ours, "best_rule_skill": best}
        kinds = {kind: self._kind(kind) for kind in KINDS}
        risks = {name: risk for name, (risk, _) in rivals.items()}
        shares = (self._reliance / self._reliance.sum()).sort_values(ascending=False).rename(TOPICS)
        return {
            "metrics": named_rows(metrics, "predictor"),
            "views": named_rows(views, "view"),
            "kinds": named_rows(kinds, "kind"),
            "alarms": self._alarms(),
            "by_period": self._by_period(risks),
            "by_window": self._by_window(risks),
            "reliance": shares.rename_axis("topic").to_frame("share"),
            "precision_recall": precision_recall(
                self.failed, {name: risk for name, risk in risks.items() if risk.any()}
            ),
            "reliability": reliability(self.failed, risks[MODEL]),
        }

    def _alarms(self) -> pd.DataFrame:
        risk, deliberate, rows = self._predicted["p_fail"], self._predicted["checkpointing"], {}
        lost, healthy = self.failed * ~deliberate * self._core_hours, ~self.failed * self._core_hours
        for threshold in THRESHOLDS:
            alarm = (risk >= threshold) & ~deliberate
            warnings, right = self._outcomes.warnings(alarm)
            rows[f"{threshold:g}"] = {
                "warnings_a_day": warnings / self._outcomes.days,
                "right_share": right.share,
                "failures_caught_share": _mean(alarm[self.failed & ~deliberate]),
                "caught_core_hours": lost[alarm].sum(),
                "caught_core_hour_share": lost[alarm].sum() / (lost.sum() or math.nan),
                "healthy_core_hours": healthy[alarm].sum(),
                "healthy_core_hour_share": healthy[alarm].sum() / (healthy.sum() or math.nan),
                "deliberate_core_hours": self._core_hours[(risk >= threshold) & deliberate & self.failed].sum(),
                **{"warnings": warnings, "right_low_share": right.low, "right_high_share": right.high},
            }
        return named_rows(rows, "threshold")

    def _by_period(self, risks: dict[str, Floats]) -> pd.DataFrame:
        """Windows differ too much in length to be drawn side by side, so the chart has calendar periods."""
        if not len(self._as_of):
            return pd.DataFrame()
        period, table = periods(self._as_of, (int(self._as_of.min()), int(self._as_of.max())), _MOST_PERIODS)
        rows = []
        for some in (period == number for number in table.index):
            failed = self.failed[some]
            enough = min(failed.sum(), len(failed) - failed.sum()) >= FEWEST_TO_SHOW
            ours, *rules = (brier_skill(failed, risk[some]) if enough else math.nan for risk in risks.values())
            rows.append((len(failed), int(failed.sum()), ours, max(rules)))
        return table.join(pd.DataFrame(rows, columns=["jobs", "failed", "brier_skill", "best_rule_skill"]))

    def _by_window(self, risks: dict[str, Floats]) -> pd.DataFrame:
        """Skill is against the whole test period's failure rate, which a window of only failures cannot flatter."""
        rows = []
        for number, record in enumerate(self._records):
            failed = self.failed[served := self._window == number]
            spread = _mean((failed - _mean(self.failed)) ** 2)
            ours, *rules = (1 - _mean((risk[served] - failed) ** 2) / (spread or math.nan) for risk in risks.values())
            counts = {"window_from": iso(record.start), "jobs": len(failed), "failed": int(failed.sum())}
            scores = {"brier_skill": ours, "best_rule_skill": max(rules), "alarm_from": record.threshold}
            rows.append(counts | scores | {"winner": record.described})
        return pd.DataFrame(rows)

    def _kind(self, kind: str) -> dict[str, float]:
        happened, risk = self.failed & (self._jobs.kind == KINDS.index(kind)), self._predicted[f"p_{kind}"]
        return {"jobs": int(happened.sum()), **ranking(happened, risk, np.ones(len(risk)))}

    def _views(self, past: FeatureFrame) -> dict[str, Floats]:
        return {
            "every job": np.ones(len(self._rows)),
            "per submission": 1 / np.bincount(self._outcomes.submission)[self._outcomes.submission],
            "by core-hours": self._core_hours,
            "a user's first jobs": 1.0 * (past.column("user.ended") < FIRST_JOBS),
            "an application's first runs": 1.0 * (past.column("application.ended") == 0),
        }

    def runtime(self) -> pd.DataFrame:
        limit, runtime = self._jobs.size("time_limit_s"), self._jobs.runtime
        rivals = {
            MODEL: (self._predicted["runtime_s"], self._predicted["runtime_bound_s"]),
            **{name: (self._predicted[name], limit * np.nan) for name in RIVALS},
            "requested limit": (limit, limit),
        }
        rows = {}
        for name, (estimate, bound) in rivals.items():
            known = ~np.isnan(estimate + runtime)
            estimate, bound, actual = estimate[known], bound[known], runtime[known]
            completed = ~self.failed[known] & ~np.isnan(bound)
            rows[name] = {
                "jobs": len(actual),
                "accuracy": _mean(accuracy(estimate, actual)),
                "absolute_error_s": _mean(np.abs(estimate - actual)),
                "underestimated": _mean(estimate < actual),
                "bound_coverage": _mean((actual <= bound)[completed]),
            }
        return named_rows(rows, "predictor")

    def memory(self) -> pd.DataFrame:
        peak = self._jobs.peak_mem_mb
        rivals, rows = {MODEL: self._predicted["mem_bound_mb"], "requested memory": self._jobs.size("mem_mb")}, {}
        for name, bound in rivals.items():
            known = ~self.failed & ~np.isnan(peak + bound)
            excess = float(np.median((bound / peak)[known])) if known.any() else math.nan
            rows[name] = {
                "jobs": int(known.sum()),
                "coverage": _mean((peak <= bound)[known]),
                "median_times_the_peak": excess,
            }
        return named_rows(rows, "predictor")

    def advice(self) -> pd.DataFrame:
        """What following each kind of advice would have done. A cut is judged on the jobs that completed."""
        jobs, hours, rows = self._jobs, np.nan_to_num(self._jobs.runtime) / HOUR, {}
        for what, size, used, kind, unit, scale in (
            ("time", "time_limit_s", jobs.runtime, "timeout", "hours asked for", 1 / HOUR),
            ("memory", "mem_mb", jobs.peak_mem_mb, "out_of_memory", "GB-hours", hours / 1_024),
        ):
            advised, asked = self._predicted[f"advised_{size}"], jobs.size(size)
            change, needed = np.abs(advised - asked) * scale, self.failed & (jobs.kind == KINDS.index(kind))
            raised, lowered = advised > asked, (advised < asked) & ~self.failed & ~np.isnan(used)
            rows[f"raise {what}"] = _outcome(
                raised, needed, (self._core_hours, "core-hours at stake"), (change, f"needless {unit}")
            )
            rows[f"lower {what}"] = _outcome(
                lowered, used <= advised, (change, f"{unit} freed"), (self._core_hours, "core-hours killed")
            )
        return named_rows(rows, "advice")

    def wait(self, level: float) -> pd.DataFrame:
        started = self._jobs.start < NEVER
        jobs, as_of = self._jobs[started], self._as_of[started]
        waits, rivals = jobs.start - as_of, {MODEL: self._predicted["wait_bound_s"][started]}
        rivals["BMBP"] = bmbp_bounds(self._timeline, jobs, as_of, level) if waits.any() else np.zeros(len(jobs))
        figures = {
            name: {
                "jobs": len(waits),
                "coverage": _mean(waits <= bound),
                "median_bound_s": float(np.median(bound)) if len(bound) else math.nan,
                "pinball_loss_s": mean_pinball_loss(waits, bound, alpha=level) if len(bound) else math.nan,
            }
            for name, bound in rivals.items()
        }
        return named_rows(figures, "predictor")


def _outcome(given: Bools, right: Bools, gain: tuple[Floats, str], harm: tuple[Floats, str]) -> dict[str, Any]:
    return {
        "jobs": int(given.sum()),
        "given_share": _mean(given),
        "right_share": _mean(right[given]),
        "gain": round(gain[0][given & right].sum()),
        "gain_in": gain[1],
        "harm": round(harm[0][given & ~right].sum()),
        "harm_in": harm[1],
    }


def _mean(values: Floats | Bools) -> float:
    return float(values.mean()) if len(values) else math.nan


def named_rows(rows: dict[str, dict[str, Any]], axis: str) -> pd.DataFrame:
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(axis)


def cluster_examples(jobs: pd.DataFrame, arrays: JobArrays) -> pd.DataFrame:
    """The clusters with the most distinct texts, one for each user, so that a reader can check the clustering."""
    rows = []
    for of, column, exact in (("name", "name", "name"), ("path", "workdir", "dir")):
        clusters = arrays.group(f"{of}_cluster")
        firsts = np.flatnonzero(~pd.Index(arrays.group(exact)).duplicated() & (clusters != MISSING))
        seen = jobs[["user", column]].take(firsts).assign(cluster=clusters[firsts])
        seen["texts"] = seen.groupby("cluster")["user"].transform("size")
        largest = seen[seen["texts"] > 1].sort_values("texts", ascending=False, kind="stable").drop_duplicates("user")
        for cluster, user in zip(largest["cluster"][:MOST_CLUSTERS], largest["user"], strict=False):
            texts = seen[column][seen["cluster"] == cluster].str.slice(0, _LONGEST_TEXT)
            shown = ", ".join(texts.iloc[:: max(len(texts) // MOST_TEXTS, 1)].iloc[:MOST_TEXTS])
            rows.append((of, user, int(np.sum(clusters == cluster)), len(texts), shown))
    return pd.DataFrame(rows, columns=["of", "user", "jobs", "distinct", "for_example"])
