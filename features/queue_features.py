"""The queue as it stood at a moment: what was pending and running, and how long recent jobs had waited."""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Bools, Hashes, Ints, combined
from jobrisk.features.history_features import Features
from jobrisk.features.outcome_features import Named
from jobrisk.features.streams import Events, Past, Stream
from jobrisk.features.table import DAY, HOUR, NEVER
from jobrisk.features.timeline import Timeline

LOST_AFTER_S = 30 * DAY
"""A job pending or running for longer is taken for one whose last record never came."""
LOOKBACK_JOBS = 10_000
_LOG_STEPS = 1_000


class Queue:
    """A timeline's jobs as load on the queue. Like the timeline, it holds the future too."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        submit, start, started = timeline.submit, timeline.start, timeline.start < NEVER
        self.left = np.minimum(np.minimum(start, timeline.end), submit + LOST_AFTER_S)
        """When each job stopped waiting, for whatever reason."""
        self._leaves = Events(self.left)
        self._stops = Events(np.where(started, np.minimum(timeline.end, start + LOST_AFTER_S), NEVER))
        cpus, minutes = (self._size(name, unit) for name, unit in (("cpus", 1), ("time_limit_s", 60)))
        self._cpus, wait = np.maximum(cpus, 1), np.where(started, start - submit, 0)
        tasks = timeline.tasks
        self._marks: dict[str, Bools | Ints] = {
            "jobs": tasks,
            "cpus": tasks * self._cpus,
            "work": tasks * self._cpus * minutes,
            "submit": submit,
            "due": tasks * self._cpus * (start % NEVER // 60 + minutes),
            "wait": wait,
            "log_wait": (np.log1p(wait) * _LOG_STEPS).astype(np.int64),
        }
        cluster = combined(timeline.groups["site"], timeline.cluster)
        partition = combined(cluster, timeline.groups["partition"])
        groups = {
            "cluster": cluster,
            "partition": partition,
            "size": combined(partition, _class_of(cpus)),
            "limit": combined(partition, _class_of(minutes)),
            "user": combined(cluster, timeline.groups["user"]),
            "request": combined(partition, timeline.groups["request"]),
        }
        self.codes = {name: pd.factorize(hashes)[0] for name, hashes in groups.items()}

    def _size(self, name: str, unit: int) -> Ints:
        return np.nan_to_num(np.expm1(self.timeline.log_size[name]).round()).astype(np.int64) // unit

    def features_at(self, rows: Ints, moments: Ints) -> Features:
        timeline = self.timeline
        features = {name: values[rows] for name, values in timeline.log_size.items()}
        features |= {
            "work": features["cpus"] + features["time_limit_s"],
            "hour": moments % DAY / HOUR,
            "weekday": (moments / DAY + 3) % 7,
            "waited": np.log1p(moments - timeline.submit[rows]),
        }
        floor = timeline.site_floor(moments, LOOKBACK_JOBS)
        for group in self.codes:
            features |= {f"{group}.{name}": values for name, values in self._of(group, rows, moments, floor)}
        return {name: values.astype(np.float32) for name, values in features.items()}

    def _of(self, group: str, rows: Ints, moments: Ints, floor: Ints) -> Named:
        timeline, codes = self.timeline, self.codes[group]
        kinds = (timeline.submits, self._leaves, timeline.starts, self._stops)
        streams = {events: Stream(events, codes, self._marks) for events in kinds}

        def past(events: Events, since: Ints | None = None) -> Past:
            low = 0 if since is None else events.before(since)
            return Past(streams[events], codes[rows], low, events.before(moments))

        # Whatever came and went cancels out, so these need no look-back.
        came, left, began, stopped = map(past, kinds)
        pending = {mark: came.total(mark) - left.total(mark) for mark in ("jobs", "cpus", "work", "submit")}
        running = {mark: began.total(mark) - stopped.total(mark) for mark in ("jobs", "cpus", "due")}
        waiting = came.count - left.count
        for mark in ("jobs", "cpus", "work"):
            yield f"pending_{mark}", np.log1p(pending[mark])
        yield "pending_age", np.log1p((waiting * moments - pending["submit"]) / np.maximum(waiting, 1))
        yield "running_jobs", np.log1p(running["jobs"])
        yield "running_cpus", np.log1p(running["cpus"])
        yield "running_work", np.log1p(np.maximum(running["due"] - running["cpus"] * (moments // 60), 0))

        recent = past(timeline.starts, floor)
        yield "last_wait", np.log1p(recent.last().of(self._marks["wait"]))
        yield "since_start", np.log1p(moments - recent.last().of(timeline.start))
        for newest in (8, 64, 1_000):
            count = np.where(recent.count > 0, np.minimum(recent.count, newest), np.nan)
            yield f"mean_wait_{newest}", np.log1p(recent.total("wait", newest) / count)
            yield f"usual_wait_{newest}", recent.total("log_wait", newest) / count / _LOG_STEPS
        started_today = past(timeline.starts, np.maximum(floor, moments - DAY)).count
        yield "days_of_backlog", np.log1p(pending["jobs"]) - np.log1p(started_today)
        if group in ("user", "request"):
            previous = past(timeline.submits, floor).last()
            yield "since_submit", np.log1p(moments - previous.of(timeline.submit))
            yield "previous_wait", np.log1p(np.minimum(previous.of(self.left), moments) - previous.of(timeline.submit))
            yield "backlog_per_cpu", np.log1p(pending["work"] / (running["cpus"] + self._cpus[rows]))


def _class_of(sizes: Ints) -> Hashes:
    """1 to 3, 4 to 15, 16 to 63, and so on."""
    return (np.log2(np.maximum(sizes, 1)) // 2).astype(np.uint64)
