"""The few things in an audit most worth acting on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jobrisk.features.labels import KINDS
from jobrisk.predictor.auditing import chains, costs
from jobrisk.predictor.auditing.runs import Log
from jobrisk.predictor.output.wording import amount, clock, counted, memory, portion

MOST_OF_FAILURES, MOST_CONTACTS = 5, 3
NOTABLE_SHARE = 0.1
LEAST_CONTACT_SHARE = 0.05
_KIND_ACTIONS = {
    "timeout": (
        "Jobs run into their time limit",
        "Point these users to checkpoints, and to the limit that jobrisk score advises. jobrisk watch can tell them "
        "while the job still runs.",
    ),
    "out_of_memory": (
        "Jobs run out of memory",
        "Review the default memory, and tell these users what to ask for.",
    ),
    "node_fail": ("Nodes fail under jobs", "Check the hardware logs, and let such jobs be requeued."),
}
_CODE_ACTIONS = {
    127: "Read the output of a few. If a command was not found, look for a module or path that was removed or renamed.",
    137: "Have these users ask for more memory, and enforce memory by cgroup so that the log says so.",
    181: "Have these users check that the directory of their output file exists, and that they may write there.",
}


@dataclass(frozen=True)
class Finding:
    title: str
    evidence: str
    core_hours: float
    """The most that acting on it could have saved. It is 0 where that cannot be told in core-hours."""
    action: str
    table: str
    """Which of the audit's tables has the evidence."""
    who: tuple[str, ...] = ()
    other_cost: str = ""
    """What it costs, if not in failed work."""
    jobs: int = 0
    """How many failures it is about. They rank findings of equal cost, as in a log without start times."""


def findings(log: Log, failures: pd.DataFrame, tables: Mapping[str, pd.DataFrame], exclude: str) -> list[Finding]:
    """Costliest first. One job can be part of several. `failures` are the log's losses, with their fates."""
    of_failures = sorted(_Failures(log, failures, tables).findings(), key=_rank)
    # What is the site's own to mend always has a place.
    every = [*_of_site(tables, exclude), *of_failures[:MOST_OF_FAILURES], *_of_requests(tables), *_of_stalls(tables)]
    return sorted(every, key=_rank)


def _rank(finding: Finding) -> tuple[float, int]:
    return -finding.core_hours, -finding.jobs


def _of_site(tables: Mapping[str, pd.DataFrame], exclude: str) -> Iterator[Finding]:
    for worst, nodes in _led_by(tables, "suspect_nodes", "failed"):
        yield Finding(
            f"{counted(len(nodes), 'suspect node')}",
            f"{worst['node']} failed {worst['failed']:,} of {worst['jobs']:,} jobs from {worst['from']} to "
            f"{worst['to']}, where their users and applications explain {portion(worst['expected_share'])}."
            + (f" This audit has {some:,} of those failures." if (some := worst.get("failed_in_this_audit")) else ""),
            nodes["lost_core_hours"].sum(),
            f"Check the logs for those dates. If the fault lasts, drain the nodes. Users can give --exclude={exclude}",
            "suspect_nodes",
            jobs=int(nodes.get("failed_in_this_audit", nodes["failed"]).sum()),
        )
    for worst, incidents in _led_by(tables, "incidents", "lost_core_hours"):
        yield Finding(
            f"{counted(len(incidents), 'incident')}, when many users failed together",
            f"{'The costliest' if len(incidents) > 1 else 'It'} struck {worst['users']} users from {worst['from']} to "
            f"{worst['to']}, and ended {worst['failed']:,} of the audited jobs.",
            incidents["lost_core_hours"].sum(),
            "Match the times against the logs of the file systems, network, scheduler and power.",
            "incidents",
            jobs=int(incidents["failed"].sum()),
        )


