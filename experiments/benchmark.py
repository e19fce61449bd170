"""Whole-process time and peak memory of every command, beside its baseline in the same run.

python experiments/benchmark.py [CASE...]

A case is a number of synthetic jobs, one of the awkward shapes in shapes.py, or `startup`. The default is all of
them, with 1,000, 100,000, 1 million and 10 million jobs. A case can name its work: 1000000:train,score,serve
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from serving import served_latencies

JOBRISK = Path(sys.executable).with_name("jobrisk")
SIZES = ("1000", "100000", "1000000", "10000000")
SHAPES = ("many-names", "one-second", "many-users", "deep-paths", "sparse-years")
READ_CSV = "import pandas, sys; pandas.read_csv(sys.argv[1], parse_dates=['submit', 'start', 'end'])"
IMPORTS = "import click, joblib, lightgbm, pandas, pyarrow.parquet, rapidfuzz, sklearn.ensemble"
API = """import sys, time, pandas
from jobrisk.predictor import Predictor
predictor, job = Predictor("model"), pandas.DataFrame({"user": [sys.argv[1]]})
predictor.score(job)
began = time.perf_counter()
for _ in range(5):
    predictor.score(job)
print((time.perf_counter() - began) / 5)"""
Figure = tuple[float, float]


def prepare(case: str) -> None:
    """Writes log.csv, 1,000 later records, 100,000 pending jobs, and the busiest user's name."""
    import pandas as pd

    from jobrisk.features.table import AT_SUBMISSION
    from jobrisk.predictor.writers import write_table
    from shapes import site

    jobs = site(case)
    write_table(jobs, Path("log.csv"))
    after = jobs["end"].max() + pd.Timedelta(seconds=1)
    write_table(jobs.tail(1_000).assign(submit=after, start=None, end=None, state="PENDING"), Path("new.csv"))
    queue = pd.concat([jobs.tail(100_000)] * (100_000 // len(jobs) + 1), ignore_index=True)[:100_000]
    submit = after + pd.to_timedelta(queue.index // 10, "s")
    write_table(
        queue[list(AT_SUBMISSION)].assign(job_id="p" + queue.index.astype(str), submit=submit), Path("queue.csv")
    )
    Path("about").write_text(f"{jobs['user'].mode()[0]} {int(submit.max().timestamp()) + 1}")


def timed(*command: object, runs: int = 1) -> Figure:
    """The best of some runs, in seconds and gigabytes."""
    figures = []
    for _ in range(runs):
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        figures.append((float("nan") if status else time.perf_counter() - began, usage.ru_maxrss / 2**20))
    return min(figures)


def in_process(work: Callable[[str], None], case: str) -> None:
    """Not in this one, because a child's peak memory starts from its parent's."""
    process = multiprocessing.Process(target=work, args=(case,))
    process.start()
    process.join()


def measure(case: str, wanted: list[str]) -> Iterator[tuple[str, Figure, str | None]]:
    """Each piece of work, its figures, and the work that it is compared with."""
    if case == "startup":
        yield "python -c pass", timed(sys.executable, "-c", "pass", runs=20), None
        for option in ("--help", "--version"):
            yield option, timed(JOBRISK, option, runs=20), "python -c pass"
        return
    in_process(prepare, case)
    (user, now), store = Path("about").read_text().split(), ("--model", "model")
    yield "read_csv", timed(sys.executable, "-c", READ_CSV, "log.csv"), None
    for work, arguments in {"convert": ["-o", "log.parquet"], "audit": ["--report", "a.html"], "evaluate": []}.items():
        if work in wanted:
            yield work, timed(JOBRISK, work, "log.csv", *arguments), "read_csv"
    if {"train", "update", "score", "serve"} & set(wanted):
        yield "train", timed(JOBRISK, "train", "log.csv", *store), "read_csv"
    if "score" in wanted:
        yield "importing the libraries", timed(sys.executable, "-c", IMPORTS, runs=3), None
        yield "score, one job", timed(JOBRISK, "score", "--user", user, *store, runs=3), "importing the libraries"
        yield "score, 100,000 jobs", timed(JOBRISK, "score", "queue.csv", "--now", now, *store), "score, one job"
        yield "Predictor.score, again", (float(subprocess.check_output([sys.executable, "-c", API, user])), 0), None
    if "update" in wanted:
        yield "update, no refit due", timed(JOBRISK, "update", "new.csv", *store), None
    if "serve" in wanted:
        with served_latencies(JOBRISK) as (socket, figures):
            yield from ((name, figure, None) for name, figure in figures.items())
            yield "python -c pass", timed(sys.executable, "-c", "pass", runs=20), None
            yield (
                "score --socket",
                timed(JOBRISK, "score", "--socket", socket, "--user", user, runs=20),
                "python -c pass",
            )


if __name__ == "__main__":
    for argument in sys.argv[1:] or (
        "startup",
        *SIZES,
        "500000:train,score",
        *(f"{shape}:train,score" for shape in SHAPES),
    ):
        case, _, wanted = argument.partition(":")
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            seen = {}
            for work, (seconds, gigabytes), baseline in measure(
                case, (wanted or "convert,audit,evaluate,score,update,serve").split(",")
            ):
                seen[work] = seconds
                ratio = f"{seconds / seen[baseline]:5.1f}x {baseline}" if baseline else ""
                memory = f"{gigabytes:5.2f} GB" if gigabytes else ""
                print(f"{case:13} {work:24} {seconds:8.4f} s {memory:8} {ratio}", flush=True)
            os.chdir("/")
