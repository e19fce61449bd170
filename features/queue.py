"""Features from the queue as it stood: what was pending and running, and how long recent jobs had waited.

Counts and seconds are on a log scale. Work is CPUs times the limit in minutes.
"""

from functools import partial

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.history import JOB, REQUEST_FEATURES, log_time_between
from jobrisk.features.query import AsOfQuery, Feature, Groups
from jobrisk.features.timeline import LOG_STEPS, QUEUE_GROUPS, cpus_and_minutes
from jobrisk.features.vocabulary import DAY, HOUR

OWN = ("queue_user", "queue_request")


def _load(query: AsOfQuery, groups: Groups, came: str, went: str, mark: str) -> Ints:
    """Whatever came and went cancels out, so this needs no look-back."""
    return query.queued(came, groups).total(mark) - query.queued(went, groups).total(mark)


def pending(query: AsOfQuery, groups: Groups, mark: str) -> Ints:
    return query.once(_load, groups, "came", "left", mark)


def running(query: AsOfQuery, groups: Groups, mark: str) -> Ints:
    return query.once(_load, groups, "began", "stopped", mark)


def pending_age(query: AsOfQuery, groups: Groups) -> Floats:
    waiting = query.queued("came", groups).count - query.queued("left", groups).count
    mean: Floats = (waiting * query.as_of - pending(query, groups, "submit")) / np.maximum(waiting, 1)
    return np.log1p(mean)


def running_work(query: AsOfQuery, groups: Groups) -> Floats:
    return np.log1p(np.maximum(running(query, groups, "due") - running(query, groups, "cpus") * (query.as_of // 60), 0))


def recent_mean(query: AsOfQuery, groups: Groups, mark: str, newest: int, event: str = "began") -> Floats:
    recent = query.queued(event, groups, recent=True)
    count: Ints = np.minimum(recent.count, newest)
    mean: Floats = recent.total(mark, newest) / np.where(count > 0, count, np.nan)
    return mean


def last(query: AsOfQuery, groups: Groups, event: str) -> Ints:
    return query.queued(event, groups, recent=True).last()


def last_wait(query: AsOfQuery, groups: Groups) -> Floats:
    wait = query.site.queue.wait[last(query, groups, "began")]
    return np.log1p(wait)


def since_start(query: AsOfQuery, groups: Groups) -> Floats:
    return log_time_between(query.site.queue.start[last(query, groups, "began")], query.as_of)


def since_submit(query: AsOfQuery, groups: Groups) -> Floats:
    return log_time_between(query.site.queue.submit[last(query, groups, "came")], query.as_of)


def previous_wait(query: AsOfQuery, groups: Groups) -> Floats:
    previous, queue = last(query, groups, "came"), query.site.queue
    came, left = queue.submit[previous], queue.left[previous]
    waited: Ints = np.minimum(left, query.as_of) - came
    return np.log1p(waited)


def _logged(measure: partial[Floats] | partial[Ints]) -> partial[Floats]:
    return partial(lambda query, groups: np.log1p(measure(query, groups)))


_LOADS = {"jobs": "jobs", "cpus": "CPUs", "work": "work"}
FEATURES = [
    *REQUEST_FEATURES,
    Feature(
        "work", JOB, "The work asked for", lambda query, _: query.log_size["cpus"] + query.log_size["time_limit_s"]
    ),
    Feature("hour_now", JOB, "The hour of the day, in UTC", lambda query, _: query.as_of % DAY / HOUR),
    Feature("weekday_now", JOB, "The day of the week", lambda query, _: (query.as_of / DAY + 3) % 7),
    *(
        Feature(f"pending_{mark}", QUEUE_GROUPS, f"The pending {word}", _logged(partial(pending, mark=mark)))
        for mark, word in _LOADS.items()
    ),
    Feature("pending_age", QUEUE_GROUPS, "How long the pending jobs have waited, on average", pending_age),
    *(
        Feature(f"running_{mark}", QUEUE_GROUPS, f"The running {_LOADS[mark]}", _logged(partial(running, mark=mark)))
        for mark in ("jobs", "cpus")
    ),
    Feature("running_work", QUEUE_GROUPS, "The work that the running jobs have left, by their limits", running_work),
    Feature(
        "last_wait",
        QUEUE_GROUPS,
        "How long the last job to start had waited",
        last_wait,
    ),
    Feature(
        "since_start",
        QUEUE_GROUPS,
        "The time since a job last started",
        since_start,
    ),
    *(
        feature
        for newest in (8, 64, 1_000)
        for feature in (
            Feature(
                f"mean_wait_{newest}",
                QUEUE_GROUPS,
                f"The mean of the last {newest:,} waits",
                _logged(partial(recent_mean, mark="wait", newest=newest)),
            ),
            Feature(
                f"usual_wait_{newest}",
                QUEUE_GROUPS,
                f"The geometric mean of the last {newest:,} waits",
                partial(
                    lambda query, groups, newest: recent_mean(query, groups, "log_wait", newest) / LOG_STEPS,
                    newest=newest,
                ),
            ),
        )
    ),
    Feature(
        "days_of_backlog",
        QUEUE_GROUPS,
        "The pending jobs against those that started in the last day",
        lambda query, groups: (
            np.log1p(pending(query, groups, "jobs")) - np.log1p(query.began_since(query.as_of - DAY).count)
        ),
    ),
    Feature(
        "overdue",
        ("queue_size", "queue_request"),
        "How much longer the job has waited than the mean of the last 64",
        lambda query, groups: np.arcsinh(query.as_of - query.jobs.submit - recent_mean(query, groups, "wait", 64)),
    ),
    Feature(
        "pending_runtime",
        OWN,
        "The pending CPUs times the mean of the last 16 runtimes",
        lambda query, groups: np.log1p(
            pending(query, groups, "cpus") * recent_mean(query, groups, "ran", 16, "stopped")
        ),
    ),
    Feature(
        "since_submit",
        OWN,
        "The time since the last submission",
        since_submit,
    ),
    Feature("previous_wait", OWN, "How long the last submission has waited", previous_wait),
    Feature(
        "backlog_per_cpu",
        OWN,
        "The pending work for each CPU that is running or asked for",
        lambda query, groups: np.log1p(
            pending(query, groups, "work") / (running(query, groups, "cpus") + cpus_and_minutes(query.jobs)[0])
        ),
    ),
]
