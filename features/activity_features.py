"""Features from a group's submissions and starts, whether or not those jobs have ended."""

import numpy as np

from jobrisk.features.outcome_features import Named, share
from jobrisk.features.questions import Questions
from jobrisk.features.table import HOUR

NEIGHBOURS = 8


def submissions(asked: Questions, group: str) -> Named:
    timeline, moments = asked.timeline, asked.moments
    earlier = asked.past(timeline.submits, group, until=asked.submit)
    previous = earlier.last()
    start, end = previous.of(timeline.start), previous.of(timeline.end)
    started, ended = start < moments, end < moments
    yield "submit_gap", np.log1p(asked.submit - previous.of(timeline.submit))
    yield "submit_gap_8", np.log1p(asked.submit - earlier.last(back=NEIGHBOURS - 1).of(timeline.submit))
    yield "previous_stage", np.where(previous.found, np.where(ended, 2, started), np.nan)
    yield "previous_outcome", np.where(ended, previous.of(timeline.outcome), np.nan)
    yield "previous_ran", np.log1p(np.where(started, np.minimum(end, moments) - start, np.nan))
    if group == "user":
        for kind in ("application", "name", "dir", "request"):
            codes = timeline.codes(kind)
            same = previous.of(codes) == codes[asked.rows]
            yield f"same_{kind}", np.where(previous.found & (codes[asked.rows] >= 0), same, np.nan)
    yield "submitted_hour", np.log1p(asked.past(timeline.submits, group, since=moments - HOUR).count)
    yield "submitted_later", np.log1p(asked.past(timeline.submits, group, since=asked.submit + 1).count)

    recent, pending = asked.past(timeline.submits, group), np.zeros(len(moments))
    for back in range(NEIGHBOURS):
        other = recent.last(back=back)
        left_queue = np.minimum(timeline.start[other.rows], timeline.end[other.rows])
        pending += other.found & (left_queue >= moments) & (other.rows != asked.rows)
    yield "pending", pending


def starts(asked: Questions, group: str) -> Named:
    """The last jobs to start. Failures tend to end first, so those still running count as good news."""
    timeline, moments = asked.timeline, asked.moments
    recent = asked.past(timeline.starts, group)
    yield "since_start", np.log1p(moments - recent.last().of(timeline.start))
    running, failed, succeeded, longest = np.zeros((4, len(moments)), dtype=np.int64)
    for back in range(NEIGHBOURS):
        other = recent.last(back=back)
        ended = other.found & (timeline.end[other.rows] < moments)
        runs, label = other.found & ~ended, timeline.label[other.rows]
        running += runs
        failed += ended & (label == 1)
        succeeded += ended & (label == 0)
        longest = np.where(runs, moments - timeline.start[other.rows], longest)
        if back + 1 in (1, 3, NEIGHBOURS):
            yield f"started_fail_rate_{back + 1}", share(failed, failed + succeeded + running)
    limit = timeline.log_size["time_limit_s"][asked.rows]
    yield "running", running.astype(float)
    yield "longest_running", np.log1p(longest)
    yield "longest_running_vs_limit", np.where(running > 0, np.log1p(longest) - limit, np.nan)
