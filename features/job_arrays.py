"""Jobs as plain arrays, free of text: all that a timeline is made from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import Ints, hashed
from jobrisk.features.clusters import ClusterIndex
from jobrisk.features.groups import TEXTS, Clustering, group_jobs, groups_of
from jobrisk.features.labels import LabelPolicy, kinds
from jobrisk.features.table import NEVER, SIZES, identities, numbers, seconds
from jobrisk.features.task_ranges import task_count

_NOT_YET = {"start": NEVER, "end": NEVER, "label": np.nan, "exit_code": np.nan, "kind": 0, "timed_out": False}


@dataclass(frozen=True)
class JobArrays:
    groups: dict[str, Any]
    columns: dict[str, Any]

    @classmethod
    def of(
        cls, jobs: pd.DataFrame, policy: LabelPolicy, clustering: Clustering, clusters: pd.DataFrame | None
    ) -> "JobArrays":
        columns: dict[str, Any] = {name: seconds(jobs[name]) for name in ("submit", "start", "end")}
        columns |= {name: numbers(jobs[name]) for name in (*SIZES, "exit_code")}
        columns |= {
            "identity": identities(jobs),
            "cluster": hashed(jobs["cluster"]),
            "tasks": _task_counts(jobs["job_id"]),
            "in_array": jobs["array_id"].notna().to_numpy(),
            "label": policy.labels(jobs),
            "kind": kinds(jobs).astype(np.int8),
            "timed_out": (jobs["state"] == "TIMEOUT").to_numpy(),
        }
        return cls(group_jobs(jobs, clustering, clusters).groups, columns)

    @classmethod
    def of_request(
        cls, request: Mapping[str, Any], now: int, clustering: Clustering, clusters: ClusterIndex
    ) -> "JobArrays":
        """One job submitted now, without the cost of a data frame."""
        texts = {name: pa.array([request.get(name)], pa.large_string()) for name in TEXTS}
        sizes = {name: np.array([request.get(name)], dtype=np.float64) for name in SIZES}
        plain = {"submit": now, "tasks": task_count(request["job_id"]), "in_array": bool(request.get("array_id"))}
        columns = {name: np.array([value]) for name, value in (plain | _NOT_YET).items()}
        columns |= sizes | {"identity": np.zeros(1, np.uint64), "cluster": hashed(texts["cluster"])}
        return cls(groups_of(texts, sizes, clustering, clusters.clustered), columns)

    def __getitem__(self, rows: slice | Ints) -> "JobArrays":
        return JobArrays(
            *({name: values[rows] for name, values in each.items()} for each in (self.groups, self.columns))
        )

    @classmethod
    def joined(cls, parts: Iterable["JobArrays"]) -> "JobArrays":
        """Each array's pieces are let go as soon as they are joined."""
        pieces: tuple[dict[str, list[Any]], ...] = defaultdict(list), defaultdict(list)
        for part in parts:
            for found, arrays in zip(pieces, (part.groups, part.columns), strict=True):
                for name, values in arrays.items():
                    found[name].append(values)
        return cls(*({name: np.concatenate(found.pop(name)) for name in list(found)} for found in pieces))


def _task_counts(job_ids: "pd.Series[str]") -> Ints:
    counts, ranged = np.ones(len(job_ids), dtype=np.int64), job_ids.str.endswith("]").to_numpy()
    counts[ranged] = [task_count(job_id) for job_id in job_ids[ranged]]
    return counts
