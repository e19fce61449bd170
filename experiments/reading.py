"""Whole-process time and peak memory of `convert` to Parquet, for each format, on synthetic jobs.

python experiments/reading.py [ROWS [FORMAT...]]

ROWS defaults to a million.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmark import JOBRISK, Figure, timed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
lazy import pandas as pd

import log_writers
lazy from jobrisk.features.schema import seconds
lazy from jobrisk.predictor import synthetic_site

UNSORTED = ", in order of ending"
READ_CSV = "import pandas, sys; pandas.read_csv(sys.argv[1], sep='|', parse_dates=['Submit', 'Start', 'End'])"
# slurm2sql asks sacct for its own fields, so it gets the same jobs with those fields, through a stand-in sacct.
STAND_IN = """#!{python}
import sys, pandas
if "--version" in sys.argv:
    sys.exit(print("slurm 22.05.8"))
if not __import__("os").path.exists("{answer}"):
    fields = sys.argv[sys.argv.index("-o") + 1].split(",")
    jobs = pandas.read_csv("{log}", sep="|", dtype=str).assign(JobIDRaw=lambda jobs: jobs["JobID"], ExitCode="0:0")
    rows = jobs.reindex(columns=fields).fillna("").to_numpy().tolist()
    delimiter = next(word for word in sys.argv if word.startswith("--delimiter=")).partition("=")[2]
    open("{answer}", "w").writelines(delimiter.join(row) + "\\n" for row in [fields, *rows])
    sys.exit(1)
__import__("os").execvp("cat", ["cat", "{answer}"])
"""


def write_log(name: str, rows: int, megabytes: float | None, path: Path) -> None:
    """`rows` jobs, or as many as fill `megabytes`."""

    def as_csv(jobs: list[dict[str, object]]) -> str:
        times = {time: pd.to_datetime([job[time] for job in jobs], unit="s") for time in ("submit", "start", "end")}
        return pd.DataFrame(jobs).assign(**times).to_csv(index=False)

    write = as_csv if name == "CSV" else log_writers.FORMATS[name.removesuffix(UNSORTED)][0]
    if megabytes:
        rows = int(megabytes * 1e6 * 100 / len(write(log_writers.random_jobs(100, seed=0))))
    site = synthetic_site(rows, days=365, users=500)
    site = site.assign(
        job_id=(site.index + 1).astype(str), **{time: seconds(site[time]) for time in ("submit", "start", "end")}
    )
    site["state"] = site["state"].replace({"OUT_OF_MEMORY": "FAILED", "NODE_FAIL": "FAILED"})
    if name == "SWF":
        site = site.assign(user="u" + site["user"].str[4:], name="app" + site["name"].str.len().astype(str))
    site = site.sort_values("end") if name.endswith(UNSORTED) else site
    path.write_text(write(site[list(log_writers.JOB)].to_dict("records")))


def convert(name: str, rows: int, megabytes: float | None, log: Path) -> tuple[float, float]:
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_log, name, rows, megabytes, log).result()
    seconds, gigabytes = timed(JOBRISK, "convert", log, "-o", log.with_suffix(".parquet"), "--timezone", "Asia/Kolkata")
    size = log.stat().st_size / 1e6
    print(f"{name:32} {size:5.0f} MB {seconds:6.1f} s {size / seconds:5.0f} MB/s {gigabytes:5.2f} GB", flush=True)
    return size, seconds


def against_slurm2sql(jobrisk: Path) -> Iterator[tuple[str, Figure, str | None]]:
    log = Path("log").resolve()
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_log, "sacct", 1_000_000, None, log).result()
    yield "convert", timed(jobrisk, "convert", log, "-o", "log.parquet"), None
    if shutil.which("slurm2sql"):
        yield "slurm2sql", time_slurm2sql(log), "convert"


def time_slurm2sql(log: Path) -> Figure:
    stand_in = log.with_name("sacct")
    stand_in.write_text(STAND_IN.format(python=sys.executable, log=log, answer=log.with_name("answer")))
    stand_in.chmod(0o755)
    os.environ["PATH"] = f"{log.parent}:{os.environ['PATH']}"
    # The first run only has the stand-in write its answer.
    os.system(f"slurm2sql {log.with_name('first.db')} -- -a > /dev/null 2>&1")
    return timed("slurm2sql", log.with_name("jobs.db"), "--", "-a")


if __name__ == "__main__":
    rows = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        size, ours = convert("sacct", rows, None, log)
        pandas = timed(sys.executable, "-c", READ_CSV, log)
        print(
            f"pandas.read_csv {pandas[0]:.1f} s, {pandas[1]:.2f} GB: convert takes {ours / pandas[0]:.2f} times as long"
        )
        for name in sys.argv[2:] or ["sacct" + UNSORTED, "CSV", *list(log_writers.FORMATS)[1:]]:
            convert(name, rows, size, log)
