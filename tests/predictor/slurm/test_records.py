"""Slurm's commands are stand-ins here. tests/slurm has the real ones."""

import json
import os
import sys
import time

import pandas as pd
import pytest

import log_writers
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor import Predictor, read_jobs
from jobrisk.predictor.server.app import Service
from jobrisk.predictor.slurm import commands

# It is started hundreds of times, so it imports next to nothing.
STAND_IN = """#!{python} -IS
import datetime, posix, sys
folder = __file__.rpartition("/")[0]
slurm = eval(open(folder + "/slurm").read())
print(sys.argv, posix.environ, file=open(folder + "/calls", "a"))
given = dict((word[:2], word[2:]) if word[1] != "-" else word.partition("=")[::2] for word in sys.argv[1:])
mark = given.get("--delimiter") or given["--Format"].rpartition(":")[2]
def show(*fields):
    print(*fields, "", sep=mark)
if sys.argv[0].endswith("squeue"):
    show(*"JOBID USER PARTITION STATE SUBMIT_TIME CLUSTER".split())
    for job in slurm["queue"]:
        show(*job, slurm["cluster"])
    sys.exit()
bounds = (given.get(key, "1970-01-01T00:00:00") for key in ("-S", "-E"))
since, until = (datetime.datetime.fromisoformat(bound + "Z").timestamp() for bound in bounds)
if until > slurm["broken_from"]:
    sys.exit(print("sacct: error: Problem talking to the database", file=sys.stderr))
if until - since > slurm["widest"]:
    sys.exit("sacct: error: Too wide of a date range in query")
show(*"JobID User Submit Start End State Timelimit Cluster".split())
for job in slurm["jobs"]:
    if "--state" in given:
        listed = job[5] == given["--state"] and since <= job[4] <= until
    else:
        listed = job[3] != "None" and job[2] <= until and job[4] >= since
    if listed or job[0] in given.get("--jobs", "").split(","):
        show(*job, slurm["cluster"])
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    for name in ("sacct", "squeue"):
        (folder / name).write_text(STAND_IN.format(python=sys.executable))
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def holding(jobs=(), queue=(), broken_from=2**40, widest=2**40, cluster="here"):
        said = {"jobs": jobs, "queue": queue, "broken_from": broken_from, "widest": widest, "cluster": cluster}
        (folder / "slurm").write_text(repr(said))
        (folder / "calls").write_text("")

    return holding


def ago(seconds):
    return int(time.time()) - seconds


def stored(tmp_path):
    jobs = read_jobs(tmp_path / "m" / Predictor(tmp_path / "m").manifest.history_folder)
    return jobs[["job_id", "state"]].to_numpy().tolist()


def sacct_calls(tmp_path):
    return (tmp_path / "bin" / "calls").read_text().count("/sacct")


def finished(job_id, days_ago, days_long=0):
    return [job_id, "u", *[ago(days_ago * DAY)] * 2, ago((days_ago - days_long) * DAY - 9), "COMPLETED", "1:00"]


def test_a_failure_part_way_is_an_error_and_the_next_update_goes_on(slurm, jobrisk, tmp_path):
    jobs = [finished("1", 5, days_long=4), finished("2", 4), finished("3", 1)]
    slurm(jobs, broken_from=ago(2 * DAY))
    error = jobrisk("train", "--slurm", "--since", ago(6 * DAY), "--model", "m", status=1).stderr
    assert "Problem talking to the database" in error
    assert len(stored(tmp_path)) == 2
    slurm(jobs)
    jobrisk("update", "--slurm", "--model", "m")
    assert stored(tmp_path) == [[job, "COMPLETED"] for job in "123"]
    assert sacct_calls(tmp_path) <= 2 * 5


def test_an_update_that_keeps_up_makes_two_calls_to_sacct(slurm, jobrisk, tmp_path):
    slurm(jobs := [finished("1", 2), ["2", "u", ago(900), ago(900), ago(600), "FAILED", "1:00"]])
    jobrisk("train", "--slurm", "--since", ago(3 * DAY), "--model", "m")
    slurm(jobs)
    jobrisk("update", "--slurm", "--model", "m")
    assert sacct_calls(tmp_path) == 2


def exported(jobs, cluster):
    return pd.DataFrame(jobs, columns=["job_id", "user", "submit", "start", "end", "state", "time_limit"]).assign(
        cluster=cluster
    )


@pytest.mark.parametrize("begun_by", ["file", "file without the cluster", "slurm"])
@pytest.mark.parametrize(
    "upset", ["another cluster's file", "another cluster's Slurm", "a stray record", "a fast clock"]
)
def test_no_day_is_skipped(slurm, tmp_path, monkeypatch, begun_by, upset):
    old, new = (
        [finished("1", 5), finished("2", 4)],
        [finished(job, days) for job, days in (("4", 3), ("6", 2), ("8", 1))],
    )
    slurm(old)
    if begun_by == "slurm":
        predictor = Predictor.train_from_slurm(str(ago(6 * DAY)), tmp_path / "m")
    else:
        predictor = Predictor.train(exported(old, "here" if begun_by == "file" else None), tmp_path / "m")
    others = [["90", "u", ago(60), ago(50), ago(40), "COMPLETED", "1:00"]]
    if upset == "another cluster's Slurm":
        slurm(others, cluster="there")
        predictor.update_from_slurm()
    elif upset == "a fast clock":
        with monkeypatch.context() as fast:
            fast.setattr(time, "time", lambda now=time.time(): now + 3 * DAY)  # noqa: B008
            predictor.update_from_slurm()
    else:
        predictor.update(exported(others, "here" if upset == "a stray record" else "there"))
    slurm(old + new)
    predictor.update_from_slurm()
    assert [job for job, _ in stored(tmp_path) if job != "90"] == list("12468")


def test_the_queue_does_not_hide_that_the_database_is_behind(slurm, tmp_path):
    slurm([first := finished("1", 4)])
    predictor = Predictor.train_from_slurm(str(ago(5 * DAY)), tmp_path / "m")
    slurm([first], queue=(queue := [["9", "u", "p", "PENDING", ago(60)]]))
    predictor.update_from_slurm()
    slurm([first, finished("2", 2)], queue=queue)
    predictor.update_from_slurm()
    assert [job for job, _ in stored(tmp_path)] == ["1", "2", "9"]


def test_records_from_the_future_neither_stop_an_update_nor_make_it_skip(slurm, tmp_path):
    jobs = [finished("1", 5), *([job, "u", ago(DAY), ago(DAY), ago(-900 * DAY), "FAILED", "1:00"] for job in "89")]
    slurm(jobs)
    predictor = Predictor.train_from_slurm(str(ago(6 * DAY)), tmp_path / "m")
    slurm([*jobs, ["2", "u", ago(600), ago(600), ago(500), "FAILED", "1:00"]])
    predictor.update_from_slurm()
    assert stored(tmp_path) == [["1", "COMPLETED"], ["2", "FAILED"]]


def test_a_cluster_without_jobs_gets_a_store_that_scores_and_fills(slurm, jobrisk, tmp_path):
    slurm()
    assert "History: 0 jobs\n" in jobrisk("train", "--slurm", "--since", ago(90 * DAY), "--model", "m").stdout
    assert sacct_calls(tmp_path) <= 2 * 14
    assert "Risk:    10%" in jobrisk("score", "--name", "x", "--model", "m").stdout
    assert Service(tmp_path / "m")._warm.score([{"user": "u"}], ago(0))[0]["p_fail"] == 0.1
    slurm([finished("1", 3)])
    jobrisk("update", "--slurm", "--model", "m")
    assert stored(tmp_path) == [["1", "COMPLETED"]]


def test_queries_are_narrowed_to_what_the_database_allows(slurm, jobrisk, tmp_path):
    slurm([finished("1", 2), finished("2", 1)], widest=7 * HOUR)
    jobrisk("train", "--slurm", "--since", ago(2 * DAY + HOUR), "--model", "m")
    assert stored(tmp_path) == [[job, "COMPLETED"] for job in "12"]


def test_a_job_held_and_cancelled_between_two_updates_is_stored(slurm, jobrisk, tmp_path):
    slurm([first := finished("1", 1)])
    jobrisk("train", "--slurm", "--since", ago(2 * DAY), "--model", "m")
    slurm([first, ["2", "u", ago(90), "None", ago(5), "CANCELLED", "1:00"]])
    jobrisk("update", "--slurm", "--model", "m")
    assert stored(tmp_path) == [["1", "COMPLETED"], ["2", "CANCELLED"]]


def test_a_failed_train_leaves_an_existing_store_alone(slurm, jobrisk, store):
    slurm([finished("1", 3)], broken_from=ago(DAY))
    jobrisk("train", "--slurm", "--since", ago(4 * DAY), "--model", store, status=1)
    assert Predictor(store).manifest.jobs == 1_000


def test_late_records_are_caught_and_a_held_job_is_closed(slurm, jobrisk, tmp_path):
    first, held = finished("1", 1), ago(5 * HOUR)
    slurm([first], queue=[["2", "u", "p", "PENDING", held]])
    jobrisk("train", "--slurm", "--since", ago(2 * DAY), "--model", "m")
    late = ["3", "u", ago(900), ago(900), ago(800), "FAILED", "1:00"]
    slurm([first, ["2", "u", held, "None", ago(5), "CANCELLED", "1:00"], late])
    jobrisk("update", "--slurm", "--model", "m")
    assert stored(tmp_path) == [["1", "COMPLETED"], ["2", "CANCELLED"], ["3", "FAILED"]]


def test_a_job_that_was_requeued_and_then_cancelled_is_closed(slurm, jobrisk, tmp_path):
    first, again = ["1", "u", ago(900), ago(900), ago(800), "REQUEUED", "1:00"], ago(800)
    slurm([first], queue=[["1", "u", "p", "PENDING", again]])
    jobrisk("train", "--slurm", "--since", ago(DAY), "--model", "m")
    slurm([first, ["1", "u", again, "None", ago(5), "CANCELLED", "1:00"]])
    jobrisk("update", "--slurm", "--model", "m")
    assert stored(tmp_path) == [["1", "REQUEUED"], ["1", "CANCELLED"]]


@pytest.mark.parametrize(
    ("filters", "shown"),
    [
        ([], ["1", "2_[1-5]", "3"]),
        (["--user", "v"], ["3"]),
        (["--partition", "q"], ["1"]),
        (["--job", "2_4"], ["2_[1-5]"]),
    ],
)
def test_the_queue_is_scored_from_one_call(slurm, jobrisk, store, tmp_path, monkeypatch, filters, shown):
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    queue = [["1", "u", "p,q", "PENDING"], ["2_[1-5]", "u", "p", "PENDING"], ["3", "v", "p", "PENDING"]]
    slurm(queue=[[*job, ago(60)] for job in [*queue, ["4", "v", "p", "RUNNING"]]])
    scores = json.loads(jobrisk("score", "--slurm", "--model", store, "--format", "json", *filters).stdout)
    assert [score["job_id"] for score in scores] == shown
    (call,) = (tmp_path / "bin" / "calls").read_text().splitlines()
    assert ("SLURM_TIME_FORMAT" in call, "SQUEUE_USERS" in call) == (True, False)


def test_a_hung_or_missing_command_is_an_error(jobrisk, store, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "squeue cannot be run" in jobrisk("score", "--slurm", "--model", store, status=1).stderr
    (tmp_path / "squeue").write_text("#!/bin/sh\nexec /bin/sleep 60\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setattr(commands, "TIMEOUT_S", 0.1)
    assert "gave no answer" in jobrisk("score", "--slurm", "--model", store, status=1).stderr


def test_a_store_that_began_on_another_scheduler_takes_slurms_words(slurm, tmp_path):
    (tmp_path / "log").write_text(log_writers.pbs([log_writers.JOB]))
    predictor = Predictor.train(tmp_path / "log", tmp_path / "m")
    slurm([finished("1", 1)])
    predictor.update_from_slurm(str(ago(2 * DAY)))
    assert predictor.manifest.scheduler == "slurm"


def test_train_reads_again_what_a_damaged_part_held(slurm, tmp_path):
    slurm([finished("1", 1)])
    manifest = Predictor.train_from_slurm(str(ago(2 * DAY)), tmp_path / "m").manifest
    part = tmp_path / "m" / manifest.history_folder / manifest.parts[0].file
    part.write_bytes(bytes(manifest.parts[0].size))
    Predictor.train_from_slurm(str(ago(2 * DAY)), tmp_path / "m")
    assert stored(tmp_path) == [["1", "COMPLETED"]]
