"""When a new prediction window begins.

A window begins the second after some job's end, and whether it does depends only on the outcomes up
to that end. So a replay, one update and many updates all arrive at the same windows.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from jobrisk.features.arrays import Bools, Hashes, Ints
from jobrisk.features.timeline import place_in_burst
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.settings import Settings

FEWEST_OUTCOMES = 200
FEWEST_OF_A_CLASS = 10
MOST_OF_A_BURST = 40
"""How many of one burst's jobs count towards those."""
# These count bursts, so that one user's array opens no window.
FEWEST_NEW = 50
NEW_SHARE = 0.1
FEWEST_IN_A_WAVE, YOUNG_FAILED_BURSTS = 15, 500
ALWAYS_ENOUGH_NEW = 4_000
ON_RECORD_OUTCOMES, MOST_ON_RECORD = 600, 5
CORRECTION_EVERY_S = HOUR
"""Within a window, the wait bounds' correction is worked out afresh at each multiple of this."""


@dataclass(frozen=True)
class Window:
    """A prediction window's start, and the counts of labelled jobs, and of their bursts, that had ended before it."""

    start: int
    outcomes: int
    failures: int
    bursts: int = 0
    failed_bursts: int = 0


@dataclass(frozen=True)
class Outcomes:
    """Labelled jobs in the order they ended, from the beginning of some hour on."""

    user: Hashes
    end: Ints
    failed: Bools


def enough_to_fit(outcomes: int, failures: int) -> bool:
    return outcomes >= FEWEST_OUTCOMES and min(failures, outcomes - failures) >= FEWEST_OF_A_CLASS


class _Counts:
    """For each number of outcomes from a window's start on, the window that would begin after them."""

    def __init__(self, first: Window, outcomes: Outcomes) -> None:
        new, place = outcomes.end >= first.start, place_in_burst(outcomes.user, outcomes.end, outcomes.failed)
        self.ends, failed = outcomes.end[new], outcomes.failed[new]
        counts, opens = place[new] < MOST_OF_A_BURST, place[new] == 0
        self.outcomes, self.failures, self.bursts, self.failed_bursts = (
            before + np.append(0, marks.cumsum())
            for before, marks in zip(astuple(first)[1:], (counts, counts & failed, opens, opens & failed), strict=True)
        )

    def window_at(self, start: int) -> Window:
        used = np.searchsorted(self.ends, start)
        return Window(
            start, *(int(each[used]) for each in (self.outcomes, self.failures, self.bursts, self.failed_bursts))
        )


def windows_from_scratch(outcomes: Outcomes, settings: Settings, trained_at: int) -> list[Window]:
    """Every window, given all outcomes. A static method's first is at `trained_at`."""
    first = _Counts(Window(0, 0, 0), outcomes).window_at(0 if settings.method == "dynamic" else trained_at)
    return [first, *windows_after(first, outcomes, settings)]


def windows_after(window: Window, outcomes: Outcomes, settings: Settings) -> list[Window]:
    """The windows that follow `window`, given the outcomes since the hour of its start."""
    counts, windows = _Counts(window, outcomes), []
    # A static method is refitted only until it has had enough to learn from.
    while settings.method == "dynamic" or not enough_to_fit(window.outcomes, window.failures):
        if (due := _due(window, counts, settings)) >= len(counts.ends):
            break
        windows.append(window := counts.window_at(int(counts.ends[due]) + 1))
    return windows


def on_record(schedule: Sequence[Window], start: int) -> list[int]:
    """The starts of the windows whose predictions the one with this start is calibrated on, oldest first."""
    if not (at := bisect_left(schedule, start, key=lambda window: window.start)):
        return []
    outcomes = schedule[at].outcomes
    since = outcomes - max(ON_RECORD_OUTCOMES, min(0.9 * NEW_SHARE * outcomes, 5 * ALWAYS_ENOUGH_NEW))
    first = max(bisect_left(schedule, since, key=lambda window: window.outcomes) - 1, at - MOST_ON_RECORD, 0)
    return [window.start for window in schedule[first:at] if enough_to_fit(window.outcomes, window.failures)]


def _due(window: Window, counts: _Counts, settings: Settings) -> int:
    """The index of the outcome that closes the window."""

    def after_days(days: float) -> int:
        return int(np.searchsorted(counts.ends, window.start + int(days * DAY)))

    def after_new(bursts: float) -> int:
        return int(np.searchsorted(counts.bursts, window.bursts + max(int(bursts), FEWEST_NEW))) - 1

    def enough(at: int) -> bool:
        return enough_to_fit(int(counts.outcomes[at + 1]), int(counts.failures[at + 1]))

    enough_new = after_new(min(NEW_SHARE * window.bursts, ALWAYS_ENOUGH_NEW))
    usual = max(after_days(settings.window_days), min(enough_new, after_days(settings.max_window_days)))
    if not enough_to_fit(window.outcomes, window.failures):
        usual = min(usual, bisect_left(range(len(counts.ends)), True, lo=after_days(0), key=enough))
    elif settings.window_days >= settings.max_window_days:
        return usual
    # A young history may double many times in one day, and a wave of failures is news worth learning at once.
    failed = window.failed_bursts
    wave = max(FEWEST_IN_A_WAVE, int(NEW_SHARE * (failed - YOUNG_FAILED_BURSTS)))
    return min(usual, after_new(window.bursts), int(np.searchsorted(counts.failed_bursts, failed + wave)) - 1)
