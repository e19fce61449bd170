import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("features", {"features"}),
        ("models", {"features", "models"}),
        ("predictor", {"features", "models", "predictor"}),
    ],
)
def test_imports_go_one_way(folder, allowed):
    source = "".join(path.read_text() for path in (ROOT / folder).rglob("*.py"))
    assert set(re.findall(r"(?:from|import) jobrisk(?:\.| import )(\w+)", source)) == allowed


@pytest.mark.parametrize("script", sorted(path.stem for path in (ROOT / "experiments").glob("*.py")))
def test_each_experiment_imports_and_says_what_it_is(script):
    assert importlib.import_module(script).__doc__
