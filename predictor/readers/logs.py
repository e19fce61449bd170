"""Files, folders, standard input and data frames into one job table."""

import gzip
import logging
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from jobrisk.features.errors import JobriskError
from jobrisk.features.merging import merge_records
from jobrisk.features.table import DTYPES
from jobrisk.predictor.readers import job_table, sacct
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.times import zone_name
from jobrisk.predictor.readers.validation import Validated, validate

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Logs: TypeAlias = Source | Iterable[Source]

_log = logging.getLogger(__name__)

MOST_REJECTED = 0.05
# Each text format: a test of the content, and its reader. What none recognises is a CSV job table.
_TEXT_FORMATS = [(sacct.recognises, sacct.read)]


def read_jobs(logs: Logs, *, timezone: str | None = None, history: bool = True) -> pd.DataFrame:
    """Read logs into one job table.

    Parameters
    ----------
    logs : a file, a folder of files, "-" for standard input, a data frame, or a list of these.
    timezone : the zone of times that name none. Default: this machine's.
    history : False for jobs to score. They need only `user`, and keep their order and their columns.

    Counts and rejected rows go to the "jobrisk" logger. Past 5% of a file's rows, JobriskError is raised.
    """
    if timezone:
        zone_name(timezone)
    parts = [_within_limit(validate(raw, history=history, timezone=timezone)) for raw in _raw_logs(logs)]
    if not parts:
        raise JobriskError("no log was given")
    tables = [part.jobs for part in parts]
    if history:
        jobs = merge_records(*tables)
    else:
        given = {name for part in parts for name in part.given}
        jobs = pd.concat(tables, ignore_index=not isinstance(logs, pd.DataFrame)).filter(
            [n for n in DTYPES if n in given]
        )
    if not isinstance(logs, pd.DataFrame) or parts[0].rejections or parts[0].zone_used:
        _report(parts, kept=len(jobs))
    return jobs if history and jobs["start_unknown"].any() else jobs.drop(columns="start_unknown", errors="ignore")


def read_history(logs: Logs, timezone: str | None) -> pd.DataFrame:
    """`read_jobs`, where no jobs is an error."""
    jobs = read_jobs(logs, timezone=timezone)
    if jobs.empty:
        names = ("the data frame" if isinstance(source, pd.DataFrame) else str(source) for source in _listed(logs))
        raise JobriskError(f"{', '.join(names)}: the log is empty: it has a header but no jobs")
    return jobs


def _within_limit(part: Validated) -> Validated:
    read = part.rejected + len(part.jobs)
    if part.rejected > MOST_REJECTED * read:
        worst = max(part.rejections, key=lambda rejection: rejection.count)
        raise JobriskError(
            f"{worst}. {part.rejected:,} of {read:,} rows are bad, over the {MOST_REJECTED:.0%} allowed."
        )
    return part


def _report(parts: list[Validated], kept: int) -> None:
    valid = sum(len(part.jobs) for part in parts)
    steps, rejected = sum(part.steps for part in parts), sum(part.rejected for part in parts)
    folded = "".join(f"{n:,} {what}, " for n, what in ((steps, "steps folded"), (valid - kept, "repeats merged")) if n)
    _log.info(f"Read {valid + steps + rejected:,} rows: {kept:,} jobs kept, {folded}{rejected:,} rejected.")
    for part in parts:
        for rejection in part.rejections:
            _log.warning(f"Rejected {rejection}")
    for zone in {part.zone_used for part in parts if part.zone_used}:
        _log.info(f"Times without a zone were read as {zone}.")


def _listed(logs: Logs) -> list[Source]:
    return [logs] if isinstance(logs, str | os.PathLike | pd.DataFrame) else list(logs)


def _raw_logs(logs: Logs) -> Iterator[RawLog]:
    for log in _listed(logs):
        if isinstance(log, pd.DataFrame):
            yield job_table.from_frame(log, "the data frame")
        elif str(log) == "-":
            yield _read(None)
        elif Path(log).is_dir():
            yield from map(_read, _files_in(Path(log)))
        else:
            yield _read(Path(log))


def _files_in(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    if not files:
        raise JobriskError(f"{folder}: the folder has no files")
    return files


def _read(path: Path | None) -> RawLog:
    source = str(path or "standard input")
    try:
        data = path.read_bytes() if path else sys.stdin.buffer.read()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        if data.startswith(b"PAR1"):
            return job_table.read_parquet(data, source)
        data = data.decode("utf-8-sig", errors="replace").encode()
        if not data or data.isspace():
            raise JobriskError(f"{source}: the file is empty")
        read = next((read for recognises, read in _TEXT_FORMATS if recognises(data)), job_table.read_csv)
        return read(data, source)
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise JobriskError(f"{source}: cannot be read: {getattr(error, 'strerror', None) or error}") from error
