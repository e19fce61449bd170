"""The groups of like jobs whose past each job is compared with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features import text_keys
from jobrisk.features.arrays import MISSING, Distinct, Floats, Hashes, combined, hashed, hashed_size, within
from jobrisk.features.clusters import Keys, cluster_of, extend_clusters
from jobrisk.features.table import SIZES, numbers, seconds

Clustering: TypeAlias = Literal["fuzzy", "keys", "off"]
SHARED = ("partition", "site")
"""The groups that span users. All others hold one user's jobs."""
TEXTS = ("user", "name", "workdir", "partition", "cluster")


@dataclass(frozen=True)
class Grouping:
    """For each kind of group, each job's group as a hash (MISSING if it has none)."""

    groups: dict[str, Hashes]
    clusters: pd.DataFrame


def group_jobs(jobs: pd.DataFrame, clustering: Clustering, clusters: pd.DataFrame | None = None) -> Grouping:
    """Group jobs, which are in submission order. `clusters` is the table of their users' other jobs."""

    def clustered(keys: Keys) -> Hashes:
        nonlocal clusters
        clusters = extend_clusters(clusters, _first_sightings(jobs, keys))
        return cluster_of(clusters, keys.ids)

    texts, sizes = {name: pa.array(jobs[name]) for name in TEXTS}, {name: numbers(jobs[name]) for name in SIZES}
    groups = groups_of(texts, sizes, clustering, clustered)
    assert clusters is not None
    return Grouping(groups, clusters)


def groups_of(
    texts: Mapping[str, pa.Array],
    sizes: Mapping[str, Floats],
    clustering: Clustering,
    clustered: Callable[[Keys], Hashes],
) -> dict[str, Hashes]:
    """`clustered` gives the fuzzy cluster of each job's key."""
    user = hashed(texts["user"])
    names, paths = Distinct(texts["name"]), Distinct(pc.utf8_rtrim(texts["workdir"], "/"))
    pattern, path = text_keys.patterns(names.texts), text_keys.path_letters(paths.texts)
    parent = text_keys.parents(path)
    parent_group = within(user, paths.hashes(parent))
    keys = Keys.of(names, text_keys.letters(pattern), user), Keys.of(paths, text_keys.leaves(path), parent_group)

    groups = {"name": within(user, names.hashes()), "dir": within(user, paths.hashes())}
    name_cluster, path_cluster = {
        "fuzzy": [clustered(each) for each in keys],
        "keys": [each.ids for each in keys],
        "off": [groups["name"], groups["dir"]],
    }[clustering]
    if clustering != "off":
        groups |= {
            "name_pattern": within(user, names.hashes(pattern)),
            "name_cluster": name_cluster,
            "path_cluster": path_cluster,
            "parent": parent_group,
            "grandparent": within(user, paths.hashes(text_keys.parents(parent))),
        }
    size = {name: hashed_size(values) for name, values in sizes.items()}
    shape = combined(*size.values())
    return groups | {
        "user": user,
        "application": combined(user, np.where(name_cluster == MISSING, shape, name_cluster), path_cluster),
        "request": combined(user, shape),
        "cpus": within(user, size["cpus"]),
        "limit": within(user, size["time_limit_s"]),
        "partition": within(hashed(texts["cluster"]), hashed(texts["partition"])),
        "site": np.ones_like(user),
    }


def _first_sightings(jobs: pd.DataFrame, keys: Keys) -> pd.DataFrame:
    first = np.flatnonzero(~pd.Index(keys.ids).duplicated() & (keys.ids != MISSING))
    sightings = {
        "user": jobs["user"].array[first],
        "scope": keys.scopes[first],
        "key": pd.array(keys.texts.take(keys.places[first]), dtype="str"),
        "id": keys.ids[first],
        "first_seen": seconds(jobs["submit"])[first],
    }
    return pd.DataFrame(sightings)
