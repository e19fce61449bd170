"""Nodes that fail more than their jobs' users and applications explain.

The evidence is counted in visits: one user's jobs on one node in one day. So an array counts once on each node.
"""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Floats
from jobrisk.features.schema import iso
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.auditing.host_lists import expanded
from jobrisk.predictor.auditing.runs import Log, UnsupportedError, chance_of_so_many

FALSE_ALARM_CHANCE = 0.02
"""For the whole site, over all nodes and spans."""
SPANS_DAYS = (2, 8, 32, 128)
FEWEST_USERS = 3
LEAST_RATIO = 1.5
FEWEST_VISITS_ELSEWHERE = 3
SWALLOWED_WITHIN_S = 60
FEWEST_SWALLOWED = 10
_PRIOR_VISITS = 2


class Nodes:
    """`ignored` marks the labelled jobs that ended during an incident, which was no one node's doing.

    A suspect is judged by all the jobs, and costs what it did to the `chosen` ones.
    """

    def __init__(self, log: Log, ignored: Bools, chosen: Log | None = None) -> None:
        log.require("node_list")
        self._stays, self._names = _stays(log, ignored)
        stays = self._stays
        stays["chosen"] = stays["job"].isin(chosen.runs.index) if chosen and chosen is not log else True
        uses = stays.groupby(["node", "day", "user", "application"]).agg(
            failed=("failed", "mean"), jobs=("failed", "size"), chosen=("chosen", "max")
        )
        uses = uses.reset_index()
        uses["weight"] = uses["jobs"] / uses.groupby(["node", "day", "user"])["jobs"].transform("sum")
        self._uses = uses.assign(**_expectations(uses))
        self._several_clusters = log.jobs["cluster"].nunique() > 1

    def busiest_failing(self) -> pd.DataFrame:
        """The nodes by their number of failures, beside what their workload explains."""
        uses = self._uses[self._uses["chosen"]]
        sums = (
            uses[["failed", "expected"]]
            .mul(uses["weight"], axis=0)
            .assign(visits=uses["weight"])
            .groupby(uses["node"])
            .sum()
        )
        table = (
            self._stays.loc[self._stays["chosen"], ["node", "failed"]]
            .groupby("node")
            .agg(jobs=("failed", "size"), failed=("failed", "sum"))
        )
        table = table.assign(
            failed_share=table["failed"] / table["jobs"],
            visits=sums["visits"].round().astype(np.int64),
            failed_visit_share=sums["failed"] / sums["visits"],
            expected_share=sums["expected"] / sums["visits"],
        ).sort_values("failed", ascending=False, kind="stable")
        return pd.concat([self._named(table.index), table.reset_index(drop=True)], axis=1)

    def suspects(self) -> pd.DataFrame:
        rows = self._failing_too_often() | self._swallowing()
        found, counted = [], pd.Index([])
        for node, (evidence, jobs, chance) in sorted(rows.items(), key=lambda pair: pair[1][2]):
            failures = jobs[jobs["failed"]]
            if (audited := failures[failures["chosen"]]).empty:
                continue
            # A job that failed on several suspects is the cost of the first.
            costs = audited.loc[~audited["job"].isin(counted), ["failed_core_hours", "lost_core_hours"]].sum()
            counted = counted.union(audited["job"].tolist())
            when = {"from": iso(failures["end"].min())[:10], "to": iso(failures["end"].max())[:10]}
            counts = {"jobs": len(jobs), "failed": len(failures), "users": failures["user"].nunique()}
            counts |= {} if self._stays["chosen"].all() else {"failed_in_this_audit": len(audited)}
            cost = {"expected_share": self._expected_of(jobs).mean(), **costs.to_dict(), "chance": chance}
            found.append(self._named([node]).iloc[0].to_dict() | {"evidence": evidence} | when | counts | cost)
        return pd.DataFrame(found)

    def _named(self, nodes: pd.Index[int] | list[int]) -> pd.DataFrame:
        names = self._names.iloc[nodes].reset_index(drop=True)
        return names if self._several_clusters else names[["node"]]

    def _expected_of(self, stays: pd.DataFrame) -> Floats:
        keys = ["node", "day", "user", "application"]
        uses = self._uses[self._uses["node"] == stays["node"].iloc[0]]
        return stays[keys].merge(uses, on=keys)["expected"].to_numpy()

    def _failing_too_often(self) -> dict[int, tuple[str, pd.DataFrame, float]]:
        uses = self._uses[self._uses["comparable"]]
        weighted = uses[["failed", "expected"]].mul(uses["weight"], axis=0).assign(visits=uses["weight"])
        visits = weighted.groupby([uses["node"], uses["day"], uses["user"]]).sum().reset_index()
        daily = visits.drop(columns="user").groupby(["node", "day"]).sum().reset_index()
        scales = [(days, offset) for days in SPANS_DAYS for offset in (0, days // 2)] + [(10**9, 0)]
        spans = []
        for days, offset in scales:
            first = (daily["day"] - (daily["day"] + offset) % days).rename("first")
            sums = daily[["failed", "visits", "expected"]].groupby([daily["node"], first]).sum().reset_index()
            sums = sums[sums["visits"] >= FEWEST_USERS]
            spans.append(sums.assign(days=days, tests=len(scales) * len(sums)))
        every = pd.concat(spans, ignore_index=True)
        every["chance"] = _chance(every) * every["tests"]
        found = {}
        for span in every[every["chance"] < FALSE_ALARM_CHANCE].sort_values("chance").to_dict("records"):
            node, dates = int(span["node"]), (span["first"], span["first"] + span["days"] - 1)
            if node not in found and _is_shared(visits[(visits["node"] == node) & visits["day"].between(*dates)]):
                jobs = self._stays[(self._stays["node"] == node) & self._stays["day"].between(*dates)]
                found[node] = "fails more than its workload explains", jobs, span["chance"]
        return found

    def _swallowing(self) -> dict[int, tuple[str, pd.DataFrame, float]]:
        """Unbroken runs of quick failures, of users whose jobs did well elsewhere."""
        stays = self._stays.sort_values(["node", "end"], kind="stable")
        quick = stays["failed"] & (stays["end"] - stays["start"]).between(0, SWALLOWED_WITHIN_S)
        streak = ((quick != quick.shift()) | (stays["node"] != stays["node"].shift())).cumsum()[quick]
        by_streak = stays["user"][quick].groupby(streak)
        long = (by_streak.transform("size") >= FEWEST_SWALLOWED) & (by_streak.transform("nunique") >= FEWEST_USERS)
        found: dict[int, tuple[str, pd.DataFrame, float]] = {}
        for _, jobs in stays[quick][long].groupby(streak[long]):
            each_user = pd.Series(self._expected_of(jobs)).groupby(jobs["user"].to_numpy()).min()
            node, chance = int(jobs["node"].iloc[0]), float(np.prod(each_user.to_numpy())) * int(streak.nunique())
            if chance < (found[node][2] if node in found else FALSE_ALARM_CHANCE):
                found[node] = "swallowed job after job in seconds", jobs, chance
        return found


def _stays(log: Log, ignored: Bools) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each job on each of its nodes, and the nodes' clusters and names."""
    costs = ["failed", "failed_core_hours", "lost_core_hours"]
    runs = log.runs.loc[~ignored, ["user", "application", "cluster", "start", "end", *costs]]
    which, lists = pd.factorize(log.jobs["node_list"][runs.index])
    hosts = expanded(lists.tolist())
    if not any(hosts):
        raise UnsupportedError("The log's node_list field has no list of nodes that can be read.")
    codes, names = pd.factorize(pd.Series([*each for each in hosts], dtype="str"))
    sizes = np.array([*map(len, hosts), 0])
    counts, firsts = sizes[which], (sizes.cumsum() - sizes)[which]
    host = codes[np.repeat(firsts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())]
    stays = runs.take(np.repeat(np.arange(len(runs)), counts))
    node, _ = pd.factorize(stays["cluster"].to_numpy() * len(names) + host)
    first = np.unique(node, return_index=True)[1]
    named = pd.DataFrame({"cluster": log.jobs["cluster"].array[stays.index[first]], "node": names[host[first]]})
    return stays.assign(node=node, day=stays["end"] // DAY).reset_index(names="job"), named


def _expectations(uses: pd.DataFrame) -> dict[str, pd.Series[float]]:
    """From the other nodes: the user's rate, then the application's, then the application's on that day."""
    sums = pd.DataFrame({"failed": uses["failed"] * uses["weight"], "visits": uses["weight"]})

    def elsewhere(*keys: str) -> pd.DataFrame:
        everywhere, here = (
            sums.groupby([uses[key] for key in each]).transform("sum") for each in (keys, (*keys, "node"))
        )
        return (everywhere - here).clip(lower=0)

    expected = pd.Series(sums["failed"].sum() / max(sums["visits"].sum(), 1), uses.index)
    by_user = elsewhere("user")
    for others in (by_user, elsewhere("application"), elsewhere("application", "day")):
        expected = (others["failed"] + _PRIOR_VISITS * expected) / (others["visits"] + _PRIOR_VISITS)
    return {"expected": expected, "comparable": by_user["visits"] >= FEWEST_VISITS_ELSEWHERE}


def _chance(sums: pd.DataFrame) -> Floats:
    failed, visits, expected = (sums[name].to_numpy(dtype=float) for name in ("failed", "visits", "expected"))
    return np.where(failed >= LEAST_RATIO * expected, chance_of_so_many(failed, visits, expected), 1.0)


def _is_shared(visits: pd.DataFrame) -> bool:
    """Whether several users failed there, and it is still unusual without the one who did worst."""
    users = visits.groupby("user")[["failed", "visits", "expected"]].sum()
    others = users.drop(index=(users["failed"] - users["expected"]).idxmax()).sum().to_frame().T
    return bool(
        np.sum(users["failed"] > users["expected"]) >= FEWEST_USERS and _chance(others)[0] < FALSE_ALARM_CHANCE / 10
    )
