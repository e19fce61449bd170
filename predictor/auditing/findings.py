"""The few things in an audit most worth acting on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jobrisk.predictor.output.wording import counted, percent

MOST_FINDINGS = 6
NOTABLE_SHARE = 0.1
_KIND_ACTIONS = {
    "timeout": (
        "Jobs run into their time limit",
        "Point the costliest users to checkpoints and to the limit that jobrisk score advises. jobrisk watch can "
        "tell them while the job still runs.",
    ),
    "out_of_memory": (
        "Jobs run out of memory",
        "Review the default memory, and tell the costliest users what to ask for.",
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
    action: str


def findings(tables: Mapping[str, pd.DataFrame], totals: Mapping[str, float], exclude: str) -> list[Finding]:
    """Costliest first. Findings may overlap: one job can be part of several."""
    # What is the site's own to mend always has a place.
    own, others = (
        list(_of_site(tables, exclude)),
        sorted(_of_failures(tables, totals), key=lambda each: -each.core_hours),
    )
    return sorted((own + others)[:MOST_FINDINGS], key=lambda each: -each.core_hours)


def _of_site(tables: Mapping[str, pd.DataFrame], exclude: str) -> Iterator[Finding]:
    for worst, nodes in _led_by(tables, "suspect_nodes", "failed"):
        yield Finding(
            f"{counted(len(nodes), 'suspect node')}",
            f"{worst['node']} failed {worst['failed']:,} of {worst['jobs']:,} jobs, for {worst['users']} users, "
            f"from {worst['from']} to {worst['to']}. Their work explains {percent(worst['expected_share'])}.",
            nodes["failed_core_hours"].sum(),
            f"Check their logs for those dates. If the fault lasts, drain them; users can give --exclude={exclude}",
        )
    for worst, incidents in _led_by(tables, "incidents", "failed_core_hours"):
        yield Finding(
            f"{counted(len(incidents), 'incident')}, when many users failed together",
            f"From {worst['from']} to {worst['to']}, {worst['failed']:,} jobs of {worst['users']} users failed.",
            incidents["failed_core_hours"].sum(),
            "Match the times against the logs of the file systems, network, scheduler and power.",
        )
    for worst, stalls in _led_by(tables, "stalls", "idle_core_hours"):
        yield Finding(
            f"{counted(len(stalls), 'stall')}, with work waiting and the machine half idle",
            f"From {worst['from']}, nothing started for {worst['hours']:.1f} hours while "
            f"{worst['users_waiting']} users waited. The cost is idle time, not failed work.",
            stalls["idle_core_hours"].sum(),
            "Set aside planned maintenance and reservations. For the rest, read the scheduler's log.",
        )


def _of_failures(tables: Mapping[str, pd.DataFrame], totals: Mapping[str, float]) -> Iterator[Finding]:
    def is_notable(row: "pd.Series[float]", share: float = NOTABLE_SHARE) -> bool:
        return any(row[cost] >= share * totals[cost] > 0 for cost in ("failed", "failed_core_hours"))

    def of_all(row: "pd.Series[float]") -> str:
        return f"{row['failed']:,.0f} jobs, {percent(row['failed'] / totals['failed'])} of all failures"

    for _, kind in tables["by_kind"].iterrows():
        if kind["kind"] in _KIND_ACTIONS and is_notable(kind):
            title, action = _KIND_ACTIONS[kind["kind"]]
            yield Finding(title, f"{of_all(kind)}.", kind["failed_core_hours"], action)
    if is_notable(transient := tables["transient"].iloc[0]):
        yield Finding(
            "Failures that passed when submitted again with the same request",
            f"{of_all(transient)}, without timeouts; {transient['at_first_retry']:,} passed at the first retry. "
            "The log cannot see an edited script, so this is an upper bound on what the site could remove.",
            transient["failed_core_hours"],
            "Read the output of a few. If the cause is the site's, switch on the node checks and compare.",
        )
    for loop, _ in _led_by(tables, "loops", "failed_core_hours"):
        if not is_notable(loop, NOTABLE_SHARE / 10):
            break
        yield Finding(
            f"{loop['user']} failed {loop['tries']:,} times in a row",
            f"{loop['application']}: {loop['failed']:,} failed jobs from {loop['from']} to {loop['to']}.",
            loop["failed_core_hours"],
            "Offer help. The submission hook warns of such repeats.",
        )
    for code, _ in _led_by(tables, "by_exit_code", "failed"):
        if is_notable(code):
            quick = code["under_a_minute_share"]
            yield Finding(
                f"Exit code {code['exit_code']} ({code['meaning']}) is the commonest error",
                of_all(code) + ("." if pd.isna(quick) else f"; {percent(quick)} of them ran for under a minute."),
                code["failed_core_hours"],
                _CODE_ACTIONS.get(code["exit_code"], "Read the output of a few, to see if they share one cause."),
            )
    for _, user in tables["by_user"].head(1).iterrows():
        if (
            (wasted := user["failed_core_hours"] - user["deliberate_core_hours"])
            >= NOTABLE_SHARE * totals["failed_core_hours"]
            > 0
        ):
            yield Finding(
                f"{user['user']} has {percent(wasted / totals['failed_core_hours'])} of the failed core-hours",
                f"{user['failed']:,} of their {user['jobs']:,} jobs failed."
                + " Their deliberate timeouts are not in this cost." * bool(user["deliberate_core_hours"]),
                wasted,
                "Ask whether those failures are expected, and offer help.",
            )


def _led_by(
    tables: Mapping[str, pd.DataFrame], name: str, column: str
) -> Iterator[tuple["pd.Series[Any]", pd.DataFrame]]:
    """A table, if it is there and has rows, after its row with the most of something."""
    if name in tables and len(table := tables[name]):
        yield table.iloc[int(table[column].argmax())], table
