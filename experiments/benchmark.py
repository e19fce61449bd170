"""Whole-process time and peak memory of every command, beside its baseline in the same run.

python experiments/benchmark.py [--against JOBRISK] [CASE[:WORK,...]]...

A case is one of these. The default is all that need no log.

    1000000         so many synthetic jobs
    many-names      one of the awkward shapes in shapes.py
    LOG*3           a real log, three times over
    LOG@DATE        `evaluate --targets failure` on a real log's CSV from that date on, against FP-JSC
    slurm2sql       `convert` on a million rows of sacct, against slurm2sql if that is on the PATH
    startup         --help and --version

The work is convert, audit, evaluate, train, score, running, update or serve. The default is all of them. With
--against, another installation's `jobrisk` does the same work on the same files.
"""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

lazy import pandas as pd

from serving import served_latencies
lazy from jobrisk.features.schema import AT_SUBMISSION
lazy from jobrisk.predictor.output.tables import write_table
lazy from reading import against_slurm2sql
lazy from shapes import site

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
    """Writes log.csv, 1,000 later records, queues of pending and running jobs, and the busiest user's name."""
    jobs = site(case)
    write_table(jobs, Path("log.csv"))
    after = jobs["end"].max() + pd.Timedelta(seconds=1)
    write_table(jobs.tail(1_000).assign(submit=after, start=None, end=None, state="PENDING"), Path("new.csv"))
    queue = pd.concat([jobs.tail(100_000)] * (100_000 // len(jobs) + 1), ignore_index=True)[:100_000]
    submit = after + pd.to_timedelta(queue.index // 10, "s")
    write_table(
        queue[list(AT_SUBMISSION)].assign(job_id="p" + queue.index.astype(str), submit=submit), Path("queue.csv")
    )
    some = queue[list(AT_SUBMISSION)].assign(job_id="p" + queue.index.astype(str), submit=after)[-20_000:]
    write_table(some, Path("pending.csv"))
    write_table(some.assign(start=after), Path("running.csv"))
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


def measure(jobrisk: Path, case: str, wanted: list[str]) -> Iterator[tuple[str, Figure, str | None]]:
    """Each piece of work, its figures, and the work that it is compared with."""
    if case == "startup":
        yield "python -c pass", timed(sys.executable, "-c", "pass", runs=20), None
        for option in ("--help", "--version"):
            yield option, timed(jobrisk, option, runs=20), "python -c pass"
    elif case == "slurm2sql":
        yield from against_slurm2sql(jobrisk)
    elif "@" in case:
        log, test_from = case.split("@")
        yield "FP-JSC", timed(sys.executable, Path(__file__).with_name("fp_jsc.py"), log, test_from), None
        yield "evaluate", timed(jobrisk, "evaluate", log, "--test-from", test_from, "--targets", "failure"), "FP-JSC"
    else:
        yield from measure_commands(jobrisk, case, wanted)


def measure_commands(jobrisk: Path, case: str, wanted: list[str]) -> Iterator[tuple[str, Figure, str | None]]:
    if not Path("about").exists():
        in_process(prepare, case)
    shutil.rmtree("model", ignore_errors=True)
    (user, now), store = Path("about").read_text().split(), ("--model", "model")
    yield "read_csv", timed(sys.executable, "-c", READ_CSV, "log.csv"), None
    for work, arguments in {"convert": ["-o", "log.parquet"], "audit": ["--report", "a.html"], "evaluate": []}.items():
        if work in wanted:
            yield work, timed(jobrisk, work, "log.csv", *arguments), "read_csv"
    if {"train", "update", "score", "running", "serve"} & set(wanted):
        yield "train", timed(jobrisk, "train", "log.csv", *store), "read_csv"
    if "score" in wanted:
        yield "importing the libraries", timed(sys.executable, "-c", IMPORTS, runs=3), None
        yield "score, one job", timed(jobrisk, "score", "--user", user, *store, runs=3), "importing the libraries"
        yield "score, 100,000 jobs", timed(jobrisk, "score", "queue.csv", "--now", now, *store), "score, one job"
        again = subprocess.check_output([jobrisk.with_name("python"), "-c", API, user])
        yield "Predictor.score, again", (float(again), 0), None
    if "running" in wanted:
        yield "20,000 pending", timed(jobrisk, "score", "pending.csv", "--now", now, *store, runs=2), None
        running = timed(jobrisk, "score", "running.csv", "--running", "--now", now, *store, runs=2)
        yield "20,000 running", running, "20,000 pending"
    if "update" in wanted:
        yield "update, no refit due", timed(jobrisk, "update", "new.csv", *store), None
        yield "status", timed(jobrisk, "status", *store, "--now", now), None
    if "serve" in wanted:
        with served_latencies(jobrisk) as (socket, figures):
            yield from ((name, figure, None) for name, figure in figures.items())
            yield "python -c pass", timed(sys.executable, "-c", "pass", runs=20), None
            asking = timed(jobrisk, "score", "--socket", socket, "--user", user, runs=20)
            yield "score --socket", asking, "python -c pass"


def show(jobrisk: Path, case: str, wanted: list[str], ours: dict[str, float]) -> dict[str, float]:
    """Prints each figure, and its ratio to that in `ours`, if there is one. Returns the seconds."""
    seen = {}
    for work, (seconds, gigabytes), baseline in measure(jobrisk, case, wanted):
        seen[work] = seconds
        ratios = [f"{seconds / seen[baseline]:5.2f}x {baseline}"] if baseline else []
        ratios += [f"{seconds / ours[work]:5.2f}x this version"] if work in ours else []
        memory = f"{gigabytes:5.2f} GB" if gigabytes else ""
        print(f"{Path(case).name:24} {work:24} {seconds:8.4f} s {memory:8}", *ratios, flush=True)
    return seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--against", type=lambda path: Path(path).absolute())
    default = "startup", "slurm2sql", *SIZES, *(f"{shape}:train,score" for shape in ("500000", *SHAPES))
    parser.add_argument("cases", nargs="*", default=default)
    arguments = parser.parse_args()
    for argument in arguments.cases:
        case, _, work = argument.partition(":")
        case = str(Path(case).absolute()) if {"@", "*"} & set(case) else case
        wanted = (work or "convert,audit,evaluate,score,running,update,serve").split(",")
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            ours = show(JOBRISK, case, wanted, {})
            if arguments.against:
                show(arguments.against, case, wanted, ours)
