"""Tables as CSV, gzip, Parquet or JSON."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.safe_text import for_spreadsheet


def with_iso_times(table: pd.DataFrame) -> pd.DataFrame:
    texts = {
        name: pd.Series(np.datetime_as_string(column.to_numpy("datetime64[s]")), table.index, "str").where(
            column.notna()
        )
        + "Z"
        for name, column in table.select_dtypes("datetimetz").items()
    }
    return table.assign(**{str(name): text for name, text in texts.items()})


def csv_ready(table: pd.DataFrame) -> pd.DataFrame:
    texts = [name for name in table.columns if table[name].dtype == "str"]
    return with_iso_times(table.assign(**{name: for_spreadsheet(table[name]) for name in texts}))


def write_table(table: pd.DataFrame, path: Path) -> None:
    """The format follows the name: .parquet, .gz for compressed CSV, or else CSV."""
    try:
        with _replacing(path) as draft:
            if path.suffix == ".parquet":
                table.to_parquet(draft, index=False)
            else:
                csv_ready(table).to_csv(draft, index=False, compression="gzip" if path.suffix == ".gz" else None)
    except OSError as error:
        raise JobriskError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A file appears whole or not at all. It holds everybody's jobs, so it is private to its owner."""
    if path.exists() and not path.is_file():
        yield path
        return
    path = path.resolve()
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    os.close(descriptor)
    try:
        yield Path(name)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
