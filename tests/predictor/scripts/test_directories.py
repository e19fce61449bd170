import os

import pytest

from jobrisk.predictor.scripts.directories import directory_problems, slurm_version
from jobrisk.predictor.scripts.request import read_request

OLD, NEW, UNKNOWN = "echo slurm-wlm 22.05.8", "echo slurm 23.02.0", "exit 1"
GONE = "the output directory ./gone does not exist"
LITERAL = "(~ and $ are not expanded in a directive)"


@pytest.fixture
def sinfo(tmp_path, monkeypatch):
    """Makes a stand-in the only Slurm on the machine."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        (tmp_path / "sinfo").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "sinfo").chmod(0o755)

    return install


@pytest.fixture
def problems(sinfo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("logs", "locked"):
        (tmp_path / folder).mkdir()
    # Root may write anywhere, so a real mode would show nothing there.
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != "locked" and access(path, mode))

    def find(directives, slurm, own_job=True):
        sinfo(slurm)
        (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{directives}\n")
        found = directory_problems(read_request("job.sh").iloc[0].to_dict(), own_job=own_job)
        return "\n".join(problem.text for problem in found).replace(str(tmp_path), ".")

    return find


@pytest.mark.parametrize(
    ("directives", "said"),
    [
        ("#SBATCH -o logs/%j.out -e /dev/null", ""),
        ("#SBATCH -J logs -o %x/%j.out", ""),
        ("#SBATCH -o logs/task%a/out", ""),
        ("#SBATCH -D gone -o out", "the working directory ./gone does not exist"),
        ("#SBATCH -o locked/out", "the output directory ./locked is not writable"),
        ("#SBATCH -D locked", "the working directory ./locked is not writable"),
        (
            "#SBATCH -o locked/a/out",
            "the output directory ./locked/a does not exist, and cannot be created: ./locked is not writable",
        ),
        (
            "#SBATCH -e job.sh/a/out",
            "the error directory ./job.sh/a does not exist, and cannot be created: ./job.sh is not a directory",
        ),
        ("#PBS -o login1:gone/out", GONE),
    ],
)
def test_what_holds_on_any_slurm(problems, directives, said):
    assert [problems(directives, slurm) for slurm in (OLD, NEW, UNKNOWN)] == [said] * 3


def test_a_missing_output_directory_goes_by_slurms_version(problems):
    assert [problems("#SBATCH --output=gone/a --error gone/b", slurm) for slurm in (OLD, NEW, UNKNOWN)] == [
        f"{GONE}: the Slurm here is older than 23.02, and fails such a job",
        "",
        f"{GONE}: Slurm before 23.02 fails such a job, and later versions create the directory",
    ]
    assert problems("#SBATCH -o logs/%j/out", OLD).startswith("the output directory ./logs/%j does not exist")
    assert problems("#SBATCH -o logs/%j/out", NEW) == ""
    assert problems("#SBATCH -o locked/a/out", NEW, own_job=False) == ""


def test_a_tilde_is_told_even_where_the_job_runs(problems):
    assert problems("#SBATCH -e ~/err", OLD).startswith(f"the error directory ./~ does not exist {LITERAL}")
    assert (
        problems("#SBATCH -e ~/err", NEW) == f"the error directory ./~ will be created under that very name {LITERAL}"
    )


def test_score_does_not_take_a_pbs_script_for_slurms(sinfo, jobrisk, store, tmp_path):
    sinfo(NEW)
    for prefix, told in (("#PBS", True), ("#SBATCH", False)):
        (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{prefix} -o gone/out\n")
        assert ("gone does not exist" in jobrisk("score", "--script", "job.sh", "--model", store).stdout) == told


def test_slurm_is_asked_its_version_with_a_configuration_that_needs_no_dns(sinfo, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", "/no/such/slurm.conf")
    sinfo('/bin/grep -qF "(127.0.0.1)" "$SLURM_CONF" && echo slurm 25.11.2')
    assert slurm_version() == (25, 11)


@pytest.mark.parametrize("script", [None, "echo wrapper 1.2", "printf '\\377'", "exec /bin/sleep 600"])
def test_the_version_is_unknown_if_slurm_is_absent_odd_or_hung(sinfo, monkeypatch, script):
    monkeypatch.setattr("jobrisk.predictor.scripts.directories.TIMEOUT_S", 0.3)
    if script:
        sinfo(script)
    assert slurm_version() is None
