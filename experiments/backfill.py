"""Would better runtime estimates shorten the queue? An EASY-backfill replay of each log's judged jobs.

python experiments/backfill.py LOG[@TEST_FROM]...

The machine is one pool, as large as the most CPUs that the log shows in use for 1% of its starts. Estimates only
guide the scheduler: a job that outlives its estimate is not killed, and is then expected to run to its limit, or
twice as long as it has (Tsafrir, Etsion and Feitelson). Ours and Last-2 come from the log's own order of events.
"""

import heapq

import numpy as np
import pandas as pd

from jobrisk.features.encoding import encode
from jobrisk.features.schema import NEVER, numbers
from jobrisk.features.timeline import Timeline
from jobrisk.models.runner import Runner
from jobrisk.models.runtime import Runtime
from jobrisk.predictor import Settings
from jobrisk.predictor.evaluation.replay import replay
from logs import markdown, named_logs

BACKFILL_DEPTH = 500
SHORT_S = 10


def easy_starts(jobs: pd.DataFrame, machine: int) -> list[float]:
    """`jobs` have `submit`, `cpus`, `runtime`, `estimate` and `limit`, in submission order."""
    submit, cpus, runtime, estimate, limit = (jobs[name].tolist() for name in jobs.columns)
    starts, waiting, running, free, arrived = [0.0] * len(jobs), [], [], machine, 0

    def expected_end(job: int) -> float:
        ran = now - starts[job]
        return starts[job] + next(length for length in (estimate[job], limit[job], 2 * ran + 1) if length > ran)

    def start(job: int) -> int:
        starts[job] = now
        heapq.heappush(running, (now + runtime[job], job))
        waiting.remove(job)
        return cpus[job]

    while arrived < len(jobs) or waiting:
        now = min(submit[arrived] if arrived < len(jobs) else NEVER, running[0][0] if running else NEVER)
        while running and running[0][0] <= now:
            free += cpus[heapq.heappop(running)[1]]
        while arrived < len(jobs) and submit[arrived] <= now:
            waiting.append(arrived)
            arrived += 1
        while waiting and cpus[waiting[0]] <= free:
            free -= start(waiting[0])
        if small := [job for job in waiting[1:BACKFILL_DEPTH] if cpus[job] <= free]:
            # The first job's reservation: when it can start, and what is left over then.
            spare = free - cpus[waiting[0]]
            ends = iter(sorted((expected_end(job), cpus[job]) for _, job in running))
            while spare < 0:
                reserved, freed = next(ends)
                spare += freed
            for job in small:
                in_time = now + estimate[job] <= reserved
                if cpus[job] <= free and (in_time or cpus[job] <= spare):
                    free -= start(job)
                    spare -= 0 if in_time else cpus[job]
    return starts


def machine_size(start: np.ndarray, end: np.ndarray, cpus: np.ndarray) -> int:
    order = np.argsort(np.append(end, start), kind="stable")
    in_use = np.append(-cpus, cpus)[order].cumsum()[order >= len(cpus)]
    return int(max(np.quantile(in_use, 0.99), cpus.max()))


def compare(jobs: pd.DataFrame, since: int) -> dict[str, str]:
    arrays = encode(jobs)
    rows = np.flatnonzero((arrays.submit >= since) & ~np.isnan(arrays.runtime))
    submit, start, end = arrays.submit[rows], arrays.start[rows], arrays.end[rows]
    cpus, runtime = np.nan_to_num(numbers(jobs["cpus"])[rows], nan=1), np.maximum(end - start, 1)
    limit = np.nan_to_num(numbers(jobs["time_limit_s"])[rows], nan=runtime.max())
    predicted = replay(
        Timeline(arrays), rows, submit, Settings(), since, Runner(), {"runtime": Runtime(with_rivals=True)}
    ).predicted
    estimates = {"limits": limit, "Last-2": predicted["Last-2"], "jobrisk": predicted["runtime_s"], "true": runtime}
    machine, cells = machine_size(start, end, cpus), {}
    for name, estimate in estimates.items():
        queue = pd.DataFrame({"submit": submit, "cpus": cpus, "runtime": runtime, "estimate": estimate, "limit": limit})
        wait = easy_starts(queue, machine) - submit
        slowdown = np.maximum((wait + runtime) / np.maximum(runtime, SHORT_S), 1)
        cells[name] = f"{wait.mean() / 60:,.1f} / {slowdown.mean():,.1f}"
    return {"CPUs": f"{machine:,}"} | cells


if __name__ == "__main__":
    results = [{"log": log} | compare(jobs, int(since.timestamp())) for log, jobs, since in named_logs(__doc__)]
    print("Mean wait in minutes / mean bounded slowdown\n", markdown(pd.DataFrame(results)), sep="\n")
