"""Deliberate timeouts: an application that is run to its limit again and again is probably checkpointing."""

import numpy as np

from jobrisk.features.arrays import Bools, Ints, places_in
from jobrisk.features.encoding import JobArrays
from jobrisk.features.events import Events, GroupCodes, Stream, as_marks, padded
from jobrisk.features.labels import KINDS
from jobrisk.features.schema import DAY, HOUR, NEVER

TIMEOUTS_IN_A_ROW = 3
SHORTEST_LIMIT_S = HOUR
"""Restarting costs too much for anybody to work in shorter pieces on purpose."""
LONGEST_PAUSE_S = 7 * DAY


class Chains:
    """Links each job to the timeout that it carried on from, if there is one."""

    def __init__(self, jobs: JobArrays) -> None:
        timed_out, application = jobs.kind == KINDS.index("timeout"), jobs.group("application")
        long_enough = application[timed_out & (jobs.size("time_limit_s") >= SHORTEST_LIMIT_S)]
        self._rows = np.flatnonzero((jobs.start < NEVER) & (places_in(np.unique(long_enough), application) >= 0))
        jobs, timed_out = jobs[self._rows], timed_out[self._rows]
        self._jobs = jobs
        self._groups, marks = GroupCodes(jobs.group("application")[None]), as_marks({"timed_out": timed_out})
        # A cancelled run says nothing, and a timeout is one whatever label the site gives it.
        ends = np.where(timed_out | ~np.isnan(jobs.label), jobs.end, NEVER)
        self._ends, self._starts = (Stream(Events(times), self._groups.codes, marks) for times in (ends, jobs.start))
        self._start, self._end, self._limit = map(padded, (jobs.start, jobs.end, jobs.size("time_limit_s")))
        self._timed_out = marks["timed_out"]
        self._links = np.append(self._carried_on_from(jobs, jobs.start + 1), -1)

    def _carried_on_from(self, jobs: JobArrays, as_of: Ints) -> Ints:
        # The next piece may start in the second in which the last one ends, which is known once it has started.
        codes, until = self._groups.of(jobs.group("application")[None]), np.minimum(as_of, jobs.start + 1)
        previous = self._ends.window(codes, None, until).last()[0]
        # Jobs that were queued together and ran side by side are a batch that keeps timing out, and no chain.
        in_turn = self._starts.window(codes, None, np.minimum(as_of, jobs.start)).last()[0] == previous
        limit = jobs.size("time_limit_s")
        carried_on = (
            self._timed_out[previous]
            & (in_turn | (jobs.submit > self._start[previous]))
            & (jobs.submit - self._end[previous] <= LONGEST_PAUSE_S)
            & (limit <= self._limit[previous])
            & (limit >= SHORTEST_LIMIT_S)
        )
        return np.where(carried_on, previous, -1)

    def _timeouts_before(self, jobs: JobArrays, as_of: Ints) -> list[Ints]:
        found = [self._carried_on_from(jobs, as_of)]
        while len(found) < TIMEOUTS_IN_A_ROW:
            found.append(self._links[found[-1]])
        return found

    def checkpointing(self, jobs: JobArrays, as_of: Ints, since: Ints) -> Bools:
        """Whether each job follows TIMEOUTS_IN_A_ROW timeouts, all from `since` on, without asking for more time."""
        return np.asarray(self._end[self._timeouts_before(jobs, as_of)[-1]] >= since)

    def deliberate(self) -> Ints:
        """The rows of every timeout in a chain. Looking back, the first few were deliberate too."""
        earlier = np.array(self._timeouts_before(self._jobs, self._jobs.start + 1))
        in_chain = np.flatnonzero(earlier[-1] >= 0)
        return self._rows[np.union1d(earlier[:, in_chain], in_chain[self._timed_out[in_chain]])]
