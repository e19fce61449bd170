"""The one gate from raw columns to the job table.

What passes has the job table's dtypes, UTC times with submit <= start <= end, Slurm's state words, no
start or end that is only a forecast, and nothing but missing values for what is unknown.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from jobrisk.features.arrays import Bools, Ints
from jobrisk.features.errors import JobriskError
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.schema import DIRECTIVES, DTYPES, NEVER, REQUIRED, complete, seconds, timestamps
from jobrisk.features.vocabulary import FINAL_STATES, HOUR
from jobrisk.predictor.readers import times, values
from jobrisk.predictor.readers.raw import RawLog, Rejection
from jobrisk.predictor.readers.tables import limits, loose_names

CLOCK_SKEW_S = 60
MOST_AHEAD_S = HOUR
"""How far after this machine's clock an event in a history may lie."""
MOST_FIELD_CHARACTERS = 2**20
UNDER_WAY = ("RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING", "SIGNALING", "STAGE_OUT", "STOPPED")
_WAITING = ("PENDING", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "EXPEDITING")
_MOST_STATES_NAMED, _MANY_VALUES = 10, 100
_TIMES = ("submit", "start", "end")
_VERBATIM = ("name", "workdir", "command")
# A spreadsheet may write these as 7.0 or 1,007.
_IDS = ("job_id", "array_id", "user")
_NULLS = pa.array(["", "NULL", "\\N"], pa.large_string())
_PARSERS: dict[str, tuple[Callable[[str], object], str]] = {
    "nodes": (values.count, "a whole number"),
    "cpus": (values.count, "a whole number"),
    "gpus": (values.gpu_count, "a whole number"),
    "mem_mb": (values.memory_mb, "megabytes or a size such as 4G"),
    "peak_mem_mb": (values.memory_mb, "megabytes or a size such as 4G"),
    "time_limit_s": (values.duration_s, "seconds or [D-]HH:MM:SS"),
    "exit_code": (values.exit_code, "a whole number"),
    "state": (values.state, "a state such as COMPLETED"),
}


def validate(
    raw: RawLog, source: str, unit: str, clock: times.TimeReader, *, history: bool
) -> tuple[pd.DataFrame, list[Rejection]]:
    """The good rows, with the raw log's index, and the bad. Jobs to score need only `user`."""
    required = REQUIRED if history else ("user",)
    if missing := [raw.field_names.get(name, name) for name in required if name not in raw.columns]:
        raise JobriskError(f"{raw.header}: missing column {', '.join(missing)}. {raw.hint}")
    check = _Check(raw, f"{source}, {unit}")
    plain = [name for name in DTYPES if check.is_plain(name) and name != "time_limit_s"]
    jobs = complete(pd.DataFrame({name: check.column(name) for name in plain}, check.columns.index, copy=False))
    if (units := _memory_units(raw.columns, jobs)) is not None:
        jobs["mem_mb"] *= units
    _add_times(jobs, check, clock)
    if "time_limit_s" in check.columns:
        written = check.columns["time_limit_s"]
        parse = limits.parser(written, jobs, raw, source, clock.settled) if raw.is_table else None
        jobs["time_limit_s"] = check.parsed(written, "time_limit_s", parse)
    if raw.is_table:
        loose_names.drop_waits(jobs, raw, clock.settled)
        loose_names.decode_wait_statuses(jobs, raw, clock.settled)
    for name in ("job_id", "user", "submit") if history else required:
        check.reject(jobs[name].isna().to_numpy(), name, "is empty")
    if history:
        policy, ended = LabelPolicy(), jobs["end"].notna()
        check.reject((ended & jobs["state"].isna()).to_numpy(), "state", "is empty, but the job has ended")
        finished = jobs["state"].isin([*policy.failure, *policy.success])
        check.reject((finished & ~ended).to_numpy(), "end", "is empty, but the state is final")
        ahead = "is over an hour after this machine's clock (is the time zone or a clock wrong?)"
        for name in _TIMES:
            moments = seconds(jobs[name])
            check.reject((moments > time.time() + MOST_AHEAD_S) & (moments < NEVER), name, ahead)
        if "reason" in check.columns:
            jobs["reason"] = jobs["reason"].where(ended & jobs["start"].isna() & (jobs["reason"] != "None"))
    elif DIRECTIVES in raw.columns:
        jobs[DIRECTIVES] = check.columns[DIRECTIVES].astype("str")
    raw.notes += _unknown_states(jobs["state"][check.kept])
    jobs = jobs.set_axis(raw.columns.index)
    return jobs if check.kept.all() else jobs[check.kept], [*raw.rejections, *check.rejections]


def _unknown_states(states: pd.Series[str]) -> list[str]:
    words = sorted(set(states.dropna().unique()).difference(FINAL_STATES, UNDER_WAY, _WAITING))
    return [
        f"The state {word[:40]} is not one that jobrisk knows, so its jobs count as neither failed nor successful."
        for word in words[:_MOST_STATES_NAMED]
    ]


def clean_text(name: str, text: pa.Array) -> pa.Array:
    """A text column as the job table holds it: without padding, and missing where it is blank."""
    text = pc.ascii_trim(text, " ") if name in _VERBATIM else pc.utf8_trim_whitespace(text)
    if name in _IDS and any(pc.any(pc.match_substring(text, mark)).as_py() for mark in ".,"):
        text = pc.replace_substring_regex(text, r"^(\d+)[.,]0{1,2}$|^(\d{1,3})(?:,(\d{3}))?,(\d{3})$", r"\1\2\3\4")
    blank = pc.equal(pc.binary_length(text), 0) if name in _VERBATIM else pc.is_in(text, _NULLS)
    return pc.if_else(blank, None, text) if pc.any(blank).as_py() else text


