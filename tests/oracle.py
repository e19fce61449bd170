"""Every feature, the slow and obvious way: filter a list of jobs, and count."""

import math
from types import SimpleNamespace

import pandas as pd

from jobrisk.features import questions
from jobrisk.features.table import DAY, HOUR

NAN = math.nan
SHARED = ("account", "partition", "shape", "site")
CLOSE = ("user", "application", "name", "dir", "request")
SIZES = ("nodes", "cpus", "gpus", "mem_mb", "time_limit_s")


def plain_jobs(table, groups):
    jobs = []
    for row, values in enumerate(table.to_dict("records")):
        job = SimpleNamespace(**{name: NAN if pd.isna(value) else value for name, value in values.items()})
        for time in ("submit", "start", "end"):
            setattr(job, time, math.inf if pd.isna(values[time]) else values[time].timestamp())
        ran = job.start < math.inf and job.end < math.inf
        job.failed = ran and job.state in ("FAILED", "TIMEOUT")
        job.succeeded = ran and job.state == "COMPLETED"
        job.labelled = job.failed or job.succeeded
        job.outcome = float(job.failed) if job.labelled else 0.5
        job.runtime = log(job.end - job.start) if ran else NAN
        job.groups = {kind: int(hashes[row]) for kind, hashes in groups.items()}
        jobs.append(job)
    for job in jobs:
        same = [other for other in jobs if other.groups["application"] == job.groups["application"]]
        previous = newest([other for other in in_time(same, "end", until=job.submit) if other.labelled])
        job.retry = bool(previous and previous.failed and job.end - previous.end <= 3 * DAY)
    return jobs


def log(value):
    return math.log1p(value)


def in_time(jobs, event, since=0, until=math.inf):
    return sorted((job for job in jobs if since <= getattr(job, event) < until), key=lambda job: getattr(job, event))


def newest(jobs):
    return jobs[-1] if jobs else None


def of(job, field):
    return float(getattr(job, field)) if job else NAN


def share(part, whole):
    return (part + 0.05) / (whole + 0.25)


def fail_rate(jobs):
    return share(sum(job.failed for job in jobs), sum(job.labelled for job in jobs))


def after_last(jobs, field):
    flagged = [at for at, job in enumerate(jobs) if getattr(job, field)]
    return jobs[flagged[-1] + 1 :] if flagged else jobs


def floors(jobs, job, now):
    site = in_time(jobs, "end", until=now)
    own = [other for other in site if other.user == job.user]
    user_floor = site[-1].end - questions.USER_LOOKBACK_S if site else 0
    if len(own) >= questions.USER_LOOKBACK_JOBS:
        user_floor = max(user_floor, own[-questions.USER_LOOKBACK_JOBS].end)
    return user_floor, site[-questions.SITE_LOOKBACK_JOBS].end if len(site) >= questions.SITE_LOOKBACK_JOBS else 0


def features(jobs, job, now):
    """Leaves out the features of groups that the job does not have."""
    found = {name: log(getattr(job, name)) for name in SIZES}
    found["mem_per_cpu"] = log(job.mem_mb) - log(job.cpus)
    found["in_array"] = float(isinstance(job.array_id, str))
    found["hour"] = job.submit % DAY / HOUR
    found["waited"] = log(now - job.submit)
    user_floor, site_floor = floors(jobs, job, now)
    for kind, group in job.groups.items():
        if group:
            like = [other for other in jobs if other.groups[kind] == group]
            floor = site_floor if kind in SHARED else user_floor
            values = from_ends(kind, in_time(like, "end", floor, now), job, now)
            if kind in CLOSE:
                values |= from_submissions(kind, in_time(like, "submit", floor, now), job, now)
                values |= from_starts(in_time(like, "start", floor, now), job, now)
            found |= {f"{kind}.{name}": value for name, value in values.items()}
    return found


