"""Whole-process time and peak memory of train, update and score, beside pandas reading the same log.

python experiments/speed.py LOG...     a job table as CSV, or a number of synthetic jobs to generate
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

JOBRISK = Path(sys.executable).with_name("jobrisk")
READ_CSV = "import pandas, sys; pandas.read_csv(sys.argv[1], parse_dates=['submit', 'start', 'end'])"
NEW_RECORDS = 1_000


def prepare(log: str, folder: Path) -> tuple[Path, str]:
    """Writes new.csv: the log's last jobs again, as if submitted after all of it. Returns the log and a user."""
    import pandas as pd

    from jobrisk.predictor import read_jobs, synthetic_site
    from jobrisk.predictor.writers import write_table

    if log.isdigit():
        jobs, path = synthetic_site(int(log), days=365, users=max(40, int(log) // 2_000)), folder / "log.csv"
        write_table(jobs, path)
    else:
        jobs, path = read_jobs(log), Path(log)
    after = jobs["end"].max() + pd.Timedelta(seconds=1)
    write_table(jobs.tail(NEW_RECORDS).assign(submit=after, start=None, end=None, state="PENDING"), folder / "new.csv")
    return path, jobs["user"].mode()[0]


def timed(*command: object) -> tuple[float, float]:
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - began, usage.ru_maxrss / 2**20


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        with tempfile.TemporaryDirectory() as scratch:
            # In another process, because a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                log, user = pool.submit(prepare, name, Path(scratch)).result()
            store = ("--model", Path(scratch, "model"))
            figures = {
                "pandas.read_csv": timed(sys.executable, "-c", READ_CSV, log),
                "train": timed(JOBRISK, "train", log, *store),
                "update, no refit due": timed(JOBRISK, "update", Path(scratch, "new.csv"), *store),
                "score, one job": timed(JOBRISK, "score", "--user", user, *store),
            }
        for work, (seconds, gigabytes) in figures.items():
            ratio = seconds / figures["pandas.read_csv"][0]
            print(f"{Path(name).name:14} {work:22} {seconds:6.1f} s {ratio:5.1f}x {gigabytes:5.2f} GB", flush=True)
