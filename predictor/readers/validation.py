"""The one gate from raw columns to the job table.

What passes has the job table's dtypes, UTC times with submit <= start <= end, Slurm's state words, no
start or end that is only a forecast, and nothing but missing values for what is unknown.
"""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from jobrisk.features.arrays import Bools, Distinct, Ints
from jobrisk.features.errors import JobriskError
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.schema import DIRECTIVES, DTYPES, NEVER, REQUIRED, timestamps, unknown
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
KNOWN_STATES = (*FINAL_STATES, *UNDER_WAY, *_WAITING)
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
    columns = {name: check.column(name) if name in plain else unknown(name, len(check.kept)) for name in DTYPES}
    state = Distinct(pa.array(columns["state"]))
    moments = _times(state, check, clock)
    started, ended = moments["start"] < NEVER, moments["end"] < NEVER
    columns |= {name: timestamps(each).array for name, each in moments.items()}
    columns["start_unknown"] = _start_is_unknown(state, started, check)
    for name in {"exit_code", "peak_mem_mb"}.intersection(plain):
        columns[name][~ended] = None
    jobs = pd.DataFrame(columns, copy=False)
    if (units := _memory_units(check.columns, jobs)) is not None:
        jobs["mem_mb"] *= units
    if "time_limit_s" in check.columns:
        written = check.columns["time_limit_s"]
        parse = limits.parser(written, jobs, raw, source, clock.settled) if raw.is_table else None
        jobs["time_limit_s"] = check.parsed(written, "time_limit_s", parse)
    if raw.is_table:
        loose_names.drop_waits(jobs, raw, clock.settled)
        loose_names.decode_wait_statuses(jobs, raw, clock.settled)
    for name in ("job_id", "user", "submit") if history else required:
        check.reject(np.asarray(columns[name].isna()), name, "is empty")
    if history:
        policy = LabelPolicy()
        check.reject(ended & state.among([None]), "state", "is empty, but the job has ended")
        check.reject(
            state.among([*policy.failure, *policy.success]) & ~ended, "end", "is empty, but the state is final"
        )
        ahead = "is over an hour after this machine's clock (is the time zone or a clock wrong?)"
        for name, each in moments.items():
            check.reject((each > time.time() + MOST_AHEAD_S) & (each < NEVER), name, ahead)
        if "reason" in check.columns:
            jobs["reason"] = jobs["reason"].where(ended & ~started & (jobs["reason"] != "None"))
    elif DIRECTIVES in raw.columns:
        jobs[DIRECTIVES] = check.columns[DIRECTIVES].astype("str")
    raw.notes += _unknown_states(state.texts.take(np.setdiff1d(state.places[check.kept], -1)).to_pylist())
    jobs.index = raw.columns.index
    return jobs if check.kept.all() else jobs[check.kept], [*raw.rejections, *check.rejections]


def _unknown_states(states: list[str]) -> list[str]:
    words = sorted(set(states).difference(KNOWN_STATES))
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
        self.columns = {str(name): column for name, column in raw.columns.reset_index(drop=True).items()}
        self.kept = np.ones(len(raw.columns), dtype=bool)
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
        cleaned: ExtensionArray = pd.array(clean_text(name, text), DTYPES[name])
        return cleaned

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
        typed: ExtensionArray = pd.array(parsed, DTYPES[name])
        return typed.take(codes)

    def time(self, name: str, clock: times.TimeReader, not_before: Ints | None = None) -> Ints:
        if name not in self.columns:
            return np.full(len(self.kept), NEVER)
        found, bad = clock.read(
            self.columns[name], not_before, [self.columns[each] for each in _TIMES if each in self.columns]
        )
        self.reject(bad, name, f"should be {times.EXPECTED}")
        return found


def _times(state: Distinct, check: _Check, clock: times.TimeReader) -> dict[str, Ints]:
    waiting, unfinished = state.among(_WAITING), state.among([*_WAITING, *UNDER_WAY])
    moments = {"submit": (submit := check.time("submit", clock))}
    latest = np.where(submit < NEVER, submit, 0)
    for name, forecast, earlier in (("start", waiting, "submission"), ("end", unfinished, "submission or start")):
        found = np.where(forecast, NEVER, check.time(name, clock, latest))
        check.reject(found < latest - CLOCK_SKEW_S, name, f"is before the job's {earlier}")
        moments[name] = found = np.maximum(found, latest)
        latest = np.where(found < NEVER, found, latest)
    return moments


def _start_is_unknown(state: Distinct, started: Bools, check: _Check) -> Bools:
    if "start_unknown" in check.columns:
        return np.asarray(check.columns["start_unknown"].astype("str").str.lower() == "true")
    # A completed job did start, so an empty start column beside one was never filled in.
    never_filled = not started.any() and state.among(["COMPLETED"]).any()
    return np.full(len(started), "start" not in check.columns or never_filled)


def _memory_units(raw: Mapping[str, pd.Series[Any]], jobs: pd.DataFrame) -> pd.Series[Any] | None:
    """Up to Slurm 20.11, memory is per CPU (`4Gc`) or per node (`4Gn`)."""
    if "mem_mb" not in raw or pd.api.types.is_numeric_dtype(raw["mem_mb"]):
        return None
    text = pa.array(raw["mem_mb"].astype("str").array)
    per_cpu, per_node = (np.asarray(pc.ends_with(text, letter).fill_null(False)) for letter in "cn")
    return jobs["cpus"].where(per_cpu, jobs["nodes"].where(per_node, 1)) if (per_cpu | per_node).any() else None
