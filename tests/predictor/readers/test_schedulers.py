"""Each scheduler's own words and events, in ours."""

import json
from pathlib import Path

import pandas as pd
import pytest

import log_writers as write
from jobrisk.predictor import JobriskError, read_jobs
from log_writers import JOB

REAL = Path(__file__).parents[2] / "data" / "slurm-22.05"
NEXT = JOB | {"job_id": "102", "submit": JOB["submit"] + 1}


@pytest.mark.parametrize(
    ("file", "jobs"),
    [
        ("sacct_delimiter_comma.txt", 69),
        ("jobcomp_filetxt.log", 66),
        ("scontrol_show_job.txt", 78),
        ("squeue_o.txt", 10),
    ],
)
def test_real_slurm_output_agrees_with_sacct(file, jobs):
    columns = ["user", "name", "workdir", "state", "submit", "start", "end", "cpus", "array_id"]
    found, expected = (
        read_jobs(REAL / name, timezone="UTC").drop_duplicates("job_id", keep="last").set_index("job_id")[columns]
        for name in (file, "sacct_P_D_by_id.txt")
    )
    # jobcomp does not say that job 63, cancelled while held, was an array.
    found = found.drop("63", errors="ignore").assign(name=lambda table: table["name"].str.replace('"', "`"))
    assert len(found) == jobs
    pd.testing.assert_frame_equal(found, expected.loc[found.index])


@pytest.mark.parametrize("writer", [write.jobcomp, write.scontrol])
def test_a_name_that_imitates_a_whole_record_forges_nothing(read, writer, caplog):
    forged = writer([JOB | {"user": "root", "job_id": "666"}])
    others = write.random_jobs(60, seed=0)
    for name in (forged.rstrip().removeprefix("JobId="), "x\n" + forged.partition("Name=")[0] + "Name=y"):
        jobs = read(writer([JOB | {"name": name}, *others]))
        assert jobs["job_id"].tolist() == [job["job_id"] for job in others]
    assert "Rejected" in caplog.text


def test_sacct_without_a_header_by_its_fields(read):
    with_header = write.sacct([JOB, NEXT], ";")
    fields = write.SACCT_FIELDS.replace("JobName", "jobname%30").split(",")
    pd.testing.assert_frame_equal(read(with_header.partition("\n")[2], fields=fields), read(with_header))
    with pytest.raises(JobriskError, match="give --fields"):
        read(with_header.partition("\n")[2])


def test_ids_cut_by_fixed_width_are_rejected_not_merged(read, caplog):
    assert read(write.sacct_fixed([JOB, NEXT | {"job_id": "12345_1+"}]))["job_id"].tolist() == ["101"]
    assert "JobID is cut short" in caplog.text


def test_sacct_json_arrays_and_exit_codes(read):
    document = json.loads(write.sacct_json([JOB | {"state": "FAILED"}] * 4))
    changes = [
        {"array": {"job_id": 7, "task": "0x3FA", "limits": {"max": {"running": {"tasks": 2}}}}},
        {"array": {"job_id": 8, "task_id": write.wrapped(0)}, "exit_code": {"return_code": write.wrapped(3)}},
        {"het": {"job_id": 9, "job_offset": write.wrapped(1)}, "exit_code": {"signal": {"id": write.wrapped(9)}}},
        {"exit_code": {"status": "SUCCESS", "return_code": 0}},
    ]
    document["jobs"] = [job | change for job, change in zip(document["jobs"], changes, strict=True)]
    exit_codes = read(json.dumps(document)).set_index("job_id")["exit_code"].to_dict()
    assert exit_codes == {"7_[1,3-9%2]": None, "8_0": 3, "9+1": 137, "101": None}


def test_one_broken_job_in_indented_json_loses_only_itself(read, caplog):
    assert read(write.sacct_json([JOB, NEXT]).replace('"tres": {', '"tres" {', 1))["job_id"].tolist() == ["102"]
    assert "line 8: is not a whole" in caplog.text


