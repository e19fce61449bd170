"""The server's latency, and its behaviour under load across an update.

python experiments/serving.py [JOBS]     50 clients on two servers for a minute; default a million jobs of history
"""

import csv
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.server.client import ask
lazy from benchmark import JOBRISK, in_process, prepare

REQUESTS = 1_000
CLIENTS, SECONDS = 50, 60


@contextmanager
def server(jobrisk: Path, socket: Path) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        [jobrisk, "serve", "--model", "model", "--socket", socket], stderr=subprocess.DEVNULL
    ) as process:
        try:
            while not socket.exists() and process.poll() is None:
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()


def requests() -> list[bytes]:
    """Like the newest jobs, so busy users ask most. A third have a name that is new."""
    with Path("queue.csv").open() as file:
        jobs = random.Random(0).sample(list(csv.DictReader(file)), REQUESTS)
    options = (
        {
            "user": job["user"],
            "job-name": job["name"] + ("new" if at % 3 == 0 else ""),
            "chdir": job["workdir"],
            "cpus": job["cpus"],
        }
        for at, job in enumerate(jobs)
    )
    return [
        json.dumps({"options": {name: value for name, value in each.items() if value}}).encode() for each in options
    ]


@contextmanager
def served_latencies(jobrisk: Path) -> Iterator[tuple[Path, dict[str, tuple[float, float]]]]:
    socket, began = Path("socket").resolve(), time.perf_counter()
    with server(jobrisk, socket) as process:
        ready, every, with_reasons = time.perf_counter() - began, [], []
        for body in requests():
            began = time.perf_counter()
            score = ask(socket, "/score", body)["scores"][0]
            every.append(time.perf_counter() - began)
            with_reasons += every[-1:] if score["reasons"] else []
        peak = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20
        figures = {"serve, starting": (ready, peak), "served, median": (statistics.median(every), 0.0)}
        yield (
            socket,
            figures
            | {"served with reasons, p99": (statistics.quantiles(with_reasons, n=100, method="inclusive")[-1], 0.0)},
        )


def under_load(jobrisk: Path) -> None:
    sockets, bodies = [Path(name).resolve() for name in ("one", "two")], requests()

    def client(number: int) -> list[int | None]:
        """The age of the newest record in each answer, or None for an error."""
        ages: list[int | None] = []
        while time.monotonic() < deadline:
            try:
                ages.append(ask(sockets[number % 2], "/score", random.choice(bodies))["history_age_s"])
            except JobriskError:
                ages.append(None)
        return ages

    with server(jobrisk, sockets[0]), server(jobrisk, sockets[1]), ThreadPoolExecutor(CLIENTS) as pool:
        deadline = time.monotonic() + SECONDS
        answers = pool.map(client, range(CLIENTS))
        subprocess.run([jobrisk, "update", "later.csv", "--model", "model"], check=True, capture_output=True)
        ages = [age for each in answers for age in each]
    known = [age for age in ages if age is not None]
    fresh = sum(age < max(known) - 2 * SECONDS for age in known)
    print(f"{len(ages):,} requests, {ages.count(None)} errors, {fresh:,} answered from the updated store")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        in_process(prepare, sys.argv[1] if sys.argv[1:] else "1000000")
        subprocess.run([JOBRISK, "train", "log.csv", "--model", "model"], check=True, capture_output=True)
        Path("later.csv").write_text("job_id,user,submit,end,state\nx,user00,2026-06-01T00:00:00Z,,PENDING\n")
        under_load(JOBRISK)
