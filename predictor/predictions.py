"""The prediction columns, the same in a replay and a live score."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jobrisk.predictor.score_columns import KEY

_DTYPES = dict.fromkeys(["runtime_s", "runtime_bound_s", "wait_bound_s"], "Int64")
_DTYPES |= {"tasks": "int64", "wait_note": "str", "reasons": "object", "advice": "object"}


def predictions(jobs: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    typed = {name: pd.Series(values, dtype=_DTYPES.get(name, "float64")) for name, values in columns.items()}
    return jobs[KEY].reset_index(drop=True).assign(**typed)
