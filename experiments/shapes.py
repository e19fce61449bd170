"""Sites for the benchmark: synthetic ones by size, awkward ones of 500,000 jobs, and real logs repeated."""

import string

import numpy as np
import pandas as pd

from jobrisk.predictor import read_jobs, synthetic_site

AWKWARD_JOBS = 500_000


def repeated(log: str, times: int) -> pd.DataFrame:
    """Each copy ends before the next begins."""
    jobs = read_jobs(log)
    span = (jobs["end"].max() - jobs["submit"].min()).ceil("7D")
    copies = (
        jobs.assign(
            job_id=str(back) + jobs["job_id"], **{time: jobs[time] - back * span for time in ("submit", "start", "end")}
        )
        for back in reversed(range(times))
    )
    return pd.concat(copies, ignore_index=True)


def site(case: str) -> pd.DataFrame:
    if "*" in case:
        return repeated(case.split("*")[0], int(case.split("*")[1]))
    count = int(case) if case.isdecimal() else AWKWARD_JOBS
    days, users = 3_650 if case == "sparse-years" else 365, 20_000 if case == "many-users" else max(40, count // 2_000)
    jobs = synthetic_site(count, days=days, users=users)
    if case == "many-names":
        letters = np.random.default_rng(0).choice(list(string.ascii_lowercase), (count, 12))
        return jobs.assign(user="user00", name=letters.view("U12").ravel())
    if case == "one-second":
        tasks = (jobs.index >= count - 150_000) & (jobs.index < count - 50_000)
        first = jobs[tasks].iloc[0]
        same = {name: first[name] for name in ("user", "name", "workdir", "submit")} | {"array_id": "7"}
        same["job_id"] = pd.Series("7_" + jobs.index.astype(str))
        return jobs.assign(**{name: jobs[name].mask(tasks, value) for name, value in same.items()})
    if case == "deep-paths":
        return jobs.assign(workdir="".join(f"/level{n}_of_a_tree" for n in range(25)) + jobs["workdir"])
    return jobs
