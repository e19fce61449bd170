"""Every feature, the slow and obvious way: filter a list of jobs, and count."""

import math
from operator import attrgetter
from types import SimpleNamespace

import pandas as pd

from jobrisk.features import timeline as limits
from jobrisk.features.encoding import GROUPS
from jobrisk.features.neighbours import VIEWS
from jobrisk.features.task_ranges import task_count
from jobrisk.features.vocabulary import DAY, HOUR

NAN = math.nan
SHARED = ("partition", "site")
KINDS = {"timeout": "TIMEOUT", "out_of_memory": "OUT_OF_MEMORY", "node_fail": "NODE_FAIL", "error": "FAILED"}
SIZES = ("nodes", "cpus", "gpus", "mem_mb", "time_limit_s")


def plain_jobs(table, arrays):
    jobs = []
    for row, values in enumerate(table.to_dict("records")):
        job = SimpleNamespace(**{name: NAN if pd.isna(value) else value for name, value in values.items()})
        for time in ("submit", "start", "end"):
            setattr(job, time, math.inf if pd.isna(values[time]) else values[time].timestamp())
        ran = job.start < math.inf and job.end < math.inf
        job.failed = ran and job.state in ("FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL")
        job.succeeded = ran and job.state == "COMPLETED"
        job.labelled = job.failed or job.succeeded
        if job.state == "FAILED" and job.exit_code in (9, 137) and job.peak_mem_mb >= 0.8 * job.mem_mb:
            job.state = "OUT_OF_MEMORY"
        job.outcome = float(job.failed) if job.labelled else 0.5
        job.runtime = log(job.end - job.start) if ran else NAN
        job.groups = {kind: int(arrays.group(kind)[row]) for kind in GROUPS if kind != "cluster"}
        jobs.append(job)
    seen = set()
    for job in in_time(jobs, "end"):
        job.opens = job.labelled and (burst := (job.user, job.end // HOUR, job.failed)) not in seen
        seen.update([burst] if job.labelled else [])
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
    time = attrgetter(event)
    return sorted([job for job in jobs if since <= time(job) < until], key=time)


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
    user_floor = site[-1].end - limits.USER_LOOKBACK_S if site else 0
    if len(own) >= limits.USER_LOOKBACK_JOBS:
        user_floor = max(user_floor, own[-limits.USER_LOOKBACK_JOBS].end)
    return user_floor, site[-limits.SITE_LOOKBACK_JOBS].end if len(site) >= limits.SITE_LOOKBACK_JOBS else 0


def of_request(job, now):
    found = {name: log(getattr(job, name)) for name in SIZES}
    return found | {"gpus": log(job.gpus) if job.gpus > 0 else 0, "waited": log(min(now, job.start) - job.submit)}


def features(jobs, job, now):
    """Each measure for every group that the job has, whether or not the registry declares it for that group."""
    found = of_request(job, now)
    found["mem_per_cpu"] = log(job.mem_mb) - log(job.cpus)
    found["in_array"] = float(isinstance(job.array_id, str))
    found["hour"] = job.submit % DAY / HOUR
    user_floor, site_floor = floors(jobs, job, now)
    found["user.unfinished_at_submit"] = job.unfinished if job.submit >= user_floor else NAN
    found["application.outcome_at_submit"] = job.last_outcome if job.submit >= user_floor else NAN
    found |= {f"similar.{name}": value for name, value in from_neighbours(jobs, job, now, user_floor).items()}
    found["application.checkpointing"] = float(checkpointing(jobs, job, now, user_floor))
    ended = {}
    for kind, group in job.groups.items():
        if group:
            like = [other for other in jobs if other.groups[kind] == group]
            floor = site_floor if kind in SHARED else user_floor
            ended[kind] = ran = in_time(like, "end", floor, now)
            if kind in SHARED:
                ended[kind] = [
                    other for other in in_time(like, "end", math.ceil(floor / HOUR) * HOUR, now) if other.opens
                ]
            found |= {f"{kind}.{name}": value for name, value in for_advice(ran, kind).items()}
            values = from_ends(ended[kind], job, now) | from_starts(in_time(like, "start", floor, now), now)
            values |= from_submissions(in_time(like, "submit", floor, job.submit), job, now)
            found |= {f"{kind}.{name}": value for name, value in values.items()}
    for kind in ("user", "application"):
        in_sight = ended[kind] if job.submit >= user_floor else []
        found |= {f"{kind}_by_{name}": value for name, value in from_context(in_sight, job).items()}
    risks = dict.fromkeys(KINDS, 0) | {"error": 0.1}
    for kind in ("site", "user", "application"):
        weights, prior = ([0.7**at for at in range(12)], 1) if kind == "application" else ([1] * len(jobs), 4)
        labelled = [pair for pair in zip(weights, ended[kind][::-1], strict=False) if pair[1].labelled]
        for name, state in KINDS.items():
            failed = sum(weight for weight, other in labelled if other.state == state)
            risks[name] = (failed + prior * risks[name]) / (sum(weight for weight, _ in labelled) + prior)
            found[f"{kind}.smoothed_{name}_rate"] = risks[name]
        found[f"{kind}.smoothed_fail_rate"] = sum(risks.values())
    return found


def largest(values, otherwise=NAN):
    return log(max((int(value) for value in values if value >= 1), default=otherwise))


def for_advice(ended, kind):
    ran = [other for other in ended if other.start < math.inf]
    found = {
        "largest_time_limit_s": largest((other.time_limit_s for other in ran), NAN if kind in SHARED else 0),
        "largest_runtime": largest(other.end - other.start for other in ran),
        "largest_node_mem_mb": largest(other.mem_mb / other.nodes for other in ran),
        "largest_too_little": largest((e.mem_mb for e in ended[-20:] if e.failed and e.state == "OUT_OF_MEMORY"), 0),
        "successes": log(sum(other.succeeded for other in ended[-100:])),
    }
    for count in (12, 100):
        runtimes = [other.runtime for other in ended[-count:] if other.start < math.inf]
        found[f"longest_{count}_runtime"] = max(runtimes, default=NAN)
    return found


def memory_features(jobs, job, now):
    found, floor, near = features(jobs, job, now), floors(jobs, job, now)[0], []
    for kind, group in job.groups.items():
        ended = in_time([other for other in jobs if other.groups[kind] == group != 0], "end", floor, now)
        peaks = [log(other.peak_mem_mb) for other in ended[-16:] if other.peak_mem_mb > 0]
        values = {f"largest_{n}_peak": largest(other.peak_mem_mb for other in ended[-n:]) for n in (5, 20, 100)}
        values["last_peak"] = log(of(newest([other for other in ended if other.peak_mem_mb > 0]), "peak_mem_mb"))
        values |= {
            "typical_peak": mean(peaks),
            "peak_spread": mean([(each - mean(peaks)) ** 2 for each in peaks]) ** 0.5,
        }
        values["measured"] = log(sum(other.succeeded and other.peak_mem_mb > 0 for other in ended[-100:]))
        found |= {f"{kind}.{name}": value for name, value in values.items() if group}
        count = {"user": 24, "application": 16, "name": 4}.get(kind, 0)
        near += [(e, gaps(job, e, at, floor)) for at, e in enumerate(ended[::-1][:count]) if e.peak_mem_mb > 0]
    for view in ("recent", "burst"):
        weighted = [(e.peak_mem_mb, math.exp(-sum(f * gap[n] for n, f in VIEWS[view][1].items()))) for e, gap in near]
        total = sum(weight for _, weight in weighted)
        found[f"similar.{view}_peak_support"] = math.log(total + 1e-9)
        for level in (50, 90):
            reached = (p for p, _ in sorted(weighted) if sum(w for q, w in weighted if q <= p) >= level / 100 * total)
            found[f"similar.{view}_{level}_peak"] = log(next(reached, NAN))
    return found


def checkpointing(jobs, job, now, floor):
    def in_chain(job, like):
        for _ in range(3):
            ended = in_time([each for each in like if each.labelled], "end", floor, min(now, job.start + 1))
            started = in_time(like, "start", until=min(now, job.start))
            if job.start >= now and started and started[-1].end >= now:
                started.pop()
            if not (ended and (previous := ended[-1]).state == "TIMEOUT" and newest(started) is previous):
                return False
            if of(newest(started[:-1]), "end") > previous.start or job.submit - previous.end > 7 * DAY:
                return False
            if not HOUR <= job.time_limit_s <= previous.time_limit_s:
                return False
            job = previous
        return True

    return any(
        in_chain(job, [each for each in jobs if each.groups[kind] == job.groups[kind] != 0 and each.start < math.inf])
        for kind in ("application", "name", "dir")
    )


def from_ends(ended, job, now):
    last, limit = newest(ended), log(job.time_limit_s)
    success, failure = (newest([other for other in ended if getattr(other, way)]) for way in ("succeeded", "failed"))
    runtimes = [other.runtime for other in ended[-8:] if other.labelled]
    last_two = [other.end - other.start for other in ended if other.start < math.inf][-2:]
    timeouts = sum(other.labelled and other.state == "TIMEOUT" for other in ended[-8:])
    return {
        "ended": log(len(ended)),
        "last_outcome": of(last, "outcome"),
        "fail_rate_4": fail_rate(ended[-4:]),
        "fail_rate_16": fail_rate(ended[-16:]),
        "fail_rate_all": fail_rate(ended),
        "failures_hour": log(max(sum(other.failed for other in in_time(ended, "end", now - HOUR)) - 2, 0)),
        "timeout_rate_8": share(timeouts, sum(other.labelled for other in ended[-8:])),
        "since_end": log(now - of(last, "end")),
        "since_success": log(now - of(success, "end")),
        "since_failure": log(now - of(failure, "end")),
        "failures_in_a_row": log(sum(other.failed for other in after_last(ended, "succeeded"))),
        "retry_fail_rate": fail_rate([other for other in ended if other.retry]),
        "submitted_after_end": math.asinh(job.submit - of(last, "end")),
        "last_exit_code": log(of(last, "exit_code")),
        **{
            f"{size}_vs_success": log(getattr(job, size)) - log(of(success, size))
            for size in ("cpus", "mem_mb", "time_limit_s")
        },
        "last_runtime": of(last, "runtime"),
        "failure_runtime": of(failure, "runtime"),
        "typical_runtime": sum(int(each * 1_000) for each in runtimes) / 1_000 / len(runtimes) if runtimes else NAN,
        "last_two_runtime": log(mean(last_two)),
        "last_runtime_vs_limit": of(last, "runtime") - limit,
        "success_runtime_vs_limit": of(success, "runtime") - limit,
    }


def mean(values):
    return sum(values) / len(values) if values else NAN


def from_submissions(earlier, job, now):
    previous = newest(earlier)
    return {
        "submit_gap": log(job.submit - of(previous, "submit")),
        "submit_gap_8": log(job.submit - earlier[-8].submit) if len(earlier) >= 8 else NAN,
        "previous_outcome": previous.outcome if of(previous, "end") < now else NAN,
        "previous_ran": log(min(previous.end, now) - previous.start) if of(previous, "start") < now else NAN,
    }


def from_starts(started, now):
    found = {"longest_running": log(max((now - other.start for other in started[-8:] if other.end >= now), default=0))}
    for count in (3, 8):
        counted = [other for other in started[-count:] if other.end >= now or other.labelled]
        failed = [other for other in counted if other.end < now and other.failed]
        found[f"started_fail_rate_{count}"] = share(len(failed), len(counted))
    return found


def from_context(ended, job):
    steps = {
        "last_outcome": lambda other: other.last_outcome,
        "pace": lambda other: other.since_submit // 2,
        "pause": lambda other: other.since_end // 2,
        "backlog": lambda other: math.ceil(other.unfinished),
    }
    found = {}
    for name, step in steps.items():
        alike = [other for other in ended if step(other) == step(job) and other.end - other.submit <= 3 * DAY]
        for count, some in (("3", alike[-3:]), ("16", alike[-16:]), ("all", alike)):
            found[f"{name}.fail_rate_{count}"] = fail_rate(some) if alike else NAN
    return found


def gaps(job, other, place, floor):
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
        "pace": 0.3 * apart("since_submit") + 0.2 * apart("since_end"),
        "backlog": apart("unfinished"),
        "last_outcome": apart("last_outcome"),
    }


def from_neighbours(jobs, job, now, floor):
    near = []
    for kind, count in (("user", 40), ("application", 12), ("name", 4)):
        ended = in_time([other for other in jobs if other.groups[kind] == job.groups[kind] != 0], "end", floor, now)
        near += [(other, gaps(job, other, at, floor)) for at, other in enumerate(ended[::-1][:count]) if other.labelled]

    def weights(factors):
        return [math.exp(-sum(factor * gap[name] for name, factor in factors.items())) for _, gap in near]

    def weighted(values, weights):
        return (
            sum(value * weight for value, weight in zip(values, weights, strict=True)) / sum(weights) if near else NAN
        )

    found = {}
    for view, (_, factors) in VIEWS.items():
        found[f"{view}_support"] = math.log(sum(weights(factors)) + 1e-9)
        found[f"{view}_fail_rate"] = weighted([other.failed for other, _ in near], weights(factors))
    for state in ("timeout", "out_of_memory"):
        found[f"{state}_rate"] = weighted([other.state == state.upper() for other, _ in near], weights(VIEWS["all"][1]))

    limit, weight = log(job.time_limit_s), weights(VIEWS["all"][1] | {"request": 1.5})
    ran = [other.runtime for other, _ in near]
    if not math.isnan(limit):
        ran = [
            min(max(other.runtime, min(limit, other.runtime + math.log(3)) * (other.state == "TIMEOUT")), limit + 0.02)
            for other, _ in near
        ]
    accuracy = {guess: weighted([math.exp(-abs(guess - runtime)) for runtime in ran], weight) for guess in sorted(ran)}
    found["likeliest_runtime"] = max(accuracy, key=accuracy.get, default=NAN)
    found["runtime_agreement"] = max(accuracy.values(), default=NAN)
    found["near_limit_rate"] = (
        NAN if math.isnan(limit) else weighted([runtime >= limit - 0.3 for runtime in ran], weight)
    )
    for name, level in (("short", 0.15), ("middle", 0.49), ("long", 0.85)):
        reached = (each for each in sorted(ran) if weighted([runtime <= each for runtime in ran], weight) >= level)
        found[f"{name}_runtime"] = next(reached, NAN)
        found[f"{name}_runtime_vs_limit"] = found[f"{name}_runtime"] - limit
    return found


def running_features(jobs, job, now):
    found, floor, elapsed = features(jobs, job, now), floors(jobs, job, now)[0], now - job.start
    found |= {"elapsed": log(elapsed), "limit_used": elapsed / job.time_limit_s}
    found["elapsed_vs_limit"] = log(elapsed) - log(job.time_limit_s)
    found["time_left"] = log(max(job.time_limit_s - elapsed, 0))
    length, long_jobs = max(each for each in limits.LENGTHS_S if each <= elapsed), {}
    for kind in limits.SURVIVOR_GROUPS:
        like = [other for other in jobs if other.groups[kind] == job.groups[kind] != 0]
        ended = in_time(like, "end", floor, now)[::-1]
        long_jobs[kind] = [other for other in ended if other.end - other.start >= length]
        values = from_survivors(long_jobs[kind], elapsed) | from_as_far(ended[:48], job, elapsed)
        values |= from_ahead(in_time(like, "start", floor, job.start)[-16:], now, elapsed)
        for name in ("typical_runtime", "failure_runtime", "since_end"):
            values[f"{name}_vs_elapsed"] = found.get(f"{kind}.{name}", NAN) - log(elapsed)
        values["success_runtime_vs_elapsed"] = of(newest([e for e in ended[::-1] if e.succeeded]), "runtime") - log(
            elapsed
        )
        found |= {f"{kind}.{name}": value for name, value in values.items() if job.groups[kind]}
    near = [
        (other, gaps(job, other, at, floor))
        for kind, count in (("user", 32), ("application", 12), ("request", 12))
        for at, other in enumerate(long_jobs[kind][:count])
        if other.labelled
    ]
    measures = {
        "fail_rate": lambda other: other.failed,
        "timeout_rate": lambda other: other.state == "TIMEOUT",
        "overrun_rate": lambda other: other.failed or other.end - other.start > job.time_limit_s,
        "further": lambda other: other.runtime - log(elapsed),
    }
    for view in ("request", "recent", "burst"):
        weighted = [(math.exp(-sum(f * gap[name] for name, f in VIEWS[view][1].items())), other) for other, gap in near]
        lasted = [(weight, other) for weight, other in weighted if other.end - other.start >= elapsed]
        support, prefix = sum(weight for weight, _ in lasted), f"similar.survivor_{view}"
        found[f"{prefix}_support"] = math.log(support + 1e-9)
        found[f"{prefix}_share"] = support / sum(weight for weight, _ in weighted) if near else NAN
        for name, measure in measures.items():
            found[f"{prefix}_{name}"] = sum(w * measure(other) for w, other in lasted) / support if lasted else NAN
    return found


def weighted_fail_rate(jobs, weights):
    return share(sum(w * job.failed for w, job in zip(weights, jobs, strict=True)), sum(weights)) if jobs else NAN


def from_survivors(long_jobs, elapsed):
    lasted = [other for other in long_jobs[:32] if other.end - other.start >= elapsed]
    labelled = [other for other in lasted if other.labelled]
    return {
        "survivors": log(len(labelled)),
        "survivor_fail_rate": fail_rate(labelled) if labelled else NAN,
        "survivor_timeout_rate": share(sum(e.state == "TIMEOUT" for e in labelled), len(labelled)) if labelled else NAN,
        "survivor_fail_rate_faded": weighted_fail_rate(labelled, [0.8**at for at in range(len(labelled))]),
        "survivor_cancel_rate": share(len(lasted) - len(labelled), len(lasted)),
        "long_job_fail_rate": fail_rate(long_jobs),
        "longest_success_vs_elapsed": max((e.runtime for e in long_jobs[:32] if e.succeeded), default=0) - log(elapsed),
    }


def from_as_far(ended, job, elapsed):
    def gap(other, size):
        apart = abs(log(getattr(other, size)) - log(getattr(job, size)))
        return apart if apart < 3 else 3

    as_far = [
        e for e in ended if e.labelled and e.runtime - log(elapsed) >= log(e.time_limit_s) - log(job.time_limit_s)
    ]
    weights = [0.8**at * math.exp(-gap(e, "time_limit_s") - gap(e, "cpus") / 2) for at, e in enumerate(as_far)]
    return {"as_far_support": log(sum(weights)), "as_far_fail_rate": weighted_fail_rate(as_far, weights)}


def from_ahead(ahead, now, elapsed):
    running = [other for other in ahead if other.end >= now]
    used = [min((now - other.start) / other.time_limit_s, 1) for other in running if other.time_limit_s > 0]
    lasted = [other for other in ahead if other.end < now and other.labelled and other.end - other.start >= elapsed]
    failed = sum(other.failed for other in lasted) + sum(each**2 for each in used)
    return {
        "ahead_running": log(len(running)),
        "ahead_limit_used": max(used, default=0),
        "ahead_fail_rate": share(failed, len(lasted) + sum(used)),
    }


def queue_features(jobs, job, now):
    def cpus(each):
        return 1 if math.isnan(each.cpus) else each.cpus

    def minutes(each):
        return 0 if math.isnan(each.time_limit_s) else each.time_limit_s // 60

    def size_class(size):
        return next(power for power in range(99) if size < 4 ** (power + 1))

    keys = {
        "cluster": lambda each: str(each.cluster),
        "partition": lambda each: (str(each.cluster), str(each.partition)),
        "size": lambda each: (keys["partition"](each), size_class(cpus(each))),
        "limit": lambda each: (keys["partition"](each), size_class(minutes(each))),
        "user": lambda each: (str(each.cluster), each.user),
        "request": lambda each: (keys["partition"](each), each.groups["request"]),
    }
    for each in jobs:
        each.left, each.tasks = min(each.start, each.end, each.submit + 30 * DAY), task_count(each.job_id)
        each.stop = min(each.end, each.start + 30 * DAY) if each.start < math.inf else math.inf
    ended = in_time(jobs, "end", until=now)
    floor = ended[-limits.QUEUE_LOOKBACK_JOBS].end if len(ended) >= limits.QUEUE_LOOKBACK_JOBS else 0
    found = of_request(job, now) | {"work": log(job.cpus) + log(job.time_limit_s), "hour_now": now % DAY / HOUR}
    found["weekday_now"] = pd.Timestamp(now, unit="s").day_of_week + now % DAY / DAY
    for kind, key in keys.items():
        like = [each for each in jobs if key(each) == key(job)]
        pending = [each for each in like if each.submit < now <= each.left]
        running = [each for each in like if each.start < now <= each.stop]
        started, previous = in_time(like, "start", floor, now), newest(in_time(like, "submit", floor, now))
        waits = [each.start - each.submit for each in started]
        tasks, busy = sum(each.tasks for each in pending), sum(each.tasks * cpus(each) for each in running)
        wanted = sum(each.tasks * cpus(each) for each in pending)
        work = sum(each.tasks * cpus(each) * minutes(each) for each in pending)
        left = sum(each.tasks * cpus(each) * (each.start // 60 + minutes(each) - now // 60) for each in running)
        values = {
            "pending_jobs": log(tasks),
            "pending_cpus": log(wanted),
            "pending_work": log(work),
            "pending_age": log(mean([now - each.submit for each in pending] or [0])),
            "running_jobs": log(sum(each.tasks for each in running)),
            "running_cpus": log(busy),
            "running_work": log(max(left, 0)),
            "last_wait": log(mean(waits[-1:])),
            "since_start": log(now - of(newest(started), "start")),
            "days_of_backlog": log(tasks) - log(len(in_time(started, "start", now - DAY))),
            "overdue": math.asinh(now - job.submit - mean(waits[-64:])),
            "pending_runtime": log(
                wanted * mean([each.stop - each.start for each in in_time(like, "stop", floor, now)[-16:]])
            ),
            "since_submit": log(now - of(previous, "submit")),
            "previous_wait": log(min(of(previous, "left"), now) - of(previous, "submit")),
            "backlog_per_cpu": log(work / (busy + cpus(job))),
        }
        for count in (8, 64, 1_000):
            values[f"mean_wait_{count}"] = log(mean(waits[-count:]))
            values[f"usual_wait_{count}"] = mean([int(log(wait) * 1_000) / 1_000 for wait in waits[-count:]])
        found |= {f"queue_{kind}.{name}": value for name, value in values.items()}
    return found
