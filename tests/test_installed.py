"""The wheel, in a new environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from jobrisk.predictor import synthetic_site

pytestmark = pytest.mark.installed
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, source], check=True)
    shutil.rmtree(source)
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/pip", "install", "--quiet", "--no-compile", *folder.glob("*.whl")], check=True)
    return folder


def shell(installed, commands, cwd):
    environment = {"PATH": f"{cwd}:{installed}/venv/bin:{os.defpath}", "USER": "user01", "HOME": str(cwd)}
    done = subprocess.run(["bash", "-ec", commands], cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_wheel_holds_the_product_alone(installed):
    names = zipfile.ZipFile(next(installed.glob("*.whl"))).namelist()
    assert {name.split("/")[1] for name in names if name.startswith("jobrisk/")} == {"features", "models", "predictor"}
    assert all(name.startswith("jobrisk") for name in names)


def test_demo_and_hooks(installed, tmp_path):
    shell(installed, "jobrisk demo --jobs 600 --keep demo; jobrisk hooks hooks", tmp_path)
    assert len(list(tmp_path.glob("demo/*.html"))) == 2
    assert len([*tmp_path.glob("hooks/*")]) == len([*(ROOT / "predictor/slurm/hook_files").glob("*.*")])
    assert os.access(tmp_path / "hooks/jobrisk-node-check.sh", os.X_OK)


def test_the_readmes_commands_and_the_python_examples(installed, tmp_path):
    """sacct is a stand-in that prints a synthetic site, and squeue one that lists no jobs."""
    for name in ("sacct.txt", "today.txt", "pending.txt"):
        (tmp_path / name).write_text(synthetic_site(600).to_csv(index=False))
    (tmp_path / "sacct").write_text("#!/bin/sh\ncat sacct.txt\n")
    (tmp_path / "squeue").write_text('#!/bin/sh\nmark=${2##*:}\necho "JOBID${mark}USER${mark}STATE${mark}"\n')
    for name in ("sacct", "squeue"):
        (tmp_path / name).chmod(0o755)
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -J relax_7\n")
    (commands,) = (block for block in blocks("README.md", "sh") if "jobrisk train" in block)
    # The last command is `status`, and the synthetic site's records are old.
    said = shell(installed, commands.replace(". .venv/bin/activate", "").rstrip() + " || test $? = 3", tmp_path)
    assert all(words in said for words in ("Risk:", "Cause:", "Updates have stopped"))
    for page in ("README.md", "docs/python.md"):
        (tmp_path / "example.py").write_text("".join(blocks(page, "python")))
        shell(installed, "python example.py", tmp_path)
