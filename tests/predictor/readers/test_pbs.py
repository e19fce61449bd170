"""PBS's codes, limits and deletions."""

import io
import json

import pandas as pd
import pytest

import log_writers as write
from jobrisk.predictor import read_jobs
from jobrisk.predictor.readers import formats
from jobrisk.predictor.readers.text import Text
from log_writers import JOB

NEXT = JOB | {"job_id": "102", "submit": JOB["submit"] + 1}
LATER = NEXT | {name: JOB[name] + 2 * 86_400 for name in ("submit", "start", "end")}
AT_MEMORY, OVER_MEMORY = " resources_used.mem=2097152kb", " resources_used.mem=2097153kb"
OVER_CPU = " Resource_List.cput=00:01:00 resources_used.cput=61"


@pytest.mark.parametrize(
    ("torque", "state", "statuses"),
    [
        (False, "FAILED", [-1, -2, -7, -10, -13, -17, -21, -23, -24, -25]),
        (False, "REQUEUED", [-3, -11, -12, -15, -16, -18, -22]),
        (False, "NODE_FAIL", [-4, -5, -6, -14, -20, -30, -32]),
        (False, "OUT_OF_MEMORY", [-26, -27, -31]),
        (False, "TIMEOUT", [-28, -29, 280]),
        (True, "FAILED", [-1, -2, -7, -8, -9]),
        (True, "REQUEUED", [-3, -13, -14]),
        (True, "TIMEOUT", [-11, -12]),
    ],
)
def test_every_code(read, torque, state, statuses):
    lines = (write.pbs_line(JOB | {"job_id": abs(status)}, status=status, torque=torque) for status in statuses)
    assert read("".join(lines))["state"].tolist() == [state] * len(statuses)


@pytest.mark.parametrize(
    ("by", "status", "more", "state"),
    [
        ("u1", 271, OVER_MEMORY, "CANCELLED"),
        ("u1", 265, OVER_CPU, "CANCELLED"),
        ("u1", 0, "", "CANCELLED"),
        ("u1", -29, "", "TIMEOUT"),
        ("an_operator", 271, OVER_MEMORY, "CANCELLED"),
        ("root", 265, AT_MEMORY, "CANCELLED"),
        ("root", 271, OVER_MEMORY, "OUT_OF_MEMORY"),
        ("maui", 1, OVER_CPU, "TIMEOUT"),
        ("Scheduler", 271, "", "PREEMPTED"),
        (None, 271, AT_MEMORY, "CANCELLED"),
        (None, 265, AT_MEMORY, "OUT_OF_MEMORY"),
        (None, 267, OVER_MEMORY, "FAILED"),
        (None, 271, OVER_CPU, "TIMEOUT"),
        (None, 271, " Resource_List.soft_walltime=00:00:10", "CANCELLED"),
    ],
)
def test_who_ended_a_job_and_why(read, by, status, more, state):
    deletion = write.pbs_deletion(JOB, by) if by else ""
    assert read(deletion + write.pbs_line(JOB, status=status, more=more))["state"].item() == state


def test_an_abort_or_the_deletion_of_its_array_is_no_failure_of_a_job(read):
    aborted = write.pbs_deletion(JOB, "", event="A") + write.pbs_line(JOB, status=265)
    task = write.pbs_deletion(JOB | {"job_id": "5[]"}) + write.pbs_line(JOB | {"job_id": "5[1]"}, status=143)
    assert read(aborted + task)["state"].tolist() == ["CANCELLED"] * 2


def test_a_deletion_after_the_end_changes_nothing_when_read_again(read):
    log = write.pbs_line(JOB, status=1, torque=True) + write.pbs_deletion(JOB)
    assert read(log + log)["state"].item() == "FAILED"


def test_a_deletion_is_matched_in_files_given_newest_first(tmp_path):
    (tmp_path / "a").write_text(write.pbs_deletion(JOB, at=LATER["end"]) + write.pbs_deletion(NEXT, at=LATER["end"]))
    (tmp_path / "b").write_text(write.pbs_line(JOB, "Q") + write.pbs_line(NEXT))
    assert read_jobs(tmp_path, timezone="UTC")["state"].tolist() == ["CANCELLED", "COMPLETED"]