def _of_stalls(tables: Mapping[str, pd.DataFrame]) -> Iterator[Finding]:
    for worst, stalls in _led_by(tables, "stalls", "idle_core_hours"):
        yield Finding(
            f"{counted(len(stalls), 'stall')}, with work waiting and the machine half idle",
            f"From {worst['from']}, nothing started for {worst['hours']:.1f} hours while {worst['users_waiting']} "
            "users waited. Maintenance looks the same, so no saving is claimed.",
            0,
            "Set aside planned maintenance and reservations. For the rest, read the scheduler's log.",
            "stalls",
            other_cost=f"{stalls['idle_core_hours'].sum():,.0f} idle core-hours",
        )


def _of_requests(tables: Mapping[str, pd.DataFrame]) -> Iterator[Finding]:
    for _, table in _led_by(tables, "too_much_memory", "spare_gb_hours"):
        cost = f"{table['spare_gb_hours'].sum():,.0f} GB-hours held for nothing"
        yield _too_much("memory", table, cost, "Where nodes are shared, that keeps cores idle.", memory, amount)
    for _, table in _led_by(tables, "too_much_time", "spare_core_hours"):
        cost = f"{table['spare_core_hours'].sum():,.0f} core-hours planned for nothing"
        yield _too_much("time", table, cost, "That burns nothing, but hinders backfill.", clock, clock)


def _too_much(
    what: str,
    table: pd.DataFrame,
    cost: str,
    effect: str,
    as_asked: Callable[[int], str],
    as_used: Callable[[int], str],
) -> Finding:
    top = table[:MOST_CONTACTS].to_numpy().tolist()
    who = tuple(
        f"{user}, {application}: asks for {as_asked(asked)} and uses {as_used(used)} at most, "
        f"so {as_asked(enough)} would do"
        for user, application, _, asked, used, enough, spare in top
        if spare >= LEAST_CONTACT_SHARE * top[0][-1]
    )
    evidence = f"{counted(int(table['jobs'].sum()), 'job')} would have been safe with half or less. {effect}"
    action = "Pass these figures on. jobrisk score gives such advice on each job."
    return Finding(f"Jobs ask for far more {what} than they use", evidence, 0, action, f"too_much_{what}", who, cost)


