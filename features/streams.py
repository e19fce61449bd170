"""Events in time order, split by group, so that "this group, before then" is one binary search."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jobrisk.features.arrays import MISSING, Bools, Floats, Hashes, Ints
from jobrisk.features.table import NEVER

_RANK_BITS = 32
_MANY = 200


class Events:
    """One kind of event (submissions, starts or ends) in time order. Ties keep the job table's order."""

    def __init__(self, times: Ints) -> None:
        happened = np.flatnonzero(times < NEVER)
        self.rows = happened[np.argsort(times[happened], kind="stable")]
        self.times = times[self.rows]

    def before(self, moments: Ints) -> Ints:
        """How many events happened strictly before each moment."""
        return self.times.searchsorted(moments)

    def only(self, jobs: Bools) -> "Events":
        some, kept = copy.copy(self), jobs[self.rows]
        some.rows, some.times = self.rows[kept], self.times[kept]
        return some


class Stream:
    """Events laid out group after group. Position 0 is a blank that stands for "no such event".

    `codes` numbers each job's group from 0, with -1 for none. `marks` are per-job values to count by name.
    """

    def __init__(self, events: Events, codes: Ints, marks: Mapping[str, Bools | Ints]) -> None:
        code = codes[events.rows]
        ranks = np.flatnonzero(code >= 0)
        self._sorted = np.sort((code[ranks] << _RANK_BITS) | ranks)
        self.rows = np.concatenate([[0], events.rows[self._sorted & (2**_RANK_BITS - 1)]])
        self._marks = marks
        self._totals: dict[str, Ints] = {}
        self._latest: dict[str, Ints] = {}

    def position(self, codes: Ints, ranks: Ints | int) -> Ints:
        """The position just before each group's first event of that rank in time, or later."""
        return self._sorted.searchsorted((codes << _RANK_BITS) | ranks)

    def earliest(self, codes: Ints, ranks: Ints | int) -> Ints:
        """The same as `position`, and faster for many questions where most groups begin at that rank or later."""
        if len(codes) < _MANY or not len(self._sorted) or codes.max() > len(codes):
            return self.position(codes, ranks)
        found, ranks = self.position(np.arange(-1, codes.max() + 1), 0)[codes + 1], np.broadcast_to(ranks, codes.shape)
        older = self._sorted[np.minimum(found, len(self._sorted) - 1)] < (codes << _RANK_BITS) | ranks
        found[older] = self.position(codes[older], ranks[older])
        return found

    def totals(self, mark: str) -> Ints:
        """Running totals. They are whole numbers, so other groups leave no rounding residue in them."""
        if mark not in self._totals:
            self._totals[mark] = self._marks[mark][self.rows].cumsum(dtype=np.int64)
        return self._totals[mark]

    def latest(self, mark: str) -> Ints:
        """For each position, the last one up to it whose job has the mark."""
        if mark not in self._latest:
            self._latest[mark] = np.maximum.accumulate(np.arange(len(self.rows)) * self._marks[mark][self.rows])
        return self._latest[mark]


class GroupIndex:
    """Numbers the groups of each kind, and lays out their streams."""

    def __init__(self, groups: Mapping[str, Hashes], marks: Mapping[str, Bools | Ints], *, keep_streams: bool) -> None:
        self._groups, self._marks = groups, marks
        self._numbered: dict[str, tuple[Ints, Hashes]] = {}
        self._lookups: dict[str, dict[int, int]] = {}
        self._streams: dict[tuple[Events, str], Stream] | None = {} if keep_streams else None

    def codes(self, group: str) -> Ints:
        """Each job's group numbered from 0, or -1."""
        if group not in self._numbered:
            codes, distinct = pd.factorize(self._groups[group])
            self._numbered[group] = np.where(self._groups[group] == MISSING, -1, codes), distinct
        return self._numbered[group][0]

    def codes_of(self, group: str, hashes: Hashes) -> Ints:
        """The same numbers, for a few jobs from elsewhere."""
        if group not in self._lookups:
            self.codes(group)
            self._lookups[group] = {each: code for code, each in enumerate(self._numbered[group][1].tolist()) if each}
        return np.array([self._lookups[group].get(each, -1) for each in hashes.tolist()])

    def stream(self, events: Events, group: str) -> Stream:
        if self._streams is None:
            return Stream(events, self.codes(group), self._marks)
        if (events, group) not in self._streams:
            self._streams[events, group] = Stream(events, self.codes(group), self._marks)
        return self._streams[events, group]


@dataclass(frozen=True)
class Pick:
    """One earlier job for each question, where there is one, and how many events followed it."""

    rows: Ints
    found: Bools
    followed_by: Ints

    def of(self, values: Floats | Ints | Bools) -> Floats:
        return np.where(self.found, values[self.rows], np.nan)


class Past:
    """For each question, the events of its group that it may see: ranks from `since`, and below `until`."""

    def __init__(self, stream: Stream, codes: Ints, since: Ints | int, until: Ints) -> None:
        self._stream = stream
        self._high = stream.position(codes, until)
        self._low = np.minimum(stream.earliest(codes, since), self._high)
        self.count = self._high - self._low

    def total(self, mark: str, newest: Ints | int | None = None) -> Ints:
        totals = self._stream.totals(mark)
        low = self._low if newest is None else np.maximum(self._low, self._high - newest)
        return totals[self._high] - totals[low]

    def last(self, mark: str | None = None, back: int = 0) -> Pick:
        """The newest event, or the newest with a mark, or the one `back` places before the newest."""
        position = self._high - back if mark is None else self._stream.latest(mark)[self._high]
        found = position > self._low
        return Pick(self._stream.rows[position * found], found, self._high - np.maximum(position, self._low))

    def newest(self, count: int, questions: slice = slice(None)) -> tuple[Ints, Bools]:
        """A row for each question: the jobs of its last `count` events, newest first, and which of them exist."""
        positions = self._high[questions, None] - np.arange(count)
        found = positions > self._low[questions, None]
        return self._stream.rows[positions * found], found
