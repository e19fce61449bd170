import errno
import gc
import os
import shutil

import pytest
lazy from click.testing import CliRunner

lazy from jobrisk.predictor import Predictor, synthetic_site
lazy from jobrisk.predictor.cli import main
lazy from rough import LEARNERS, barely, each_fit_once, failure_alone, roughly


def pytest_collection_finish():
    """The tests already keep every core busy. The garbage collector is set as in a command's process."""
    os.environ["JOBRISK_THREADS"] = "1"
    gc.set_threshold(100_000)
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _no_fit_twice():
    with each_fit_once():
        yield


@pytest.fixture
def fresh_fits(monkeypatch):
    """For a test that two fits agree, which a remembered one would make true."""
    for learner, fit in LEARNERS.items():
        monkeypatch.setattr(learner, "__init__", fit)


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


@pytest.fixture
def bare_models():
    with barely():
        yield


@pytest.fixture
def only_failure():
    with failure_alone():
        yield
