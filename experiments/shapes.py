"""Synthetic sites for the benchmark: ordinary ones by size, and awkward ones of 500,000 jobs."""

import string

import numpy as np
import pandas as pd

from jobrisk.predictor import synthetic_site

AWKWARD_JOBS = 500_000


def site(case: str) -> pd.DataFrame:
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
