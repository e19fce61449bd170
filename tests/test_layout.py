"""Data flows one way, so each package imports only those before it."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["features"],
    ["models"],
    ["predictor.output"],
    ["predictor.readers", "predictor.explain", "predictor.synthetic"],
    ["predictor.scripts", "predictor.store", "predictor.auditing"],
    ["predictor.scoring", "predictor.slurm", "predictor.alerts"],
    ["predictor.evaluation", "predictor.diagnosis"],
    ["predictor.api"],
    ["predictor.server"],
    ["predictor.cli"],
]
LAYER_OF = {package: number for number, layer in enumerate(LAYERS) for package in layer}
SOURCES = [path for top in ("features", "models", "predictor") for path in (ROOT / top).rglob("*.py")]


def package_of(module):
    return ".".join(module.split(".")[: 1 + module.startswith("predictor.")])


def upward_imports(module, source):
    """Wherever they stand, also inside functions."""
    names = [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    imported = {package_of(name.removeprefix("jobrisk.")) for name in names if name.startswith("jobrisk.")}
    own = package_of(module)
    return {package for package in imported - {own} if LAYER_OF.get(package, len(LAYERS)) >= LAYER_OF[own]}


def test_imports_go_one_way():
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in SOURCES}
    del modules["predictor.__init__"]
    assert {package_of(module) for module in modules} == LAYER_OF.keys()
    found = {module: upward_imports(module, path.read_text()) for module, path in modules.items()}
    assert {module: packages for module, packages in found.items() if packages} == {}


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from jobrisk.predictor.scoring import score",
        "import jobrisk.predictor.scripts",
        "from jobrisk.predictor import audit",
    ],
)
def test_the_check_sees_an_import_from_above_or_beside(source):
    assert upward_imports("predictor.store.cache", source)


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {path.parent.relative_to(ROOT) for path in SOURCES if path.name == "__init__.py"}
    assert set(listed) == {".".join(("jobrisk", *folder.parts)) for folder in folders}


def test_the_benchmark_runs(tmp_path):
    command = [sys.executable, ROOT / "experiments" / "benchmark.py", "300:convert"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert "x read_csv" in printed
    assert "nan" not in printed
