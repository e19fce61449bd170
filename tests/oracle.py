"""Every feature, the slow and obvious way: filter a list of jobs, and count."""

import math
from types import SimpleNamespace

import pandas as pd

from jobrisk.features import questions
from jobrisk.features.neighbour_features import VIEWS
from jobrisk.features.table import DAY, HOUR

NAN = math.nan
SHARED = ("partition", "site")
CLOSE = ("user", "application", "name", "dir", "request")
SIZES = ("nodes", "cpus", "gpus", "mem_mb", "time_limit_s")


def plain_jobs(table, groups):
    jobs = []
    for row, values in enumerate(table.to_dict("records")):
        job = SimpleNamespace(**{name: NAN if pd.isna(value) else value for name, value in values.items()})
        for time in ("submit", "start", "end"):
            setattr(job, time, math.inf if pd.isna(values[time]) else values[time].timestamp())
        ran = job.start < math.inf and job.end < math.inf
        job.failed = ran and job.state in ("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL")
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
        own, since = [other for other in jobs if other.user == job.user], job.submit - 3 * DAY
        submitted, ended = (in_time(own, event, since, job.submit) for event in ("submit", "end"))
        job.since_submit = log(job.submit - submitted[-1].submit if submitted else 3 * DAY)
        job.since_end = log(job.submit - ended[-1].end if ended else 3 * DAY)
        job.unfinished = log(sum(other.end >= job.submit for other in submitted))
        job.last_outcome = like[-1].outcome if (like := in_time(same, "end", since, job.submit)) else -0.5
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
    found["gpus"] = 0.0 if math.isnan(found["gpus"]) else found["gpus"]
    found["mem_per_cpu"] = log(job.mem_mb) - log(job.cpus)
    found["in_array"] = float(isinstance(job.array_id, str))
    found["hour"] = job.submit % DAY / HOUR
    found["waited"] = log(now - job.submit)
    user_floor, site_floor = floors(jobs, job, now)
    found["user.unfinished_at_submit"] = job.unfinished if job.submit >= user_floor else NAN
    found["application.outcome_at_submit"] = job.last_outcome if job.submit >= user_floor else NAN
    found |= {f"similar.{name}": value for name, value in from_neighbours(jobs, job, now, user_floor).items()}
    for kind, group in job.groups.items():
        if group:
            like = [other for other in jobs if other.groups[kind] == group]
            floor = site_floor if kind in SHARED else user_floor
            values = from_ends(kind, in_time(like, "end", floor, now), job, now)
            if kind in ("user", "application"):
                values |= from_habits(in_time(like, "end", floor, now) if job.submit >= floor else [], job)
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
    if kind == "partition":
        return {name: found[name] for name in ("ended", "fail_rate_all", "timeout_rate_all")}
    if kind in ("user", "application", "site"):
        for state in ("out_of_memory", "node_fail"):
            found[f"{state}_rate_64"] = sum(other.failed and other.state == state.upper() for other in ended[-64:]) / 64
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
        "submitted_later": log(len(in_time(submitted, "submit", job.submit + 1))),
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


def from_habits(ended, job):
    steps = {
        "last_outcome": lambda other: other.last_outcome,
        "pace": lambda other: other.since_submit // 2,
        "pause": lambda other: other.since_end // 2,
        "backlog": lambda other: math.ceil(other.unfinished),
    }
    found = {}
    for name, step in steps.items():
        alike = [other for other in ended if step(other) == step(job) and other.end - other.submit <= 3 * DAY]
        found[f"same_{name}_ended"] = log(len(alike))
        for count, some in (("3", alike[-3:]), ("16", alike[-16:]), ("all", alike)):
            found[f"same_{name}_fail_rate_{count}"] = fail_rate(some) if alike else NAN
    return found


def gaps(job, other, place, now, floor):
    def size(each, name):
        return -1 if math.isnan(getattr(each, name)) else log(getattr(each, name))

    def apart(name):
        return abs(getattr(job, name) - getattr(other, name)) * (min(job.submit, other.submit) >= floor)

    unlike = {"application": 1, "name": 0.5, "partition": 0.5}
    sizes = {"cpus": 2, "time_limit_s": 2, "mem_mb": 1}
    return {
        "request": sum(gap for kind, gap in unlike.items() if job.groups[kind] != other.groups[kind])
        + sum(min(factor * abs(size(job, name) - size(other, name)), 1.5) for name, factor in sizes.items()),
        "place": log(place),
        "submitted": log(abs(job.submit - other.submit) / 60),
        "started": log((now - other.start) / 60),
        "pace": 0.3 * apart("since_submit") + 0.2 * apart("since_end"),
        "backlog": apart("unfinished"),
        "last_outcome": apart("last_outcome"),
    }


def from_neighbours(jobs, job, now, floor):
    near = []
    for kind, count in (("user", 40), ("application", 12), ("name", 4)):
        ended = in_time([other for other in jobs if other.groups[kind] == job.groups[kind] != 0], "end", floor, now)
        near += [
            (other, gaps(job, other, at, now, floor)) for at, other in enumerate(ended[::-1][:count]) if other.labelled
        ]

    def weights(factors):
        return [math.exp(-sum(factor * gap[name] for name, factor in factors.items())) for _, gap in near]

    def mean(values, weights):
        return (
            sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights) if near else NAN
        )

    found = {}
    for view, factors in VIEWS.items():
        found[f"{view}_support"] = math.log(sum(weights(factors)) + 1e-9)
        found[f"{view}_fail_rate"] = mean([other.failed for other, _ in near], weights(factors))
    for state in ("timeout", "out_of_memory", "node_fail"):
        found[f"{state}_rate"] = mean([other.state == state.upper() for other, _ in near], weights(VIEWS["all"]))

    limit, weight = log(job.time_limit_s), weights(VIEWS["all"] | {"request": 1.5})
    ran = [other.runtime for other, _ in near]
    if not math.isnan(limit):
        ran = [min(max(other.runtime, limit * (other.state == "TIMEOUT")), limit + 0.02) for other, _ in near]
    accuracy = {guess: mean([math.exp(-abs(guess - runtime)) for runtime in ran], weight) for guess in sorted(ran)}
    found["likeliest_runtime"] = max(accuracy, key=accuracy.get, default=NAN)
    found["runtime_agreement"] = max(accuracy.values(), default=NAN)
    found["near_limit_rate"] = NAN if math.isnan(limit) else mean([runtime >= limit - 0.3 for runtime in ran], weight)
    for name, level in (("short", 0.15), ("middle", 0.49), ("long", 0.85)):
        reached = (each for each in sorted(ran) if mean([runtime <= each for runtime in ran], weight) >= level)
        found[f"{name}_runtime"] = next(reached, NAN)
        found[f"{name}_runtime_vs_limit"] = found[f"{name}_runtime"] - limit
    return found
