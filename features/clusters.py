"""Fuzzy clusters of each user's name and path keys.

A cluster table has one row per key: `user`, `scope` (keys compete only within one), `key`, its hash
`id`, `first_seen`, and `cluster`, the id of the key that founded its cluster. It depends only on the
set of jobs, never on the order in which their records arrived.
"""

from collections import deque
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd
import pyarrow as pa
from rapidfuzz import fuzz, process

from jobrisk.features.arrays import MISSING, Distinct, Hashes, Ints, within

SIMILARITY = 80
# These two bound the work for each key.
NEWEST_CLUSTERS = 128
COMPARED_CHARACTERS = 64


@dataclass(frozen=True)
class Keys:
    """Each job's key: its id, its scope, and its place among the distinct `texts`."""

    ids: Hashes
    scopes: Hashes
    texts: pa.Array
    places: Ints

    @classmethod
    def of(cls, column: Distinct, texts: pa.Array, scopes: Hashes) -> "Keys":
        return cls(within(scopes, column.hashes(texts)), scopes, texts, column.places)


def extend_clusters(known: pd.DataFrame | None, seen: pd.DataFrame) -> pd.DataFrame:
    """Add the keys in `seen` (a cluster table without `cluster`, each key once) to `known`.

    Only new keys are assigned, and any of their scope that a late record shows to have come after them.
    """
    if known is None:
        known = seen.iloc[:0].assign(cluster=MISSING)
    first_known = known.set_index("id")["first_seen"].reindex(seen["id"]).to_numpy(dtype=float)
    fresh = seen[~(first_known <= seen["first_seen"].to_numpy())]
    if fresh.empty:
        return known
    touched = known["scope"].isin(fresh["scope"])
    later = touched & (known["first_seen"] >= fresh["first_seen"].min())
    due = pd.concat([fresh, known[later].drop(columns="cluster")]).drop_duplicates("id")
    order = ["scope", "first_seen", "key"]
    founders = known[touched & ~later & (known["cluster"] == known["id"])].sort_values(order)
    due = due.sort_values(order)
    due["cluster"] = _assign(due, founders.groupby("scope").tail(NEWEST_CLUSTERS))
    return pd.concat([known[~later], due], ignore_index=True)


def cluster_of(clusters: pd.DataFrame, ids: Hashes) -> Hashes:
    position = pd.Index(clusters["id"]).get_indexer(pd.Index(ids))
    return np.asarray(np.append(clusters["cluster"].to_numpy(dtype=np.uint64), MISSING)[position])


class _Founders:
    """The newest clusters of one scope."""

    def __init__(self) -> None:
        self.keys: deque[str] = deque(maxlen=NEWEST_CLUSTERS)
        self.ids: deque[int] = deque(maxlen=NEWEST_CLUSTERS)

    def add(self, key: str, identity: int) -> None:
        self.keys.append(key)
        self.ids.append(identity)

    def nearest(self, key: str) -> int | None:
        match = process.extractOne(key, self.keys, scorer=fuzz.ratio, score_cutoff=SIMILARITY)
        return self.ids[match[2]] if match else None


class ClusterIndex:
    """A cluster table, for looking up the key of a job that comes after all of it."""

    def __init__(self, clusters: pd.DataFrame) -> None:
        self._ids, self._clusters = pd.Index(clusters["id"]), clusters["cluster"].to_numpy()
        self._ids.get_indexer(self._ids[:1])  # Builds its hash table now, not in the first request.
        founders = clusters[clusters["cluster"] == clusters["id"]].sort_values(["scope", "first_seen", "key"])
        self._founders = _by_scope(founders.groupby("scope").tail(NEWEST_CLUSTERS))

    def clustered(self, keys: Keys) -> Hashes:
        if (identity := keys.ids[0]) in self._ids:
            return np.array([self._clusters[self._ids.get_loc(identity)]], dtype=np.uint64)
        founders = self._founders.get(int(keys.scopes[0])) if identity != MISSING else None
        nearest = founders.nearest(keys.texts[0].as_py()[:COMPARED_CHARACTERS]) if founders else None
        return np.array([nearest or identity], dtype=np.uint64)


def _by_scope(founders: pd.DataFrame) -> dict[int, _Founders]:
    scopes: dict[int, _Founders] = {}
    for scope, _, key, identity in _rows(founders):
        scopes.setdefault(scope, _Founders()).add(key, identity)
    return scopes


def _assign(due: pd.DataFrame, founders: pd.DataFrame) -> Hashes:
    scopes, clusters = _by_scope(founders), []
    for (scope, _), together in groupby(_rows(due), itemgetter(0, 1)):
        # Clusters from the same second come last, so they cannot hide history that a job would have had.
        earlier, same_second = scopes.setdefault(scope, _Founders()), _Founders()
        for _, _, key, identity in together:
            cluster = earlier.nearest(key) or same_second.nearest(key)
            if cluster is None:
                same_second.add(key, identity)
            clusters.append(cluster or identity)
        earlier.keys.extend(same_second.keys)
        earlier.ids.extend(same_second.ids)
    return np.array(clusters, dtype=np.uint64)


def _rows(table: pd.DataFrame) -> "zip[tuple[int, int, str, int]]":
    keys = table["key"].str.slice(0, COMPARED_CHARACTERS).tolist()
    return zip(table["scope"].tolist(), table["first_seen"].tolist(), keys, table["id"].tolist(), strict=True)
