import os
import subprocess
import sys
import threading

import pandas as pd
import pytest
from distributed import LocalCluster

from jobrisk.features import threads
from jobrisk.models.runner import Runner
from jobrisk.predictor import JobriskError, evaluate


def test_a_dask_cluster_gives_identical_predictions(site):
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        spread = evaluate(site[:400], dask=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= len(spread.windows) > 1
    pd.testing.assert_frame_equal(spread.predictions, evaluate(site[:400]).predictions, check_exact=True)


def test_a_wrong_dask_address_is_a_clear_error(site):
    with pytest.raises(JobriskError, match="no Dask scheduler answers"):
        evaluate(site[:50], dask="nonsense://x")


@pytest.mark.parametrize(("allowed", "expected"), [(1, 1), (128, 4)])
def test_the_default_follows_the_affinity_and_is_modest(monkeypatch, allowed, expected):
    monkeypatch.delenv(threads.VARIABLE, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(allowed))
    assert threads.threads() == expected


def test_threads_start_no_process_that_would_complain_when_a_command_is_stopped():
    code = """import os; from jobrisk.models.runner import Runner
Runner(threads=2).each(lambda number: os.kill(os.getpid(), 15), [1, 2])"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (-15, "")


def test_an_interruption_begins_no_more_work_and_leaves_none_running():
    begun, before = [], threading.active_count()

    def work(number):
        begun.append(number)
        threading.Event().wait(0.05)

    def interrupting(steps, total, description):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Runner(interrupting, threads=2).map(work, range(500), "")
    assert (len(begun) < 500, threading.active_count()) == (True, before)


def test_the_option_caps_every_library(site, tmp_path):
    site[:20].to_csv(tmp_path / "log.csv", index=False)
    code = """from jobrisk.predictor.cli import main; main(standalone_mode=False)
import pyarrow, threadpoolctl; from jobrisk.models.runner import Runner
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print({Runner().threads, pyarrow.cpu_count(), pyarrow.io_thread_count(), *pools})"""
    command = [sys.executable, "-c", code, "train", "log.csv", "--model", "m", "--threads", "1"]
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    assert subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout.endswith(
        "{1}\n"
    )
