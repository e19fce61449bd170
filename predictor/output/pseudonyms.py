"""Made-up users, accounts, names and paths, for a report that leaves the site."""

import pandas as pd

from jobrisk.features.arrays import Hashes
from jobrisk.features.encoding import JobArrays


def anonymized(jobs: pd.DataFrame, arrays: JobArrays) -> pd.DataFrame:
    """Numbered by first appearance, so they hold nothing of the text. One cluster's names and paths stay alike."""

    def numbered(prefix: str, values: Hashes | pd.Series[str]) -> pd.Series[str]:
        return prefix + pd.Series(pd.factorize(values)[0] + 1, jobs.index, "int64[pyarrow]").astype("str")

    made_up = {
        "user": numbered("user", jobs["user"]),
        "account": numbered("account", jobs["account"]),
        "name": numbered("app", arrays.group("name_cluster")) + numbered("_run", arrays.group("name")),
        "workdir": numbered("/project", arrays.group("path_cluster")) + numbered("/dir", arrays.group("dir")),
    }
    return jobs.drop(columns="command").assign(
        **{name: texts.where(jobs[name].notna()) for name, texts in made_up.items()}
    )
