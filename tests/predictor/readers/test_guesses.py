"""Values in tables that could mean several things are settled by evidence, or refused with the cause."""

import contextlib
import time
from datetime import timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from jobrisk.predictor import JobriskError, read_jobs

JOB = {
    "user": "u",
    "submit": "2026-03-02T09:00:00Z",
    "start": "2026-03-02T09:01:00Z",
    "end": "2026-03-02T10:31:00Z",
    "state": "COMPLETED",
}
SHORT = {"end": "2026-03-02T09:02:00Z"}
LONG = {"end": "2026-03-03T10:00:00Z"}


def table(*rows):
    return pd.DataFrame([{"job_id": n} | JOB | row for n, row in enumerate(rows, 1)]).to_csv(index=False)


def lasting(submit, end):
    return {"submit": submit, "start": submit, "end": end}


@pytest.mark.parametrize(
    ("rows", "limits"),
    [
        ([{"time_limit": "0.0833"}, {"time_limit": "2"}], [7_200, 172_800]),
        ([{"time_limit_s": "0,0833333"}], [7_200]),
        ([{"time_limit": "1.5", "state": "TIMEOUT"}], [5_400]),
        ([{"time_limit": "8.33E-02"}], [7_200]),
        ([{"time_limit_days": "0.5"}], [43_200]),
        ([{"time_limit": "2:00"}, {"time_limit": "0:30"} | SHORT], [7_200, 1_800]),
        ([{"time_limit": "2:00"} | SHORT], [120]),
        ([{"time_limit": "30:00"} | SHORT, {"time_limit": "2:00:00"}], [1_800, 7_200]),
        ([{"time_limit": "2:00:00 PM"}, {"time_limit": "12:30:00 AM"} | SHORT], [50_400, 1_800]),
        ([{"time_limit": "1900-01-01 12:00:00"}, {"time_limit": "02:00:00"}], [129_600, 7_200]),
        ([{"time_limit": "1/0/1900 2:00"}, {"time_limit": "1/2/1900"}], [7_200, 172_800]),
        ([{"time_limit": "1899-12-30 02:00:00"}, {"time_limit": "1899-12-31 00:00:00"}], [7_200, 86_400]),
        ([{"time_limit": "1900-01-01 02:00:00"} | LONG], [93_600]),
        ([{"time_limit": "1900-01-01 01:30:00", "state": "TIMEOUT"}], [5_400]),
    ],
)
def test_limits_that_a_spreadsheet_rewrote(read, rows, limits):
    assert read(table(*rows))["time_limit_s"].tolist() == limits


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"time_limit": "0.5"} | SHORT, "could be days or hours.*time_limit_days=time_limit"),
        ({"time_limit": "1900-01-01 02:00:00"}, "could be days since 1899-12-31 or a time"),
        ({"time_limit": "2:00"} | LONG, "does not fit the jobs' runtimes"),
        ({"time_limit": "2:00:00 AM"} | LONG, "does not fit the jobs' runtimes"),
    ],
)
def test_limits_that_the_runtimes_do_not_settle(read, row, message):
    with pytest.raises(JobriskError, match=message):
        read(table(row))


@pytest.mark.parametrize("shape", ["%y-%m-%d", "%d/%m/%y", "%m/%d/%y", "%y.%m.%d", "%d.%m.%y", "%y-%b-%d", "%d-%b-%y"])
@pytest.mark.parametrize("day", ["2021-07-20", "2011-03-04"])
def test_a_job_that_passes_midnight_settles_a_two_digit_year(read, shape, day):
    submit = pd.Timestamp(f"{day} 23:00Z")
    times = (moment.strftime(f"{shape} %H:%M") for moment in (submit, submit + timedelta(hours=2)))
    assert read(table(lasting(*times)))["submit"].item() == submit


def test_a_two_digit_year_that_nothing_settles_names_a_way_out(read):
    content = table(lasting("21-07-20 09:00", "21-07-20 10:00"))
    with pytest.raises(JobriskError, match="--date-order dmy or ymd"):
        read(content)
    assert [read(content, date_order=order)["end"][0].year for order in ("dmy", "ymd")] == [2020, 2021]


def test_a_zone_abbreviation_needs_its_zone(read):
    content = table(lasting("2025-10-26 02:30:00 CEST", "Sun Oct 26 02:30:00 CET 2025"))
    with pytest.raises(JobriskError, match=r"marked CEST, which the time zone UTC does not use.*--timezone"):
        read(content)
    job = read(content, timezone="Europe/Paris").iloc[0]
    assert (job["submit"], job["end"]) == (pd.Timestamp("2025-10-26 00:30Z"), pd.Timestamp("2025-10-26 01:30Z"))


def test_a_history_has_no_future_but_jobs_to_score_may(read, caplog):
    now = int(time.time())
    soon, later = (lasting(now, now + ahead) for ahead in (600, 2 * 3_600))
    content = table(soon, later, later | {"state": "RUNNING"})
    assert read(content)["job_id"].tolist() == ["1", "3"]
    assert "is the time zone or a clock wrong?" in caplog.text
    assert len(read(content, history=False)) == 3


@pytest.mark.parametrize(
    ("queues", "kept"),
    [([60, 1_200], False), ([1, 20], False), (["00:01:00", "00:20:00"], False), ([1, 2], True), (["a", "b"], True)],
)
def test_a_queue_of_waits_is_no_partition(read, queues, kept, caplog):
    content = table({"queue": queues[0]}, {"queue": queues[1], "start": "2026-03-02T09:20:00Z"})
    assert read(content)["partition"].notna().tolist() == [kept] * 2
    assert ("waiting times" in caplog.text) != kept
    assert read(content, columns={"partition": "queue"})["partition"].notna().all()