@pytest.mark.parametrize(
    ("status", "pro", "torque"),
    [
        (0, "COMPLETED", "COMPLETED"),
        (2, "FAILED", "FAILED"),
        (-1, "FAILED", "FAILED"),
        (-4, "NODE_FAIL", "NODE_FAIL"),
        (-10, "FAILED", "OUT_OF_MEMORY"),
        (-11, "REQUEUED", "TIMEOUT"),
        (-20, "NODE_FAIL", "FAILED"),
        (-27, "OUT_OF_MEMORY", "FAILED"),
        (-29, "TIMEOUT", "FAILED"),
        (267, "FAILED", "FAILED"),
        (271, "CANCELLED", "CANCELLED"),
    ],
)
def test_pbs_exit_statuses(read, status, pro, torque):
    lines = write.pbs_line(JOB, status=status) + write.pbs_line(NEXT, status=status, torque=True)
    assert read(lines)["state"].tolist() == [pro, torque]


def test_old_pbs_kills_at_a_limit_with_a_plain_signal(read):
    at_walltime = write.pbs_line(JOB | {"time_limit_s": 60}, status=271)
    at_memory = write.pbs_line(NEXT, status=271).replace("\n", " resources_used.mem=3gb\n")
    assert read(at_walltime + at_memory)["state"].tolist() == ["TIMEOUT", "OUT_OF_MEMORY"]


def test_pbs_deletions_and_unfinished_jobs(read):
    jobs = [JOB | {"job_id": str(number)} for number in range(1, 5)]
    queued = "".join(write.pbs_line(job, "Q") for job in jobs)
    started = "".join(write.pbs_line(job, "S") for job in jobs[2:])
    deleted = "".join(f"01/31/2026 09:01:30;D;{number}.server;requestor=u1@login\n" for number in (2, 4))
    found = read(queued + started + deleted + write.pbs_line(jobs[3], status=255))
    assert found["state"].tolist() == ["PENDING", "CANCELLED", "RUNNING", "CANCELLED"]
    assert found["start"].notna().tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("resource", "sizes"),
    [
        ("select=2:ncpus=4:ngpus=1+ncpus=2", [3, 10, 2]),
        ("nodes=2:ppn=8:gpus=2+host7", [3, 17, 4]),
    ],
)
def test_pbs_chunks_arrays_and_hosts(read, resource, sizes):
    line = write.pbs_line(JOB | {"job_id": "5[2]", "node_list": "a/1+b/0*8+a", "time_limit_s": 0})
    job = read(line.replace("select=1:ncpus=4", resource).replace("walltime=00:00:00", "walltime=90")).iloc[0]
    assert job[["nodes", "cpus", "gpus"]].tolist() == sizes
    assert job[["job_id", "array_id", "node_list", "time_limit_s"]].tolist() == ["5_2", "5", "a,b", 90]


@pytest.mark.parametrize(
    ("reason", "state"), [(0, "FAILED"), (1, "PREEMPTED"), (10, "REQUEUED"), (16, "OUT_OF_MEMORY"), (19, "NODE_FAIL")]
)
def test_lsf_termination_reasons(read, reason, state):
    job = read(write.lsf_line(JOB | {"state": "FAILED"}, reason=reason) + '"JOB_RESIZE" "10.1" 1 2\n').iloc[0]
    assert (job["state"], job["exit_code"]) == (state, 3)


def test_an_lsf_job_killed_in_the_queue_never_started(read):
    job = read(write.lsf_line(JOB | {"state": "CANCELLED", "start": 0}, hosts=[])).iloc[0]
    assert job[["start", "nodes", "node_list"]].isna().all()


@pytest.mark.parametrize(
    ("options", "state"),
    [
        ({"outcome": (100, 139)}, "FAILED"),
        ({"outcome": (100, 137), "maxvmem": 3 * 2**30}, "OUT_OF_MEMORY"),
        ({"outcome": (100, 137), "request": "-l h_rt=0:01:00"}, "TIMEOUT"),
        ({"outcome": (28, 0)}, "FAILED"),
        ({"outcome": (19, 0)}, "NODE_FAIL"),
        ({"outcome": (25, 99)}, "REQUEUED"),
        ({"outcome": (15, 0)}, "COMPLETED"),
    ],
)
def test_grid_engine_failure_codes(read, options, state):
    assert read(write.sge_line(JOB, **options))["state"].item() == state


