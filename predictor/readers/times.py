"""Columns of times into seconds since 1970, UTC."""

import re
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import tzlocal

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.schema import NEVER, numbers, seconds
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor.readers import dates
from jobrisk.predictor.readers.options import DateOrder
from jobrisk.predictor.readers.values import UNKNOWN

_SECONDS_IN = {"minute": 60, "hour": HOUR, "day": DAY, "week": 7 * DAY}
EXPECTED = "a time such as 2026-01-31T09:00:00Z"
_EARLIEST, _LATEST = 315_532_800, 4_102_444_800  # 1980 and 2100
_SPREADSHEET_DAYS_TO_1970 = 25_569
_NO_TIME = [*UNKNOWN, "0000-00-00 00:00:00"]
_LONGEST = 64


def zone_name(timezone: str | None) -> str:
    """A checked zone name: the one given, or this machine's."""
    try:
        return ZoneInfo(timezone or tzlocal.get_localzone_name() or "UTC").key
    except (KeyError, ValueError, OSError) as error:
        which = repr(timezone) if timezone else "of this machine"
        raise ArgumentError(f"unknown time zone {which}: give --timezone a name such as Europe/Paris") from error


class TimeReader:
    """Reads the times of one source, and remembers the order of day and month once the source has shown it."""

    def __init__(self, source: str, timezone: str | None, order: DateOrder | None = None) -> None:
        self._source, self._timezone, self._order = source, timezone, order
        self.zone_used: str | None = None
        self.settled: dict[str, str] = {}
        """How other columns of this source turned out to be written, so that each batch is read alike."""

    def read(
        self, column: pd.Series[Any], not_before: Ints | None = None, beside: Sequence[pd.Series[Any]] = ()
    ) -> tuple[Ints, Bools]:
        """Seconds since 1970 (NEVER where unknown), and which values were unreadable.

        `not_before` holds each job's previous event, which settles the hour that daylight saving repeats.
        `beside` are the other time columns, which may settle the order of day and month.
        """
        if column.dtype.kind == "M":
            found, local = seconds(column), np.full(len(column), column.dt.tz is None)
            given = column.notna().to_numpy()
        elif column.dtype.kind in "iuf":
            (found, local), given = _from_numbers(numbers(column)), numbers(column) > 0
        else:
            found, local, given = self._from_text(column.astype("str"), beside)
        # Databases write their "no time", 0, as the first day of 1970.
        given = given & (np.abs(found) > DAY)
        if (local := local & (found > 0) & (found < _LATEST)).any():
            found[local] = self._from_local(found[local], None if not_before is None else not_before[local])
        valid = (found >= _EARLIEST) & (found < _LATEST)
        return np.where(valid, found, NEVER), given & ~valid

    def _from_text(self, text: pd.Series[str], beside: Sequence[pd.Series[Any]]) -> tuple[Ints, Bools, Bools]:
        cells = pa.array(text.array)
        length = np.asarray(pc.utf8_length(cells).fill_null(-1))
        found, local, given, left = np.full(len(text), NEVER), np.zeros(len(text), dtype=bool), length >= 0, length >= 0
        # Nearly every log has one of these three forms throughout, and Arrow reads them in one go.
        for width, kind in ((19, pa.timestamp("s")), (20, pa.timestamp("s", "UTC")), (10, pa.int64())):
            if (some := length == width).any():
                try:
                    found[some] = (cells if some.all() else cells.filter(some)).cast(kind).cast(pa.int64()).to_numpy()
                except pa.ArrowInvalid:
                    continue
                local[some], left[some] = width == 19, False
        if left.any():
            found[left], local[left], given[left] = self._from_any_text(text[left].str.strip(), beside)
        return found, local, given

    def _from_any_text(self, text: pd.Series[str], beside: Sequence[pd.Series[Any]]) -> tuple[Ints, Bools, Bools]:
        numeric = text.str.fullmatch(r"-?\d{1,19}(?:[.,]\d*)?|\d{1,3}(?:,\d{3}){3,}").to_numpy()
        digits = text.where(numeric).str.replace(r",(\d{3}),(\d{3}),", r"\1\2", regex=True).str.replace(",", ".")
        values = numbers(digits.astype("float64[pyarrow]"))
        found, local = _from_numbers(values)
        given = ~(text.str.lower().isin(_NO_TIME).to_numpy() | (values <= 0))
        if (worded := given & ~numeric & (numbers(text.str.len()) <= _LONGEST)).any():
            # A log has few distinct dates, and a day only so many seconds, so each is parsed once.
            (date_codes, days), (clock_codes, clocks) = _dates(text[worded]), _clocks(text[worded])
            days, zones = map(list, zip(*map(dates.without_zone, days), strict=True))
            self._settle_order(days, beside)
            midnights = [dates.date_s(day, self._order) for day in days]
            midnight = np.array(midnights, dtype=float)[date_codes]
            since_midnight, zoned = np.array([dates.time_of_day_s(clock) for clock in clocks], dtype=float)[
                clock_codes
            ].T
            offset = np.array(list(map(self._offset_s, zones, midnights, strict=True)), dtype=float)[date_codes]
            moments = midnight + since_midnight - np.where(zoned == 0, np.nan_to_num(offset), 0)
            found[worded], local[worded] = np.nan_to_num(moments, nan=NEVER), (zoned == 0) & np.isnan(offset)
        return found, local, given

    def _offset_s(self, abbreviation: str, midnight: int | None) -> float | None:
        """Only the zone can say what an abbreviation means: IST is used in India, Ireland and Israel."""
        if not abbreviation or midnight is None or not _EARLIEST <= midnight < _LATEST:
            return None
        zone = zone_name(self._timezone)
        around = [datetime.fromtimestamp(midnight + days * DAY, ZoneInfo(zone)) for days in (0, 1, -120, 120, 182)]
        for moment in around:
            if moment.tzname() == abbreviation and (offset := moment.utcoffset()) is not None:
                return offset.total_seconds()
        # The zone database has no letters for many zones.
        if str(around[0].tzname()).startswith(("+", "-")):
            return None
        raise JobriskError(
            f"{self._source}: times are marked {abbreviation}, which the time zone {zone} does not use. "
            "Give --timezone the name of their zone, such as Europe/Paris or America/Chicago."
        )

    def _settle_order(self, days: list[str], beside: Sequence[pd.Series[Any]]) -> None:
        doubtful = next((day for day in days if dates.needs_order(day) or dates.orders_of_short(day)), None)
        if self._order or not doubtful:
            return
        columns = [_dates_by_row(column) for column in beside] or [(np.arange(len(days)), days)]
        if orders := dates.orders_of_short(doubtful):
            orders = _likely_orders(orders, columns)
            # With the month by name, the day comes first by custom.
            self._order = orders[0] if len(orders) == 1 or dates.has_month_name(doubtful) else None
            if len({tuple(dates.date_s(day, order) for _, some in columns for day in some) for order in orders}) == 1:
                self._order = orders[0]
        else:
            orders, self._order = ("dmy", "mdy"), dates.order_shown_by(day for _, some in columns for day in some)
        if self._order is None:
            raise JobriskError(
                f"{self._source}: cannot tell the order of day, month and year in dates such as {doubtful}. "
                f"Write them as 2026-01-31, or give --date-order {' or '.join(orders)}."
            )

    def _from_local(self, wall: Ints, not_before: Ints | None) -> Ints:
        self.zone_used = zone = self.zone_used or zone_name(self._timezone)
        if zone in ("UTC", "Etc/UTC"):
            return wall
        found = _localized(wall, zone, "NaT")
        if (twice := found == NEVER).any():
            first, second = np.sort([_localized(wall[twice], zone, summer) for summer in (True, False)], axis=0)
            found[twice] = first if not_before is None else np.where(first < not_before[twice], second, first)
        return found


