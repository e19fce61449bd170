import errno
import os
import shutil

import pytest
from click.testing import CliRunner

from jobrisk.predictor import Predictor, synthetic_site
from jobrisk.predictor.cli import main
from rough import roughly


@pytest.fixture(scope="session")
def site():
    return synthetic_site(1_500, users=8, days=60)


@pytest.fixture(scope="session")
def trained_once(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "model"
    Predictor.train(site.head(1_000), folder, timezone="UTC")
    return folder


@pytest.fixture
def store(trained_once, tmp_path):
    """A store of the site's first 1,000 jobs, that the test may change."""
    return shutil.copytree(trained_once, tmp_path / "model")


@pytest.fixture
def jobrisk(tmp_path, monkeypatch):
    """Runs the command in tmp_path. An exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jobrisk.predictor.cli.set_up_process", lambda count: None)

    def run(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def close(monkeypatch):
    """Makes a folder one that the caller may not enter. Its mode would not stop root."""
    stat = os.stat

    def closed(folder):
        def refusing(path, **options):
            if str(path).startswith(f"{folder}/"):
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return stat(path, **options)

        monkeypatch.setattr(os, "stat", refusing)

    return closed


@pytest.fixture
def rough_models():
    with roughly():
        yield