class _Check:
    """Parses a raw log's columns, and notes the rows that fail. A row is rejected for its first fault."""

    def __init__(self, raw: RawLog, place: str) -> None:
        self.raw, self.place = raw, place
        self.columns = raw.columns.reset_index(drop=True)
        self.kept = np.ones(len(self.columns), dtype=bool)
        self.rejections: list[Rejection] = []

    def reject(self, bad: Bools, name: str, problem: str) -> None:
        rows = np.flatnonzero(bad & self.kept)
        if len(rows):
            value = self.columns[name].iloc[rows[0]] if name in self.columns else None
            reason = f"field {self.raw.field_names.get(name, name)} {problem}"
            found = "" if pd.isna(value) else str(value)
            self.rejections.append(Rejection(reason, self.raw.columns.index[rows].tolist(), found))
            self.kept[rows] = False

    def is_plain(self, name: str) -> bool:
        return name in self.columns and (name in _PARSERS or DTYPES[name] == "str")

    def column(self, name: str) -> ExtensionArray:
        column = self.columns[name]
        if name in _PARSERS:
            return self.parsed(column, name)
        if column.dtype != DTYPES[name]:
            # convert_dtypes turns the 7.0 of a numeric id column with gaps back into 7.
            column = (column.convert_dtypes() if column.dtype.kind == "f" else column).astype("str")
        text = pa.array(column.array)
        if (too_long := pc.index(pc.greater(pc.utf8_length(text), MOST_FIELD_CHARACTERS), True).as_py()) >= 0:
            where = f"{self.place} {self.raw.columns.index[too_long]}"
            raise JobriskError(
                f"{where}: field {name} is longer than the limit of {MOST_FIELD_CHARACTERS:,} characters"
            )
        return pd.array(clean_text(name, text), DTYPES[name])

    def parsed(self, column: pd.Series[Any], name: str, own: Callable[[str], object] | None = None) -> ExtensionArray:
        """Each distinct value is parsed once. Peaks have very many, so plain whole numbers are taken all together."""
        parse, expected = own or _PARSERS[name][0], _PARSERS[name][1]
        codes, distinct = column.array.factorize()
        parsed, (bad, doubtful) = np.full(len(distinct) + 1, None), np.zeros((2, len(distinct) + 1), dtype=bool)
        plain = np.zeros(len(distinct), dtype=bool)
        if len(distinct) > _MANY_VALUES and name not in ("time_limit_s", "state"):
            plain = np.asarray((texts := pd.Index(distinct).astype("str")).str.fullmatch(r"[1-9][0-9]{0,8}(\.0)?"))
            parsed[:-1][plain] = np.asarray(pa.array(texts[plain]).cast(pa.float64()), dtype=np.int64)
        for code, value in zip(np.flatnonzero(~plain).tolist(), distinct[~plain].tolist(), strict=True):
            if (text := str(value).strip()).lower() not in values.UNKNOWN:
                try:
                    parsed[code] = parse(f"{value:f}" if isinstance(value, float) else text)
                except values.AmbiguousNumberError:
                    doubtful[code] = True
                except ValueError:
                    bad[code] = True
        self.reject(bad[codes], name, f"should be {expected}")
        self.reject(doubtful[codes], name, "has a dot that could mark decimals or thousands: write it without")
        return pd.array(parsed, DTYPES[name]).take(codes)

    def time(self, name: str, clock: times.TimeReader, not_before: Ints | None = None) -> Ints:
        if name not in self.columns:
            return np.full(len(self.columns), NEVER)
        found, bad = clock.read(
            self.columns[name], not_before, [self.columns[each] for each in _TIMES if each in self.columns]
        )
        self.reject(bad, name, f"should be {times.EXPECTED}")
        return found


def _add_times(jobs: pd.DataFrame, check: _Check, clock: times.TimeReader) -> None:
    waiting = jobs["state"].isin(_WAITING).to_numpy()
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
    for name in ("exit_code", "peak_mem_mb"):
        if name in check.columns and (found == NEVER).any():
            jobs[name] = jobs[name].where(found < NEVER)
    if "start_unknown" in check.columns:
        jobs["start_unknown"] = check.columns["start_unknown"].astype("str").str.lower() == "true"
    else:
        # A completed job did start, so an empty start column beside one was never filled in.
        never_filled = jobs["start"].isna().all() and (jobs["state"] == "COMPLETED").any()
        jobs["start_unknown"] = "start" not in check.columns or bool(never_filled)


def _memory_units(raw: pd.DataFrame, jobs: pd.DataFrame) -> pd.Series[Any] | None:
    """Up to Slurm 20.11, memory is per CPU (`4Gc`) or per node (`4Gn`)."""
    if "mem_mb" not in raw or pd.api.types.is_numeric_dtype(raw["mem_mb"]):
        return None
    text = raw["mem_mb"].astype("str").reset_index(drop=True)
    per_cpu, per_node = text.str.endswith("c"), text.str.endswith("n")
    return jobs["cpus"].where(per_cpu, jobs["nodes"].where(per_node, 1)) if (per_cpu | per_node).any() else None
