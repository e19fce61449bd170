"""The prediction columns, the same in a replay and a live score."""

import pandas as pd

from jobrisk.features.arrays import Floats


def predictions(jobs: pd.DataFrame, risk: Floats) -> pd.DataFrame:
    return jobs[["job_id", "cluster", "submit"]].assign(p_fail=risk).reset_index(drop=True)
