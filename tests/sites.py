"""Job tables for tests."""

import numpy as np
import pandas as pd

from jobrisk.features.encoding import encode
from jobrisk.features.registry import HISTORY
from jobrisk.features.schema import NEVER, complete, in_order, timestamps
from jobrisk.features.timeline import Timeline
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor import synthetic_site

T0 = 1_735_689_600


def table(*rows):
    """Jobs from dicts, with times in seconds after T0."""
    jobs = pd.DataFrame([{"job_id": str(n), "user": "u", "submit": 0} | row for n, row in enumerate(rows, 1)])
    times = {
        name: timestamps((jobs[name].astype(float) + T0).fillna(NEVER).to_numpy(dtype=np.int64))
        for name in ("submit", "start", "end")
        if name in jobs
    }
    return ordered(jobs.assign(**times))


def ordered(jobs):
    return in_order(complete(jobs)).reset_index(drop=True)


def timeline_of(jobs, clustering="fuzzy"):
    return Timeline(encode(ordered(jobs), clustering=clustering))


def features_of(timeline, rows, as_of, features=HISTORY):
    frame = features.of_rows(timeline, np.array(rows), np.array(as_of))
    return pd.DataFrame(frame.matrix, columns=list(features.columns))


def messy_site(seed, jobs=250):
    """Every awkward case at once: ties, gaps, jobs that never start or end, and long pauses."""
    random = np.random.default_rng(seed)

    def one_of(*values):
        return values[random.integers(len(values))]

    rows, submit = [], 0
    for _ in range(jobs):
        submit += one_of(0, 0, 0, 1, 1, 2, 60, 299, 900, 3_600, DAY)
        start = submit + one_of(0, 0, 1, 2, 60, 3_600, 2 * DAY)
        end = start + one_of(0, 1, 2, 60, 300, 3_600, 4 * DAY)
        state = one_of("COMPLETED", "COMPLETED", "FAILED", "FAILED", "TIMEOUT", "CANCELLED", "RUNNING", "PENDING")
        state = one_of("FAILED", "FAILED", "OUT_OF_MEMORY", "NODE_FAIL") if state == "FAILED" else state
        never_ran = state == "PENDING" or random.random() < 0.08
        rows.append(
            {
                "user": one_of("a", "a", "a", "b", "c"),
                "account": one_of("x", "y", None),
                "partition": one_of("short", "long", None),
                "array_id": one_of("7", None),
                "name": one_of("relax_1", "relax_2", "relax-2", "relaxed", "scf", None),
                "workdir": one_of("/p/mof/run1", "/p/mof/run2", "/p/mof/test", "/p/zeo/run1", None),
                "nodes": 1,
                "cpus": one_of(1, 8, None),
                "gpus": one_of(0, 0, None, 1),
                "mem_mb": one_of(1_000, 1_000, 4_000),
                "time_limit_s": one_of(300, 3_600, 3_600, None),
                "submit": submit,
                "start": None if never_ran else start,
                "end": None if state in ("RUNNING", "PENDING") else end,
                "state": state,
                "exit_code": one_of(0, 1, 127, None),
            }
        )
    for row in rows:
        row["peak_mem_mb"] = row["end"] and one_of(None, 10, 300, 950, 3_900)
        row["exit_code"] = 137 if row["exit_code"] == 1 and row["submit"] % 2 else row["exit_code"]
    return table(*rows)


def blank_site(jobs, *, users=1, days=120, seed=0):
    """The synthetic site's submissions with nothing else to go on, for a test to plant one signal in."""
    site = synthetic_site(jobs, days=days, seed=seed)
    submit = site["submit"] + pd.to_timedelta(np.arange(jobs) * 30, "s")
    user = [f"u{n}" for n in np.random.default_rng(seed).integers(users, size=jobs)]
    times = {"submit": submit, "start": submit, "end": submit + pd.Timedelta(seconds=10)}
    return ordered(site[["job_id"]].assign(user=user, **times))


def with_failures(jobs, chance, seed=0):
    failed = np.random.default_rng(seed + 1_000).random(len(jobs)) < chance
    return jobs.assign(state=pd.Series(np.where(failed, "FAILED", "COMPLETED"), jobs.index, "str"))
