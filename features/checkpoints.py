"""Deliberate timeouts: an application that is run to its limit again and again is probably checkpointing."""

import numpy as np

from jobrisk.features.arrays import MISSING, Bools, Ints, places_in
from jobrisk.features.encoding import JobArrays
from jobrisk.features.events import Events, GroupCodes, Stream, as_marks, padded
from jobrisk.features.labels import KINDS
from jobrisk.features.schema import NEVER
from jobrisk.features.vocabulary import DAY, HOUR

TIMEOUTS_IN_A_ROW = 3
SHORTEST_LIMIT_S = HOUR
"""Restarting costs too much for anybody to work in shorter pieces on purpose."""
LONGEST_PAUSE_S = 7 * DAY
CHAIN_GROUPS = ("application", "name", "dir")
"""Several chains of one application may run side by side, each with its own name or in its own directory."""


class Chains:
    """The chains of a history, in each of CHAIN_GROUPS."""

    def __init__(self, jobs: JobArrays) -> None:
        self._each = [_Links(jobs, group) for group in CHAIN_GROUPS]

    def checkpointing(self, jobs: JobArrays, as_of: Ints, since: Ints) -> Bools:
        """Whether each job follows TIMEOUTS_IN_A_ROW timeouts, all from `since` on, without asking for more time."""
        found = np.zeros(len(jobs), dtype=bool)
        for links in self._each:
            if len(links.rows):
                found |= links.end[links.timeouts_before(jobs, as_of)[-1]] >= since
        return found

    def deliberate(self) -> Ints:
        """The rows of every timeout in a chain. Looking back, the first few were deliberate too."""
        found = []
        for links in self._each:
            earlier = np.array(links.timeouts_back_from(links.links[:-1]))
            in_chain = np.flatnonzero(earlier[-1] >= 0)
            timed_out = links.timed_out[in_chain]
            places = np.union1d(earlier[:, in_chain], in_chain[timed_out])
            found.append(links.rows[places])
        return np.unique(np.concatenate(found))


class _Links:
    """Links each job of some groups to the timeout that it carried on from, if there is one."""

    def __init__(self, jobs: JobArrays, group: str) -> None:
        timed_out, groups = jobs.kind == KINDS.index("timeout"), jobs.group(group)
        telling = timed_out & (jobs.size("time_limit_s") >= SHORTEST_LIMIT_S) & (groups != MISSING)
        distinct, timeouts = np.unique(groups[telling], return_counts=True)
        self.rows = np.flatnonzero(
            (places_in(distinct[timeouts >= TIMEOUTS_IN_A_ROW], groups) >= 0) & (jobs.start < NEVER)
        )
        self.jobs, timed_out, self._group = jobs[self.rows], timed_out[self.rows], group
        jobs, marks = self.jobs, as_marks({"timed_out": timed_out})
        self._codes, self.timed_out = GroupCodes(jobs.group(group)[None]), marks["timed_out"]
        # A cancelled run says nothing, and a timeout is one whatever label the site gives it.
        ends = np.where(timed_out | ~np.isnan(jobs.label), jobs.end, NEVER)
        self._ends, self._starts = (Stream(Events(times), self._codes.codes, marks) for times in (ends, jobs.start))
        self._start, self.end, self._limit = map(padded, (jobs.start, jobs.end, jobs.size("time_limit_s")))
        self.links = np.append(self._carried_on_from(jobs, jobs.start + 1), -1)

    def _carried_on_from(self, jobs: JobArrays, as_of: Ints) -> Ints:
        # The next piece may start in the second in which the last one ends, which is known once it has started.
        codes, limit = self._codes.of(jobs.group(self._group)[None]), jobs.size("time_limit_s")
        previous = self._ends.window(codes, None, np.minimum(as_of, jobs.start + 1)).last()[0]
        started = self._starts.window(codes, None, np.minimum(as_of, jobs.start))
        # A piece may be queued while the one before it runs. Until it starts, that one is passed over.
        passed = (jobs.start >= as_of) & (self.end[started.last()[0]] >= as_of)
        last, earlier = (np.where(passed, started.last(back=n + 1)[0], started.last(back=n)[0]) for n in (0, 1))
        # Jobs that run side by side are a batch that keeps timing out, and no chain.
        alone = (last == previous) & ~(self.end[earlier] > self._start[previous])
        carried_on = (
            self.timed_out[previous]
            & alone
            & (jobs.submit - self.end[previous] <= LONGEST_PAUSE_S)
            & (limit <= self._limit[previous])
            & (limit >= SHORTEST_LIMIT_S)
        )
        return np.asarray(np.where(carried_on, previous, -1))

    def timeouts_before(self, jobs: JobArrays, as_of: Ints) -> list[Ints]:
        return self.timeouts_back_from(self._carried_on_from(jobs, as_of))

    def timeouts_back_from(self, last: Ints) -> list[Ints]:
        found = [last]
        while len(found) < TIMEOUTS_IN_A_ROW:
            found.append(self.links[found[-1]])
        return found
