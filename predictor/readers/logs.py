"""Logs of any format into one job table."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
import pyarrow.parquet

from jobrisk.features.attempts import shifted_copies
from jobrisk.features.errors import JobriskError
from jobrisk.features.merging import merge_and_empty, row_keys
from jobrisk.features.schema import DIRECTIVES, DTYPES, HALF_WRITTEN, SCHEDULER, SIZES, complete, numbers, seconds
from jobrisk.features.threads import threads
from jobrisk.predictor.readers import formats
from jobrisk.predictor.readers.carried import Carried
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.slurm.steps import USAGE
from jobrisk.predictor.readers.sources import PARQUET, Logs, for_arrow, name_of, opened, sources_in
from jobrisk.predictor.readers.tables import columns, frames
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
    if history:
        return as_exported(read_records(logs, **reading))
    run = _Run(logs, history=False, reading=reading)
    run.tally.refuse_if_mostly_bad()
    jobs = pd.concat(run.tables, ignore_index=not isinstance(logs, pd.DataFrame))
    run.given.discard("start_unknown")
    run.given.update(["start_unknown"] if (jobs["start_unknown"] & jobs["end"].notna()).any() else [])
    run.report(kept=len(jobs))
    return jobs[[name for name in (*DTYPES, DIRECTIVES) if name in run.given]]


def read_records(
    logs: Logs, *, refuse_bad: bool = True, carried: Carried | None = None, **reading: Unpack[Reading]
) -> pd.DataFrame:
    """A history as the store takes it: with every column, and with a mark on each line that may be cut short.

    `carried` is what the readers remembered at the end of earlier logs. It is brought up to date.
    """
    run = _Run(logs, history=True, reading=reading, carried=carried)
    if refuse_bad:
        run.tally.refuse_if_mostly_bad()
    jobs = merge_and_empty(run.tables, min(run.tally.zones, default="UTC"))
    if error := shifted_copies(jobs)[1]:
        raise error
    run.report(kept=len(jobs))
    if run.last_submit:
        jobs.attrs[SCHEDULER] = max(run.last_submit.items(), key=lambda each: each[1])
    return jobs


def as_exported(records: pd.DataFrame) -> pd.DataFrame:
    """The job table as users get it, without the columns that say nothing to them."""
    unneeded = [HALF_WRITTEN] if records["start_unknown"].any() else [HALF_WRITTEN, "start_unknown"]
    jobs = records.drop(columns=unneeded, errors="ignore")
    if HALF_WRITTEN in records:
        # So that the marks reach the store even through `Predictor.train(read_jobs(...))`.
        cut = records.dropna(subset=HALF_WRITTEN)
        jobs.attrs[HALF_WRITTEN] = dict(zip(map(str, row_keys(cut)), cut[HALF_WRITTEN], strict=True))
    return jobs


def require_jobs(jobs: pd.DataFrame, logs: Logs) -> pd.DataFrame:
    if jobs.empty:
        raise JobriskError(f"{name_of(sources_in(logs)[0])}: the log is empty: it holds no jobs")
    return jobs


def read_history(logs: Logs, **reading: Unpack[Reading]) -> pd.DataFrame:
    """`read_jobs`, where no jobs is an error."""
    return require_jobs(read_jobs(logs, **reading), logs)


class _Run:
    """Reads every source into `tables`, and counts what became of its rows."""

    def __init__(self, logs: Logs, *, history: bool, reading: Reading, carried: Carried | None = None) -> None:
        formats.check(reading)
        self._history, self._reading, self._one_frame = history, reading, isinstance(logs, pd.DataFrame)
        self.tables: list[pd.DataFrame] = []
        self.given = {"user"}
        self.last_submit: dict[str, int] = {}
        """For each scheduler that the logs show themselves to be from, when its newest job was submitted."""
        self.tally = Tally()
        self._carried = Carried() if carried is None else carried
        self._last_column = ""
        for source in (sources := sources_in(logs)):
            if isinstance(source, pd.DataFrame):
                raw = columns.from_frame(source, name_of(source), reading)
                raw.scheduler = source.attrs[SCHEDULER][0] if SCHEDULER in source.attrs else raw.scheduler
                self.take(name_of(source), "row", [raw])
                if history and (marks := source.attrs.get(HALF_WRITTEN)):
                    keys = pd.Series(row_keys(self.tables[-1]), self.tables[-1].index).astype("str")
                    self.tables[-1][HALF_WRITTEN] = keys.map(marks).astype("str")
            else:
                self.read_file(source, alone=len(sources) == 1)
        self.tables = self.tables or [complete(pd.DataFrame())]

    def report(self, kept: int) -> None:
        if not self._one_frame or self.tally.rejected or self.tally.zones or self.tally.notes:
            self.tally.report(kept)

    def read_file(self, path: Path, *, alone: bool) -> None:
        source = name_of(path)
        with opened(path) as stream:
            if stream.peek(4).startswith(PARQUET):
                self.take(source, "row", self._parquet(stream.read(), source))
            elif (text := Text(source, stream, self._carried)).head.strip():
                last_rejected = self.take(source, "line", formats.read(text, self._reading))
                if text.unfinished_line in last_rejected:
                    self.tally.half_written += 1
                elif text.unfinished_line is not None:
                    self._mark_last_row()
            elif alone:
                # Among several files, an empty one is just a day without jobs.
                raise JobriskError(f"{source}: the file is empty")

    def _mark_last_row(self) -> None:
        """An editor leaves out the last line break, and so does an export that is still being written."""
        if self._last_column and len(jobs := self.tables[-1]):
            marks = pd.Series(self._last_column, jobs.index, "str").where(jobs.index == jobs.index[-1])
            self.tables[-1] = jobs.assign(**{HALF_WRITTEN: marks})

    def _parquet(self, data: bytes, source: str) -> Iterator[RawLog]:
        frame = frames.from_arrow(pyarrow.parquet.ParquetFile(for_arrow(data)).read())
        yield columns.from_frame(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), source, self._reading)

    def _add_peaks(self, peaks: dict[str, float]) -> None:
        jobs = next((jobs for jobs in reversed(self.tables) if len(jobs)), None) if peaks else None
        if jobs is not None and (peak := peaks.get(jobs["job_id"].iloc[-1])) and pd.notna(jobs["end"].iloc[-1]):
            peak = np.fmax(peak, numbers(jobs["peak_mem_mb"].tail(1))[0])
            jobs.loc[jobs.index[-1], "peak_mem_mb"] = math.ceil(peak) if peak < math.inf else None

    def take(self, source: str, unit: str, batches: Iterable[RawLog]) -> list[object]:
        """Validate one source's batches. Returns the last line of each rejection."""
        clock = TimeReader(source, self._reading.get("timezone"), self._reading.get("date_order"))
        last_rejected: list[object] = []
        for raw in _one_ahead(iter(batches)) if threads() > 1 else batches:
            jobs, rejections = validate(raw, source, unit, clock, history=self._history)
            self._add_peaks(raw.earlier_peaks)
            self.tables.append(jobs)
            if raw.scheduler and self._history and len(jobs):
                newest = int(seconds(jobs["submit"]).max())
                self.last_submit[raw.scheduler] = max(newest, self.last_submit.get(raw.scheduler, 0))
            self._last_column = _in_job_table(raw.last_column)
            self.given.update(raw.columns.columns)
            self.tally.valid += len(jobs)
            self.tally.skipped += raw.skipped
            self.tally.notes |= dict.fromkeys(raw.notes)
            self.tally.reject(source, unit, rejections)
            last_rejected += [rejection.lines[-1] for rejection in rejections]
        self.tally.zones.update([clock.zone_used] if clock.zone_used else [])
        return last_rejected


def _in_job_table(column: str) -> str:
    """The readers' other columns, such as a TRES list, all become sizes. Any one of those stands for them all."""
    column = "peak_mem_mb" if column in USAGE else column
    return column if column in (*DTYPES, "", DIRECTIVES) else SIZES[0]


def _one_ahead(batches: Iterator[RawLog]) -> Iterator[RawLog]:
    """The next batch is split while this one is validated."""
    with ThreadPoolExecutor(1) as splitter:
        coming = splitter.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = splitter.submit(next, batches, None)
            yield batch
