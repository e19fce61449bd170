"""Times as logs write them: ISO 8601 with or without a zone, or seconds since 1970."""

from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import tzlocal

from jobrisk.features.arrays import Bools, Ints
from jobrisk.features.errors import ArgumentError
from jobrisk.features.table import HOUR, NEVER, numbers, seconds
from jobrisk.predictor.readers.values import UNKNOWN

EXPECTED = "a time such as 2026-01-31T09:00:00Z"
_EARLIEST, _LATEST = 315_532_800, 4_102_444_800  # 1980 and 2100


def zone_name(timezone: str | None) -> str:
    """A checked zone name: the one given, or this machine's."""
    try:
        return ZoneInfo(timezone or tzlocal.get_localzone_name() or "UTC").key
    except (KeyError, ValueError, OSError) as error:
        which = repr(timezone) if timezone else "of this machine"
        raise ArgumentError(f"unknown time zone {which}: give --timezone a name such as Europe/Paris") from error


class TimeReader:
    def __init__(self, timezone: str | None) -> None:
        self._timezone = timezone
        self.zone_used: str | None = None

    def read(self, column: "pd.Series[Any]", not_before: Ints | None = None) -> tuple[Ints, Bools]:
        """Seconds since 1970 (NEVER where unknown), and which values were unreadable.

        `not_before` holds each job's previous event. It settles the hour that daylight saving repeats.
        """
        if isinstance(column.dtype, pd.DatetimeTZDtype):
            found, given = seconds(column), column.notna().to_numpy()
        elif pd.api.types.is_datetime64_dtype(column):
            found, given = self._from_local(column, not_before), column.notna().to_numpy()
        else:
            found, given = self._from_text(column.astype("str").str.strip(), not_before)
        valid = (found >= _EARLIEST) & (found < _LATEST)
        return np.where(valid, found, NEVER), given & ~valid

    def _from_text(self, text: "pd.Series[str]", not_before: Ints | None) -> tuple[Ints, Bools]:
        found = np.full(len(text), NEVER)
        dated = text.str.match(r"\d{4}-\d\d-\d\d").to_numpy()
        zoned = dated & text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$").to_numpy()
        local = dated & text.str.fullmatch(r".{10}(?:[T ][\d:.]+)?").to_numpy()
        epoch = text.str.fullmatch(r"\d{1,11}(?:\.\d*)?").to_numpy()
        found[zoned] = seconds(pd.to_datetime(text[zoned], format="ISO8601", utc=True, errors="coerce"))
        found[epoch] = numbers(text[epoch].astype("float64"))
        if local.any():
            naive = pd.to_datetime(text[local], format="ISO8601", errors="coerce")
            found[local] = self._from_local(naive, None if not_before is None else not_before[local])
        unknown = text.isna() | text.str.lower().isin([*UNKNOWN, "0", "0.0", "-1", "-1.0"])
        return found, ~unknown.to_numpy()

    def _from_local(self, naive: "pd.Series[Any]", not_before: Ints | None) -> Ints:
        self.zone_used = zone = zone_name(self._timezone)
        first, second = (
            seconds(naive.dt.tz_localize(zone, np.full(len(naive), summer), pd.Timedelta(seconds=HOUR)))
            for summer in (True, False)
        )
        return first if not_before is None else np.where(first < not_before, second, first)


def read_moment(value: object, timezone: str | None, what: str) -> int:
    """One time given as an option or argument."""
    found, _ = TimeReader(timezone).read(pd.Series([value]))
    if found[0] == NEVER:
        raise ArgumentError(f"{what}: expected {EXPECTED}, found {value!r}")
    return int(found[0])
