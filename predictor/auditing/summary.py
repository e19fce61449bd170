"""The audit of a log, computed once."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any, Unpack

import pandas as pd

from jobrisk.features.errors import JobriskError
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.schema import NEVER, TIMES, complete, iso, seconds
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.auditing import chains, costs, oversized, stalls
from jobrisk.predictor.auditing.change import before_and_after, since_previous
from jobrisk.predictor.auditing.findings import Finding, findings
from jobrisk.predictor.auditing.host_lists import folded
from jobrisk.predictor.auditing.incidents import incidents
from jobrisk.predictor.auditing.nodes import Nodes
from jobrisk.predictor.auditing.runs import Log, UnsupportedError
from jobrisk.predictor.auditing.selection import Choices, Names, Selection
from jobrisk.predictor.output.periods import Span
from jobrisk.predictor.output.tables import records
from jobrisk.predictor.readers.logs import read_history
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.sources import Logs, site_name
from jobrisk.predictor.readers.times import read_moment

_MOST_UNCOVERED_SHARE, _MOST_IN_GAPS_SHARE = 0.1, 0.25
_log = logging.getLogger(__name__)
_PLAIN = ("site", "about", "span", "totals", "previous", "missing", "absent_fields", "exclude", "compare_at")


@dataclass(frozen=True)
class Audit:
    site: str
    about: str
    """The users, accounts and partitions that it is limited to."""
    policy: LabelPolicy
    span: tuple[str, str]
    totals: dict[str, Any]
    previous: dict[str, Any] | None
    """The `span`, `totals` and `gap_hours` of the period before, if the log has it."""
    findings: list[Finding]
    tables: dict[str, pd.DataFrame]
    missing: dict[str, str]
    """For each table that the log cannot support, which field it lacks."""
    absent_fields: list[str]
    """Those that would have sharpened the rest."""
    exclude: str
    compare_at: str | None

    def to_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in _PLAIN}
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
    since: str | datetime | None = None,
    until: str | datetime | None = None,
    user: Names = None,
    account: Names = None,
    partition: Names = None,
    compare_at: str | datetime | None = None,
    anonymize: bool = False,
    **reading: Unpack[Reading],
) -> Audit:
    """Find how and why a log's jobs failed, and what that cost. It needs no model.

    Parameters
    ----------
    logs, reading : as for `read_jobs`.
    policy : which states are failures and successes.
    since, until : only the jobs that ended in this period. With `since`, it is compared with the period before.
    user, account, partition : only the jobs with this name, or with one of these.
    compare_at : also compare the jobs that started before this time with those that started later.
    anonymize : replace users, accounts, names and paths.
    """
    timezone = reading.get("timezone")
    choices = Choices(since=since, until=until, user=user, account=account, partition=partition)
    selection, moment = Selection.of(choices, timezone), compared_at(compare_at, timezone)
    jobs = complete(read_history(logs, **reading))
    selection = selection.ending_by(max(int((seconds(jobs[name]) % NEVER).max()) for name in TIMES))
    site, (first, last) = site_name(jobs, None if anonymize else logs), selection.context
    if not (near := (seconds(jobs["end"]) >= first) & (seconds(jobs["submit"]) < last)).all():
        jobs = jobs[near].reset_index(drop=True)
    return audit_jobs(jobs, policy or LabelPolicy(), selection, moment, site, anonymize=anonymize)


def compared_at(compare_at: str | datetime | None, timezone: str | None) -> int | None:
    return None if compare_at is None else read_moment(compare_at, timezone, "compare-at")


def audit_jobs(
    jobs: pd.DataFrame, policy: LabelPolicy, selection: Selection, moment: int | None, site: str, *, anonymize: bool
) -> Audit:
    """`jobs` is a job table of the selection's context."""
    chosen = selection.has(jobs)
    if not (policy.labels(jobs)[chosen] >= 0).any():
        raise JobriskError(f"there is no finished job to audit ({str(selection) or policy})")
    for column, names in selection.names.items():
        if unseen := sorted(set(names).difference(jobs[column][chosen].unique())):
            _log.warning(f"No job in this audit has the {column} {' or '.join(unseen)}.")
    whole = Log.of(jobs, policy, anonymize=anonymize)
    log, failures, gaps = whole.only(chosen), chains.follow(whole), stalls.gaps_in(whole)
    failures, previous = failures[chosen[failures.index]], cache(lambda: _previous(whole, selection, jobs, gaps))
    parts = _parts(whole, log, failures, selection, gaps)
    if selection.since:
        parts["since_previous"] = lambda: since_previous(log, previous()[0])
    if moment is not None:
        parts["change"] = lambda: before_and_after(log, moment)
    tables, missing = {}, {}
    for name, compute in parts.items():
        try:
            tables[name] = compute()
        except UnsupportedError as error:
            missing[name] = str(error)
    exclude = _exclude(tables.get("suspect_nodes", pd.DataFrame()))
    shown = whole.jobs.loc[chosen, list(selection.names)]
    until = selection.until if selection.since else log.runs["end"].max()
    since = max(selection.since, whole.every["submit"].min()) if selection.since else log.runs["submit"].min()
    return Audit(
        site=site,
        about=", ".join(f"{column} {' or '.join(sorted(names.unique()))}" for column, names in shown.items()),
        policy=policy,
        span=(iso(since), iso(until)),
        totals=costs.totals(log),
        previous=previous()[1] if "since_previous" in tables else None,
        findings=findings(log, failures, tables, exclude),
        tables=tables,
        missing=missing,
        absent_fields=[name for name in ("start", "cpus", "gpus", "name") if jobs[name].isna().all()],
        exclude=exclude,
        compare_at=None if moment is None else iso(moment),
    )


