"""A made-up cluster, for the demo, tests and scale benchmarks. No accuracy claim rests on it.

Users work in campaigns on their applications: a few quick failures while they debug, then production
runs, some as arrays. A run that outlasts its limit or its memory is resubmitted with twice as much.
Which applications are fragile changes half way through.
"""

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.schema import complete, timestamps
from jobrisk.features.vocabulary import DAY, HOUR

_EPOCH = 1_735_689_600  # 2025-01-01
_FAMILIES = ("relax", "md_prod", "align", "train", "mesh", "scf", "assemble", "render", "sweep", "forecast")
_PROJECTS = ("mof", "genome", "climate", "vision", "wing", "lattice", "protein", "ocean")
_PARTITIONS = ("short", "batch", "long")
_APPLICATIONS_PER_USER = 4
_MOST_ROUNDS = 10
_FEWEST_JOBS_PER_CAMPAIGN = 4


def synthetic_site(jobs: int = 20_000, *, days: int = 120, users: int = 40, seed: int = 0) -> pd.DataFrame:
    """Make up a job table of finished jobs.

    Parameters
    ----------
    jobs : how many.
    days : they are submitted over about this many days, from 2025-01-01.
    users : how many users submit them.
    seed : the same seed gives the same table.
    """
    site = _Site(np.random.default_rng(seed), jobs // _FEWEST_JOBS_PER_CAMPAIGN + 20, days, users)
    runs = pd.concat([site.round(number) for number in range(_MOST_ROUNDS)], ignore_index=True)
    # Whole campaigns are dropped to reach the size, so that the jobs still span all the days.
    by_campaign = runs.sort_values("campaign", kind="stable").head(jobs)
    return site.table(by_campaign.sort_values("submit", kind="stable", ignore_index=True))


class _Site:
    def __init__(self, random: np.random.Generator, campaigns: int, days: int, users: int) -> None:
        self.random, count = random, users * _APPLICATIONS_PER_USER
        self.family = random.integers(len(_FAMILIES), size=count)
        self.project = random.integers(len(_PROJECTS), size=count)
        self.cpus = 2 ** random.integers(0, 8, count)
        typical_runtime, fragility = random.lognormal(7.5, 1.0, count), random.beta(0.6, 2.0, (2, count))
        popularity = random.lognormal(0, 1, count)

        self.application = random.choice(count, campaigns, p=popularity / popularity.sum())
        day = random.integers(days, size=campaigns)
        self.next_submit = day * DAY + (random.normal(13, 3.5, campaigns) % 24 * HOUR).astype(np.int64)
        self.fragility = fragility[(day >= days / 2).astype(int), self.application]
        self.bugs = random.geometric(1 - self.fragility) - 1
        self.runs_left = random.integers(1, 6, campaigns)
        self.tasks = np.where(random.random(campaigns) < 0.06, random.integers(4, 24, campaigns), 1)
        self.runtime = typical_runtime[self.application] * random.lognormal(0, 0.3, campaigns)
        self.limit = np.ceil(self.runtime * random.lognormal(0.9, 0.7, campaigns) / 900).astype(np.int64) * 900
        self.memory_per_cpu = random.choice([1_024, 2_048, 4_096], campaigns, p=[0.15, 0.55, 0.3])
        self.memory_need = random.lognormal(6.8, 0.4, count)[self.application]
        self.backlog_s = self._backlog(self.cpus[self.application] * self.runtime * self.tasks * self.runs_left)

    def _backlog(self, work: Floats) -> Floats:
        """Hour by hour, how long the queued work would take a cluster that is 70% busy on average."""
        arriving = np.bincount(self.next_submit // HOUR, work)
        surplus = np.cumsum(0.7 * arriving / arriving.mean() - 1) * HOUR
        return np.asarray(surplus - np.minimum.accumulate(np.minimum(surplus, 0)))

    def round(self, number: int) -> pd.DataFrame:
        """The next submission of every campaign that is still going."""
        random, going = self.random, np.flatnonzero(self.runs_left > 0)
        tasks = np.where(self.bugs[going] > 0, 1, self.tasks[going])
        of, first = np.repeat(going, tasks), tasks.cumsum() - tasks
        size, task = len(of), np.arange(len(of)) - np.repeat(first, tasks)
        submit, limit = self.next_submit[of], self.limit[of]
        backlog = self.backlog_s[np.minimum(submit // HOUR, len(self.backlog_s) - 1)]
        start = submit + (backlog * random.beta(0.5, 8, len(self.tasks))[of]).astype(np.int64) + 1 + 90 * task
        need = self.runtime[of] * random.lognormal(0, 0.15, size)
        causes = {
            "FAILED": (self.bugs[of] > 0) | (random.random(size) < 0.1 * self.fragility[of]),
            "OUT_OF_MEMORY": self.memory_need[of] > self.memory_per_cpu[of],
            "NODE_FAIL": random.random(size) < 0.003,
            "CANCELLED": random.random(size) < 0.03,
            "TIMEOUT": need > limit,
        }
        state = np.select(list(causes.values()), range(len(causes)), len(causes))
        cut_short = np.minimum(need, limit) * random.random(size)
        runtime = np.choose(state, [random.exponential(40, size), cut_short, cut_short, cut_short, limit + 5, need])
        end = start + runtime.astype(np.int64) + 1
        columns = {"campaign": of, "round": number, "task": np.where(np.repeat(tasks, tasks) > 1, task, -1)}
        columns |= {"submit": submit, "start": start, "end": end, "limit": limit, "memory": self.memory_per_cpu[of]}
        runs = pd.DataFrame(columns | {"state": pd.Categorical.from_codes(state, pd.Index([*causes, "COMPLETED"]))})
        self._react(going, runs["state"].to_numpy()[first], np.maximum.reduceat(end, first))
        return runs

    def _react(self, going: Ints, state: np.ndarray[tuple[int], np.dtype[np.object_]], end: Ints) -> None:
        notices = self.random.random(len(going)) < 0.6
        self.bugs[going] -= self.bugs[going] > 0
        self.limit[going] *= 1 + ((state == "TIMEOUT") & notices)
        self.memory_per_cpu[going] *= 1 + ((state == "OUT_OF_MEMORY") & notices)
        self.runs_left[going] -= state == "COMPLETED"
        thinking = self.random.exponential(np.where(state == "COMPLETED", 3 * HOUR, 600))
        self.next_submit[going] = end + thinking.astype(np.int64) + 5

    def table(self, runs: pd.DataFrame) -> pd.DataFrame:
        campaign, task = runs["campaign"].to_numpy(), runs["task"].to_numpy()
        application, in_array = self.application[campaign], task >= 0
        user, cpus = application // _APPLICATIONS_PER_USER, self.cpus[application]
        submission = _text(pd.factorize(campaign * _MOST_ROUNDS + runs["round"].to_numpy())[0] + 1_000)
        login, family = "user" + _text(user).str.zfill(2), _words(_FAMILIES, self.family[application])
        project = _words(_PROJECTS, self.project[application])
        errors = self.random.choice([1, 2, 127], len(self.tasks))[campaign]
        columns = {
            "job_id": submission.mask(in_array, submission + "_" + _text(task)),
            "cluster": "synthetic",
            "array_id": submission.where(in_array),
            "user": login,
            "account": "group" + _text(user // 5),
            "partition": _words(_PARTITIONS, np.searchsorted([HOUR, 12 * HOUR], runs["limit"])),
            "name": family + _words(("_", "_", "-v", "_test"), campaign % 4) + _text(campaign % 97),
            "workdir": "/home/" + login + "/" + project + "/" + family + "/run" + _text(campaign % 31),
            "nodes": (cpus + 31) // 32,
            "cpus": cpus,
            "gpus": (family == "train").astype(int),
            "mem_mb": cpus * runs["memory"],
            "time_limit_s": runs["limit"],
            "node_list": "node" + _text(self.random.integers(1, 65, len(runs))),
            "state": runs["state"],
            "exit_code": np.where(runs["state"] == "FAILED", errors, 0),
        }
        need = cpus * self.memory_need[campaign] * self.random.uniform(0.85, 1, len(runs))
        columns["peak_mem_mb"] = np.minimum(np.ceil(need), columns["mem_mb"])
        times = {name: timestamps(runs[name].to_numpy() + _EPOCH) for name in ("submit", "start", "end")}
        return complete(pd.DataFrame(columns | times)).drop(columns="start_unknown")


def _text(numbers: Ints) -> pd.Series[str]:
    return pd.Series(numbers, dtype="int64[pyarrow]").astype("str")


def _words(words: tuple[str, ...], which: Ints) -> pd.Series[str]:
    return pd.Series(pd.Series(words, dtype="str").array.take(which))
