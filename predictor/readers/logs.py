"""Logs of any format into one job table."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from jobrisk.features.errors import JobriskError
from jobrisk.features.merging import merge_and_empty
from jobrisk.features.table import DTYPES, complete
from jobrisk.features.threads import threads
from jobrisk.predictor.readers import columns, formats, frames
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.sources import Logs, name_of, opened, sources_in
from jobrisk.predictor.readers.tally import Tally
from jobrisk.predictor.readers.text import Text
from jobrisk.predictor.readers.times import TimeReader
from jobrisk.predictor.readers.validation import validate


def read_jobs(logs: Logs, *, history: bool = True, **reading: Unpack[Reading]) -> pd.DataFrame:
    """Read logs into one job table.

    Parameters
    ----------
    logs : a file, a folder of files, "-" for standard input, a data frame, or a list of these.
    history : False for jobs to score. They need only `user`, and keep their order and their columns.
    reading : `timezone`, `input_format`, `fields`, `columns` and `date_order`, as the command's options.

    Counts and rejected rows go to the "jobrisk" logger. Past 5% of bad rows, JobriskError is raised.
    """
    formats.check(reading)
    sources, run = sources_in(logs), _Run(history, reading)
    for source in sources:
        if isinstance(source, pd.DataFrame):
            run.take(name_of(source), "row", [columns.from_frame(source, name_of(source), reading)])
        else:
            run.read_file(source, alone=len(sources) == 1)
    run.tally.refuse_if_mostly_bad()
    tables = run.tables or [complete(pd.DataFrame())]
    if history:
        jobs = merge_and_empty(tables)
        jobs = jobs if jobs["start_unknown"].any() else jobs.drop(columns="start_unknown")
    else:
        jobs = pd.concat(tables, ignore_index=not isinstance(logs, pd.DataFrame))
        run.given.discard("start_unknown")
        run.given.update(["start_unknown"] if (jobs["start_unknown"] & jobs["end"].notna()).any() else [])
        jobs = jobs[[name for name in (*DTYPES, "reason") if name in run.given]]
    if not isinstance(logs, pd.DataFrame) or run.tally.rejected or run.tally.zones or run.tally.notes:
        run.tally.report(kept=len(jobs))
    return jobs


def read_history(logs: Logs, **reading: Unpack[Reading]) -> pd.DataFrame:
    """`read_jobs`, where no jobs is an error."""
    jobs = read_jobs(logs, **reading)
    if jobs.empty:
        raise JobriskError(f"{name_of(sources_in(logs)[0])}: the log is empty: it holds no jobs")
    return jobs


class _Run:
    def __init__(self, history: bool, reading: Reading) -> None:
        self._history, self._reading = history, reading
        self.tables: list[pd.DataFrame] = []
        self.given = {"user"}
        self.tally = Tally()
        self._carried: dict[str, Any] = {}

    def read_file(self, path: Path, *, alone: bool) -> None:
        source = name_of(path)
        with opened(path) as stream:
            if stream.peek(4).startswith(b"PAR1"):
                self.take(source, "row", self._parquet(stream.read(), source))
            elif (text := Text(source, stream, self._carried)).head.strip():
                last_rejected = self.take(source, "line", formats.read(text, self._reading))
                self.tally.half_written += text.unfinished_line in last_rejected
            elif alone:
                # Among several files, an empty one is just a day without jobs.
                raise JobriskError(f"{source}: the file is empty")

    def _parquet(self, data: bytes, source: str) -> Iterator[RawLog]:
        frame = frames.from_arrow(pyarrow.parquet.ParquetFile(pa.BufferReader(data)).read())
        yield columns.from_frame(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), source, self._reading)

    def take(self, source: str, unit: str, batches: Iterable[RawLog]) -> list[object]:
        """Validate one source's batches. Returns the last line of each rejection."""
        clock = TimeReader(source, self._reading.get("timezone"), self._reading.get("date_order"))
        last_rejected: list[object] = []
        for raw in _one_ahead(iter(batches)) if threads() > 1 else batches:
            jobs, rejections = validate(raw, source, unit, clock, history=self._history)
            self.tables.append(jobs)
            self.given.update(raw.columns.columns)
            self.tally.valid += len(jobs)
            self.tally.skipped += raw.skipped
            self.tally.notes |= dict.fromkeys(raw.notes)
            self.tally.reject(source, unit, rejections)
            last_rejected += [rejection.lines[-1] for rejection in rejections]
        self.tally.zones.update([clock.zone_used] if clock.zone_used else [])
        return last_rejected


def _one_ahead(batches: Iterator[RawLog]) -> Iterator[RawLog]:
    """The next batch is split while this one is validated."""
    with ThreadPoolExecutor(1) as splitter:
        coming = splitter.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = splitter.submit(next, batches, None)
            yield batch
