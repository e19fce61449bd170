"""What became of each failed job: its resubmissions, followed to a success or to the last try."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Ints
from jobrisk.features.labels import KINDS
from jobrisk.features.schema import NEVER
from jobrisk.features.timeline import CONTEXT_S
from jobrisk.predictor.auditing.costs import with_names
from jobrisk.predictor.auditing.runs import COSTS, Log, costliest

FATES = (
    "possibly transient",
    "succeeded after the request changed",
    "a similar job succeeded",
    "kept failing",
    "abandoned",
    "too recent to tell",
    "timed out, then succeeded unchanged",
)
TRANSIENT, CHANGED, SIMILAR, KEPT_FAILING, ABANDONED, TOO_RECENT, TIMED_OUT = range(len(FATES))
FEWEST_TRIES_IN_A_LOOP = 3


def follow(log: Log) -> pd.DataFrame:
    """The failed jobs, each with its `fate` in FATES, and its `loop`, which no success of its application broke.

    Deliberate timeouts are left out, since what follows one is no retry.
    """
    needed = ["failed", "kind", "submit", "end", "application", "same_text", "request"]
    runs = log.runs.loc[~log.runs["deliberate"], needed]
    failed, places = runs["failed"].to_numpy(), np.arange(len(runs))
    exact, wider = (_resubmissions(runs, group) for group in ("same_text", "application"))
    # A job that is the exact resubmission of one failure does not answer another as well.
    follower = np.where(exact >= 0, exact, np.where(np.isin(wider, exact), -1, wider))
    last, tries = _to_the_end(follower)
    same_text, same_request = (
        runs[name].to_numpy() == runs[name].to_numpy()[last] for name in ("same_text", "request")
    )
    unchanged = ~failed[last] & same_text & same_request
    conditions = {
        TIMED_OUT: unchanged & (runs["kind"].to_numpy() == KINDS.index("timeout")),
        TRANSIENT: unchanged,
        CHANGED: ~failed[last] & same_text,
        SIMILAR: ~failed[last],
        KEPT_FAILING: (tries > 0) | np.isin(places, follower),
        ABANDONED: runs["end"].to_numpy() + CONTEXT_S < log.every["submit"].max(),
    }
    successes = (~runs["failed"]).groupby(runs["application"]).cumsum().to_numpy()
    loop, left = _to_the_end(np.where(successes[follower] == successes, follower, -1))
    fate = np.select(list(conditions.values()), list(conditions), TOO_RECENT)
    found = {"fate": fate, "tries": tries, "succeeded": ~failed[last], "loop": loop, "failures_left": left}
    return log.losses.assign(**{name: values[failed] for name, values in found.items()})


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
    sums = failures[COSTS].assign(at_first_retry=failures["succeeded"] & (failures["tries"] == 1))
    sums["timeouts"] = failures["kind"] == KINDS.index("timeout")
    table = sums.groupby(failures["fate"]).sum().reindex(range(len(FATES)), fill_value=0)
    table.insert(1, "share", table["failed"] / max(len(failures), 1))
    return table.rename(index=FATES.__getitem__).reset_index()


def loops(log: Log, failures: pd.DataFrame) -> pd.DataFrame:
    """The chains in which one failure followed another, costliest first."""
    chains = failures.groupby("loop")
    tries = chains["failures_left"].max() - chains["failures_left"].min() + 1
    table = pd.concat([tries.rename("tries"), chains[COSTS].sum()], axis=1)
    for name, moments in (("from", chains["submit"].min()), ("to", chains["end"].max())):
        table[name] = moments.to_numpy().astype("datetime64[s]").astype("datetime64[D]").astype(str)
    table["then"] = np.where(chains["succeeded"].all(), "succeeded", "stopped")
    return with_names(log, failures, "loop", costliest(table[tries >= FEWEST_TRIES_IN_A_LOOP]))
