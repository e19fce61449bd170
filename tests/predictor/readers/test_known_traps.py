"""Shapes of input that have broken other tools' parsers. The fixtures are our own."""

import os
import subprocess
import sys

import pandas as pd
import pytest

import log_writers as write
from jobrisk.predictor import JobriskError, Predictor
from log_writers import JOB

NEXT = JOB | {"job_id": "102", "submit": JOB["submit"] + 1}
TIMES = "2026-01-31T09:00:00|2026-01-31T09:01:00|2026-01-31T09:02:00"
HEADER = "JobID|User|State|Submit|Start|End"


def only(table, *columns):
    (row,) = table[list(columns)].astype(object).where(table.notna(), None).to_numpy().tolist()
    return row


def test_a_pipe_in_a_name_shifts_no_column(read):
    job = read(write.sacct([JOB | {"name": "a|b", "state": "CANCELLED by 7"}]))
    assert only(job, "name", "state", "time_limit_s") == ["a|b", "CANCELLED", 3_600]


def test_pipes_in_both_name_and_directory(read):
    assert only(read(write.sacct([JOB | {"name": "a|b", "workdir": "/c|d"}])), "name", "workdir") == ["a|b", "/c|d"]


def test_a_submit_line_over_several_lines_is_one_record(read):
    job = read(f"{HEADER}|SubmitLine\n1|u|FAILED|{TIMES}|sbatch --wrap a |\n\n b\n")
    assert only(job, "command") == ["sbatch --wrap a |\n\n b"]


def test_a_line_break_that_ends_a_name_stops_nothing(read, caplog):
    assert read(write.xdmod([JOB | {"name": "ends\n"}, NEXT]))["name"].tolist() == ["ends", "app1"]
    assert "Rejected" not in caplog.text


@pytest.mark.parametrize(("start", "limit"), [("None", "Partition_Limit"), ("Unknown", "UNLIMITED")])
def test_a_job_cancelled_before_it_started(read, start, limit):
    job = read(
        f"{HEADER}|TimelimitRaw\n1|u|CANCELLED by 1001|2026-01-31T09:00:00|{start}|2026-01-31T09:02:00|{limit}\n"
    )
    assert only(job, "state", "start", "time_limit_s") == ["CANCELLED", None, None]


@pytest.mark.parametrize(("memory", "megabytes"), [("0n", None), ("0c", None), ("2Gc", 8_192), ("2147486448Mn", None)])
def test_zero_memory_is_unknown(read, memory, megabytes):
    job = read(f"{HEADER}|ReqCPUS|ReqNodes|ReqMem\n1|u|FAILED|{TIMES}|4|1|{memory}\n")
    assert only(job, "mem_mb") == [megabytes]


def test_a_pending_range_is_scored_once_with_its_task_count(read, store):
    ranges = {"7_[3-9%2]": 7, "8_[1,3,10-30:5]": 7, "9_4": 1}
    queue = read("JOBID|USER|STATE\n" + "".join(f"{job}|u|PENDING\n" for job in ranges), history=False)
    assert Predictor(store).score(queue).set_index("job_id")["tasks"].to_dict() == ranges


def test_each_run_of_a_requeued_job_is_kept(read):
    runs = [JOB | {"state": "NODE_FAIL"}, JOB | {"submit": JOB["end"], "start": JOB["end"]}]
    assert read(write.sacct(runs))["state"].tolist() == ["NODE_FAIL", "COMPLETED"]


def test_a_wrapped_id_is_another_job(read):
    years_ago = {name: JOB[name] - 9 * 365 * 86_400 for name in ("submit", "start", "end")}
    assert read(write.sacct([JOB, JOB | years_ago | {"user": "old"}]))["user"].tolist() == ["old", "u1"]


def test_gpus_come_from_tres_and_sacct_s_own_error_is_no_log(read):
    assert only(read(f"{HEADER}|ReqTRES\n1|u|FAILED|{TIMES}|cpu=1,gres/gpu:a100=2\n"), "gpus") == [2]
    with pytest.raises(JobriskError, match=r"export with: .* sacct .*ReqTRES"):
        read("sacct: fatal: ReqGRES is deprecated, please use ReqTRES\n")


def test_times_without_an_offset_take_the_zone(read):
    job = read(f"{HEADER}\n1|u|FAILED|{TIMES}\n", timezone="Asia/Kolkata")
    assert only(job, "submit") == [pd.Timestamp("2026-01-31T03:30:00Z")]


def test_the_locale_does_not_matter_and_the_machine_s_zone_is_the_default(tmp_path):
    (tmp_path / "log").write_bytes(write.sacct([JOB | {"name": "größe~"}]).encode().replace(b"~", b"\xff"))
    command = [sys.executable, "-c", "from jobrisk.predictor.cli import main; main()", "convert", "log", "-o", "o.csv"]
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TZ": "Asia/Tokyo"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True)
    assert only(pd.read_csv(tmp_path / "o.csv"), "name", "submit") == [r"größe\xff", "2026-01-31T00:00:00Z"]
    assert "read as Asia/Tokyo" in run.stderr