def from_ends(kind, ended, job, now):
    last, limit = newest(ended), log(job.time_limit_s)
    success, failure = (newest([other for other in ended if getattr(other, way)]) for way in ("succeeded", "failed"))
    found = {"ended": log(len(ended)), "last_outcome": of(last, "outcome"), "since_end": log(now - of(last, "end"))}
    for name, some in (("4", ended[-4:]), ("16", ended[-16:]), ("64", ended[-64:]), ("all", ended)):
        found[f"fail_rate_{name}"] = fail_rate(some)
    for name, some in (("8", ended[-8:]), ("all", ended)):
        timeouts = sum(other.labelled and other.state == "TIMEOUT" for other in some)
        found[f"timeout_rate_{name}"] = share(timeouts, sum(other.labelled for other in some))
    if kind in ("user", "application", "site"):
        for name, since in (("5min", now - 300), ("hour", now - HOUR), ("waiting", job.submit)):
            found[f"ended_{name}"] = log(len(in_time(ended, "end", since)))
            found[f"fail_rate_{name}"] = fail_rate(in_time(ended, "end", since))
    if kind in SHARED:
        return found
    runtimes = [other.runtime for other in ended[-8:] if other.labelled]
    typical = sum(int(runtime * 1_000) for runtime in runtimes) / 1_000 / len(runtimes) if runtimes else NAN
    found |= {
        "failures_in_a_row": log(sum(other.failed for other in after_last(ended, "succeeded"))),
        "jobs_since_failure": log(len(after_last(ended, "failed"))),
        "since_success": log(now - of(success, "end")),
        "since_failure": log(now - of(failure, "end")),
        "last_runtime": of(last, "runtime"),
        "last_runtime_vs_limit": of(last, "runtime") - limit,
        "typical_runtime": typical,
        "typical_runtime_vs_limit": typical - limit,
        "success_runtime_vs_limit": of(success, "runtime") - limit,
    }
    if kind in CLOSE:
        found |= {
            "fail_rate_2": fail_rate(ended[-2:]),
            "cancel_rate_8": share(sum(not other.labelled for other in ended[-8:]), len(ended[-8:])),
            "last_timed_out": float(last.labelled and last.state == "TIMEOUT") if last else NAN,
            "last_exit_code": log(of(last, "exit_code")),
            "failure_runtime": of(failure, "runtime"),
            "submitted_after_end": math.asinh(job.submit - of(last, "end")),
        }
        for size in ("cpus", "mem_mb", "time_limit_s"):
            found[f"{size}_vs_last"] = log(getattr(job, size)) - log(of(last, size))
            found[f"{size}_vs_success"] = log(getattr(job, size)) - log(of(success, size))
    if kind in ("user", "application"):
        retries = [other for other in ended if other.retry and other.labelled]
        found |= {"retries": log(len(retries)), "retry_fail_rate": fail_rate(retries)}
    return found


def from_submissions(kind, submitted, job, now):
    earlier = in_time(submitted, "submit", until=job.submit)
    previous = newest(earlier)
    started, ended = of(previous, "start") < now, of(previous, "end") < now
    found = {
        "submit_gap": log(job.submit - of(previous, "submit")),
        "submit_gap_8": log(job.submit - earlier[-8].submit) if len(earlier) >= 8 else NAN,
        "previous_stage": NAN if not previous else 2 if ended else 1 if started else 0,
        "previous_outcome": previous.outcome if ended else NAN,
        "previous_ran": log(min(previous.end, now) - previous.start) if started else NAN,
        "submitted_hour": log(len(in_time(submitted, "submit", now - HOUR))),
        "pending": sum(other is not job and other.start >= now and other.end >= now for other in submitted[-8:]),
    }
    for other in ("application", "name", "dir", "request") if kind == "user" else ():
        known = previous and job.groups[other]
        found[f"same_{other}"] = float(previous.groups[other] == job.groups[other]) if known else NAN
    return found


def from_starts(started, job, now):
    running = [other for other in started[-8:] if other.end >= now]
    longest = max((now - other.start for other in running), default=0)
    found = {
        "since_start": log(now - of(newest(started), "start")),
        "running": len(running),
        "longest_running": log(longest),
        "longest_running_vs_limit": log(longest) - log(job.time_limit_s) if running else NAN,
    }
    for count in (1, 3, 8):
        counted = [other for other in started[-count:] if other.end >= now or other.labelled]
        failed = [other for other in counted if other.end < now and other.failed]
        found[f"started_fail_rate_{count}"] = share(len(failed), len(counted))
    return found
