"""What became of each failed job: its resubmissions, followed to a success or to the last try."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Ints
from jobrisk.features.circumstances import LEAD_UP_S
from jobrisk.features.labels import KINDS
from jobrisk.features.streams import Events, Past, Stream
from jobrisk.features.table import NEVER, iso
from jobrisk.predictor.auditing.costs import COSTS, amounts, costliest
from jobrisk.predictor.auditing.runs import Log

FATES = ("possibly transient", "succeeded after the request changed", "kept failing", "abandoned", "too recent to tell")
FEWEST_TRIES_IN_A_LOOP = 3
_MOST_LOOPS = 10


def follow(log: Log) -> pd.DataFrame:
    """The failed jobs, each with its `fate`, the `last` job of its chain, and the `tries` that came after it."""
    runs = log.runs
    failed, places = runs["failed"].to_numpy(), np.arange(len(runs))
    exact, wider = (_next_submitted(runs, group) for group in ("same_text", "application"))
    follower = np.where(failed, np.where(exact >= 0, exact, wider), -1)
    last, tries = np.where(follower >= 0, follower, places), (follower >= 0).astype(np.int64)
    # Each pass doubles how far along its chain every job has looked.
    while (last != last[last]).any():
        last, tries = last[last], tries + tries[last]
    request, end = runs["request"].to_numpy(), runs["end"].to_numpy()
    fate = np.select(
        [
            ~failed[last] & (request == request[last]),
            ~failed[last],
            (tries > 0) | np.isin(places, follower),
            end + LEAD_UP_S < log.every["submit"].max(),
        ],
        FATES[:-1],
        FATES[-1],
    )
    return runs.assign(fate=fate, last=last, tries=tries, succeeded=~failed[last])[failed]


def _next_submitted(runs: pd.DataFrame, group: str) -> Ints:
    """The place of the group's first job submitted after each one's end, and soon, or -1."""
    submit, end, codes = (runs[name].to_numpy() for name in ("submit", "end", group))
    backwards = Events(NEVER - 1 - submit)
    found = Past(Stream(backwards, codes, {}), codes, 0, backwards.before(NEVER - 1 - end)).last()
    return np.where(found.found & (submit[found.rows] <= end + LEAD_UP_S), found.rows, -1)


def fates(failures: pd.DataFrame) -> pd.DataFrame:
    sums = amounts(failures)[COSTS].assign(at_first_retry=failures["succeeded"] & (failures["tries"] == 1))
    sums["timeouts"] = failures["kind"] == KINDS.index("timeout")
    table = sums.groupby(failures["fate"]).sum().reindex(list(FATES), fill_value=0)
    table.insert(1, "share", table["failed"] / max(len(failures), 1))
    return table.reset_index()


def loops(log: Log, failures: pd.DataFrame) -> pd.DataFrame:
    """The costliest chains in which one failure followed another."""
    chains = failures.groupby("last")
    in_a_row = chains["tries"].max() + 1 - chains["succeeded"].first()
    table = amounts(failures)[COSTS].groupby(failures["last"]).sum()
    rows = []
    for last, costs in costliest(table[in_a_row >= FEWEST_TRIES_IN_A_LOOP], _MOST_LOOPS).to_dict("index").items():
        chain = failures[failures["last"] == last]
        about = {"user": log.jobs["user"][chain.index[0]], "application": log.described(chain.index)}
        when = {"from": iso(chain["submit"].min())[:10], "to": iso(chain["end"].max())[:10]}
        rows.append(
            about
            | {"tries": in_a_row.at[last]}
            | costs
            | when
            | {"then": "succeeded" if chain["succeeded"].all() else "stopped"}
        )
    return pd.DataFrame(rows)