def _parts(
    whole: Log, log: Log, failures: pd.DataFrame, selection: Selection, gaps: dict[int, list[Span]]
) -> dict[str, Callable[[], pd.DataFrame]]:
    """How each table is made. The site's faults are looked for in the `whole` log."""
    found_incidents, during = incidents(whole, log)
    nodes, period = cache(lambda: Nodes(whole, during, log)), (selection.since, selection.until)
    covered = max(whole.every["end"].min(), selection.since), min(whole.every["submit"].max(), selection.until)
    every_gap = sorted(span for spans in gaps.values() for span in spans)
    return {
        "by_kind": lambda: costs.by_kind(log),
        "by_exit_code": lambda: costs.by_exit_code(log),
        **{f"by_{column}": partial(costs.by_text, log, column) for column in ("partition", "account", "user")},
        "by_application": lambda: costs.by_application(log),
        "over_time": lambda: costs.over_time(log, covered, every_gap),
        "too_much_memory": lambda: oversized.too_much_memory(log),
        "too_much_time": lambda: oversized.too_much_time(log),
        "resubmissions": lambda: chains.fates(failures),
        "loops": lambda: chains.loops(log, failures),
        "suspect_nodes": lambda: nodes().suspects(),
        "nodes": lambda: nodes().busiest_failing(),
        "incidents": lambda: found_incidents,
        "stalls": _only_of_everybody if selection.names else lambda: stalls.stalls(whole, gaps, *period),
        "gaps": lambda: stalls.gap_table(every_gap, *period),
    }


def _previous(
    whole: Log, selection: Selection, jobs: pd.DataFrame, gaps: dict[int, list[Span]]
) -> tuple[Log, dict[str, Any]]:
    """The jobs and figures of the period before. If much of either period were missing, the trend would be false."""
    before, length = selection.previous, selection.until - selection.since
    # An export has jobs that were submitted long before it begins, but none that ended then.
    if whole.every["end"].min() > before.since + _MOST_UNCOVERED_SHARE * length:
        raise UnsupportedError("The log does not reach back over the whole period before, so nothing is compared.")
    missed = [max(map(each.seconds_in, gaps.values())) for each in (before, selection)]
    if max(missed) > _MOST_IN_GAPS_SHARE * length:
        raise UnsupportedError("The log has a long gap in this period or the one before, so nothing is compared.")
    log, span = whole.only(before.has(jobs)), (iso(before.since), iso(before.until))
    return log, {"span": span, "totals": costs.totals(log), "gap_hours": missed[0] / HOUR}


def _only_of_everybody() -> pd.DataFrame:
    raise UnsupportedError("Stalls are the whole machine's, so only an audit of all jobs has them.")
