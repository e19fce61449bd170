"""The queue as it stood at a moment: what was pending and running, and how long recent jobs had waited."""

import copy

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Hashes, Ints, combined
from jobrisk.features.history_features import Features
from jobrisk.features.outcome_features import Named
from jobrisk.features.streams import Events, GroupIndex, Past
from jobrisk.features.table import DAY, HOUR, NEVER
from jobrisk.features.timeline import Timeline

LOST_AFTER_S = 30 * DAY
"""A job pending or running for longer is taken for one whose last record never came."""
LOOKBACK_JOBS = 10_000
GROUPS = ("cluster", "partition", "size", "limit", "user", "request")
_LOG_STEPS = 1_000


class Queue:
    """A timeline's jobs as load on the queue. Like the timeline, it holds the future too."""

    def __init__(self, timeline: Timeline, *, keep_streams: bool = False) -> None:
        self.timeline = self.asked = timeline
        """`asked` holds the rows that questions name."""
        submit, start, started = timeline.submit, timeline.start, timeline.start < NEVER
        self.left = np.minimum(np.minimum(start, timeline.end), submit + LOST_AFTER_S)
        """When each job stopped waiting, for whatever reason."""
        self._leaves = Events(self.left)
        stop = np.where(started, np.minimum(timeline.end, start + LOST_AFTER_S), NEVER)
        self._stops = Events(stop)
        (cpus, minutes), wait = _cpus_and_minutes(timeline, slice(None)), np.where(started, start - submit, 0)
        tasks = timeline.tasks
        self._marks: dict[str, Bools | Ints] = {
            "jobs": tasks,
            "cpus": tasks * cpus,
            "work": tasks * cpus * minutes,
            "submit": submit,
            "due": tasks * cpus * (start % NEVER // 60 + minutes),
            "ran": stop - start,
            "wait": wait,
            "log_wait": (np.log1p(wait) * _LOG_STEPS).astype(np.int64),
        }
        self.index = GroupIndex(_groups(timeline, slice(None)), self._marks, keep_streams=keep_streams)
        self.corrections: dict[object, Floats] = {}
        """What wait models have worked out from this queue, for a server that asks about one job after another."""

    def about(self, jobs: Timeline) -> "Queue":
        """This queue, for questions about rows of another timeline."""
        other = copy.copy(self)
        other.asked = jobs
        return other

    def own(self) -> "Queue":
        return self.about(self.timeline)

    def codes(self, rows: Ints) -> dict[str, Ints]:
        if self.asked is self.timeline:
            return {group: self.index.codes(group)[rows] for group in GROUPS}
        return {group: self.index.codes_of(group, hashes) for group, hashes in _groups(self.asked, rows).items()}

    def longest_limits(self, rows: Ints, now: int) -> Floats:
        """The longest that each job's partition is known to have granted."""
        started, longest = self.timeline.start < now, np.zeros(len(self.left) + 1)
        np.fmax.at(longest, self.index.codes("partition")[started], self.timeline.size["time_limit_s"][started])
        return longest[self.codes(rows)["partition"]]

    def features_at(self, rows: Ints, moments: Ints) -> Features:
        timeline = self.asked
        features = {name: values[rows] for name, values in timeline.log_size.items()}
        features |= {
            "work": features["cpus"] + features["time_limit_s"],
            "hour": moments % DAY / HOUR,
            "weekday": (moments / DAY + 3) % 7,
            "waited": np.log1p(moments - timeline.submit[rows]),
        }
        floor = timeline.site_floor(moments, LOOKBACK_JOBS)
        cpus = _cpus_and_minutes(timeline, rows)[0]
        for group, codes in self.codes(rows).items():
            features |= {f"{group}.{name}": values for name, values in self._of(group, codes, cpus, moments, floor)}
        for group in ("size", "request"):
            overdue = np.expm1(features["waited"]) - np.expm1(features[f"{group}.mean_wait_64"])
            features[f"{group}.overdue"] = np.arcsinh(overdue)
        return {name: values.astype(np.float32) for name, values in features.items()}

    def _of(self, group: str, codes: Ints, cpus: Ints, moments: Ints, floor: Ints) -> Named:
        timeline = self.timeline
        kinds = (timeline.submits, self._leaves, timeline.starts, self._stops)
        streams = {events: self.index.stream(events, group) for events in kinds}

        def past(events: Events, since: Ints | None = None) -> Past:
            low = 0 if since is None else events.before(since)
            return Past(streams[events], codes, low, events.before(moments))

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
            runs = past(self._stops, floor)
            runtime = runs.total("ran", 16) / np.where(runs.count > 0, np.minimum(runs.count, 16), np.nan)
            yield "pending_runtime", np.log1p(pending["cpus"] * runtime)
            previous = past(timeline.submits, floor).last()
            yield "since_submit", np.log1p(moments - previous.of(timeline.submit))
            yield "previous_wait", np.log1p(np.minimum(previous.of(self.left), moments) - previous.of(timeline.submit))
            yield "backlog_per_cpu", np.log1p(pending["work"] / (running["cpus"] + cpus))


def _cpus_and_minutes(timeline: Timeline, rows: Ints | slice) -> tuple[Ints, Ints]:
    cpus, limit = timeline.size["cpus"][rows], timeline.size["time_limit_s"][rows]
    return np.fmax(cpus, 1).astype(np.int64), np.fmax(limit, 0).astype(np.int64) // 60


def _groups(timeline: Timeline, rows: Ints | slice) -> dict[str, Hashes]:
    site, partition, user, request = (timeline.groups[name][rows] for name in ("site", "partition", "user", "request"))
    cluster = combined(site, timeline.cluster[rows])
    partition = combined(cluster, partition)
    size, limit = (combined(partition, _class_of(each)) for each in _cpus_and_minutes(timeline, rows))
    hashes = cluster, partition, size, limit, combined(cluster, user), combined(partition, request)
    return dict(zip(GROUPS, hashes, strict=True))


def _class_of(sizes: Ints) -> Hashes:
    """1 to 3, 4 to 15, 16 to 63, and so on."""
    return (np.log2(np.maximum(sizes, 1)) // 2).astype(np.uint64)
