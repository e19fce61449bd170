"""The groups of like jobs whose past each job is compared with."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from jobrisk.features import text_keys
from jobrisk.features.arrays import MISSING, Hashes, combined, hashed, within
from jobrisk.features.clusters import cluster_of, extend_clusters
from jobrisk.features.table import SIZES, seconds

Clustering: TypeAlias = Literal["fuzzy", "keys", "off"]
SHARED = ("account", "partition", "shape", "site")
"""The groups that span users. All others hold one user's jobs."""


@dataclass(frozen=True)
class Grouping:
    """For each kind of group, each job's group as a hash (MISSING if it has none)."""

    groups: dict[str, Hashes]
    clusters: pd.DataFrame


def group_jobs(jobs: pd.DataFrame, clustering: Clustering, clusters: pd.DataFrame | None = None) -> Grouping:
    """Group jobs, which are in submission order. `clusters` is the table of their users' other jobs."""
    user = hashed(jobs["user"])
    names, paths = _Distinct(jobs["name"]), _Distinct(jobs["workdir"].str.rstrip("/"))
    pattern = text_keys.patterns(names.texts)
    path = text_keys.path_letters(paths.texts)
    parent = text_keys.parents(path)
    parent_group = within(user, paths.hashes(parent))
    name_keys = _keys(jobs, names, text_keys.letters(pattern), scope=user)
    path_keys = _keys(jobs, paths, text_keys.leaves(path), scope=parent_group)
    clusters = extend_clusters(clusters, pd.concat([name_keys[1], path_keys[1]], ignore_index=True))

    groups = {"name": within(user, names.hashes(names.texts)), "dir": within(user, paths.hashes(paths.texts))}
    if clustering == "off":
        name_cluster, path_cluster = groups["name"], groups["dir"]
    else:
        name_cluster, path_cluster = name_keys[0], path_keys[0]
        if clustering == "fuzzy":
            name_cluster, path_cluster = (cluster_of(clusters, name_cluster), cluster_of(clusters, path_cluster))
        groups |= {
            "name_pattern": within(user, names.hashes(pattern)),
            "name_cluster": name_cluster,
            "path_cluster": path_cluster,
            "parent": parent_group,
            "grandparent": within(user, paths.hashes(text_keys.parents(parent))),
        }
    # No GPUs is the same request whether a source says 0 or nothing.
    size = {column: hashed(jobs[column].replace(0, pd.NA)) for column in SIZES}
    shape, cluster = combined(*size.values()), hashed(jobs["cluster"])
    groups |= {
        "user": user,
        "application": combined(user, np.where(name_cluster == MISSING, shape, name_cluster), path_cluster),
        "request": combined(user, shape),
        "cpus": within(user, size["cpus"]),
        "limit": within(user, size["time_limit_s"]),
        "account": hashed(jobs["account"]),
        "partition": within(cluster, hashed(jobs["partition"])),
        "shape": combined(cluster, shape),
        "site": np.ones_like(user),
    }
    return Grouping(groups, clusters)


class _Distinct:
    """A text column's distinct values, so that each is worked on once."""

    def __init__(self, column: "pd.Series[str]") -> None:
        self.codes, distinct = pd.factorize(column)
        self.texts = pd.Series(distinct, dtype="str")

    def hashes(self, derived: "pd.Series[str]") -> Hashes:
        """For each job, the hash of what was derived from its text."""
        return np.append(hashed(derived), MISSING)[self.codes]


def _keys(jobs: pd.DataFrame, column: _Distinct, keys: "pd.Series[str]", scope: Hashes) -> tuple[Hashes, pd.DataFrame]:
    """Each job's key id, and the first sighting of each key."""
    ids = within(scope, column.hashes(keys))
    first = np.flatnonzero(~pd.Index(ids).duplicated() & (ids != MISSING))
    sightings = {
        "user": jobs["user"].array[first],
        "scope": scope[first],
        "key": keys.array[column.codes[first]],
        "id": ids[first],
        "first_seen": seconds(jobs["submit"])[first],
    }
    return ids, pd.DataFrame(sightings)
