"""What a site's partitions allow, what keeps a job from ever starting in one, and where else it could run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from rapidfuzz import fuzz, process

from jobrisk.features.arrays import Floats
from jobrisk.features.schema import SIZES, seconds
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.explain.limits import Allowed
from jobrisk.predictor.output.directives import Directives
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.partitions import Partition

LOOKBACK_DAYS = 365
OPEN_FROM_OWNERS = 3
"""A partition that so many accounts have run in is taken to be open to all."""
_CHANGES = {
    "PartitionNodeLimit": "ask for a number of nodes that the partition allows, or use another partition",
    "PartitionConfig|BadConstraints": "ask for nodes of a kind that the partition has, or use another partition",
    "PartitionDown|PartitionInactive": "use another partition, or wait until this one opens",
    r"(?:QOS|Assoc)Max\w*Per(?:Job|Node)\w*|MaxMemPerLimit": "ask for no more than your QOS and account allow one job",
    "InvalidAccount|InvalidQOS|AccountNotAllowed|QOSNotAllowed": "name an account and a QOS that you may use here",
    "DependencyNeverSatisfied": "cancel it, or take away the dependency, which can no longer be met",
}
_TOO_LONG = "PartitionTimeLimit|(?:QOS|Assoc)MaxWallDurationPerJobLimit"
STUCK = "|".join([_TOO_LONG, *_CHANGES])
"""Slurm's reasons for a job that no amount of waiting will start."""


@dataclass(frozen=True)
class Obstacle:
    note: str
    advice: str
    time_limit_s: float = np.nan
    """The longest limit that would remove it, if a shorter one would."""


@dataclass(frozen=True)
class Partitions:
    by_cluster: Mapping[str, Sequence[Partition]] = field(default_factory=dict)
    """As Slurm told them."""
    in_history: frozenset[str] = frozenset()

    def of(self, cluster: str | None) -> Sequence[Partition]:
        if len(self.by_cluster) == 1 and not (cluster and all(self.by_cluster)):
            return next(iter(self.by_cluster.values()))
        return self.by_cluster.get(cluster or "", ())

    def time_limits(self, requests: pa.Table) -> Floats:
        """The longest limit of each job's partitions by Slurm's own word, or NaN."""

        def longest(cluster: str | None, names: str | None) -> float:
            own = [each for each in self.of(cluster) if each.name in (names or "").split(",")]
            return max((each.time_limit_s or np.inf for each in own), default=np.nan)

        if not self.by_cluster:
            return np.full(len(requests), np.nan)
        places = list(zip(requests["cluster"].to_pylist(), requests["partition"].to_pylist(), strict=True))
        return np.array(list(map({place: longest(*place) for place in set(places)}.get, places)))

    def unknown(self, cluster: str | None, names: str | None) -> Obstacle | None:
        """A partition that is new since the last update is in neither list, so the words claim no more than that."""
        told = [each.name for each in self.of(cluster)]
        known, asked = told or sorted(self.in_history), (names or "").split(",")
        if not (names and known) or set(asked) & set(known):
            return None
        near = process.extractOne(asked[0], known, scorer=fuzz.ratio, processor=str.lower, score_cutoff=70)
        note = (
            f"Slurm lists no partition {names[:40]}" if told else f"no recent job has run in a partition {names[:40]}"
        )
        return Obstacle(note, "check the partition's name" + (f": there is one called {near[0]}" if near else ""))


def stuck(reason: str, limit: float, allowed: float, says: Directives) -> Obstacle:
    """For one of STUCK."""
    note = f"it cannot start as it is ({reason})"
    if not re.fullmatch(_TOO_LONG, reason):
        return Obstacle(
            note, next(change for pattern, change in _CHANGES.items() if re.fullmatch(pattern, reason, re.IGNORECASE))
        )
    if reason.startswith("Partition") and allowed < limit:
        return Obstacle(note, f"lower {says.time(int(allowed))}, or use a partition that allows more", allowed)
    return Obstacle(note, f"lower {says.time_option}, or use a partition and a QOS that allow so long a job")


def with_slurms_limits(allowed: Allowed, limits: Floats) -> Allowed:
    return replace(
        allowed, time_limit_s=np.where(np.isnan(limits), allowed.time_limit_s, limits), told=~np.isnan(limits)
    )


def on_each_partition(job: pd.DataFrame, history: History, partitions: Partitions, now: int) -> pd.DataFrame:
    """A new submission of the job for each partition that is large enough, and that its account may use.

    A job without an account goes by its user.
    """
    request = job.iloc[0]
    owner = "user" if pd.isna(request["account"]) else "account"
    places = _used_partitions(history, owner, request[owner], now)
    # No GPUs on record means none; no limit or memory on record may mean any amount.
    fits = ~(places[list(SIZES)].fillna({"gpus": 0}) < request[list(SIZES)].astype(float)).any(axis=1)
    usable = dict(zip(places.index, fits & (places["own"] | (places["owners"] >= OPEN_FROM_OWNERS)), strict=True))
    for cluster, told in partitions.by_cluster.items():
        usable |= {place: False for place in usable if place[0] == cluster}
        for each in told:
            own = (cluster, each.name) in places.index[places["own"]]
            gpus = places["gpus"].fillna(0).get((cluster, each.name), 0) if each.gpus is None else each.gpus
            usable[cluster, each.name] = _could_run(replace(each, gpus=gpus), request, has_run_there=own)
    found = pd.DataFrame(
        sorted(place for place in usable if usable[place]), columns=["cluster", "partition"], dtype="str"
    )
    return found.mask(found == "").merge(job.drop(columns=["cluster", "partition", "submit"]), how="cross")


def _used_partitions(history: History, owner: str, whose: str, now: int) -> pd.DataFrame:
    """By cluster and partition: the largest of each size that has run, how many owners ran there, and if this one."""
    columns, found = list({"user", owner, "cluster", "partition", "start", "end", "start_unknown", *SIZES}), []
    for jobs in history.each_part(now - LOOKBACK_DAYS * DAY, now, columns):
        ran = jobs[seconds(jobs["end"].where(jobs["start_unknown"], jobs["start"])) < now].fillna({"cluster": ""})
        found.append(ran.groupby(["cluster", "partition", owner], as_index=False)[list(SIZES)].max())
    used = pd.concat(found or [pd.DataFrame(columns=columns)]).astype(dict.fromkeys(SIZES, float))
    places = used.assign(own=used[owner] == whose).groupby(["cluster", "partition"])
    return places[[*SIZES, "own"]].max().astype({"own": bool}).assign(owners=places[owner].nunique())


def _could_run(partition: Partition, request: pd.Series[float], *, has_run_there: bool) -> bool:
    account = str(request["account"])
    admitted = account not in partition.denied_accounts and account in (partition.allowed_accounts or [account])
    too_large = any(
        (most := getattr(partition, size)) is not None and request[size] > most
        for size in SIZES
        if pd.notna(request[size])
    )
    return (has_run_there or (partition.is_open and admitted)) and not too_large
