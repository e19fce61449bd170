"""The date and the time of day, each on its own, in the ways that people and programs spell them."""

import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor.readers.options import DateOrder

TIME_OF_DAY = (
    r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[AaPp]\.?[Mm]\.?)?(?:\s*(?:Z|UTC|GMT))?(?:\s*[+-]\d\d(?::?\d\d)?)?"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_EITHER_ORDER = re.compile(r"(\d{1,2})[/-](\d{1,2})[/-](\d{4}|\d\d)")
_SHORT_YEAR = re.compile(r"(\d\d?)([/.-])(\d\d?)\2(\d\d?)|(\d\d)[ /-]([A-Za-z]{3,9})[ /-](\d\d)")
_ZONE = re.compile(r"\b(?!OCT\b|SAT\b|SEPT\b)(?:[A-Z]{1,4}T|ChST|MS[KD]|WIB|WITA)\b")
_CLOCK = re.compile(r"(\d+):(\d+)(?::(\d+))?[.,\d]*\s*(?:([ap])\.?m\.?)?\s*(z|utc|gmt)?\s*(?:([+-])(\d\d):?(\d\d)?)?")


def needs_order(text: str) -> bool:
    match = _EITHER_ORDER.fullmatch(text)
    return match is not None and int(match[1]) != int(match[2])


def order_shown_by(dates: Iterable[str]) -> DateOrder | None:
    """A number above 12 is a day. None if no date shows the order, or some show each."""
    pairs = [(int(match[1]), int(match[2])) for match in map(_EITHER_ORDER.fullmatch, dates) if match]
    day_first, month_first = any(a > 12 >= b for a, b in pairs), any(b > 12 >= a for a, b in pairs)
    return None if day_first == month_first else "dmy" if day_first else "mdy"


def orders_of_short(text: str) -> tuple[DateOrder, ...]:
    """The orders that a date with a two-digit year could be in. Empty for other dates."""
    if not (match := _SHORT_YEAR.fullmatch(text)):
        return ()
    return ("dmy", "mdy", "ymd") if match[2] in ("/", "-") else ("dmy", "ymd")


def has_month_name(text: str) -> bool:
    return any(month in text.lower() for month in _MONTHS)


def without_zone(text: str) -> tuple[str, str]:
    """A date, and the abbreviation of a time zone that stood in it, if any."""
    match = _ZONE.search(text)
    return (text.replace(match[0], " ").strip(" ,()"), match[0]) if match else (text, "")


def date_s(text: str, order: DateOrder | None) -> int | None:
    """Seconds from 1970 to the date's midnight. With dots, the day comes first unless `order` says otherwise."""
    words = re.findall(r"\d{1,4}|[^\W\d_]+", re.sub(r"(?<=\d)(?:st|nd|rd|th)\b", "", _WEEKDAY.sub("", text.lower())))
    names = [word[:3] for word in words if not word.isdigit()]
    try:
        if names:
            (name,), (day, year) = names, (word for word in words if word.isdigit())
            year_first = len(day) == 4 or (order == "ymd" and bool(orders_of_short(text)))
            day, year, month = *((year, day) if year_first else (day, year)), str(_MONTHS.index(name) + 1)
        elif len(words[0]) == 4 or order == "ymd":
            year, month, day = words
            # 2026-01-2 is what is left of a date in a half-written line.
            if len(day) < len(month) and month[0] == "0":
                return None
        else:
            day, month, year = words
            day, month = (month, day) if order == "mdy" else (day, month)
        if len(year) not in (2, 4):
            return None
        century = 0 if len(year) == 4 else 1900 if int(year) >= 80 else 2000
        return (date(century + int(year), int(month), int(day)) - date(1970, 1, 1)).days * DAY
    except ValueError, IndexError:
        return None


@lru_cache(maxsize=2 * DAY)
def time_of_day_s(text: str) -> tuple[int | None, bool]:
    """Seconds from midnight, and whether the text names a zone. If so they are in UTC, and may be negative."""
    if not (match := _CLOCK.fullmatch(text.lower() or "0:00")):
        return None, False
    hour, minute, second, half, utc, sign, zone_hours, zone_minutes = match.groups("")
    hours = int(hour) % 12 + 12 * (half == "p") if half else int(hour)
    if int(hour) > (12 if half else 23) or int(minute) > 59 or int(second or 0) > 60:
        return None, False
    offset = int(f"{sign}1") * (int(zone_hours or 0) * HOUR + int(zone_minutes or 0) * 60)
    return hours * HOUR + int(minute) * 60 + int(second or 0) - offset, bool(utc or sign)
