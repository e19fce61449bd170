"""The facts that reasons and advice may cite: each job's user's own last jobs, and site-wide totals."""

import numpy as np
import pyarrow as pa

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.query import AsOfQuery

RECENT_JOBS = 20
FEW_JOBS = 5
LOW_RISK = 0.2
"""Below this, a risk needs no reason."""
NOT_GIVEN = "(not given)"
"""The name or path that is imputed for a job without a like one."""
_GROUPS = ("user", "application", "request")


class Evidence:
    """For the jobs of a query. Each array has a row for each job.

    Parameters
    ----------
    own_requests : the texts of the jobs in `query.own`.
    requests, places : a table with the queried jobs' texts, and their places in it.
    """

    def __init__(self, query: AsOfQuery, own_requests: pa.Table, requests: pa.Table, places: Ints) -> None:
        self.query, self.own, self.jobs = query, query.own, query.jobs
        self._own_requests, self._requests, self._places = own_requests, requests, places
        self.recent: dict[str, Ints] = dict(zip(_GROUPS, query.ended(_GROUPS).newest(RECENT_JOBS), strict=True))
        """For each group, the rows of its last jobs to end, newest first."""
        self.like = self.recent["application"]

    def marked(self, mark: str) -> Bools:
        """Which of the like jobs have a mark."""
        return np.asarray(self.own.marks[mark][self.like])

    def newest(self, marked: Bools) -> Ints:
        """The row of the newest marked like job, or -1."""
        return np.where(marked.any(axis=1), self.like[np.arange(len(marked)), marked.argmax(axis=1)], -1)

    def longest_runtime(self, newest: int = RECENT_JOBS) -> Floats:
        """Among the newest like jobs that have a label, or 0."""
        return np.asarray(np.where(self.marked("timed"), self.own.runtime[self.like], 0)[:, :newest].max(axis=1))

    def texts(self, column: str, jobs: Ints, rows: Ints) -> list[list[str | None]]:
        """For each of some jobs, its own name or path, and then those of a row of earlier jobs."""
        distinct, places = np.unique(rows, return_inverse=True)
        earlier = self._own_requests[column].take(pa.array(distinct, mask=distinct < 0)).to_numpy()
        own = self._requests[column].take(self._places[jobs]).to_numpy()
        return np.column_stack([own, earlier[places]]).tolist()  # type: ignore[no-any-return]
