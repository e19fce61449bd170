"""Jobs as events in time: the arrays that features are computed from."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.circumstances import LEAD_UP_S, circumstances
from jobrisk.features.groups import Clustering
from jobrisk.features.job_arrays import JobArrays
from jobrisk.features.labels import KINDS, LabelPolicy
from jobrisk.features.streams import Events, GroupIndex, Past, Stream
from jobrisk.features.table import NEVER, SIZES

LOG_RUNTIME_STEPS = 1_000


class Timeline:
    """Jobs in submission order, indexed by time and by group. It holds the future too: `Questions` keeps that out.

    Parameters
    ----------
    site : where the jobs are only one user's, the timeline that stands for everybody's.
    keep_streams : trade memory for time, in a timeline that is asked many small questions.
    """

    def __init__(self, jobs: JobArrays, site: "Timeline | None" = None, *, keep_streams: bool = False) -> None:
        self._site, self.groups, columns = site, jobs.groups, jobs.columns
        self.submit: Ints = columns["submit"]
        self.start: Ints = columns["start"]
        self.end: Ints = columns["end"]
        self.identity, self.cluster, self.tasks = columns["identity"], columns["cluster"], columns["tasks"]
        self.in_array, self.exit_code = columns["in_array"], columns["exit_code"]
        self.label: Floats = columns["label"]
        self.kind = columns["kind"]
        self.size: dict[str, Floats] = {name: columns[name] for name in SIZES}
        # Many logs name GPUs only for the jobs that asked for some, while a script that names none says 0.
        self.size["gpus"] = np.nan_to_num(self.size["gpus"])
        self.log_size: dict[str, Floats] = {name: np.log1p(size) for name, size in self.size.items()}

        self.failed: Bools = self.label == 1
        labelled, ran = ~np.isnan(self.label), (self.start < NEVER) & (self.end < NEVER)
        self.outcome = np.where(labelled, self.label, 0.5)
        self.log_runtime = np.log1p(np.where(ran, self.end - self.start, np.nan))
        self.submits, self.starts, self.ends = Events(self.submit), Events(self.start), Events(self.end)
        self.runs = self.ends.only(ran)
        self.marks: dict[str, Bools | Ints] = {
            "labelled": labelled,
            "failed": self.failed,
            "succeeded": self.label == 0,
            "timed_out": labelled & columns["timed_out"],
            "timed": labelled & ran,
            "log_runtime": np.where(labelled & ran, self.log_runtime * LOG_RUNTIME_STEPS, 0).astype(np.int64),
        }
        self.marks |= {kind: self.failed & (self.kind == number) for number, kind in enumerate(KINDS)}
        self.index = GroupIndex(self.groups, self.marks, keep_streams=keep_streams)
        retry, unchanged = self._retries()
        for name, marked in (("retry", retry), ("plain_retry", retry & unchanged)):
            self.marks |= {name: marked & labelled, f"failed_{name}": marked & self.failed}
        self.circumstances = circumstances(self.submits, self.ends, self.submit, self.end, self.outcome, self.index)

    @classmethod
    def of(
        cls,
        jobs: pd.DataFrame,
        policy: LabelPolicy,
        clustering: Clustering = "fuzzy",
        clusters: pd.DataFrame | None = None,
    ) -> "Timeline":
        """`clusters` is the cluster table, when `jobs` is only part of its users' history."""
        return cls(JobArrays.of(jobs, policy, clustering, clusters))

    @property
    def site(self) -> "Timeline":
        return self._site or self

    def codes(self, group: str) -> Ints:
        return self.index.codes(group)

    def outcomes(self, before: int = NEVER) -> Ints:
        """The labelled jobs that ended before a moment, in the order they ended."""
        rows = self.ends.rows[: np.searchsorted(self.ends.times, before)]
        return rows[~np.isnan(self.label[rows])]

    def site_floor(self, moments: Ints, jobs: int) -> Ints:
        """When the oldest of the site's last so many jobs before each moment ended, or 0 if there were fewer."""
        ends = self.site.ends
        oldest, floor = ends.before(moments) - jobs, np.zeros(len(moments), dtype=np.int64)
        floor[oldest >= 0] = ends.times[oldest[oldest >= 0]]
        return floor

    def _retries(self) -> tuple[Bools, Bools]:
        """Jobs submitted when their application's last outcome was a failure, that ended soon after it.

        Also, whether each job asked for the same as that last one.
        """
        stream: Stream = self.index.stream(self.ends, "application")
        previous = Past(stream, self.codes("application"), 0, self.ends.before(self.submit)).last("labelled")
        soon = self.end - self.end[previous.rows] <= LEAD_UP_S
        unchanged = self.groups["request"] == self.groups["request"][previous.rows]
        return previous.found & self.failed[previous.rows] & soon, unchanged
