"""Short spans in which many unrelated users' jobs failed together."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools
from jobrisk.features.labels import KINDS
from jobrisk.features.schema import iso
from jobrisk.predictor.auditing.runs import COSTS, Log, chance_of_so_many

SPANS_S = (600, 3_600)
FEWEST_USERS = 5
FEWEST_ACCOUNTS = 3
FALSE_ALARM_CHANCE = 0.01


def incidents(log: Log, chosen: Log | None = None) -> tuple[pd.DataFrame, Bools]:
    """The incidents, and which of the labelled jobs ended during one. A timeout is never part of one.

    They are found among all the jobs, and cost what they did to the `chosen` ones.
    """
    runs = log.runs[["user", "end", *COSTS]].assign(
        failed=log.runs["failed"] & (log.runs["kind"] != KINDS.index("timeout"))
    )
    during = np.zeros(len(runs), dtype=bool)
    for length in SPANS_S:
        # A longer span is judged on what the shorter ones leave, so that it does not just pad them.
        rest = ~during
        left = runs.loc[rest, ["user", "end", "failed"]]
        for offset in (0, length // 2):
            during[rest] |= _in_unusual_span(left, length, offset)
    struck, end = runs[during & runs["failed"]].sort_values("end"), runs["end"].to_numpy()
    rows, accounts, during = [], log.jobs["account"].nunique(), np.zeros(len(runs), dtype=bool)
    for _, jobs in struck.groupby((struck["end"].diff() > SPANS_S[-1]).cumsum()):
        theirs, first, last = (
            log.jobs[["user", "account", "node_list"]].loc[jobs.index],
            jobs["end"].min(),
            jobs["end"].max(),
        )
        related = theirs["account"].notna().all() and theirs["account"].nunique() < min(FEWEST_ACCOUNTS, accounts)
        # Without the users of its worst node, there must still be enough. Otherwise it is that node's doing.
        elsewhere = ~theirs["node_list"].isin(theirs.groupby("node_list")["user"].nunique().nlargest(1).index)
        if not related and theirs["user"][elsewhere].nunique() >= max(FEWEST_USERS - 1, jobs["user"].nunique() / 2):
            during |= (end >= first) & (end <= last)
            when = {"from": iso(first), "to": iso(last), "users": jobs["user"].nunique()}
            if len(hit := jobs[jobs.index.isin((chosen or log).losses.index)]):
                rows.append(when | {name: hit[name].sum() for name in COSTS})
    return pd.DataFrame(rows), during


def _in_unusual_span(runs: pd.DataFrame, length: int, offset: int) -> Bools:
    """Each user counts once in a span, at the rate at which their other spans hold a failure."""
    span = (runs["end"] + offset) // length
    visits = runs["failed"].groupby([span.rename("span"), runs["user"]]).max()
    own = visits.groupby("user")
    usual = (own.transform("sum") - visits + 2 * visits.mean()) / (own.transform("size") + 1)
    spans = pd.DataFrame({"users": 1, "failing": visits, "expected": usual}).groupby("span").sum()
    tests = 2 * len(SPANS_S) * np.sum(spans["users"] >= FEWEST_USERS)
    chance = chance_of_so_many(*(spans[name].to_numpy(dtype=float) for name in ("failing", "users", "expected")))
    many = (spans["failing"] >= FEWEST_USERS) & (spans["failing"] >= 2 * spans["expected"])
    return span.isin(spans.index[many & (chance * tests < FALSE_ALARM_CHANCE)]).to_numpy()
