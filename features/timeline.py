"""Jobs as events in time: the arrays that features are computed from."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import MISSING, Bools, Ints, hashed
from jobrisk.features.circumstances import LEAD_UP_S, circumstances
from jobrisk.features.groups import Clustering, group_jobs
from jobrisk.features.labels import KINDS, LabelPolicy, kinds
from jobrisk.features.streams import Events, Past, Stream
from jobrisk.features.table import NEVER, SIZES, identities, numbers, seconds
from jobrisk.features.task_ranges import task_counts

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
        self.identity, self.cluster, self.tasks = identities(jobs), hashed(jobs["cluster"]), task_counts(jobs["job_id"])
        self.submit, self.start, self.end = (seconds(jobs[time]) for time in ("submit", "start", "end"))
        self.submits, self.starts, self.ends = Events(self.submit), Events(self.start), Events(self.end)
        self.log_size = {column: np.log1p(numbers(jobs[column])) for column in SIZES}
        self.comparable_size = {
            column: np.nan_to_num(size, nan=-1).astype(np.float32) for column, size in self.log_size.items()
        }
        self.in_array = jobs["array_id"].notna().to_numpy()
        self.exit_code = numbers(jobs["exit_code"])
        self.label = policy.labels(jobs)
        self.failed = self.label == 1
        self.kind = kinds(jobs)
        labelled = ~np.isnan(self.label)
        self.outcome = np.where(labelled, self.label, 0.5)
        ran = (self.start < NEVER) & (self.end < NEVER)
        self.runs = Events(np.where(ran, self.end, NEVER))
        self.log_runtime = np.log1p(np.where(ran, self.end - self.start, np.nan))
        self.marks: dict[str, Bools | Ints] = {
            "labelled": labelled,
            "failed": self.failed,
            "succeeded": self.label == 0,
            "timed_out": labelled & (jobs["state"] == "TIMEOUT").to_numpy(),
            "timed": labelled & ran,
            "log_runtime": np.where(labelled & ran, self.log_runtime * LOG_RUNTIME_STEPS, 0).astype(np.int64),
        }
        self.marks |= {kind: self.failed & (self.kind == number) for number, kind in enumerate(KINDS)}
        retry, unchanged = self._retries()
        self.marks |= {"retry": retry & labelled, "failed_retry": retry & self.failed}
        self.marks |= {
            "plain_retry": retry & unchanged & labelled,
            "failed_plain_retry": retry & unchanged & self.failed,
        }
        self.circumstances = circumstances(
            self.submit, self.end, self.outcome, self.codes("user"), self.codes("application")
        )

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

    def site_floor(self, moments: Ints, jobs: int) -> Ints:
        """When the oldest of the last so many jobs to end before each moment did so, or 0 if there were fewer."""
        return np.append(0, self.ends.times)[np.maximum(self.ends.before(moments) - jobs + 1, 0)]

    def _retries(self) -> tuple[Bools, Bools]:
        """Jobs submitted when their application's last outcome was a failure, that ended soon after it.

        Also, whether each job asked for the same as that last one.
        """
        stream, codes = self.stream(self.ends, "application"), self.codes("application")
        previous = Past(stream, codes, 0, self.ends.before(self.submit)).last("labelled")
        soon = self.end - self.end[previous.rows] <= LEAD_UP_S
        unchanged = self.groups["request"] == self.groups["request"][previous.rows]
        return previous.found & self.failed[previous.rows] & soon, unchanged
