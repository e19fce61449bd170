"""The one gate from raw columns to the job table.

What passes has the job table's dtypes, UTC times with submit <= start <= end, Slurm's state words, no
start or end that is only a forecast, and nothing but missing values for what is unknown.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Ints
from jobrisk.features.errors import JobriskError
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.table import DTYPES, NEVER, REQUIRED, complete, timestamps
from jobrisk.predictor.readers import times, values
from jobrisk.predictor.readers.raw import RawLog, Rejection

CLOCK_SKEW_S = 60
UNDER_WAY = ("RUNNING", "SUSPENDED", "CONFIGURING")
_VERBATIM = ("name", "workdir", "command")
_PARSERS: dict[str, tuple[Callable[[str], object], str]] = {
    "nodes": (values.count, "a number"),
    "cpus": (values.count, "a number"),
    "gpus": (values.gpu_count, "a number"),
    "mem_mb": (values.memory_mb, "megabytes or a size such as 4G"),
    "time_limit_s": (values.duration_s, "seconds or [D-]HH:MM:SS"),
    "exit_code": (values.exit_code, "a number"),
    "state": (values.state, "a state such as COMPLETED"),
}


@dataclass(frozen=True)
class Validated:
    jobs: pd.DataFrame
    """The rows kept, with the raw log's index."""
    given: list[str]
    rejections: list[Rejection]
    steps: int
    zone_used: str | None

    @property
    def rejected(self) -> int:
        return sum(rejection.count for rejection in self.rejections)


def validate(raw: RawLog, *, history: bool, timezone: str | None) -> Validated:
    """Parse and check a raw log. A history needs the required columns; jobs to score need only `user`."""
    required = REQUIRED if history else ("user",)
    if missing := [raw.field_names.get(name, name) for name in required if name not in raw.columns]:
        where = f"{raw.source}, line 1" if raw.unit == "line" else raw.source
        raise JobriskError(f"{where}: missing column {', '.join(missing)}. {raw.export_hint}".strip())
    check = _Check(raw)
    jobs = complete(pd.DataFrame({name: check.column(name) for name in DTYPES if check.is_plain(name)}))
    jobs["mem_mb"] *= _memory_multiplier(raw.columns, jobs)
    clock = times.TimeReader(timezone)
    _add_times(jobs, check, clock)
    for name in ("job_id", "user", "submit") if history else required:
        check.reject(jobs[name].isna().to_numpy(), name, "is empty")
    if history:
        policy, ended = LabelPolicy(), jobs["end"].notna()
        check.reject((ended & jobs["state"].isna()).to_numpy(), "state", "is empty, but the job has ended")
        finished = jobs["state"].isin([*policy.failure, *policy.success])
        check.reject((finished & ~ended).to_numpy(), "end", "is empty, but the state is final")
    kept = jobs[check.kept].set_axis(raw.columns.index[check.kept])
    return Validated(
        kept, raw.columns.columns.tolist(), [*raw.rejections, *check.rejections], raw.steps, clock.zone_used
    )


class _Check:
    """Parses a raw log's columns, and notes the rows that fail. A row is rejected for its first fault."""

    def __init__(self, raw: RawLog) -> None:
        self.raw = raw
        self.columns = raw.columns.reset_index(drop=True)
        self.kept = np.ones(len(self.columns), dtype=bool)
        self.rejections: list[Rejection] = []

    def reject(self, bad: Bools, name: str, problem: str) -> None:
        rows = np.flatnonzero(bad & self.kept)
        if len(rows):
            value = self.columns[name].iloc[rows[0]] if name in self.columns else None
            where = f"{self.raw.unit} {self.raw.columns.index[rows[0]]}"
            reason = f"field {self.raw.field_names.get(name, name)} {problem}"
            found = "" if pd.isna(value) else str(value)
            self.rejections.append(Rejection(self.raw.source, reason, len(rows), where, found))
            self.kept[rows] = False

    def is_plain(self, name: str) -> bool:
        return name in self.columns and (name in _PARSERS or DTYPES[name] == "str")

    def column(self, name: str) -> "pd.Series[Any]":
        column = self.columns[name]
        if name in _PARSERS:
            return self._parsed(column, name)
        # convert_dtypes turns the 7.0 of a numeric id column with gaps back into 7.
        text = (column.convert_dtypes() if column.dtype.kind == "f" else column).astype("str")
        text = text if name in _VERBATIM else text.str.strip()
        return text.where(text != "")

    def _parsed(self, column: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
        """Such columns have few distinct values, so each is parsed once."""
        parse, expected = _PARSERS[name]
        codes, distinct = pd.factorize(column)
        parsed: list[object] = [None] * (len(distinct) + 1)
        bad = np.zeros(len(parsed), dtype=bool)
        for code, value in enumerate(distinct.tolist()):
            if (text := str(value).strip()).lower() not in values.UNKNOWN:
                try:
                    parsed[code] = parse(text)
                except ValueError:
                    bad[code] = True
        self.reject(bad[codes], name, f"should be {expected}")
        return pd.Series(pd.Series(parsed, dtype=DTYPES[name]).array.take(codes))

    def time(self, name: str, clock: times.TimeReader, not_before: Ints | None = None) -> Ints:
        if name not in self.columns:
            return np.full(len(self.columns), NEVER)
        found, bad = clock.read(self.columns[name], not_before)
        self.reject(bad, name, f"should be {times.EXPECTED}")
        return found


def _add_times(jobs: pd.DataFrame, check: _Check, clock: times.TimeReader) -> None:
    waiting = (jobs["state"] == "PENDING").to_numpy()
    unfinished = waiting | jobs["state"].isin(UNDER_WAY).to_numpy()
    submit = check.time("submit", clock)
    jobs["submit"] = timestamps(submit)
    latest = np.where(submit < NEVER, submit, 0)
    for name, forecast, earlier in (("start", waiting, "submission"), ("end", unfinished, "submission or start")):
        found = np.where(forecast, NEVER, check.time(name, clock, latest))
        check.reject(found < latest - CLOCK_SKEW_S, name, f"is before the job's {earlier}")
        found = np.maximum(found, latest)
        jobs[name] = timestamps(found)
        latest = np.where(found < NEVER, found, latest)
    jobs["exit_code"] = jobs["exit_code"].where(jobs["end"].notna())
    if "start_unknown" in check.columns:
        jobs["start_unknown"] = check.columns["start_unknown"].astype("str").str.lower() == "true"
    else:
        # A completed job did start, so an empty start column beside one was never filled in.
        never_filled = jobs["start"].isna().all() and (jobs["state"] == "COMPLETED").any()
        jobs["start_unknown"] = "start" not in check.columns or bool(never_filled)


def _memory_multiplier(raw: pd.DataFrame, jobs: pd.DataFrame) -> "pd.Series[Any] | int":
    """Up to Slurm 20.11, memory is per CPU (`4Gc`) or per node (`4Gn`)."""
    if "mem_mb" not in raw or pd.api.types.is_numeric_dtype(raw["mem_mb"]):
        return 1
    text = raw["mem_mb"].astype("str").reset_index(drop=True)
    return jobs["cpus"].where(text.str.endswith("c"), jobs["nodes"].where(text.str.endswith("n"), 1))
