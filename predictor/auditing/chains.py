"""What became of each failed job: its resubmissions, followed to a success or to the last try."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Ints
from jobrisk.features.labels import KINDS
from jobrisk.features.schema import NEVER, iso
from jobrisk.features.timeline import CONTEXT_S
from jobrisk.predictor.auditing.costs import COSTS, amounts, costliest
from jobrisk.predictor.auditing.runs import Log

FATES = (
    "possibly transient",
    "succeeded after the request changed",
    "a similar job succeeded",
    "kept failing",
    "abandoned",
    "too recent to tell",
)
FEWEST_TRIES_IN_A_LOOP = 3
_MOST_LOOPS = 10


def follow(log: Log) -> pd.DataFrame:
    """The failed jobs, each with its `fate`, and its place in a `loop` that no success of its application broke.

    Deliberate timeouts are left out, since what follows one is no retry.
    """
    runs = log.runs[~log.runs["deliberate"]]
    failed, places = runs["failed"].to_numpy(), np.arange(len(runs))
    exact, wider = (_resubmissions(runs, group) for group in ("same_text", "application"))
    # A job that is the exact resubmission of one failure does not answer another as well.
    follower = np.where(exact >= 0, exact, np.where(np.isin(wider, exact), -1, wider))
    last, tries = _to_the_end(follower)
    same_text, same_request = (
        runs[name].to_numpy() == runs[name].to_numpy()[last] for name in ("same_text", "request")
    )
    conditions = [
        ~failed[last] & same_text & same_request,
        ~failed[last] & same_text,
        ~failed[last],
        (tries > 0) | np.isin(places, follower),
        runs["end"].to_numpy() + CONTEXT_S < log.every["submit"].max(),
    ]
    successes = (~runs["failed"]).groupby(runs["application"]).cumsum().to_numpy()
    loop, left = _to_the_end(np.where(successes[follower] == successes, follower, -1))
    found = {"fate": np.select(conditions, FATES[:-1], FATES[-1]), "tries": tries, "succeeded": ~failed[last]}
    return runs.assign(**found, loop=loop, failures_left=left)[failed]


def _resubmissions(runs: pd.DataFrame, group: str) -> Ints:
    """For each failure, the place of the group's next job after its end, if that came soon, or -1.

    Failures that wait for the same job get one each from there on, the latest first.
    """
    submit, end, codes = (runs[name].to_numpy() for name in ("submit", "end", group))
    order, failures = np.argsort(codes, kind="stable"), np.flatnonzero(runs["failed"])[::-1]
    first = np.searchsorted(codes[order] * NEVER + submit[order], codes[failures] * NEVER + end[failures], "right")
    place = first + pd.Series(first).groupby(first).cumcount().to_numpy()
    partner = order[np.minimum(place, len(order) - 1)]
    soon = (place < len(order)) & (codes[partner] == codes[failures]) & (submit[partner] <= end[failures] + CONTEXT_S)
    found = np.full(len(runs), -1)
    found[failures[soon]] = partner[soon]
    return found


def _to_the_end(follower: Ints) -> tuple[Ints, Ints]:
    """The last job of each one's chain, and how many links away it is. Each pass looks twice as far."""
    last, links = np.where(follower >= 0, follower, np.arange(len(follower))), (follower >= 0).astype(np.int64)
    while (last != last[last]).any():
        last, links = last[last], links + links[last]
    return last, links


def fates(failures: pd.DataFrame) -> pd.DataFrame:
    sums = amounts(failures)[COSTS].assign(at_first_retry=failures["succeeded"] & (failures["tries"] == 1))
    sums["timeouts"] = failures["kind"] == KINDS.index("timeout")
    table = sums.groupby(failures["fate"]).sum().reindex(list(FATES), fill_value=0)
    table.insert(1, "share", table["failed"] / max(len(failures), 1))
    return table.reset_index()


def loops(log: Log, failures: pd.DataFrame) -> pd.DataFrame:
    """The costliest chains in which one failure followed another."""
    chains = failures.groupby("loop")
    in_a_row = chains["failures_left"].max() + 1
    table = amounts(failures)[COSTS].groupby(failures["loop"]).sum()
    rows = []
    for last, costs in costliest(table[in_a_row >= FEWEST_TRIES_IN_A_LOOP], _MOST_LOOPS).to_dict("index").items():
        chain = failures[failures["loop"] == last]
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
