"""What a format's reader hands on: batches of unparsed columns under the job table's names."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from jobrisk.features.arrays import Floats
from jobrisk.features.schema import REQUIRED
from jobrisk.predictor.readers.rows import NOTE, Row

_BATCH_ROWS = 30_000


@dataclass(frozen=True)
class Rejection:
    """Rows that were left out for one reason, and what was found in the first."""

    reason: str
    lines: list[object]
    found: str = ""


@dataclass
class RawLog:
    columns: pd.DataFrame
    """Indexed by the line (or row) on which each record begins."""
    field_names: dict[str, str] = field(default_factory=dict)
    """What the file calls each column, for messages."""
    rejections: list[Rejection] = field(default_factory=list)
    skipped: int = 0
    """Steps, and other records that are not jobs."""
    header: str = ""
    hint: str = ""
    """Where the header is, and what to do about a column that it lacks."""
    notes: list[str] = field(default_factory=list)
    """Sentences about what was assumed or left unread. A run says each once."""
    last_column: str = ""
    """Our name for the column that ends each line, which is the one that a half-written line cuts short."""
    is_table: bool = False
    """A person or a spreadsheet may have written it, so a value need not mean what a scheduler would mean."""
    from_slurm: bool = False
    """The limits are under sacct's or squeue's own name for them."""
    scheduler: str = ""
    """Whose log it is, where that shows."""
    limit_lacks_unit: bool = False
    guessed: frozenset[str] = frozenset()
    """The columns that were found under a name which may also mean something else."""
    earlier_peaks: dict[str, float] = field(default_factory=dict)
    """By job id, what this batch's first steps add to a job whose row was in the batch before."""

    def reject(self, lines: Iterable[object], reason: str) -> None:
        if lines := list(lines):
            self.rejections.append(Rejection(reason, lines))


def in_batches[Record](
    records: Iterable[tuple[int, Record]], parse: Callable[[Record], Row | None], kind: str
) -> Iterator[RawLog]:
    """`parse` gives None for a record that is not a job, and may simply trip over a malformed one."""
    for batch in batched(_parsed(records, parse), _BATCH_ROWS, strict=False):
        rows = [row for _, row in batch if row]
        names = {*REQUIRED, "start"}.union(*rows)
        lines = pd.Index([line for line, row in batch if row], dtype="int64")
        texts = pa.array(rows, pa.struct(dict.fromkeys(sorted(names), pa.large_string())))
        raw = RawLog(pa.Table.from_struct_array(texts).to_pandas().set_axis(lines))
        if NOTE in names:
            raw.notes = raw.columns.pop(NOTE).dropna().unique().tolist()
        raw.skipped = sum(row is None for _, row in batch)
        raw.reject((line for line, row in batch if row == {}), f"is not a whole, unambiguous {kind} record")
        yield raw


def _parsed[Record](
    records: Iterable[tuple[int, Record]], parse: Callable[[Record], Row | None]
) -> Iterator[tuple[int, Row | None]]:
    for line, record in records:
        try:
            yield line, parse(record)
        except ValueError, LookupError, TypeError, AttributeError, OverflowError:
            yield line, {}


def converted(texts: pd.Series[Any], convert: Callable[[str], str]) -> pd.Series[str]:
    """For columns with few distinct values: each is converted once."""
    return categorised(texts, convert).astype("str")


def categorised(texts: pd.Series[Any], convert: Callable[[str], str]) -> pd.Series[str]:
    """`converted`, as categories, which spares validation the search for distinct values."""
    codes, distinct = pd.factorize(texts)
    places, categories = pd.factorize(
        pd.Series([*(convert(str(text).strip()) for text in distinct), None], dtype="str")
    )
    return pd.Series(pd.Categorical.from_codes(places[codes], pd.Index(categories)), texts.index)


def each_number(column: pd.Series[Any], parse: Callable[[str], Any]) -> Floats:
    """Each distinct value is parsed once. What is missing or nonsense becomes NaN."""

    def number(value: object) -> float:
        try:
            return float(parse(str(value).strip()))
        except ValueError, TypeError:
            return np.nan

    codes, distinct = pd.factorize(column)
    return np.array([*map(number, distinct), np.nan])[codes]
