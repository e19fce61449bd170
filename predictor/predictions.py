"""The prediction columns, the same in a replay and a live score."""

import pandas as pd

from jobrisk.features.arrays import Floats, Ints


def predictions(jobs: pd.DataFrame, rows: Ints, risk: Floats) -> pd.DataFrame:
    return jobs[["job_id", "cluster", "submit"]].take(rows).assign(p_fail=risk).reset_index(drop=True)