class _Failures:
    """Each of its findings is about some of the losses, and names those who had most of their cost."""

    def __init__(self, log: Log, failures: pd.DataFrame, tables: Mapping[str, pd.DataFrame]) -> None:
        self._log, self._all, self._tables = log, failures, tables
        self._cost = _cost_of(failures)

    def findings(self) -> Iterator[Finding]:
        for kind, (title, action) in _KIND_ACTIONS.items():
            if self._is_notable(some := self._all[self._all["kind"] == KINDS.index(kind)]):
                yield self._finding(some, title, "", action, "by_kind", blameless=kind == "node_fail")
        if self._is_notable(some := self._all[self._all["fate"] == chains.TRANSIENT]):
            title = "Failures that passed when submitted again with the same request"
            said = " The log cannot see an edited script, so the site may not be the cause of them all."
            action = "Read the output of a few. If the cause is the site's, switch on the node checks and compare."
            yield self._finding(some, title, said, action, "resubmissions")
        yield from self._of_exit_codes()
        yield from self._of_one_user()

    def _of_exit_codes(self) -> Iterator[Finding]:
        """The costliest code, and the commonest, which may cost little but users' time."""
        if (table := self._tables.get("by_exit_code", pd.DataFrame())).empty:
            return
        errors = costs.errors(self._log)
        for _, code in table.iloc[sorted({0, int(table["failed"].argmax())})].iterrows():
            some = errors[errors["exit_code"] == code["exit_code"]]
            if self._is_notable(some) or len(some) >= 3 * NOTABLE_SHARE * len(self._all):
                quick = code["under_a_minute_share"]
                yield self._finding(
                    some,
                    f"Jobs end with exit code {code['exit_code']} ({code['meaning']})",
                    f" {portion(quick).capitalize()} of them ran for under a minute." if quick >= 0.5 else "",
                    _CODE_ACTIONS.get(code["exit_code"], "Read the output of a few, to see if they share one cause."),
                    "by_exit_code",
                )

    def _of_one_user(self) -> Iterator[Finding]:
        total = self._all[self._cost].sum()
        for _, loop in self._tables["loops"].head(1).iterrows():
            if loop[self._cost] >= NOTABLE_SHARE / 2 * total:
                yield Finding(
                    f"{loop['user']} failed {loop['tries']:,} times in a row",
                    f"{loop['application']}: {loop['failed']:,} failed jobs from {loop['from']} to {loop['to']}.",
                    loop["lost_core_hours"],
                    "Offer help. The submission hook warns of such repeats.",
                    "loops",
                    jobs=int(loop["failed"]),
                )
        if len(by_user := self._all.groupby("user")[self._cost].sum()) > 1 and (
            by_user.max() >= max(NOTABLE_SHARE, 1.5 / len(by_user)) * total
        ):
            some = self._all[self._all["user"] == by_user.idxmax()]
            user, of = (
                self._log.jobs["user"][some.index[0]],
                "failures" if self._cost == "failed" else "lost core-hours",
            )
            title = f"{user} has {portion(by_user.max() / total)} of the {of}"
            theirs = self._log.runs[self._log.runs["user"] == by_user.idxmax()]
            failed, deliberate = int(theirs["failed"].sum()), int(theirs["deliberate"].sum())
            yield Finding(
                title,
                f"{failed:,} of their {counted(len(theirs), 'job')} failed"
                + (f", {deliberate:,} of them on purpose, which are not in this cost." if deliberate else "."),
                float(some["lost_core_hours"].sum()),
                "Ask whether those failures are expected, and offer help.",
                "by_user",
                tuple(self._contacts(some, by="application")),
                jobs=len(some),
            )

    def _is_notable(self, some: pd.DataFrame) -> bool:
        return bool(some[self._cost].sum() >= NOTABLE_SHARE * self._all[self._cost].sum() > 0)

    def _finding(
        self, some: pd.DataFrame, title: str, more: str, action: str, table: str, *, blameless: bool = False
    ) -> Finding:
        share = portion(len(some) / len(self._all))
        evidence = f"{counted(len(some), 'job')}, which is {share} of the unintended failures.{more}"
        who = () if blameless else tuple(self._contacts(some, by="user"))
        return Finding(title, evidence, float(some["lost_core_hours"].sum()), action, table, who, jobs=len(some))

    def _contacts(self, some: pd.DataFrame, by: str) -> Iterator[str]:
        """The users or applications with most of the cost. The first is named even if the cost is spread thin."""
        measure = _cost_of(some)
        sums = some.groupby(by)[["failed", "lost_core_hours"]].sum().nlargest(MOST_CONTACTS, measure)
        for at, (code, row) in enumerate(sums.iterrows()):
            if (share := row[measure] / some[measure].sum()) < LEAST_CONTACT_SHARE and at:
                return
            theirs = some[some[by] == code]
            main = theirs.groupby("application")[measure].sum().nlargest(2)
            user, application = self._log.described(theirs, "application", main.index[:1]).iloc[0]
            cost = f"{portion(share)} of this cost, in " if measure != "failed" else ""
            jobs = counted(int(row["failed"]), "job")
            which = f"{' such as' if len(main) > 1 else ' of'} {application}"
            yield f"{user}: {cost}{jobs}{which}" if by == "user" else f"{application}: {cost}{jobs}"


def _cost_of(failures: pd.DataFrame) -> str:
    """The column to measure them by. Where they burnt next to nothing, it is their number."""
    return "lost_core_hours" if failures["lost_core_hours"].sum() >= 1 else "failed"


def _led_by(
    tables: Mapping[str, pd.DataFrame], name: str, column: str
) -> Iterator[tuple[pd.Series[Any], pd.DataFrame]]:
    """A table, if it is there and has rows, after its row with the most of something."""
    if name in tables and len(table := tables[name]):
        yield table.iloc[int(table[column].argmax())], table
