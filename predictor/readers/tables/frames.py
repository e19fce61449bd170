"""The columns of Parquet files and data frames, which may be of any type, as numbers, times or text."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.predictor.readers.text import as_text, decoded

_JOINED_BY = {"node_list": ",", "partition": ",", "alloc_gres": ",", "command": " "}


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Whole numbers stay whole beside gaps, since a float would lose the last digits of a large one."""
    columns = {at: _from_arrow(column) for at, column in enumerate(table.columns)}
    return pd.DataFrame(columns, copy=False).set_axis(table.column_names, axis=1)


def _from_arrow(column: pa.ChunkedArray) -> pd.Series[Any]:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            column = column.cast(pa.large_binary())
    whole = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()} if column.null_count else {}
    series: pd.Series[Any] = column.to_pandas(types_mapper=whole.get)
    return series


def flat(column: pd.Series[Any], ours: str) -> pd.Series[Any]:
    """`ours` is our name for the column."""
    if isinstance(column.dtype, pd.ArrowDtype):
        column = _from_arrow(pa.chunked_array(pa.array(column))).set_axis(column.index)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype.kind in "iufM" or column.dtype == "str":
        return column
    return pd.Series([_cell(value, ours) for value in column.tolist()], column.index, "str")


def _cell(value: Any, ours: str) -> str | None:
    if isinstance(value, list | tuple | np.ndarray):
        return _listed([text for each in value if (text := _cell(each, ours))], ours)
    if isinstance(value, dict) and "number" in value:
        # Slurm's JSON wraps its numbers so.
        return _cell(value["number"], ours) if value.get("set", True) and not value.get("infinite") else None
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return None
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, Decimal | float):
        # Six places, since three could be taken for thousands.
        return f"{value:.6f}".removesuffix(".000000")
    return decoded(value) if isinstance(value, bytes) else as_text(value)


def _listed(texts: list[str], ours: str) -> str | None:
    """A state comes before its flags. Any other list that we cannot join is left for validation to reject."""
    if len(texts) < 2 or ours == "state":
        return texts[0] if texts else None
    if ours == "nodes":
        return str(len(set(texts)))
    distinct = dict.fromkeys(texts) if ours == "node_list" else texts
    return _JOINED_BY[ours].join(distinct) if ours in _JOINED_BY else f"[{', '.join(texts)}]"
