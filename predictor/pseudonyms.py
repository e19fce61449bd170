"""Made-up users, accounts, names and paths, for a report that leaves the site."""

from collections.abc import Mapping

import pandas as pd

from jobrisk.features.arrays import Hashes


def anonymized(jobs: pd.DataFrame, groups: Mapping[str, Hashes]) -> pd.DataFrame:
    """Numbered by first appearance, so they hold nothing of the text. One cluster's names and paths stay alike."""

    def numbered(prefix: str, values: "Hashes | pd.Series[str]") -> "pd.Series[str]":
        return prefix + pd.Series(pd.factorize(values)[0] + 1, jobs.index, "int64[pyarrow]").astype("str")

    made_up = {
        "user": numbered("user", jobs["user"]),
        "account": numbered("account", jobs["account"]),
        "name": numbered("app", groups.get("name_cluster", groups["name"])) + numbered("_run", groups["name"]),
        "workdir": numbered("/project", groups.get("path_cluster", groups["dir"])) + numbered("/dir", groups["dir"]),
    }
    return jobs.drop(columns="command").assign(
        **{name: texts.where(jobs[name].notna()) for name, texts in made_up.items()}
    )
