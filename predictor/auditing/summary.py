"""The audit of a log, computed once."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cache
from typing import Any, Unpack

import pandas as pd

from jobrisk.features.errors import JobriskError
from jobrisk.features.labels import KINDS, LabelPolicy
from jobrisk.features.schema import complete, iso
from jobrisk.predictor.auditing import chains, costs
from jobrisk.predictor.auditing.change import before_and_after
from jobrisk.predictor.auditing.findings import Finding, findings
from jobrisk.predictor.auditing.host_lists import folded
from jobrisk.predictor.auditing.incidents import incidents
from jobrisk.predictor.auditing.nodes import Nodes
from jobrisk.predictor.auditing.runs import Log, UnsupportedError
from jobrisk.predictor.auditing.stalls import stalls
from jobrisk.predictor.output.tables import records
from jobrisk.predictor.readers.logs import read_history
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.sources import Logs
from jobrisk.predictor.readers.times import read_moment


@dataclass(frozen=True)
class Audit:
    policy: LabelPolicy
    span: tuple[str, str]
    totals: dict[str, Any]
    findings: list[Finding]
    tables: dict[str, pd.DataFrame]
    missing: dict[str, str]
    """For each table that the log cannot support, which field it lacks."""
    absent_fields: list[str]
    """Those that would have sharpened the rest."""
    exclude: str
    compare_at: str | None

    def to_dict(self) -> dict[str, Any]:
        plain = {
            name: getattr(self, name)
            for name in ("span", "totals", "missing", "absent_fields", "exclude", "compare_at")
        }
        described = {"policy": asdict(self.policy), "findings": list(map(asdict, self.findings))}
        return plain | described | {name: records(table) for name, table in self.tables.items()}


def _exclude(suspects: pd.DataFrame) -> str:
    """Two clusters may each have a node of one name."""
    if "cluster" not in suspects:
        return folded(suspects.get("node", ()))
    lists = suspects.groupby("cluster", dropna=False)["node"].agg(folded)
    return ", or --exclude=".join(f"{nodes} on {cluster}" for cluster, nodes in lists.items())


def audit(
    logs: Logs,
    policy: LabelPolicy | None = None,
    *,
    compare_at: str | datetime | None = None,
    anonymize: bool = False,
    **reading: Unpack[Reading],
) -> Audit:
    """Find how and why a log's jobs failed, and what that cost. It needs no model.

    Parameters
    ----------
    logs, reading : as for `read_jobs`.
    policy : which states are failures and successes.
    compare_at : also compare the jobs that started before this time with those that started later.
    anonymize : replace users, accounts, names and paths.
    """
    policy = policy or LabelPolicy()
    moment = None if compare_at is None else read_moment(compare_at, reading.get("timezone"), "compare-at")
    log = Log.of(complete(read_history(logs, **reading)), policy, anonymize=anonymize)
    if log.runs.empty:
        raise JobriskError(f"the log has no finished job to audit ({policy})")
    failures, (found_incidents, during) = chains.follow(log), incidents(log)
    nodes = cache(lambda: Nodes(log, during))
    parts: dict[str, Callable[[], pd.DataFrame]] = {
        "by_kind": lambda: costs.by_kind(log),
        "by_exit_code": lambda: costs.by_exit_code(log),
        "by_partition": lambda: costs.by_text(log, "partition"),
        "by_user": lambda: costs.by_text(log, "user"),
        "by_application": lambda: costs.by_application(log),
        "over_time": lambda: costs.over_time(log),
        "resubmissions": lambda: chains.fates(failures),
        "loops": lambda: chains.loops(log, failures),
        "suspect_nodes": lambda: nodes().suspects(),
        "nodes": lambda: nodes().busiest_failing(),
        "incidents": lambda: found_incidents,
        "stalls": lambda: stalls(log),
    }
    if moment is not None:
        parts["change"] = lambda: before_and_after(log, moment)
    tables, missing = {}, {}
    for name, compute in parts.items():
        try:
            tables[name] = compute()
        except UnsupportedError as error:
            missing[name] = str(error)
    totals = {str(name): values.sum().item() for name, values in costs.amounts(log.runs).items()}
    exclude = _exclude(tables.get("suspect_nodes", pd.DataFrame()))
    return Audit(
        policy=policy,
        span=(iso(log.runs["submit"].min()), iso(log.runs["end"].max())),
        totals=totals | {"other_jobs": len(log.every) - len(log.runs)},
        findings=findings(
            tables | {"transient": chains.fates(failures[failures["kind"] != KINDS.index("timeout")])}, totals, exclude
        ),
        tables=tables,
        missing=missing,
        absent_fields=[name for name in ("start", "cpus", "gpus", "name") if log.jobs[name].isna().all()],
        exclude=exclude,
        compare_at=None if moment is None else iso(moment),
    )