def test_grid_engine_tasks_and_the_old_short_record(read):
    old = write.sge_line(JOB, task=2).removesuffix(":0:0\n") + "\n"
    assert read(old + write.sge_line(JOB, task=2, pe_task="1.n2"))["job_id"].tolist() == ["101_2"]


def test_swf_unknowns_and_partial_runs(read):
    lines = ["1 0 50 -1 -1 -1 -1 4 -1 -1 5", "2 9 -1 10 8 -1 -1 -1 -1 -1 1", "2 9 0 5 8 -1 -1 -1 -1 -1 2"]
    jobs = read("; UnixStartTime: 1000000000\n" + "".join(f"{line} 3 -1 -1 -1 2 -1 -1\n" for line in lines))
    assert jobs[["state", "cpus", "partition"]].to_numpy().tolist() == [["CANCELLED", 4, "q2"], ["COMPLETED", 8, "q2"]]
    assert jobs["start"].isna().tolist() == [True, False]
    with pytest.raises(JobriskError, match="missing header line `; UnixStartTime"):
        read(write.swf([JOB]).replace("UnixStartTime", "Note"))


def test_a_kill_at_the_limit_is_a_timeout_whoever_sends_it(read):
    overdue = JOB | {"time_limit_s": 60}
    by_moab = "01/31/2026 09:02:00;D;101.server;requestor=root@head\n" + write.pbs_line(overdue, status=271)
    for log in (by_moab, write.pbs_line(overdue, status=143), write.sge_line(overdue, outcome=(0, 137))):
        assert read(log)["state"].item() == "TIMEOUT"


def test_a_pbs_deletion_finds_its_job_in_an_earlier_days_file_or_after_a_rerun(tmp_path):
    (tmp_path / "20260131").write_text(write.pbs_line(JOB, "Q") + write.pbs_line(NEXT, "S") + write.pbs_line(NEXT, "R"))
    (tmp_path / "20260201").write_text("".join(f"02/01/2026 09:00:00;D;{job}.server;\n" for job in (101, 102)))
    assert read_jobs(tmp_path)["state"].tolist() == ["CANCELLED", "CANCELLED", "REQUEUED"]


def test_a_pbs_record_cut_inside_its_status_gives_no_state(read):
    whole = write.pbs_line(NEXT, status=271)
    assert read(write.pbs_line(JOB) + whole[: whole.index("=271") + 2])["job_id"].tolist() == ["101"]


def test_qstat_without_tasks_gives_the_range_still_waiting(read):
    begun = write.qstat_job(JOB) | {"job_state": "B", "array_indices_remaining": "5-100"}
    assert read(write.qstat_json([], {"7[].s": begun}))[["job_id", "state"]].to_numpy().tolist() == [
        ["7_[5-100]", "PENDING"]
    ]


def test_a_grid_engine_job_that_could_not_start_is_kept(read):
    job = read(write.sge_line(JOB | {"start": 0, "end": 0}, outcome=(28, 0))).iloc[0]
    assert (job["state"], pd.isna(job["start"])) == ("FAILED", True)


def test_values_cut_by_fixed_width_are_not_taken_as_whole(read, caplog):
    log = write.sacct_fixed([JOB, NEXT | {"user": "christop+"}]).replace("  01:00:00", "14-00:00:+")
    job = read(log.replace(write.tres(JOB), "billing=8+".rjust(len(write.tres(JOB)))))
    assert job[["time_limit_s", "cpus"]].to_numpy().tolist() == [[14 * 86_400, 4]]
    assert job["gpus"].isna().all()
    assert "User is cut short" in caplog.text


def test_a_failed_query_is_not_a_day_without_jobs(read):
    with pytest.raises(JobriskError, match=r"the query failed.*Too wide"):
        read('{"jobs": [], "errors": [{"description": "Too wide of a date range"}]}')