def test_what_is_carried_between_files_survives_being_saved_as_json():
    carried, states = {}, []
    days = (
        write.pbs_line(JOB, "Q") + write.pbs_deletion(NEXT),
        write.pbs_line(NEXT, status=143) + write.pbs_deletion(JOB),
    )
    for day in days:
        batches = formats.read(Text("log", io.BytesIO(day.encode()), carried), {})
        states += [state for raw in batches for state in raw.columns["state"]]
        carried = json.loads(json.dumps(carried))
    assert states == ["PENDING", "CANCELLED", "CANCELLED"]


def test_a_forced_deletion_ends_a_running_job_once_no_end_record_has_come_for_a_day(read):
    deleted = write.pbs_line(JOB, "S") + write.pbs_deletion(JOB, "root")
    assert read(deleted + write.pbs_line(NEXT))["state"].tolist() == ["RUNNING", "COMPLETED"]
    assert read(deleted + write.pbs_line(LATER))["state"].tolist() == ["CANCELLED", "COMPLETED"]


def test_a_reused_id_is_not_taken_for_the_deleted_job(read):
    again = LATER | {"job_id": "101"}
    log = write.pbs_line(JOB, "Q") + write.pbs_deletion(JOB) + write.pbs([again])
    assert read(log)["state"].tolist() == ["CANCELLED", "COMPLETED"]


def test_torques_empty_rerun_record_ends_the_run(read):
    second = JOB | {"start": JOB["end"] + 5, "end": JOB["end"] + 9}
    log = write.pbs_line(JOB, "S", torque=True) + write.pbs_deletion(JOB, "", event="R") + write.pbs([second], True)
    states = read(log).set_index("job_id")["state"].to_dict()
    assert states == {"101": "COMPLETED", f"101@{JOB['start']}": "REQUEUED"}


def test_a_deletions_time_is_in_the_zone_that_the_log_shows(read):
    five_hours_behind = write.pbs_line(NEXT).replace(" 09:02:00;", " 04:02:00;")
    log = write.pbs_line(JOB, "Q") + five_hours_behind + write.pbs_deletion(JOB, at=JOB["end"] - 5 * 3_600)
    assert read(log)["end"][0].timestamp() == JOB["end"]


@pytest.mark.parametrize(("more", "gpus"), [("", None), (" Resource_List.ngpus=0", 0), (" Resource_List.gpus=2", 2)])
def test_gpus_are_unknown_unless_named(read, more, gpus):
    assert read(write.pbs_line(JOB, more=more))["gpus"].tolist() == [pd.NA if gpus is None else gpus]


def test_memory_in_words(read):
    assert read(write.pbs_line(JOB).replace("2048mb", "4mw"))["mem_mb"].item() == 32


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({"comment": "Job run at noon and terminated by u1@login"}, "CANCELLED"),
        ({"comment": "Job run at noon and terminated by root@head"}, "TIMEOUT"),
        ({"Exit_status": None, "substate": 92}, "UNRECORDED"),
        ({"Exit_status": None}, "CANCELLED"),
    ],
)
def test_qstat_says_who_deleted_a_job(read, changes, state):
    job = write.qstat_job(JOB) | {"Exit_status": 271, "substate": 91, "resources_used": {"walltime": "01:00:01"}}
    job = {key: value for key, value in (job | changes).items() if value is not None}
    assert read(write.qstat_json([], {"7.s": job}))["state"].item() == state


def test_qstat_saved_again_by_another_tool(read):
    job = write.qstat_job(JOB) | {"Exit_status": 0.0, "Job_Name": None}
    assert read(write.qstat_json([], {"7.s": job}))[["state", "name"]].fillna("").to_numpy().tolist() == [
        ["COMPLETED", ""]
    ]
