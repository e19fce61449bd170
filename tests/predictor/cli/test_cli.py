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
from sites import T0, table

pytestmark = pytest.mark.usefixtures("bare_models")
SACCT = Path(__file__).parents[2] / "data" / "slurm-22.05" / "sacct_P_D_by_id.txt"
NOW = "2025-03-15T12:00:00Z"
RUN = [sys.executable, "-c", "from jobrisk.predictor.cli import main; main()"]


@pytest.fixture
def log(site, tmp_path):
    write_table(site[:600], tmp_path / "jobs.csv")
    return "jobs.csv"


def test_demo_is_a_short_tour_of_each_command_and_says_that_it_is_synthetic(jobrisk):
    result = jobrisk("demo", "--jobs", 600, "--keep", "kept")
    shown = (
        "is synthetic|unread-directive|winner|Status:|p_fail|Risk:|is likely to reach|Cause:|of jobs failed|warnings"
    )
    assert [words for words in shown.split("|") if words not in result.stdout] == []
    assert len(result.output.splitlines()) <= 115
    assert "Brier skill" in Path("kept/evaluation.html").read_text()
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


def test_no_format_of_any_command_prints_a_control_character(jobrisk):
    odd = "\x1b]0;x\x07\x9b\r\u202e"
    job = {name: f"{name}{odd}" for name in ("user", "name", "workdir", "account", "partition", "cluster")}
    job |= {"cpus": 99, "time_limit_s": 99_999, "state": "TIMEOUT"}
    ended = [job | {"submit": n, "start": n, "end": n + 99_999} for n in range(9)]
    unfinished = [{"start": 150_000, "state": "RUNNING"}, {"state": "PENDING"}, {"state": "PENDING"}]
    table(*ended, *(job | {"submit": 150_000} | each for each in unfinished)).to_parquet("jobs.parquet")
    jobrisk("train", "jobs.parquet", "--model", "m")
    store = f"--model m --now {T0 + 210_000}"
    commands = {
        "audit jobs.parquet": "table csv json",
        f"score jobs.parquet {store}": "table csv json",
        f"score --running {store}": "table csv json",
        f"watch jobs.parquet {store}": "table json",
        "why 1 --model m": "table json",
    }
    for command, formats in commands.items():
        for name in formats.split():
            Path("m/alerts.sqlite").unlink(missing_ok=True)
            output = jobrisk(*command.split(), "--format", name).output_bytes.decode()
            assert ("]0;x" in output, output.replace("\n", "").isprintable()) == (True, True), (command, name)


def test_evaluate_in_each_format(jobrisk, log, site):
    command = ["evaluate", log, "--method", "coarse", "--targets", "failure", "--test-from", site["submit"][400]]
    text = jobrisk(*command, "--predictions", "p.csv").stdout
    assert all(words in text for words in ("S_score", "calibration error", "always succeeds", "failure = BOOT_FAIL"))
    assert len(pd.read_csv("p.csv")) == (site["submit"][:600] >= site["submit"][400]).sum()
    summary = json.loads(jobrisk(*command, "--format", "json").stdout)
    assert summary["metrics"]["always succeeds"]["precision"] is None
    assert len(summary["windows"][0]["candidates"]) == 5
    metrics = pd.read_csv(io.StringIO(jobrisk(*command, "--format", "csv").stdout), index_col="predictor")
    assert metrics.loc["jobrisk"].dropna().to_dict() == pytest.approx(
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


def test_progress_shows_on_a_terminal_only(jobrisk, site, monkeypatch):
    write_table(site[:20], Path(log := "jobs.csv"))
    monkeypatch.setenv("FORCE_COLOR", "1")
    piped = jobrisk("train", log, "--model", "m").stderr
    ours, theirs = pty.openpty()
    with subprocess.Popen([*RUN, "train", log, "--model", "m"], stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4_096):
                shown += chunk
    os.close(ours)
    assert [(words.encode() in shown, words in piped) for words in ("Training", "Fitting models")] == [
        (True, False)
    ] * 2


@pytest.mark.parametrize("command", ["--help", "score --socket absent --name x", "why 1 --socket absent"])
def test_help_and_a_servers_client_import_no_data_library(command):
    run = subprocess.run([RUN[0], "-X", "importtime", *RUN[1:], *command.split()], capture_output=True, text=True)
    assert "Usage:" in run.stdout or "no answer from a jobrisk server" in run.stderr
    assert "click" in run.stderr
    assert "numpy" not in run.stderr


def test_the_cron_file_needs_no_home_folder(jobrisk):
    jobrisk("hooks", "hooks")
    assert next(line for line in Path("hooks/jobrisk.cron").read_text().splitlines() if line[0] != "#") == "HOME=/"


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
