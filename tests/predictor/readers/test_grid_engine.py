"""Grid Engine's codes, limits and requests, in each of its formats."""

import pandas as pd
import pytest

import log_writers as write
from log_writers import JOB

NEXT = JOB | {"job_id": "102", "submit": JOB["submit"] + 1}
GB = 2**30
TOTALS = f"Total System Usage\n    WALLCLOCK    UTIME\n{'=' * 112}\n          600    1.000\n"


@pytest.mark.parametrize(
    ("state", "codes"),
    [
        ("FAILED", [11, 26, 27, 28, 29, 30, 31, 32, 33]),
        ("TIMEOUT", [44, 45]),
        ("OUT_OF_MEMORY", [46, 47, 52]),
        ("NODE_FAIL", [1, 2, 3, 4, 5, 6, 18, 19, 20, 21, 23, 34, 35, 36, 38, 39]),
        ("CANCELLED", [22]),
        ("REQUEUED", [7, 8, 9, 10, 24, 25]),
        ("COMPLETED", [0, 12, 13, 14, 15, 16]),
        ("UNRECORDED", [77, 100]),
    ],
)
def test_every_code(read, state, codes, caplog):
    lines = (write.univa_line(JOB | {"job_id": 1 + code}, outcome=(code, 0)) for code in codes)
    assert read("".join(lines))["state"].tolist() == [state] * len(codes)
    assert ("failed code 77" in caplog.text) == (77 in codes)


@pytest.mark.parametrize(
    ("outcome", "asked", "usage", "state"),
    [
        ((100, 138), "h_rt=600,s_rt=60", {}, "TIMEOUT"),
        ((0, 138), "h_rt=600,s_rt=:1:", {}, "TIMEOUT"),
        ((100, 138), "h_rt=600", {}, "FAILED"),
        ((100, 152), "s_cpu=10,s_vmem=1G", {"cpu": 40}, "TIMEOUT"),
        ((0, 152), "s_cpu=10,s_vmem=1G", {"maxvmem": 4 * GB}, "OUT_OF_MEMORY"),
        ((100, 152), "s_vmem=1G", {}, "OUT_OF_MEMORY"),
        ((100, 137), "h_cpu=10", {"cpu": 39.9}, "TIMEOUT"),
        ((100, 137), "h_cpu=10", {"cpu": 11}, "CANCELLED"),
        ((100, 137), "mem_free=1G,s_vmem=1G", {"maxvmem": 9 * GB}, "CANCELLED"),
        ((100, 137), "h_rss=1G", {"maxvmem": 9 * GB}, "CANCELLED"),
        ((100, 137), "h_rss=1G", {"maxrss": 4 * GB}, "OUT_OF_MEMORY"),
        ((0, 137), "h_vmem=1G", {"maxvmem": 4 * GB}, "OUT_OF_MEMORY"),
        ((100, 140), "h_rt=600", {}, "CANCELLED"),
        ((37, 137), "h_rt=600,h_vmem=1G", {}, "OUT_OF_MEMORY"),
        ((37, 137), "h_rt=600", {}, "FAILED"),
        ((37, 137), "arch=any", {}, "TIMEOUT"),
        ((77, 137), "h_rt=60", {}, "TIMEOUT"),
        ((100, 137), "h_rt=60", {"deleted_by": "u1@login"}, "CANCELLED"),
        ((19, 0), "h_rt=600", {"deleted_by": "root@head"}, "CANCELLED"),
    ],
)
def test_limits_and_deletions_of_four_slots_for_a_minute(read, outcome, asked, usage, state):
    assert read(write.univa_line(JOB, outcome=outcome, request=f"-l {asked}", **usage))["state"].item() == state


@pytest.mark.parametrize(
    ("category", "sizes"),
    [
        ("-l h_rt=0:01:00,h_vmem=1G", [60, 4_096, None]),
        ("-q my-soft.q -l h_rt=INFINITY,s_rt=1::1,gpu=2 -soft -l h_vmem=1G", [3_601, None, 2]),
        ("-l gpu=TRUE,gpu_mem=8", [None, None, None]),
        ("-scope master -hard -l h_vmem=8G -scope slave -hard -l h_vmem=1G", [None, 11_264, None]),
    ],
)
def test_requests(read, category, sizes):
    job = read(write.sge_line(JOB, request=category)).iloc[0]
    assert [None if pd.isna(size) else size for size in job[["time_limit_s", "mem_mb", "gpus"]]] == sizes


def test_an_earlier_run_is_named_by_its_start_in_seconds(read):
    for log in (write.univa_line(JOB, outcome=(25, 99)), write.sge_json_line(JOB, failed=25)):
        assert read(log)["job_id"].item() == f"101@{JOB['start']}"
    first, second = JOB | {"state": "CANCELLED"}, JOB | {"start": JOB["end"] + 5, "end": JOB["end"] + 9}
    assert set(read(write.qacct([first, second]).replace("100 :", "25 :"))["job_id"]) == {"101", f"101@{JOB['start']}"}


def test_attempts_to_start_on_a_bad_host_do_not_stop_the_run(read):
    attempt = write.sge_line(JOB | {"submit": 0, "start": 0, "end": 0}, outcome=(1, 0))
    assert read(attempt * 5 + write.sge_line(JOB))["state"].item() == "COMPLETED"
    attempts = [JOB | {"submit": 0, "start": 0, "end": 0}] * 5
    assert read(write.qacct([*attempts, JOB]))["state"].item() == "COMPLETED"


@pytest.mark.parametrize("input_format", [None, "sge"])
@pytest.mark.parametrize("group", ["usage", "eusage"])
def test_json_lines(read, caplog, input_format, group):
    lines = [
        write.sge_json_line(JOB)[:9] + "\n",
        write.sge_json_line(JOB, task_number=3, pe_taskid="NONE", submit_cmd_line="qsub a\nb"),
        write.sge_json_line(JOB, task_number=3, pe_taskid="1.n2", exit_status=1),
        write.sge_json_line(NEXT | {"state": "CANCELLED"}, group=group, maxvmem=3 * GB),
    ]
    jobs = read("".join(lines), input_format=input_format)
    assert jobs[["job_id", "state"]].to_numpy().tolist() == [["101_3", "COMPLETED"], ["102", "OUT_OF_MEMORY"]]
    assert jobs["command"][0] == "qsub a\nb"
    assert "line 1: is not a whole" in caplog.text


def test_json_lines_saved_again_by_another_tool(read, caplog):
    line = write.sge_json_line(JOB, job_name=None, job_number=7.0, task_number=2.0, failed=0.0, slots=4.0)
    assert read(f"```json\n{line}```\n")[["job_id", "state"]].to_numpy().tolist() == [["7_2", "COMPLETED"]]
    assert "Rejected" not in caplog.text


def test_qaccts_totals_are_no_record(read, caplog):
    assert len(read(write.qacct([JOB]) + TOTALS + write.qacct([NEXT]) + TOTALS)) == 2
    assert read(TOTALS).empty
    assert "Rejected" not in caplog.text


def test_qacct_of_cluster_scheduler(read):
    listing = write.qacct([JOB], "%Y-%m-%d %H:%M:%S.739447") + "submit_cmd_line  qsub a\nexit_status  0.000\n"
    job = read(listing).iloc[0]
    assert (job["state"], job["command"], job["end"].timestamp()) == ("COMPLETED", "qsub a", JOB["end"])
