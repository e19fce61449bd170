"""The job table itself, as CSV, Parquet or a data frame."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from jobrisk.features.errors import JobriskError
from jobrisk.features.table import DTYPES, REQUIRED
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.safe_text import from_spreadsheet

_HINT = f"A job table needs {', '.join(REQUIRED)}; sacct output needs -P and its header."


def from_frame(frame: pd.DataFrame, source: str, unit: str = "row") -> RawLog:
    names = pd.Index([str(name).strip().lower() for name in frame.columns])
    ours = names.isin(list(DTYPES))
    if repeated := names[ours & names.duplicated()].tolist():
        raise JobriskError(f"{source}: column {repeated[0]} appears twice")
    return RawLog(source, frame.loc[:, ours].set_axis(names[ours], axis=1), unit, export_hint=_HINT)


def read_parquet(data: bytes, source: str) -> RawLog:
    frame = pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read().to_pandas()
    return from_frame(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), source)


def read_csv(data: bytes, source: str) -> RawLog:
    """`data` is valid UTF-8."""
    data = data if data.endswith(b"\n") else data + b"\n"
    misshapen: dict[int, str] = {}

    def note(row: pyarrow.csv.InvalidRow) -> str:
        misshapen[row.number] = row.text
        return "skip"

    header = data[: data.index(b"\n") + 1]
    names = pyarrow.csv.read_csv(pa.BufferReader(header)).column_names
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        # Rows are numbered only when one thread reads them.
        pyarrow.csv.ReadOptions(use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=note),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    lines, bad_lines = _line_numbers(table, misshapen, quoted=b'"' in data)
    filled = sum(pc.binary_length(column).to_numpy() for column in table.columns) > 0
    raw = from_frame(table.to_pandas().set_axis(lines)[filled], source, "line")
    raw.columns = raw.columns.assign(
        **{
            name: from_spreadsheet(raw.columns[name])
            for name, dtype in DTYPES.items()
            if dtype == "str" and name in raw.columns
        }
    )
    raw.reject_lines(bad_lines, f"does not have the header's {len(names)} fields")
    return raw


def _line_numbers(table: pa.Table, misshapen: dict[int, str], *, quoted: bool) -> tuple[pd.Index, list[int]]:
    """Where the good records begin, and every line that the bad ones take up."""
    good = np.ones(table.num_rows + len(misshapen), dtype=bool)
    good[[number - 2 for number in misshapen]] = False
    height = np.ones(len(good), dtype=np.int64)
    if quoted:
        height[good] += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        height[~good] = [text.rstrip("\n").count("\n") + 1 for text in misshapen.values()]
    first = 2 + height.cumsum() - height
    # An unclosed quote swallows the jobs below it, so each of its lines counts as lost.
    lost = [line for at, lines in zip(first[~good], height[~good], strict=True) for line in range(at, at + lines)]
    return pd.Index(first[good]), lost
