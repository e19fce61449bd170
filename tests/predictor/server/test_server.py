import asyncio
import json
import pwd
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from aiohttp import web

from jobrisk.predictor import JobriskError, Predictor, partitions
from jobrisk.predictor.server import app, limits, listening
from jobrisk.predictor.server.client import ask


@pytest.fixture
def server(store):
    """A server in a thread. A socket's path must be short, so it is not under tmp_path."""
    service, loop = app.Service(store), asyncio.new_event_loop()
    runner = web.AppRunner(service.application())
    with tempfile.TemporaryDirectory() as folder:
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.UnixSite(runner, Path(folder, "s")).start())
        (thread := threading.Thread(target=loop.run_forever)).start()
        yield SimpleNamespace(socket=Path(folder, "s"), service=service)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(runner.cleanup())
        loop.close()


@pytest.fixture
def as_user01(monkeypatch):
    monkeypatch.setattr(app, "peer_uid", lambda request: 54_321)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: SimpleNamespace(pw_name="user01"))


def score(server, **options):
    return ask(server.socket, "/score", json.dumps({"options": options}).encode())["scores"][0]


def test_the_client_shows_what_the_store_does(server, store, jobrisk, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -J relax -c4 -o gone/out\n echo\n#SBATCH -J ignored\n")
    job = ["score", "--script", "job.sh", "--user", "user01"]
    served, direct = (jobrisk(*job, *source).stdout for source in (["--socket", server.socket], ["--model", store]))
    assert served.splitlines()[:-2] == direct.splitlines()[:-2]
    assert "gone does not exist" in served


def test_the_client_imports_no_ml_library(server):
    code = "import sys; from jobrisk.predictor.cli import main; main(standalone_mode=False); print(*sys.modules)"
    arguments = [sys.executable, "-c", code, "score", "--socket", server.socket, "--name", "x"]
    words = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout.split()
    assert "Risk:" in words
    assert not {"numpy", "pandas", "pyarrow", "sklearn", "lightgbm", "aiohttp"} & set(words)


def test_an_ordinary_user_is_only_themselves(server, as_user01, jobrisk):
    assert ask(server.socket, "/score", b"{}")["jobs"][0]["user"] == "user01"
    with pytest.raises(JobriskError, match="you are user01, and can score only your own jobs"):
        score(server, user="user02")
    listing = "job_id,user\n1,user02\n2,user01\n"
    scored = jobrisk("score", "-", "--socket", server.socket, "--format", "json", stdin=listing).stdout
    assert [each["job_id"] for each in json.loads(scored)] == ["2"]


def test_naming_another_account_shows_nothing_of_it(server, as_user01, monkeypatch):
    monkeypatch.setattr(partitions, "LOOKBACK_DAYS", 36_500)

    def compared(**options):
        body = json.dumps({"options": options, "compare_partitions": True}).encode()
        return [each["partition"] for each in ask(server.socket, "/score", body)["scores"]]

    assert compared(account="no such account") == compared() != []
    assert score(server, account="group1")["p_fail"] == pytest.approx(score(server, account="none")["p_fail"], abs=1e-3)


def test_requests_are_limited_in_rate(server, as_user01, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS_PER_S", 0.001)
    monkeypatch.setattr(limits, "BURST", 2.5)
    assert score(server)["job_id"] == score(server)["job_id"]
    with pytest.raises(JobriskError, match="too many requests"):
        score(server)


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("/score", b" " * 70_000, "at most 65,536 bytes"),
        ("/score", b"[1]", "malformed"),
        ("/score", b"[" * 30_000, "malformed"),
        ("/score", b"\xff", "malformed"),
        ("/score", b'{"options": {"time": "soon"}}', "'soon' is not a valid --time"),
        ("/score", json.dumps({"script_name": "a", "script": "#SBATCH hetjob\n" * 99}).encode(), "16 components"),
        ("/listing", b"\x1f\x8b\x08\0", "missing column|not UTF-8|empty|no header"),
        ("/warn", urlencode({"options": "{"}).encode(), "malformed"),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused_and_the_next_is_served(server, route, body, message):
    with pytest.raises(JobriskError, match=message):
        ask(server.socket, route, body)
    assert 0 < score(server)["p_fail"] < 1


def test_an_update_is_taken_up_and_a_broken_store_is_not(server, store, site):
    before = ask(server.socket, "/health")
    Predictor(store).update(site)
    server.service.refresh()
    after = ask(server.socket, "/health")
    assert after["model_age_s"] < before["model_age_s"] - 86_400
    (store / "manifest.json").write_text("{")
    server.service.refresh()
    assert (after["status"], ask(server.socket, "/health")["status"]) == ("ok", "stale")
    assert 0 < score(server)["p_fail"] < 1


def test_it_takes_over_neither_a_live_socket_nor_a_file(server, store):
    for path, message in ((server.socket, "another server"), (store / "manifest.json", "not a socket")):
        with pytest.raises(JobriskError, match=message):
            listening.serve(store, path)


def test_no_server_is_a_clear_error(jobrisk):
    assert "no answer from a jobrisk server" in jobrisk("score", "--socket", "gone", "--name", "x", status=1).stderr