def test_other_loose_names_go_by_what_they_hold(read):
    content = table({"nodes": "n[1-2]", "hosts": 2, "job": "relax", "id": 77}).replace("job_id", "row")
    assert read(content)[["job_id", "name", "nodes", "node_list"]].to_numpy().tolist() == [["77", "relax", 2, "n[1-2]"]]


@pytest.mark.parametrize(
    ("written", "codes"),
    [([0, 256, 768, 9, 139], [0, 1, 3, 137, 139]), ([0, 1, 9], [0, 1, 9]), ([1, 1, 512], [1, 1, 2])],
)
def test_wait_statuses(read, written, codes):
    assert read(table(*({"exit_code": code} for code in written)))["exit_code"].tolist() == codes


def test_unused_columns_and_unknown_states_are_named(read, caplog):
    read(table({}))
    read("JobID|JobIDRaw|User|Submit|End|State|MaxRSS|Elapsed\n1|1|u|1769850000|1769850009|FAILED||\n")
    assert "WARNING" not in caplog.text
    read(table({"ram_wanted": "4G", "state": "parked"}))
    assert "Columns not used: ram_wanted." in caplog.text
    assert "The state PARKED" in caplog.text


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("node_list", ["n1", "n2"], "n1,n2"),
        ("nodes", ["n1", "n2"], 2),
        ("command", ["sbatch", "a.sh"], "sbatch a.sh"),
        ("state", ["FAILED", "COMPLETING"], "FAILED"),
        ("cpus", {"set": True, "number": 4}, 4),
        ("cpus", Decimal("4.000"), 4),
        ("job_id", Decimal("7.00"), "7"),
        ("user", b"u\xe4", r"u\xe4"),
        ("time_limit_s", timedelta(hours=36), 129_600),
    ],
)
def test_cells_of_other_types(tmp_path, column, cell, expected):
    row = {"job_id": 1} | JOB | {column: cell}
    pyarrow.parquet.write_table(pa.Table.from_pylist([row]), tmp_path / "log")
    assert read_jobs(tmp_path / "log")[column].item() == read_jobs(pd.DataFrame([row]))[column].item() == expected


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([[1, 2], None]),
        pa.array([[{"a": [1]}], []]),
        pa.array([{"a": 1}, None]),
        pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int64())),
        pa.array([True, None]),
        pa.array([True, False]),
        pa.array([b"\xff", None]).view(pa.string()),
        pa.array([5, None], pa.duration("s")),
        pa.array([5, None], pa.time32("s")),
        pa.array([5, None], pa.timestamp("s")),
        pa.array([5, None]),
        pa.array([1e300, None]),
        pa.array([5, None]).dictionary_encode(),
        pa.array([None, None]),
    ],
    ids=lambda cells: str(cells.type),
)
def test_no_type_in_any_column_gives_a_traceback(tmp_path, cells):
    for column in [*JOB, *"JobID name nodes hosts gpus mem time_limit exit_code ReqTRES queue id_job".split()]:
        jobs = pa.table({"job": [1, 2]} | {name: [cell] * 2 for name, cell in JOB.items()} | {column: cells})
        pyarrow.parquet.write_table(jobs, tmp_path / "log")
        for log in (tmp_path / "log", jobs.to_pandas(types_mapper=pd.ArrowDtype)):
            with contextlib.suppress(JobriskError):
                read_jobs(log)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("JOBID   USER    STAT  QUEUE\n7       u1      RUN   q1\n", "bjobs.*lsb.acct"),
        ("JOBID|USER|STAT|QUEUE\n7|u1|RUN|q1\n", "bjobs"),
        ('{\n "COMMAND":"bjobs",\n "RECORDS":[]}', "bjobs"),
        ("\nJob <7>, User <u1>, Project <p>, Status <DONE>\n", "bhist or bacct"),
        ("Summary of time in seconds spent in various states:\nJOBID USER JOB_NAME PEND PSUSP\n", "bhist"),
        ("Job id    Name    User    Time Use S Queue\n--------- ------- -------  -------- - -----\n", "PBS's qstat"),
        ("job-ID  prior   name   user   state submit/start at   queue\n" + "-" * 60, "Grid Engine's qstat"),
        ("\n\n-- Schedd: login : <10.0.0.1:9618>\nOWNER BATCH_NAME SUBMITTED DONE\n", "HTCondor"),
        ('[\n{\n  "ClusterId": 7\n}\n]', "HTCondor"),
        ('[{"job_id": 1, "user": "u", "state": "x"}]', "this JSON has no"),
        ('{"jobs": [{"id": 1, "conclusion": "success"}]}', "this JSON has no"),
    ],
)
def test_other_programs_output_is_called_by_its_name(read, content, message):
    with pytest.raises(JobriskError, match=message):
        read(content)


def test_slurms_limits_are_whole_minutes_so_odd_seconds_are_a_spreadsheets_minutes(read, caplog):
    rows = (
        f"{job},u,1770000000,1770000001,1770000009,COMPLETED,{limit}\n" for job, limit in enumerate(["2:00", "0:30"])
    )
    assert read("JobID,User,Submit,Start,End,State,Timelimit\n" + "".join(rows))["time_limit_s"].tolist() == [
        7_200,
        1_800,
    ]
    assert "were read as hours:minutes" in caplog.text
