"""Events in time order, split by group, so that "this group, before then" is one binary search.

A row of -1 stands for "no such job". Arrays that are indexed by such rows end in a blank, which `padded` adds.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from jobrisk.features.arrays import MISSING, Floats, Hashes, Ints, places_in
from jobrisk.features.schema import NEVER

type Marks = Mapping[str, NDArray[Any]]
"""For each name, a flag or a whole number for each job, and a last 0 for "no such job"."""
_SPANS = 16


def padded(values: NDArray[Any]) -> Floats:
    return np.append(values, np.float32(np.nan))


def as_marks(values: Marks) -> dict[str, NDArray[Any]]:
    return {name: np.append(each, each.dtype.type(0)) for name, each in values.items()}


class Events:
    """One kind of event, such as the jobs' ends, in time order. Ties keep the job table's order."""

    def __init__(self, times: Ints) -> None:
        happened = np.flatnonzero(times < NEVER)
        self.rows = happened[np.argsort(times[happened], kind="stable")]
        self.times = times[self.rows]

    def before(self, times: Ints) -> Ints:
        """How many events happened strictly before each time."""
        return self.times.searchsorted(times)


class GroupCodes:
    """Numbers the groups of some jobs from 0. A job without a group, or with one of its own, gets -1."""

    def __init__(self, groups: Hashes) -> None:
        codes, distinct = pd.factorize(groups.ravel())
        self._known = np.sort(distinct[distinct != MISSING])
        self.codes: Ints = self.of(distinct)[codes].reshape(groups.shape)

    def of(self, groups: Hashes) -> Ints:
        return places_in(self._known, groups)


class Stream:
    """Events laid out group after group, with running totals of their marks.

    `codes` has a row for each kind of group, so each event stands once for each kind. Position 0 is a blank.
    """

    def __init__(self, events: Events, codes: Ints, marks: Marks) -> None:
        self.events, self._marks, self._bits = events, marks, len(events.rows).bit_length()
        keys = (codes.take(events.rows, axis=1) << self._bits) | np.arange(len(events.rows))
        self._keys = np.sort(keys[keys >= 0])
        self.rows = np.append(-1, events.rows[self._keys & (2**self._bits - 1)])
        self._totals: dict[str, Ints] = {}
        self._latest: dict[str, Ints] = {}
        self._largest: dict[tuple[str, int], Ints] = {}

    def position(self, codes: Ints, times: Ints | None) -> Ints:
        """The position of each group's last event before that time. With None, the one just before its first."""
        return self._keys.searchsorted((codes << self._bits) | (0 if times is None else self.events.before(times)))

    def window(self, codes: Ints, since: Ints | None, until: Ints) -> HistoryWindow:
        high = self.position(codes, until)
        return HistoryWindow(self, np.minimum(self.position(codes, since), high), high)

    def totals(self, mark: str) -> Ints:
        """They are whole numbers, so other groups' futures leave no rounding residue in a difference of two."""
        if mark not in self._totals:
            values = self._marks[mark]
            self._totals[mark] = values[self.rows].cumsum(dtype=np.promote_types(values.dtype, np.int32))
        return self._totals[mark]

    def latest(self, mark: str) -> Ints:
        """For each position, the last one up to it whose job has the mark."""
        if mark not in self._latest:
            positions = np.arange(len(self.rows), dtype=np.int32)
            self._latest[mark] = np.maximum.accumulate(positions * self._marks[mark][self.rows])
        return self._latest[mark]

    def largest(self, mark: str, span: int) -> Ints:
        """For each position, the largest value of a mark among the `span` events up to it."""
        if (mark, span) not in self._largest:
            values = self._marks[mark][self.rows]
            self._largest[mark, span] = maximum_filter1d(values, span, origin=(span - 1) // 2, mode="constant")
        return self._largest[mark, span]


class HistoryWindow:
    """For each kind of group and each queried job, the span of that group's events that the job may see."""

    def __init__(self, stream: Stream, low: Ints, high: Ints) -> None:
        self._stream, self._low, self._high = stream, low, high
        self.count = high - low

    def __getitem__(self, which: Any) -> HistoryWindow:
        return HistoryWindow(self._stream, self._low[which], self._high[which])

    def total(self, mark: str, newest: Ints | int | None = None) -> Ints:
        """The sum of a mark over the window, or over its newest so many events."""
        totals = self._stream.totals(mark)
        low = self._low if newest is None else np.maximum(self._low, self._high - newest)
        return totals[self._high] - totals[low]

    def largest(self, mark: str, newest: int | None = None) -> Ints:
        """The largest value of a mark in the window, or among its newest so many events. It is 0 for none."""
        count = self.count if newest is None else np.minimum(self.count, newest)
        found, span = np.zeros(count.shape, dtype=np.int64), 1
        # A window is covered by at most _SPANS spans of one length, which may overlap.
        while (count >= span).any():
            fitting = (count >= span) & (count < span * _SPANS)
            high = self._high[fitting][:, None]
            ends = np.maximum(high - span * np.arange(_SPANS), high - count[fitting][:, None] + span)
            found[fitting], span = self._stream.largest(mark, span)[ends].max(axis=1), span * _SPANS
        return found

    def last(self, mark: str | None = None, back: int = 0) -> Ints:
        """The row of the newest job, or of the newest with a mark, or of the one `back` places before that."""
        position = self._high - back if mark is None else self._stream.latest(mark)[self._high]
        for _ in range(back if mark else 0):
            position = self._stream.latest(str(mark))[np.maximum(position - 1, 0)]
        return np.asarray(self._stream.rows[position * (position > self._low)])

    def since_last(self, mark: str) -> Ints:
        """How many events follow the newest with a mark."""
        return self._high - np.maximum(self._stream.latest(mark)[self._high], self._low)

    def newest(self, count: int) -> Ints:
        """The rows of the last `count` jobs, newest first, along a new last axis."""
        positions = self._high[..., None] - np.arange(count)
        return np.asarray(self._stream.rows[positions * (positions > self._low[..., None])])
