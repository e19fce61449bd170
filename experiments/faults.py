"""Abuses a store while `serve` and `score` read it, and counts lost jobs and failed readers.

python experiments/faults.py     as root, since the full disk is a small tmpfs
"""

import os
import random
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from benchmark import JOBRISK
from jobrisk.predictor import JobriskError, Predictor, read_jobs, synthetic_site
from jobrisk.predictor.output.tables import write_table
from jobrisk.predictor.server.client import ask
from serving import server

KILLS, FIRST, BATCH = 50, 1_000, 60
reads, stop = [], threading.Event()


def read_until_stopped(socket: Path) -> None:
    while not stop.is_set():
        reads.append(
            subprocess.run([JOBRISK, "score", "--user", "user01", "--model", "model"], capture_output=True).returncode
        )
        for _ in range(20):
            try:
                reads.append(ask(socket, "/score", b"{}")["scores"][0]["p_fail"] > 1)
            except JobriskError:
                reads.append(True)
            time.sleep(0.05)


def update(batch: int) -> subprocess.Popen[bytes]:
    write_table(site[FIRST + batch * BATCH :][:BATCH], log := logs / f"{batch}.csv")
    return subprocess.Popen(
        [JOBRISK, "update", log, "--model", "model"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def require_all_of(batches: int) -> None:
    stored = read_jobs(Path("model", Predictor("model").manifest.history_folder))["job_id"]
    assert sorted(stored) == sorted(site["job_id"][: FIRST + batches * BATCH]), "a job is lost or doubled"


def abuse() -> None:
    killed, longest = 0, 1.0
    for batch in range(KILLS):
        while True:
            process = update(batch)
            time.sleep(random.uniform(0.2, longest))
            if process.poll() is None:
                break
            longest *= 0.9
        process.kill()
        killed += process.wait() < 0
        assert Predictor("model").manifest.jobs >= FIRST + batch * BATCH, "a job is lost"
        began = time.perf_counter()
        assert update(batch).wait() == 0
        longest = max(time.perf_counter() - began, 0.9 * longest)
        require_all_of(batch + 1)
    print(f"update killed {killed} times; no job lost")

    for spare_kb in (0, 16, 64, 256):
        with suppress(OSError), Path("filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(4_096)):
                pass
        os.truncate("filler", max(Path("filler").stat().st_size - spare_kb * 1_024, 0))
        status = update(KILLS).wait()
        require_all_of(KILLS + (status == 0))
        print(f"with {spare_kb} kB free, update exited with {status}; no job lost")
    Path("filler").unlink()

    for batch in range(KILLS, KILLS + 10, 2):
        assert [process.wait() for process in [update(batch), update(batch + 1)]] == [0, 0]
        require_all_of(batch + 2)
    print("two updates at once, five times; no job lost")


if __name__ == "__main__":
    site = synthetic_site(FIRST + (KILLS + 10) * BATCH)
    with tempfile.TemporaryDirectory() as scratch:
        logs, disk = Path(scratch), Path(scratch, "disk")
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=30m,mode=700", "none", disk], check=True)
        try:
            os.chdir(disk)
            Predictor.train(site[:FIRST], "model")
            with server(JOBRISK, logs / "socket"):
                (reader := threading.Thread(target=read_until_stopped, args=[logs / "socket"])).start()
                try:
                    abuse()
                finally:
                    stop.set()
                    reader.join()
            print(f"{len(reads):,} reads, of which {sum(map(bool, reads))} failed")
        finally:
            os.chdir("/")
            subprocess.run(["umount", disk], check=True)
