import json
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from jobrisk.predictor import JobriskError, check_script
from jobrisk.predictor.scripts.directives import RuleName
from script_samples import BASH, FAULTY, SAMPLES, laid_out

NOTES = [
    ("bad-directive", f"{BASH}#SBATCH --pool=blue\n./work\n"),
    ("bad-value", f"{BASH}#SBATCH --mem=16\n./work\n"),
    ("variable-in-directive", f"{BASH}#SBATCH -J run_$USER\n./work\n"),
    ("log-folder", f"{BASH}#SBATCH -o gone/%j.out\n./work\n"),
    ("missing-file", f"{BASH}./work < /scratch_elsewhere/in.txt\n"),
    ("environment", f"{BASH}conda activate x\n./work\n"),
    ("environment", "#!/bin/sh\n#SBATCH -t 5\nmodule load gcc\n./work\n"),
    ("unset-variable", f"{BASH}./work $SLURM_ARRAY_TASK_ID\n"),
    ("start-folder", "#PBS -l walltime=5:00\n./work\n"),
    ("start-folder", "#!/bin/bash\n#$ -l h_rt=300\n./work\n"),
    ("step-too-large", f"{BASH}#SBATCH -n 4\nmodule load mpi\nmpirun -np 16 ./work\n"),
    ("no-gpu", f"{BASH}module load torch\ntorchrun fit.py\n"),
]


@pytest.fixture
def found(tmp_path, monkeypatch):
    """Each finding's rule and level, on a machine whose Slurm does not tell its version."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr("jobrisk.predictor.scripts.directories.slurm_version", lambda: None)
    script = laid_out(tmp_path, "")

    def check(text, **how):
        script.write_bytes(text.encode(errors="surrogateescape"))
        return {(each.rule, each.level) for each in check_script(script, **how).findings}

    return check


@pytest.mark.parametrize(("rule", "text"), SAMPLES)
def test_a_script_has_an_error_just_if_it_fails_on_slurm(found, rule, text):
    errors = {name for name, level in found(text) if level == "error"}
    assert rule in errors if rule else not errors


@pytest.mark.parametrize(("rule", "text"), NOTES)
def test_what_depends_on_the_site_is_only_a_note(found, rule, text):
    assert found(text) == {(rule, "note")}


def test_each_rule_has_a_line_in_the_manual_and_a_sample():
    """mypy sees to it that no finding has a rule that `RuleName` lacks."""
    manual = (Path(__file__).parents[3] / "docs" / "scripts.md").read_text()
    rules = set(get_args(RuleName.__value__))
    assert set(re.findall(r"^\| `([a-z][a-z-]+)` \|", manual, re.MULTILINE)) == rules
    assert {*FAULTY, *dict(NOTES)} == rules


def test_portable_leaves_out_this_machines_files_and_programs(found):
    text = "#!/bin/bahs\n#SBATCH -t 3h -D nowhere\n"
    assert found(text, portable=True) == {("bad-value", "error")}
    assert found(f"{BASH}cd nowhere\nmpirnu ./a.out < in.txt\n", portable=True) == set()


def test_a_comment_silences_a_rule_on_its_line_or_everywhere(found):
    assert found(f"{BASH}./a.out  # jobrisk: ignore=missing-file\n") == set()
    assert found(f"{BASH}cd a  # jobrisk: ignore=syntax\n") == {("missing-file", "error")}
    assert found(f"{BASH}# jobrisk: ignore=no-gpu, missing-file\n./a.out\n") == set()


def test_the_command_line_beats_the_script(found):
    text = f"{BASH}#SBATCH -n 4\nset -u\nsrun -n 16 ./work $SLURM_ARRAY_TASK_ID\n"
    assert found(text, options={"ntasks": "16", "array": "1-3"}) == set()


def test_no_mutation_gives_a_traceback_or_runs_anything(found, tmp_path):
    chance, ran = random.Random(0), tmp_path / "ran"
    pieces = [*"\n\r\0\\\"'`$(){}[]<>|&;#=-% ~\udcff", f"$(touch {ran})", f"`touch {ran}`", f"\n. ./work; >{ran}\n"]
    pieces += ["9" * 30, "\n#SBATCH hetjob\n", "\n#PBS -l select=", "\n#BSUB -n ", "\n#$ -pe ", "<<END\n"]
    for _ in range(500):
        text = chance.choice(SAMPLES + NOTES)[1]
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 0, 1, 5]) :]
        assert {level for _, level in found(text)} <= {"error", "note"}
    assert not ran.exists()
    assert not (tmp_path / "worked").exists()


def test_a_script_that_is_too_large_is_refused(found):
    with pytest.raises(JobriskError, match="4 MB"):
        found(BASH + "#" * 5_000_000)


def test_the_command_shows_the_line_and_the_fix_as_text(jobrisk, tmp_path):
    laid_out(tmp_path, f"{BASH}./plain.sh '\x1b[2J'\n")
    shown = jobrisk("check", "job.sh", "work", status=3).stdout.splitlines()
    assert shown[0] == (
        "job.sh:3: error: ./plain.sh is not executable, so this line fails with 'Permission denied' [not-executable]"
    )
    assert shown[1].startswith("    3 | ./plain.sh")
    assert "\x1b" not in shown[1]
    assert shown[2:] == [
        "      = fix: run chmod +x ./plain.sh",
        "",
        "job.sh: 1 error, 0 notes",
        "work: no mistake found",
    ]
    answer = json.loads(jobrisk("check", "job.sh", "--portable", "--format", "json").stdout)
    assert (answer["findings"], answer["jobs"][0]["time_limit_s"]) == ([], 300)
    assert "gone.sh" in jobrisk("check", "gone.sh", status=1).stderr


def test_the_command_loads_no_learning_library(tmp_path):
    code = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import jobrisk.predictor.cli as c; c.main()"
    )
    command = [sys.executable, "-c", code, "check", laid_out(tmp_path, f"{BASH}./work\n")]
    words = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert "tree_sitter" in words
    assert not {"numpy", "pandas", "pyarrow", "sklearn", "lightgbm", "aiohttp"} & set(words)


def test_a_card_shows_the_error_first_and_never_reads_as_low_risk(jobrisk, store, tmp_path):
    laid_out(tmp_path, f"{BASH}./a.out\n")
    card = jobrisk("score", "--script", "job.sh", "--model", store, "--fail-above", "0.99", status=3).stdout
    assert card.startswith("job.sh:3: error: the program ./a.out does not exist")
    assert re.search("^Risk: +high, because of the error above", card, re.MULTILINE)
