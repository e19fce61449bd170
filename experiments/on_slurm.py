"""What the hooks cost and what they save, on a real Slurm.

PYTHONPATH=tests/slurm python experiments/on_slurm.py     as root
"""

import os
import signal
import statistics
import time
from collections.abc import Callable

from sandbox import Sandbox, sandbox, wait_for

RUNS, BATCH = 30, 24
NO_FILTER = "".join(
    f"function slurm_cli_{name}() return slurm.SUCCESS end\n"
    for name in ("setup_defaults", "pre_submit", "post_submit")
)


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        work()
        times.append(1_000 * (time.perf_counter() - began))
    return statistics.median(times)


def hook(box: Sandbox) -> None:
    def sbatch() -> float:
        return milliseconds(lambda: box.sbatch("alice", "sound", "true", "--hold"))

    box.finish([box.sbatch("alice", "sound", "true").stdout for _ in range(5)])
    box.jobrisk("train", "--slurm", "--since", int(time.time()) - 3_600)
    with box.filtering(NO_FILTER):
        print(f"sbatch without the hook: {(usual := sbatch()):.0f} ms")
    print(f"server stopped: {sbatch() - usual:+.0f} ms")
    with box.serving() as server:
        print(f"server answering: {sbatch() - usual:+.0f} ms")
        os.killpg(server.pid, signal.SIGSTOP)
        print(f"server hung: {sbatch() - usual:+.0f} ms")
    box.run("root", "scancel", "-u", "alice")


def script_check(box: Sandbox) -> None:
    """As root, since an ordinary user may be unable to run this Python."""
    (script := box.folder / "job.sh").write_text("#!/bin/bash\n#SBATCH -H -n 2\nsrun -n 4 hostname\n")
    with box.filtering(NO_FILTER):
        usual = milliseconds(lambda: box.run("root", "sbatch", script))
    print(f"with a script to check: {milliseconds(lambda: box.run('root', 'sbatch', script)) - usual:+.0f} ms")
    box.run("root", "scancel", "-u", "root")


def checks(box: Sandbox) -> None:
    etc = box.folder / "etc"
    (etc / "jobrisk-node.conf").write_text(
        box.run("root", "/usr/bin/python3", etc / "jobrisk_node_check.py", "--write-config").stdout
    )
    checker, nothing = (
        milliseconds(lambda each=each: box.run("root", each))
        for each in (etc / "prolog.d/jobrisk-node-check.sh", "true")
    )
    print(f"the checker, with its first config: {checker - nothing:.0f} ms")
    for mode in ("report", "drain"):
        wait_for(lambda: not box.run("root", "squeue", "-h").stdout)
        box.break_node1(mode)
        states = box.finish([box.sbatch("bob", "work", box.needs_local, "-c", "4").stdout for _ in range(BATCH)])
        print(f"one of two nodes faulty, mode = {mode}: {states.count('COMPLETED')} of {BATCH} jobs completed")


if __name__ == "__main__":
    with sandbox(deadline_s=None) as box:
        hook(box)
        script_check(box)
        checks(box)