def _localized(wall: Ints, zone: str, in_repeated_hour: Literal["NaT"] | bool) -> Ints:
    naive = pd.DatetimeIndex(wall.astype("datetime64[s]"))
    return seconds(pd.Series(naive.tz_localize(zone, in_repeated_hour, pd.Timedelta(seconds=HOUR))))


def _from_numbers(values: Floats) -> tuple[Ints, Bools]:
    """Seconds, milliseconds or microseconds since 1970, or a spreadsheet's days. Their ranges do not overlap."""
    in_days = values < _SPREADSHEET_DAYS_TO_1970 + _LATEST / DAY
    scaled = np.select(
        [in_days, values < _LATEST, values < _LATEST * 1e3],
        [np.round((values - _SPREADSHEET_DAYS_TO_1970) * DAY), values, values / 1e3],
        values / 1e6,
    )
    return np.where(np.abs(scaled) < NEVER, scaled, NEVER).astype(np.int64), in_days


def _dates(text: pd.Series[str]) -> tuple[Ints, list[str]]:
    codes, distinct = pd.factorize(text.str.replace(f"T?{dates.TIME_OF_DAY}", " ", n=1, regex=True).str.strip(" ,"))
    return codes, distinct.tolist()


def _dates_by_row(column: pd.Series[Any]) -> tuple[Ints, list[str]]:
    codes, days = _dates(column.astype("str").fillna("").str.strip())
    return codes, [dates.without_zone(day)[0] for day in days]


