"""The facts about one job's past that reasons and advice may cite: its user's own jobs, and site-wide totals."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from jobrisk.features.arrays import Ints
from jobrisk.features.questions import Questions
from jobrisk.features.timeline import Timeline

RECENT_JOBS = 20
SITE_JOBS = 50
_GROUPS = ("application", "request", "user")


@dataclass(frozen=True)
class Evidence:
    timeline: Timeline
    texts: pa.Table
    """The `name` and `workdir` of the timeline's jobs."""
    row: int
    moment: int
    recent: dict[str, Ints]
    """For the job's application, request and user: the last jobs to end, newest first."""
    site_failures: int
    """Among the site's last SITE_JOBS, or 0 if it has had fewer."""
    site_rate: float
    plain_retries: int
    plain_retries_passed: int

    def size(self, name: str, row: int | None = None) -> int | None:
        value = self.timeline.size[name][self.row if row is None else row]
        return None if np.isnan(value) else int(value)

    def like(self, mark: str, newest: int = RECENT_JOBS) -> Ints:
        """Of the application's last jobs, those with a mark."""
        rows = self.recent["application"][:newest]
        return np.compress(self.timeline.marks[mark][rows] > 0, rows)

    def runtimes(self, rows: Ints) -> Ints:
        rows = np.compress(self.timeline.marks["timed"][rows] > 0, rows)
        return self.timeline.end[rows] - self.timeline.start[rows]


def gather(asked: Questions, texts: pa.Table) -> list[Evidence]:
    timeline = asked.timeline
    pasts = {group: asked.past(timeline.ends, group) for group in (*_GROUPS, "site")}
    grids = {group: pasts[group].newest(RECENT_JOBS) for group in _GROUPS}
    site, like = pasts["site"], pasts["application"]
    retries = like.total("plain_retry")
    counts = (
        site.total("failed", SITE_JOBS) * (site.count >= SITE_JOBS),
        site.total("failed") / np.maximum(site.count, 1),
        retries,
        retries - like.total("failed_plain_retry"),
    )
    per_job = zip(asked.rows.tolist(), asked.moments.tolist(), *(each.tolist() for each in counts), strict=True)
    return [
        Evidence(
            timeline,
            texts,
            row,
            moment,
            {group: rows[at][found[at]] for group, (rows, found) in grids.items()},
            *rest,
        )
        for at, (row, moment, *rest) in enumerate(per_job)
    ]