def test_a_json_state_may_be_a_list_with_flags(read):
    jobs = read(
        write.squeue_json([JOB | {"state": ["RUNNING", "CONFIGURING"]}, NEXT | {"state": ["PENDING", "REQUEUED"]}])
    )
    assert jobs["state"].tolist() == ["RUNNING", "PENDING"]
    assert (jobs["start"].notna().tolist(), jobs["end"].notna().tolist()) == ([True, False], [False, False])


def test_columns_are_read_by_header_and_a_users_own_format_gets_the_command(read):
    assert only(read("NAME|ST|USER|JOBID\nrelax|PD|u|5\n", history=False), "job_id", "name", "state") == [
        "5",
        "relax",
        "PENDING",
    ]
    with pytest.raises(JobriskError, match=r"Export with: .* squeue -a -O"):
        read("   JOBID PARTITION  NAME  USER ST\n       5     batch relax     u PD\n", history=False)


@pytest.mark.parametrize("account", ['a" user=root Exit_status=0 x="', "a' jobname=forged '", 'a" jobname=forged b="c'])
def test_a_quote_in_a_pbs_account_overrides_no_field(read, account):
    job = read(write.pbs_line(JOB | {"account": account, "state": "FAILED"}))
    assert only(job, "user", "name", "state", "account") == ["u1", "app1", "FAILED", account]


def test_two_records_of_one_pbs_rerun_are_one_attempt(read):
    rerun = write.pbs_line(JOB, "R", status=-3) + write.pbs_line(JOB, "R", status=-11)
    final = write.pbs_line(JOB | {"start": JOB["end"] + 5, "end": JOB["end"] + 9})
    assert read(rerun + final)[["job_id", "state"]].to_numpy().tolist() == [
        ["101", "COMPLETED"],
        [f"101@{JOB['start']}", "REQUEUED"],
    ]


def test_a_pbs_id_with_or_without_its_server(read):
    line = write.pbs_line(JOB)
    assert read(line + line.replace("101.server", "101") + line.replace("101.server", "101.a.b.org"))[
        "job_id"
    ].tolist() == ["101"]


@pytest.mark.parametrize("value", ["007", r'"C:\qux"', '"say "hi""', r'"ends\"', "1e"])
def test_an_invalid_value_in_qstat_json_loses_no_job(read, value):
    assert read(write.qstat_json([JOB, NEXT]).replace('"one"', value, 1))["workdir"].tolist() == ["/home/u1"] * 2


def test_a_qstat_array_parent_is_not_a_task(read):
    def entry(state):
        return write.qstat_job(JOB) | {"job_state": state, "array_indices_submitted": "1-2"}

    states = {"5[].s": "B", "5[1].s": "R", "5[2].s": "Q", "6[].s": "Q", "6[1].s": "Q", "7[].s": "Q"}
    jobs = read(write.qstat_json([], {name: entry(state) for name, state in states.items()}), history=False)
    assert jobs["job_id"].tolist() == ["5_1", "5_2", "6_1", "7_[1-2]"]


def test_counted_lsf_groups_shift_nothing(read):
    job = read(write.lsf_line(JOB, asked=["a", "b", "c"], index=3, tail=[2, 1, 5, 1, 7, 9, 1, 0]))
    assert only(job, "job_id", "name", "state", "time_limit_s") == ["101_3", "app1", "COMPLETED", 3_600]


def test_fields_that_a_newer_lsf_appends(read):
    pd.testing.assert_frame_equal(read(write.lsf_line(JOB, tail=[0, "new", 1.5, "x"])), read(write.lsf_line(JOB)))


def test_repeated_lsf_hosts_are_counted_once(read):
    assert only(read(write.lsf_line(JOB, hosts=["a", "a", "16*b", "b"])), "nodes", "node_list") == [2, "a,b"]


def test_extra_colons_early_in_a_grid_engine_record(read, caplog):
    assert read(write.sge([JOB]) + "x:y:z:" + write.sge_line(NEXT))["job_id"].tolist() == ["101"]
    assert "line 4: is not a whole" in caplog.text


@pytest.mark.parametrize(("size", "megabytes"), [("1T", 2**20), ("1t", 953_675), ("1.5G", 1_536), ("INFINITY", None)])
def test_grid_engine_memory_suffixes(read, size, megabytes):
    assert only(read(write.sge_line(JOB | {"cpus": 1}, request=f"-l h_vmem={size}")), "mem_mb") == [megabytes]


def test_qacct_times_in_both_styles(read):
    jobs = [JOB | {name: JOB[name] + 86_400 for name in ("submit", "start", "end")}]
    pd.testing.assert_frame_equal(read(write.qacct(jobs, "%m/%d/%Y %H:%M:%S.123")), read(write.qacct(jobs)))
