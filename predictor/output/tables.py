"""Tables as CSV, gzip, Parquet or JSON."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.output.wording import for_spreadsheet


def with_iso_times(table: pd.DataFrame) -> pd.DataFrame:
    def texts(column: pd.Series[Any]) -> pd.Series[str]:
        spaced = pa.array(column.to_numpy("datetime64[s]")).cast(pa.large_string())
        return pd.Series(spaced, table.index, "str").str.replace(" ", "T") + "Z"

    return table.assign(**{str(name): texts(column) for name, column in table.select_dtypes("datetimetz").items()})


def plain_values(column: pd.Series[Any]) -> list[Any]:
    """With None for what is unknown."""
    return column.to_numpy(dtype=object, na_value=None).tolist()  # type: ignore[call-overload, no-any-return]


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows as plain values, ready for JSON."""
    columns = [plain_values(values) for _, values in with_iso_times(table).items()]
    names = list(table.columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _write_csv(table: pd.DataFrame, target: Path, compression: Literal["gzip"] | None) -> None:
    texts = {name: for_spreadsheet(table[name]) for name in table.columns if table[name].dtype == "str"}
    with_iso_times(table.assign(**texts)).to_csv(target, index=False, compression=compression)


def write_table(table: pd.DataFrame, path: Path) -> None:
    """The format follows the name: .parquet, .gz for compressed CSV, or else CSV."""
    with replacing(path) as draft:
        if path.suffix == ".parquet":
            table.to_parquet(draft, index=False)
        else:
            _write_csv(table, draft, "gzip" if path.suffix == ".gz" else None)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file appears whole or not at all. It holds everybody's jobs, so it is private to its owner."""
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        target = path.resolve()
        descriptor, name = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
        os.close(descriptor)
        try:
            yield Path(name)
            Path(name).replace(target)
        finally:
            Path(name).unlink(missing_ok=True)
    except OSError as error:
        raise JobriskError(f"{path}: cannot be written: {error.strerror or error}") from error
