"""Time limits that a spreadsheet has rewritten. Most such forms have several readings, and the runtimes choose."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jobrisk.features.errors import JobriskError
from jobrisk.features.schema import NEVER, seconds
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.readers import dates, values
from jobrisk.predictor.readers.raw import RawLog, each_number

type Parser = Callable[[str], int | None]

FRACTION = re.compile(r"(?:0?[.,]|\d{1,2}[.,](?!\d{3}$))\d*[1-9]\d*|\d[.,]\d+[eE]-\d\d?")
"""A number that is not whole, and has no thousands."""
_NUMBER = re.compile(r"\d*[.,]?\d+")
_TWO_PARTS = re.compile(r"\d+:\d\d")
_HALF_DAY = r"\d\d?:\d\d(?::\d\d)? ?[AaPp]\.?[Mm]\.?"
_DATED = re.compile(
    rf"((?:1899|1900)[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](?:1899|1900))(?:[ T]({dates.TIME_OF_DAY}))?"
)
_GRACE_S = 180
_MOST_MISFITS = 0.02
_EXCEL, _LIBREOFFICE, _NO_DATE = "days since 1899-12-31", "days since 1899-12-30", "a time on 1900-01-01"


@dataclass(frozen=True)
class _Form:
    readings: dict[str, Parser]
    usual: str = ""
    """The reading that holds unless the runtimes contradict it."""


def parser(written: pd.Series[Any], jobs: pd.DataFrame, raw: RawLog, source: str, settled: dict[str, str]) -> Parser:
    """How to read a table's limits. `jobs` has its states and times."""
    texts = [f"{each:f}" if isinstance(each, float) else str(each).strip() for each in written.dropna().unique()]
    kind, example, form = _form_of(texts, raw)
    if not form.readings:
        return values.duration_s
    name = raw.field_names["time_limit_s"]
    if settled.get(kind) not in form.readings:
        # A site need not enforce its limits, so Slurm's own are never refused over the runtimes.
        fitting = _fitting(form, written, jobs) or ([form.usual] if raw.from_slurm and form.usual else [])
        if form.usual not in fitting and len(fitting) != 1:
            problem = f"could be {' or '.join(fitting)}" if fitting else "does not fit the jobs' runtimes"
            option = f", or give --column time_limit_h={name} or time_limit_days={name}" if kind == "fraction" else ""
            raise JobriskError(
                f"{source}: column {name} holds {example}, which {problem}. A spreadsheet may have rewritten it. "
                f"Write the limits as D-HH:MM:SS{option}."
            )
        settled[kind] = form.usual if form.usual in fitting else fitting[0]
    # Of Slurm's commands, only squeue leaves out the hours.
    if not (settled[kind] == form.usual and ((name.upper() == "TIME_LIMIT" and raw.from_slurm) or kind == "fraction")):
        raw.notes.append(f"Limits in column {name} were read as {settled[kind]}.")
    return form.readings[settled[kind]]


def _form_of(texts: list[str], raw: RawLog) -> tuple[str, str, _Form]:
    """The kind of the first doubtful form among the texts, an example, and its readings."""
    if dated := [match for match in map(_DATED.fullmatch, texts) if match]:
        days = {_day(match[1]) for match in dated}
        # Excel leaves the date off below a day, or gives its day 0. Python dates a bare time 1900-01-01.
        epochs = {_LIBREOFFICE: -2} if -2 in days else {_EXCEL: -1}
        if days == {0} and not any(":" in text and not _DATED.fullmatch(text) for text in texts):
            epochs[_NO_DATE] = 0
        return "dated", dated[0][0], _Form({name: partial(_since, day) for name, day in epochs.items()})
    if example := next((text for text in texts if re.fullmatch(_HALF_DAY, text)), None):
        return "clock", example, _Form({"the time since midnight": partial(_since, 0)})
    if example := next((text for text in texts if FRACTION.fullmatch(text)), None):
        readings: dict[str, Parser] = {name: partial(_in, unit) for name, unit in (("days", "d"), ("hours", "h"))}
        if raw.limit_lacks_unit:
            usual = "days" if raw.from_slurm else ""
            return "fraction", example, _Form(readings | {"minutes": partial(_in, "min")}, usual)
        if any(FRACTION.fullmatch(text) and re.match(r"0?[.,]|.*-", text) for text in texts):
            return "fraction", example, _Form({"days": readings["days"]})
        return "fraction", example, _Form({"seconds": values.duration_s, "days": readings["days"]}, "seconds")
    if example := next(filter(_TWO_PARTS.fullmatch, texts), None):
        usual = "minutes:seconds, as in Slurm"
        # Slurm's limits are whole minutes.
        if raw.from_slurm and any(_TWO_PARTS.fullmatch(text) and not text.endswith("00") for text in texts):
            return "two parts", example, _Form({"hours:minutes": _hours_and_minutes})
        return "two parts", example, _Form({usual: values.duration_s, "hours:minutes": _hours_and_minutes}, usual)
    return "", "", _Form({})


def _fitting(form: _Form, written: pd.Series[Any], jobs: pd.DataFrame) -> list[str]:
    """A job does not run for long past its limit, nor time out long before it."""
    start, end = seconds(jobs["start"]), seconds(jobs["end"])
    runtime = np.where(np.maximum(start, end) < NEVER, end - start, np.nan)
    timed_out = (jobs["state"] == "TIMEOUT").to_numpy()
    overruns, misfits = {}, {}
    for name, parse in form.readings.items():
        limit = each_number(written, parse)
        overruns[name] = (runtime > 1.5 * limit + _GRACE_S).sum()
        misfits[name] = overruns[name] + (timed_out & (runtime < limit / 3)).sum()
    timed, fewest = (~np.isnan(runtime)).sum(), min(misfits.values())
    # Suspended jobs do overrun, whatever the reading.
    fitting = [name for name in misfits if misfits[name] <= fewest + _MOST_MISFITS * timed / 2]
    return [name for name in fitting if overruns[name] <= (0.5 if name == form.usual else _MOST_MISFITS) * timed]


def _in(unit: str, text: str) -> int | None:
    if FRACTION.fullmatch(text):
        text = f"{float(text.replace(',', '.')):f}"
    return values.duration_s(text + unit if _NUMBER.fullmatch(text) else text)


def _hours_and_minutes(text: str) -> int | None:
    return values.duration_s(f"{text}:00" if _TWO_PARTS.fullmatch(text) else text)


def _day(date: str) -> int:
    """Days from 1900-01-01. Where the year comes last, a limit is taken to end in January."""
    first, second, third = map(int, re.findall(r"\d+", date))
    if 1899 in (first, third):
        return max({first, second, third} - {1899}) - 32
    month, day = (second, third) if first == 1900 else (1, first * second)
    return (month - 1) * 31 + day - 1 if month <= 2 and (first == 1900 or 1 in (first, second)) else NEVER


def _since(first_day: int, text: str) -> int | None:
    dated = _DATED.fullmatch(text)
    if not (dated or re.fullmatch(_HALF_DAY, text)):
        return values.duration_s(text)
    clock, _ = dates.time_of_day_s((dated[2] or "") if dated else text)
    if clock is None or (dated and _day(dated[1]) == NEVER):
        raise ValueError(text)
    return clock + (_day(dated[1]) - first_day if dated else 0) * DAY or None
