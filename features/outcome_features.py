"""Features from how a group's earlier jobs ended. Counts and seconds are on a log scale."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.questions import Questions
from jobrisk.features.streams import Past
from jobrisk.features.table import HOUR
from jobrisk.features.timeline import LOG_RUNTIME_STEPS

Named: TypeAlias = Iterator[tuple[str, Floats]]


def share(part: Ints, whole: Ints) -> Floats:
    """A rate that is defined for no jobs, and tells 0 of 1 from 0 of 50."""
    return (part + 0.05) / (whole + 0.25)


def fail_rate(past: Past, newest: int | None = None) -> Floats:
    return share(past.total("failed", newest), past.total("labelled", newest))


def totals(asked: Questions, group: str, past: Past) -> Named:
    yield "ended", np.log1p(past.count)
    yield "fail_rate_all", fail_rate(past)
    yield "timeout_rate_all", share(past.total("timed_out"), past.total("labelled"))


def rare_kinds(asked: Questions, group: str, past: Past) -> Named:
    for kind in ("out_of_memory", "node_fail"):
        yield f"{kind}_rate_64", past.total(kind, 64) / 64


def rates(asked: Questions, group: str, past: Past) -> Named:
    timeline, last = asked.holding(group), past.last()
    for newest in (4, 16, 64):
        yield f"fail_rate_{newest}", fail_rate(past, newest)
    yield "timeout_rate_8", share(past.total("timed_out", 8), past.total("labelled", 8))
    yield "last_outcome", last.of(timeline.outcome)
    yield "since_end", np.log1p(asked.moments - last.of(timeline.end))


def streaks(asked: Questions, group: str, past: Past) -> Named:
    timeline, success, failure = asked.timeline, past.last("succeeded"), past.last("failed")
    yield "failures_in_a_row", np.log1p(past.total("failed", success.followed_by))
    yield "jobs_since_failure", np.log1p(failure.followed_by)
    yield "since_success", np.log1p(asked.moments - success.of(timeline.end))
    yield "since_failure", np.log1p(asked.moments - failure.of(timeline.end))


def runtimes(asked: Questions, group: str, past: Past) -> Named:
    log_runtime, limit = asked.timeline.log_runtime, asked.timeline.log_size["time_limit_s"][asked.rows]
    timed = past.total("timed", 8)
    typical = past.total("log_runtime", 8) / np.where(timed > 0, timed * LOG_RUNTIME_STEPS, np.nan)
    for name, values in (("last", past.last().of(log_runtime)), ("typical", typical)):
        yield f"{name}_runtime", values
        yield f"{name}_runtime_vs_limit", values - limit
    yield "success_runtime_vs_limit", past.last("succeeded").of(log_runtime) - limit


def lately(asked: Questions, group: str, past: Past) -> Named:
    """Outcomes of the last minutes, and those that came in while this job waited."""
    spans = {"5min": asked.moments - 300, "hour": asked.moments - HOUR, "waiting": asked.submit}
    for name, since in spans.items():
        span = asked.past(asked.timeline.ends, group, since=since)
        yield f"ended_{name}", np.log1p(span.count)
        yield f"fail_rate_{name}", fail_rate(span)


def resubmission(asked: Questions, group: str, past: Past) -> Named:
    """How the last jobs ended, how soon this one followed, and what was changed in it."""
    timeline, last, success = asked.timeline, past.last(), past.last("succeeded")
    newest = np.minimum(past.count, 8)
    yield "fail_rate_2", fail_rate(past, 2)
    yield "cancel_rate_8", share(newest - past.total("labelled", 8), newest)
    yield "last_timed_out", last.of(timeline.marks["timed_out"])
    yield "last_exit_code", np.log1p(np.abs(last.of(timeline.exit_code)))
    yield "failure_runtime", past.last("failed").of(timeline.log_runtime)
    yield "submitted_after_end", np.arcsinh(asked.submit - last.of(timeline.end))
    for column in ("cpus", "mem_mb", "time_limit_s"):
        size = timeline.log_size[column]
        yield f"{column}_vs_last", size[asked.rows] - last.of(size)
        yield f"{column}_vs_success", size[asked.rows] - success.of(size)


def retry_habits(asked: Questions, group: str, past: Past) -> Named:
    """How often a failure was followed by another try, and how often that failed too."""
    retries = past.total("retry")
    yield "retries", np.log1p(retries)
    yield "retry_fail_rate", share(past.total("failed_retry"), retries)
