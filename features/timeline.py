"""Jobs as events in time: the arrays that features are computed from."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import MISSING, Bools, Ints
from jobrisk.features.groups import Clustering, group_jobs
from jobrisk.features.labels import LabelPolicy
from jobrisk.features.streams import Events, Past, Stream
from jobrisk.features.table import DAY, NEVER, SIZES, identities, numbers, seconds

RETRY_WITHIN_S = 3 * DAY
LOG_RUNTIME_STEPS = 1_000


class Timeline:
    """A job table, indexed by time and by group. It holds the future too: `Questions` keeps that out.

    Parameters
    ----------
    jobs : a job table in submission order (`table.in_order`).
    clusters : the cluster table, when `jobs` is only part of its users' history.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        policy: LabelPolicy,
        clustering: Clustering = "fuzzy",
        clusters: pd.DataFrame | None = None,
    ) -> None:
        self.groups = group_jobs(jobs, clustering, clusters).groups
        self._codes: dict[str, Ints] = {}
        self.identity = identities(jobs)
        self.submit, self.start, self.end = (seconds(jobs[time]) for time in ("submit", "start", "end"))
        self.submits, self.starts, self.ends = Events(self.submit), Events(self.start), Events(self.end)
        self.log_size = {column: np.log1p(numbers(jobs[column])) for column in SIZES}
        self.in_array = jobs["array_id"].notna().to_numpy()
        self.exit_code = numbers(jobs["exit_code"])
        self.label = policy.labels(jobs)
        self.failed = self.label == 1
        labelled = ~np.isnan(self.label)
        self.outcome = np.where(labelled, self.label, 0.5)
        ran = (self.start < NEVER) & (self.end < NEVER)
        self.log_runtime = np.log1p(np.where(ran, self.end - self.start, np.nan))
        self.marks: dict[str, Bools | Ints] = {
            "labelled": labelled,
            "failed": self.failed,
            "succeeded": self.label == 0,
            "timed_out": labelled & (jobs["state"] == "TIMEOUT").to_numpy(),
            "timed": labelled & ran,
            "log_runtime": np.where(labelled & ran, self.log_runtime * LOG_RUNTIME_STEPS, 0).astype(np.int64),
        }
        retry = self._retries()
        self.marks |= {"retry": retry & labelled, "failed_retry": retry & self.failed}

    def codes(self, group: str) -> Ints:
        """Each job's group numbered from 0, or -1."""
        if group not in self._codes:
            hashes = self.groups[group]
            self._codes[group] = np.where(hashes == MISSING, -1, pd.factorize(hashes)[0])
        return self._codes[group]

    def stream(self, events: Events, group: str) -> Stream:
        return Stream(events, self.codes(group), self.marks)

    def outcomes(self, before: int = NEVER) -> Ints:
        """The labelled jobs that ended before a moment, in the order they ended."""
        rows = self.ends.rows[: np.searchsorted(self.ends.times, before)]
        return rows[~np.isnan(self.label[rows])]

    def _retries(self) -> Bools:
        """Jobs submitted when their application's last outcome was a failure, that ended soon after it."""
        stream, codes = self.stream(self.ends, "application"), self.codes("application")
        previous = Past(stream, codes, 0, self.ends.before(self.submit)).last("labelled")
        soon = self.end - self.end[previous.rows] <= RETRY_WITHIN_S
        return np.asarray(previous.found & self.failed[previous.rows] & soon)
