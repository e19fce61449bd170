"""Jobs as plain arrays, free of text, and the groups of like jobs that each belongs to.

Everything after this module works on these arrays. A group is named by a hash, which is the same in every process.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jobrisk.features import clustering as keys
from jobrisk.features.arrays import MISSING, Bools, Distinct, Floats, Hashes, Ints, combined, hashed, scrambled, within
from jobrisk.features.clustering import Clustering, Clusters, Keys
from jobrisk.features.labels import LabelPolicy, kinds
from jobrisk.features.schema import NEVER, SIZES, identities, numbers, seconds
from jobrisk.features.task_ranges import task_count

USER_GROUPS = (
    *("user", "application", "name", "request", "dir", "cpus", "limit"),
    *("name_pattern", "name_cluster", "path_cluster", "parent"),
)
"""Each of these holds jobs of one user only."""
SITE_GROUPS = ("site", "partition")
GROUPS = (*USER_GROUPS, *SITE_GROUPS, "cluster")
REQUEST_COLUMNS = ["job_id", "array_id", "user", "account", "cluster", "partition", "name", "workdir", *SIZES]
CLUSTERED_COLUMNS = ["user", "name", "workdir", "submit"]
_SALTS = np.arange(len(GROUPS), dtype=np.uint64)[:, None]


@dataclass(frozen=True)
class JobArrays:
    """Each array's last axis has an element for each job. Times are seconds since 1970, or NEVER."""

    groups: Hashes
    """A row for each of GROUPS: the job's group of that kind, or MISSING."""
    sizes: Floats
    """A row for each of SIZES."""
    tasks: Ints
    in_array: Bools
    submit: Ints
    start: Ints
    end: Ints
    label: Floats
    """1 for a failure, 0 for a success, and NaN for neither."""
    kind: Ints
    """The place in KINDS of the job's state, should that count as a failure."""
    exit_code: Floats
    peak_mem_mb: Floats
    identity: Hashes
    """The seed of the job's random draws."""

    def __len__(self) -> int:
        return len(self.submit)

    def __getitem__(self, rows: slice | Ints | Bools) -> JobArrays:
        return JobArrays(*(values[..., rows] for values in vars(self).values()))

    def group(self, kind: str) -> Hashes:
        return self.groups[GROUPS.index(kind)]  # type: ignore[no-any-return]

    def size(self, name: str) -> Floats:
        return self.sizes[SIZES.index(name)]  # type: ignore[no-any-return]

    @property
    def runtime(self) -> Floats:
        """In seconds, or NaN for a job that has not run to an end."""
        return np.where(np.maximum(self.start, self.end) < NEVER, self.end - self.start, np.nan)

    @classmethod
    def joined(cls, parts: Iterable[JobArrays]) -> JobArrays:
        """Each array's pieces are let go as soon as they are joined."""
        pieces: dict[str, list[Any]] = {each.name: [] for each in fields(cls)}
        for part in parts:
            for name, values in vars(part).items():
                pieces[name].append(values)
        return cls(*(np.concatenate(pieces.pop(name), axis=-1) for name in list(pieces)))


