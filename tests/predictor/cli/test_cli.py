import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

from jobrisk.features.schema import AT_SUBMISSION
from jobrisk.predictor import Predictor, read_jobs
from jobrisk.predictor.output.tables import write_table

pytestmark = pytest.mark.usefixtures("bare_models")
SACCT = Path(__file__).parents[2] / "data" / "slurm-22.05" / "sacct_P_D_by_id.txt"
NOW = "2025-03-15T12:00:00Z"
RUN = [sys.executable, "-c", "from jobrisk.predictor.cli import main; main()"]


@pytest.fixture
def log(site, tmp_path):
    write_table(site[:600], tmp_path / "jobs.csv")
    return "jobs.csv"


def test_demo_trains_scores_evaluates_and_says_that_it_is_synthetic(jobrisk):
    output = jobrisk("demo", "--jobs", 600, "--keep", "kept").stdout
    assert all(words in output for words in ("is synthetic", "winner", "p_fail", "Brier skill", "is likely to reach"))
    assert "p_fail" in jobrisk("score", "kept/pending.csv", "--model", "kept/model").stdout


def test_convert_reports_its_counts_on_stderr(jobrisk):
    result = jobrisk("convert", "-", "-o", "jobs.csv.gz", "--timezone", "UTC", stdin=SACCT.read_bytes())
    assert result.stdout == ""
    assert "Read 154 rows: 81 jobs kept, 73 steps or other records skipped, 0 rejected." in result.stderr
    pd.testing.assert_frame_equal(read_jobs("jobs.csv.gz"), read_jobs(SACCT, timezone="UTC"))


def test_real_sacct_output_trains_and_its_pending_jobs_are_scored(jobrisk):
    assert "smoothed failure rates" in jobrisk("train", SACCT, "--model", "m", "--timezone", "UTC").stderr
    result = jobrisk("score", SACCT, "--model", "m", "--now", "2027-01-02T09:43:00", "--format", "json")
    scored = {job["job_id"] for job in json.loads(result.stdout)}
    assert scored == {"52", "69_[3-9%2]", "70_[1,3,10,15,20,25,30]", "71", "72", "73", "74", "78"}


def test_train_shows_the_candidates_and_update_says_when_nothing_is_due(jobrisk, log):
    lines = jobrisk("train", log, "--model", "m", "--train-days", 14, "--train-days", 90).stdout.splitlines()
    candidates = [
        line
        for line in lines
        if line.startswith(("blend", "lightgbm", "extra_trees", "random_forest", "decision_tree"))
    ]
    assert (len(candidates), sum("winner" in line for line in candidates)) == (7, 1)
    assert "no refit is due" in jobrisk("update", log, "--model", "m").stdout


def test_the_label_policy_comes_from_a_file_then_options(jobrisk, site):
    write_table(site[:50], Path("jobs.csv"))
    Path("labels.toml").write_text('failure = ["CANCELLED"]\nsuccess = ["TIMEOUT"]\n')
    output = jobrisk(
        "train", "jobs.csv", "--model", "m", "--labels", "labels.toml", "--ignore", "NODE_FAIL,BOOT_FAIL"
    ).stdout
    assert "failure = CANCELLED, FAILED, OUT_OF_MEMORY; success = COMPLETED, TIMEOUT" in output


def test_a_file_a_script_options_and_python_give_one_score(jobrisk, store):
    job = {"user": "user01", "name": "relax_3", "workdir": "/p", "nodes": 1, "cpus": 4, "gpus": 0, "mem_mb": 2_048}
    frame = pd.DataFrame([job | {"time_limit_s": 5_400}])
    frame.to_csv("pending.csv", index=False)
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -J relax_3 -D /p -c4 --mem=2G -t 90\n")
    options = ["--user=user01", "--name=relax_3", "--workdir=/p", "--nodes=1", "--cpus=4", "--gpus=0", "--mem=2G"]
    options.append("--time=1:30:00")
    expected = Predictor(store).score(frame, now=NOW)["p_fail"].item()
    for way in (["pending.csv"], ["--script", "job.sh", "--user", "user01"], options):
        output = jobrisk("score", *way, "--model", store, "--now", NOW, "--format", "csv").stdout
        row = pd.read_csv(io.StringIO(output)).iloc[0]
        assert (row["submit"], row["p_fail"]) == (NOW, pytest.approx(expected, abs=1e-12))


def test_no_escape_sequence_reaches_the_terminal(jobrisk, store, site):
    write_table(site[:1][list(AT_SUBMISSION)].assign(name="\x1b[2Jgone\n[red]"), Path("pending.csv"))
    assert r"\x1b[2Jgone\n[red]" in jobrisk("score", "pending.csv", "--model", store).stdout


