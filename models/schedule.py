"""When a new prediction window begins.

A window begins the second after some job's end, and whether it does depends only on the outcomes up
to that end. So a replay, one update and many updates all arrive at the same windows.
"""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Bools, Ints
from jobrisk.features.schema import DAY, HOUR
from jobrisk.models.settings import Settings

FEWEST_OUTCOMES = 200
FEWEST_OF_A_CLASS = 10
FEWEST_NEW = 50
NEW_SHARE = 0.1
FEWEST_IN_A_WAVE = 100
ALWAYS_ENOUGH_NEW = 20_000
CORRECTION_EVERY_S = HOUR
"""Within a window, the wait bounds' correction is worked out afresh at each multiple of this."""


@dataclass(frozen=True)
class Window:
    """A prediction window's start, and the counts of labelled jobs that had ended before it."""

    start: int
    outcomes: int
    failures: int


def enough_to_fit(outcomes: int, failures: int) -> bool:
    return outcomes >= FEWEST_OUTCOMES and min(failures, outcomes - failures) >= FEWEST_OF_A_CLASS


def windows_from_scratch(ends: Ints, failed: Bools, settings: Settings, trained_at: int) -> list[Window]:
    """Every window, given all outcomes in the order they ended. A static method's first is at `trained_at`."""
    start = 0 if settings.method == "dynamic" else trained_at
    known = int(np.searchsorted(ends, start))
    first = Window(start, known, int(failed[:known].sum()))
    return [first, *windows_after(first, ends[known:], failed[known:], settings)]


def windows_after(window: Window, ends: Ints, failed: Bools, settings: Settings) -> list[Window]:
    """The windows that follow `window`, given the outcomes since its start in the order they ended."""
    failures = np.append(0, failed.cumsum())
    first, windows, used = window, [], 0
    # A static method is refitted only until it has had enough to learn from.
    while settings.method == "dynamic" or not enough_to_fit(window.outcomes, window.failures):
        due = _due(window, used, ends, failures, settings)
        if due >= len(ends):
            break
        used = int(np.searchsorted(ends, ends[due] + 1))
        window = Window(int(ends[due]) + 1, first.outcomes + used, first.failures + int(failures[used]))
        windows.append(window)
    return windows


def _due(window: Window, used: int, ends: Ints, failures: Ints, settings: Settings) -> int:
    """The index of the outcome that closes the window."""

    def after_days(days: float) -> int:
        return int(np.searchsorted(ends, window.start + int(days * DAY)))

    def after_new(outcomes: float) -> int:
        return used + max(int(outcomes), FEWEST_NEW) - 1

    enough_new = after_new(min(NEW_SHARE * window.outcomes, ALWAYS_ENOUGH_NEW))
    usual = max(after_days(settings.window_days), min(enough_new, after_days(settings.max_window_days)))
    if not enough_to_fit(window.outcomes, window.failures):
        usual = min(usual, _first_enough(window, used, failures))
    elif settings.window_days >= settings.max_window_days:
        return usual
    # A young history may double many times in one day, and a wave of failures is news worth learning at once.
    wave = max(min(window.failures, FEWEST_IN_A_WAVE), int(NEW_SHARE * window.failures), FEWEST_OF_A_CLASS)
    return min(usual, after_new(window.outcomes), int(np.searchsorted(failures, failures[used] + wave)) - 1)


def _first_enough(window: Window, used: int, failures: Ints) -> int:
    """The index of the outcome that makes the history enough to fit, or one past the last."""

    def enough(at: int) -> bool:
        return enough_to_fit(window.outcomes + at + 1 - used, window.failures + int(failures[at + 1] - failures[used]))

    return bisect_left(range(len(failures) - 1), True, lo=used, key=enough)