@dataclass(frozen=True)
class Encoder:
    """Turns jobs into arrays, by a site's settings and the clusters that it knows already."""

    policy: LabelPolicy
    clustering: Clustering
    clusters: Clusters

    def jobs(self, table: pd.DataFrame, *, for_sampling: bool = False) -> JobArrays:
        """A job table's rows. Only jobs that are to be sampled need an identity, which is slow to hash."""
        return replace(
            self.requests(as_requests(table))[0],
            start=seconds(table["start"]),
            end=seconds(table["end"]),
            label=self.policy.labels(table).astype(np.float32),
            kind=kinds(table).astype(np.int8),
            exit_code=numbers(table["exit_code"]).astype(np.float32),
            peak_mem_mb=numbers(table["peak_mem_mb"]).astype(np.float32),
            identity=identities(table) if for_sampling else np.zeros(len(table), np.uint64),
        )

    def requests(self, table: pa.Table) -> tuple[JobArrays, Encoder]:
        """Jobs that have not started, from `as_requests`, and an encoder that knows their names and paths too."""
        # Many logs name GPUs only for the jobs that asked for some, while a script that names none says 0.
        sizes = np.array([table[name].to_numpy() for name in SIZES], dtype=np.float64)
        np.nan_to_num(sizes[SIZES.index("gpus")], copy=False)
        submit, count = table["submit"].to_numpy(), table.num_rows
        groups, clusters = self._groups(table, sizes, submit)
        tasks, ranges = np.ones(count, dtype=np.int64), pc.ends_with(table["job_id"], "]").to_numpy()
        tasks[ranges] = list(map(task_count, table["job_id"].filter(ranges).to_pylist())) if ranges.any() else 1
        never, unknown = np.full(count, NEVER), np.full(count, np.nan, dtype=np.float32)
        outcome = never, never, unknown, np.zeros(count, np.int8), unknown, unknown, np.zeros(count, np.uint64)
        arrays = JobArrays(groups, sizes, tasks, table["array_id"].is_valid().to_numpy(), submit, *outcome)
        return arrays, replace(self, clusters=clusters)

    def knowing(self, table: pd.DataFrame) -> Encoder:
        """An encoder whose clusters hold these jobs' names and paths. It reads only CLUSTERED_COLUMNS."""
        if self.clustering != "fuzzy" or table.empty:
            return self
        return replace(self, clusters=self._text_groups(as_requests(table), seconds(table["submit"]))[1])

    def _text_groups(self, table: pa.Table, submit: Ints) -> tuple[dict[str, Hashes], Clusters]:
        user, clusters = hashed(table["user"]), self.clusters
        names, paths = Distinct(table["name"]), Distinct(pc.utf8_rtrim(table["workdir"], "/"))
        name, path = within(user, names.hashes()), within(user, paths.hashes())
        pattern, name_cluster, path_cluster, parent = name, name, path, np.zeros_like(user)
        if self.clustering != "off":
            patterns, letters = keys.patterns(names.texts), keys.path_letters(paths.texts)
            pattern, parent = within(user, names.hashes(patterns)), within(user, paths.hashes(keys.parents(letters)))
            both = Keys.of(names, keys.letters(patterns), user), Keys.of(paths, keys.leaves(letters), parent)
            name_cluster, path_cluster = (each.ids for each in both)
            if self.clustering == "fuzzy":
                clusters = clusters.extended(both[0], table["user"], submit).extended(both[1], table["user"], submit)
                name_cluster, path_cluster = clusters.of(np.array([name_cluster, path_cluster]))
        groups = {"user": user, "name": name, "dir": path, "name_pattern": pattern, "parent": parent}
        return groups | {"name_cluster": name_cluster, "path_cluster": path_cluster}, clusters

    def _groups(self, table: pa.Table, sizes: Floats, submit: Ints) -> tuple[Hashes, Clusters]:
        (groups, clusters), cluster = self._text_groups(table, submit), hashed(table["cluster"])
        user, name_cluster = groups["user"], groups["name_cluster"]
        size = dict(zip(SIZES, scrambled(np.fmax(sizes, 0).astype(np.uint64)), strict=True))
        shape = combined(*size.values())
        groups |= {
            "application": combined(
                user, np.where(name_cluster == MISSING, shape, name_cluster), groups["path_cluster"]
            ),
            "request": combined(user, shape),
            "cpus": within(user, size["cpus"]),
            "limit": within(user, size["time_limit_s"]),
            "site": np.ones_like(user),
            "partition": within(cluster, hashed(table["partition"])),
            "cluster": cluster + np.uint64(1),
        }
        # Groups of two kinds never share a hash, so all kinds can be indexed together.
        stacked = np.array([groups[kind] for kind in GROUPS])
        stacked += _SALTS * (stacked != MISSING)
        return stacked, clusters


def as_requests(jobs: pd.DataFrame) -> pa.Table:
    """What was known of a job table's rows at submission, with that time in seconds."""
    columns = {name: pa.array(jobs[name].array) for name in REQUEST_COLUMNS if name in jobs}
    return pa.table(columns | {"submit": seconds(jobs["submit"])})


def encode(jobs: pd.DataFrame, policy: LabelPolicy | None = None, clustering: Clustering = "fuzzy") -> JobArrays:
    """A whole history, which needs no clusters but its own."""
    return Encoder(policy or LabelPolicy(), clustering, Clusters()).jobs(jobs, for_sampling=True)