def test_evaluate_in_each_format(jobrisk, log, site):
    command = ["evaluate", log, "--method", "coarse", "--targets", "failure", "--test-from", site["submit"][400]]
    text = jobrisk(*command, "--predictions", "p.csv").stdout
    assert all(words in text for words in ("S_score", "calibration error", "always succeeds", "failure = BOOT_FAIL"))
    assert len(pd.read_csv("p.csv")) == (site["submit"][:600] >= site["submit"][400]).sum()
    summary = json.loads(jobrisk(*command, "--format", "json").stdout)
    assert summary["metrics"]["always succeeds"]["precision"] is None
    assert len(summary["windows"][0]["candidates"]) == 5
    table = pd.read_csv(io.StringIO(jobrisk(*command, "--format", "csv").stdout), index_col="predictor")
    assert table.loc["jobrisk"].dropna().to_dict() == pytest.approx(
        {name: value for name, value in summary["metrics"]["jobrisk"].items() if value is not None}
    )


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train absent.csv --model model", 1, "absent.csv: cannot be read: No such file"),
        ("train header.csv --model model", 1, "header.csv: the log is empty"),
        ("train bad.csv --model model", 1, "bad.csv, line 2: field submit should be a time"),
        ("update bad.csv --model model", 1, "bad.csv, line 2: field submit should be a time"),
        ("train jobs.csv --model jobs.csv", 1, "jobs.csv: the model store cannot be written"),
        ("train jobs.csv --model model --timezone Mars", 2, "unknown time zone 'Mars'"),
        ("train jobs.csv --model model --labels bad.csv", 1, "bad.csv: Expected '='"),
        ("train jobs.csv --model model --failure SAD", 2, "unknown state 'SAD'"),
        ("update jobs.csv --model absent", 1, "absent: no model store here"),
        ("score --model model", 2, "give either FILE"),
        ("score jobs.csv --user u --model model", 2, "give either FILE"),
        ("score --script absent.sh --model model", 1, "absent.sh: cannot be read"),
        ("score --user u --now soon --model model", 2, "found 'soon'"),
        ("score --user u --time soon --model model", 2, "'soon' is not a valid --time"),
        ("evaluate jobs.csv --test-from 01/02/2025", 2, "found '01/02/2025'"),
        ("convert jobs.csv -o jobs.xlsx", 2, "should end in .csv"),
        ("convert jobs.csv -o absent/jobs.csv", 1, "absent/jobs.csv: cannot be written"),
    ],
)
def test_bad_input_gets_one_message_and_harms_no_store(jobrisk, store, log, command, status, message):
    Path("header.csv").write_text("job_id,user,submit,end,state\n")
    Path("bad.csv").write_text("job_id,user,submit,end,state\n1,u,noon,,PENDING\n")
    before = Predictor(store).manifest
    result = jobrisk(*command.split(), status=status)
    assert message in result.stderr.splitlines()[-1]
    assert result.stdout == ""
    assert Predictor(store).manifest == before


def test_progress_shows_on_a_terminal_only(jobrisk, log):
    assert "Comparing" not in jobrisk("train", log, "--model", "m").stderr
    ours, theirs = pty.openpty()
    with subprocess.Popen([*RUN, "train", log, "--model", "m"], stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4_096):
                shown += chunk
    os.close(ours)
    assert b"Fitting models" in shown


def test_help_imports_no_data_library():
    run = subprocess.run([RUN[0], "-X", "importtime", *RUN[1:], "--help"], capture_output=True, text=True, check=True)
    assert "click" in run.stderr
    assert "numpy" not in run.stderr


def test_one_job_gets_a_card_with_its_missing_directory_and_the_models_age(jobrisk, store, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -J relax -D gone\n")
    lines = jobrisk("score", "--script", "job.sh", "--user", "user01", "--model", store).stdout.splitlines()
    assert lines[0] == "Job:     relax, user01"
    assert f"Advice:  the working directory {tmp_path}/gone does not exist" in lines
    assert [line.split()[0] for line in lines[-4:]] == ["Runtime:", "Memory:", "Wait:", "The"]


def test_the_table_is_by_core_hours_at_risk_with_an_array_on_one_line(jobrisk, store):
    rows = ["job_id,user,cpus", "1,user01,1", "7_1,user01,512", "7_2,user01,512", "7_[3-9],user01,512", "8,user01,64"]
    lines = jobrisk("score", "-", "--model", store, stdin="\n".join(rows)).stdout.splitlines()
    assert [(line.split()[0], line.split()[3]) for line in lines[1:-1]] == [("7_*", "9"), ("8", "1"), ("1", "1")]


@pytest.mark.parametrize(("threshold", "status"), [(0.001, 3), (0.999, 0)])
def test_fail_above_sets_the_exit_status_and_still_prints(jobrisk, store, threshold, status):
    assert (
        "Risk:"
        in jobrisk("score", "--user", "user01", "--model", store, "--fail-above", threshold, status=status).stdout
    )


def test_compare_partitions(jobrisk, store):
    arguments = ["score", "--user", "user01", "--cpus", 1, "--time", 10, "--mem", "1G", "--gpus", 0, "--model", store]
    lines = jobrisk(*arguments, "--compare-partitions", "--now", "2025-04-01").stdout.splitlines()
    assert {line.split()[1] for line in lines if line.startswith("synthetic")} == {"short", "batch", "long"}
