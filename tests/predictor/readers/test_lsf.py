"""LSF's termination reasons and resource requirements."""

import pandas as pd
import pytest

import log_writers as write
from log_writers import JOB

EXITED = JOB | {"state": "FAILED"}


@pytest.mark.parametrize(
    ("state", "reasons"),
    [
        ("FAILED", [0, 7, 17, 21, 24, 25, 28, 29]),
        ("TIMEOUT", [5, 12]),
        ("OUT_OF_MEMORY", [16, 20]),
        ("NODE_FAIL", [18, 19, 22, 26, 32]),
        ("CANCELLED", [8, 9, 14, 15, 23, 27, 33]),
        ("PREEMPTED", [1, 2, 3, 13, 31, 34]),
        ("REQUEUED", [4, 10, 11]),
        ("DEADLINE", [6]),
        ("REVOKED", [30]),
    ],
)
def test_every_reason(read, state, reasons):
    lines = (write.lsf_line(EXITED | {"job_id": 1 + reason}, reason=reason) for reason in reasons)
    assert read("".join(lines))["state"].tolist() == [state] * len(reasons)


def test_an_unknown_reason_or_an_exit_without_a_cause_gives_no_label(read, caplog):
    log = write.lsf_line(EXITED, reason=77) + write.lsf_line(EXITED | {"job_id": "102"}, status=0)
    assert read(log)["state"].tolist() == ["UNRECORDED"] * 2
    assert "termination reason 77" in caplog.text


@pytest.mark.parametrize(("limit", "state"), [(60, "TIMEOUT"), (600, "FAILED")])
def test_the_warning_signal_at_the_run_limit(read, limit, state):
    assert read(write.lsf_line(EXITED | {"time_limit_s": limit}, status=140 << 8))["state"].item() == state


@pytest.mark.parametrize(
    ("submitted", "effective", "mem_mb", "gpus"),
    [
        ("rusage[mem=2GB/task]", "", 8_192, None),
        ("rusage[mem=2gb/host]", "", 4_096, None),
        ("rusage[mem=1.5G/job]", "", 1_536, None),
        ("rusage[mem=2048KB]", "", 4, None),
        ("select[mem>9] rusage[tmp=5] rusage[gmem=7G:mem=(10 50):duration=(5)]", "", 100, None),
        ("", "rusage[mem=100.00:ngpus_physical=2.00]", 200, 4),
        ("rusage[ngpus_physical=1/task]", "", None, 4),
        ("rusage[mem=9G/job||mem=1G/job]", "rusage[mem=1024.00/job]", 1_024, None),
        ("1*{rusage[mem=8G]} + 3*{rusage[mem=1G/task]}", "", 11_264, None),
        ("1*{rusage[mem=8G]} + {rusage[mem=1G]}", "", None, None),
        ("span[hosts=1]", "", None, None),
    ],
)
def test_memory_and_gpus_of_four_tasks_on_two_hosts(read, submitted, effective, mem_mb, gpus):
    job = read(write.lsf_line(JOB, hosts=["2*a", "2*b"], request=submitted, effective=effective)).iloc[0]
    assert [None if pd.isna(size) else size for size in job[["mem_mb", "gpus"]]] == [mem_mb, gpus]


def test_a_job_that_never_started_is_sized_by_what_it_asked(read):
    job = JOB | {"state": "CANCELLED", "start": 0, "command": '#!/bin/sh;#BSUB -gpu "mode=shared:num=3";run'}
    found = read(write.lsf_line(job, hosts=[], request="rusage[mem=1G] span[ptile=2]"))
    assert found[["mem_mb", "gpus"]].to_numpy().tolist() == [[2_048, 6]]


@pytest.mark.parametrize(("memory", "assumed"), [("4", True), ("4GB/job", False)])
def test_what_was_assumed_is_said(read, caplog, memory, assumed):
    read(write.lsf_line(JOB, request=f"rusage[mem={memory}]"))
    assert ("LSF_UNIT_FOR_LIMITS" in caplog.text, "RESOURCE_RESERVE_PER_TASK" in caplog.text) == (assumed, assumed)


def test_a_very_long_script_loses_no_job(read):
    job = read(write.lsf_line(JOB | {"command": 'echo "a b";' * 120_000})).iloc[0]
    assert (job["state"], job["command"][:11], job["time_limit_s"]) == ("COMPLETED", 'echo "a b";', 3_600)
