"""Some of the names and paths that clustering joined, for a reader to judge it by."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jobrisk.features.arrays import MISSING, Hashes

MOST_CLUSTERS = 6
MOST_TEXTS = 3
_LONGEST_TEXT = 80


def cluster_examples(jobs: pd.DataFrame, groups: Mapping[str, Hashes]) -> pd.DataFrame:
    """The clusters with the most distinct texts, one for each user."""
    rows = []
    for of, column, exact in (("name", "name", "name"), ("path", "workdir", "dir")):
        clusters = groups.get(f"{of}_cluster", groups[exact])
        firsts = np.flatnonzero(~pd.Index(groups[exact]).duplicated() & (clusters != MISSING))
        seen = jobs[["user", column]].take(firsts).assign(cluster=clusters[firsts])
        seen["texts"] = seen.groupby("cluster")["user"].transform("size")
        largest = seen[seen["texts"] > 1].sort_values("texts", ascending=False, kind="stable").drop_duplicates("user")
        for cluster, user in zip(largest["cluster"][:MOST_CLUSTERS], largest["user"], strict=False):
            texts = seen[column][seen["cluster"] == cluster].str.slice(0, _LONGEST_TEXT)
            shown = ", ".join(texts.iloc[:: max(len(texts) // MOST_TEXTS, 1)].iloc[:MOST_TEXTS])
            rows.append((of, user, int(np.sum(clusters == cluster)), len(texts), shown))
    return pd.DataFrame(rows, columns=["of", "user", "jobs", "distinct", "for_example"])
