"""Every store that a release has written opens whole."""

import json
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from jobrisk.predictor import Predictor, read_jobs
from jobrisk.predictor.store.manifest import FORMAT_VERSION

pytestmark = pytest.mark.usefixtures("rough_models")


@pytest.mark.parametrize(
    ("version", "winner", "level"),
    [
        (1, "lightgbm, 90 days", 0.95),
        (2, "blend, 90 days", 0.9),
        (3, "blend, 90 days", 0.9),
        (4, "blend, 90 days", 0.9),
        (5, "random_forest, 90 days", 0.9),
    ],
)
def test_a_store_of_every_format_opens_whole_and_gains_every_model(tmp_path, version, winner, level):
    store = shutil.copytree(Path(__file__).parents[2] / "data" / f"store-format-{version}", tmp_path / "model")
    subprocess.run(["chmod", "-R", "go-w", store], check=True)
    predictor = Predictor(store)
    assert predictor.windows[0].winner == winner
    predictor.update()
    manifest = predictor.manifest
    assert (manifest.timezone, manifest.settings.train_days) == ("Europe/Paris", (7, 90))
    assert "CANCELLED" in manifest.settings.policy.failure
    jobs = read_jobs(store / manifest.history_folder)
    assert (len(jobs), manifest.jobs) == (300, 300)
    assert (
        jobs.drop(columns=["qos", "command", "array_id", "reason", *["peak_mem_mb"] * (version < 4)])
        .notna()
        .all(axis=None)
    )
    assert 0 < predictor.score(pd.DataFrame({"user": ["user01"]}), now="2025-06-01")["p_fail"].item() < 1
    assert (manifest.settings.wait_level, manifest.windows[-1].wait_method) == (level, "queue model")
    assert manifest.windows[-1].runtime_candidates
    assert json.loads((store / "manifest.json").read_text())["format_version"] == FORMAT_VERSION
    assert (manifest.settings.precision, len(manifest.partitions)) == ((0.9, 1) if version > 3 else (0.8, 0))
    assert (predictor.status().recent.jobs > 0) == (version > 4)
    assert manifest.slurm_read_until == ({"synthetic": 1_738_319_305} if version > 2 else {})