def _likely_orders(orders: Sequence[DateOrder], columns: list[tuple[Ints, list[str]]]) -> tuple[DateOrder, ...]:
    """The orders in which the jobs' dates make the most sense. `columns` has their events, earliest first."""
    faults, spans = {}, {}
    for order in orders:
        days = np.array([np.array([dates.date_s(day, order) for day in some], float)[at] for at, some in columns])
        steps = np.diff(np.fmax.accumulate(days), axis=0)
        impossible = np.isnan(days).sum() + (days[0] > time.time() + 2 * DAY).sum() + (np.diff(days, axis=0) < 0).sum()
        # In a wrong order, a job that runs past midnight takes a month or a year.
        faults[order] = impossible, (steps >= 28 * DAY).sum()
        spans[order] = np.ptp(days[~np.isnan(days)]) if not np.isnan(days).all() else 0
    best = [order for order in orders if faults[order] == min(faults.values())]
    # With the day taken for the year, a few days' jobs are spread over as many years.
    return tuple(order for order in best if spans[order] < max(360 * DAY, 10 * min(spans[each] for each in best)))


def _clocks(text: pd.Series[str]) -> tuple[Ints, list[str]]:
    clocks = text.str.replace(f"^.*?({dates.TIME_OF_DAY}).*$", r"\1", regex=True).str.replace(
        r"[.,]\d+", "", regex=True
    )
    codes, distinct = pd.factorize(clocks.where(text.str.contains(":", regex=False), ""))
    return codes, distinct.tolist()


def read_moment(value: object, timezone: str | None, what: str) -> int:
    """One time given as an option or argument. As for sacct, it may be `now-7days`."""
    if isinstance(value, str) and (ago := re.fullmatch(r"now(?:-(\d{1,4})(minute|hour|day|week)s?)?", value.strip())):
        return max(int(time.time()) - int(ago[1] or 0) * _SECONDS_IN.get(ago[2], 0), 0)
    try:
        found = TimeReader(what, timezone).read(pd.Series([value]))[0][0]
    except ArgumentError:
        raise
    except JobriskError:
        found = NEVER
    if found == NEVER:
        raise ArgumentError(f"{what}: expected {EXPECTED}, found {value!r}")
    return int(found)
