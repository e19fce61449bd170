import json
import os
import pwd
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from jobrisk.predictor import JobriskError, Predictor
from jobrisk.predictor.scoring import partitions
from jobrisk.predictor.server import app, limits, listening
from jobrisk.predictor.server.client import ask

pytestmark = pytest.mark.usefixtures("bare_models")
FORM = "application/x-www-form-urlencoded"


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
    scored = jobrisk("score", "-", "--socket", server.socket, "--format", "json", stdin=listing)
    assert [each["job_id"] for each in json.loads(scored.stdout)] == ["2"]
    assert "1 of 2 jobs are not user01's" in scored.stderr


def test_an_ordinary_user_sees_only_their_own_running_jobs(server, as_user01, jobrisk, store, site):
    now = int(time.time())
    Predictor(store).update(site[1_000:1_200].assign(submit=now - 90, start=now - 60, end=None, state="RUNNING"))
    for options, users in (([], {"user01"}), (["--user", "user02"], set())):
        result = jobrisk("score", "--running", "--socket", server.socket, *options, "--format", "json")
        assert ({job["user"] for job in json.loads(result.stdout)}, result.stderr) == (users, "")


def test_a_posted_listing_is_answered_with_its_rejected_lines(server):
    answer = ask(server.socket, "/listing", b"user,cpus\nuser01,2\nuser01,many\n")
    assert len(answer["scores"]) == 1
    assert "line 3: field cpus should be a whole number" in answer["notes"][0]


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
        ("/score", json.dumps({"script_name": "a", "script": "#SBATCH hetjob\n" * 200}).encode(), "128 components"),
        ("/listing", b"\x1f\x8b\x08\0", "must be plain text"),
        ("/listing", b"user\n" + b"a\n" * 500_000, "at most 50,000 lines and 5,000 jobs"),
        ("/listing", b"user,name\n" + b"a,b\n" * 5_001, "at most 5,000 jobs at once, not 5,001"),
        ("/listing", b"job_id,user,state\n7_[1-4000000],a,CANCELLED\n", "at most 1,000,000 tasks"),
        ("/listing", b"a" * 2**22, "at most 1,048,576 bytes"),
        ("/queue", json.dumps([["user"]] + [["a"]] * 100_000).encode(), "at most 5,000 jobs"),
        ("/warn", urlencode({"options": "{"}).encode(), "malformed"),
    ],
    ids=range(13),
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


@pytest.mark.parametrize("sent", [b"", b"POST /sco", b"POST /score HTTP/1.1\r\nHost: j\r\nContent-Length: 9\r\n\r\n{"])
def test_a_stalled_request_is_closed(monkeypatch, request, sent):
    monkeypatch.setattr(limits, "STALLED_AFTER_S", 0.2)
    server = request.getfixturevalue("server")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        connection.connect(str(server.socket))
        connection.sendall(sent)
        answer = b"".join(iter(lambda: connection.recv(4_096), b""))
    assert (b" 408 " in answer) == sent.endswith(b"{")


def test_slow_work_holds_up_no_score_and_is_refused_in_the_end(server, as_user01, monkeypatch):
    begun, released = threading.Event(), threading.Event()
    monkeypatch.setattr(Predictor, "score", lambda *given, **named: begun.set() or released.wait() or 1 / 0)
    monkeypatch.setattr(limits, "LONGEST_WORK_S", 0.2)
    with ThreadPoolExecutor(1) as client:
        slow = client.submit(ask, server.socket, "/listing", b"user,name\nuser01,x\n")
        try:
            assert begun.wait(60)
            assert 0 < score(server)["p_fail"] < 1
            assert "the server is busy" in str(slow.exception())
            with pytest.raises(JobriskError, match="still being scored"):
                ask(server.socket, "/listing", b"user,name\nuser01,x\n")
        finally:
            released.set()


@pytest.mark.parametrize("change", [{"format_version": 99}, {"libraries": {"lightgbm": "99"}}])
def test_a_server_left_running_across_an_upgrade_says_to_restart_it(server, store, caplog, change):
    manifest = store / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    server.service.refresh()
    with pytest.raises(JobriskError) as refusal:
        ask(server.socket, "/listing", b"user,name\nuser01,x\n")
    for said in (caplog.text, ask(server.socket, "/health")["problem"], str(refusal.value)):
        assert "restart `jobrisk serve`" in said
        assert "jobrisk update" not in said
    assert 0 < score(server)["p_fail"] < 1


def test_it_takes_over_neither_a_live_socket_nor_a_file(server, store):
    for path, message in ((server.socket, "another server"), (store / "manifest.json", "not a socket")):
        with pytest.raises(JobriskError, match=message):
            listening.serve(store, path)
    assert ask(server.socket, "/health")["status"] == "ok"


def test_the_sockets_folder_is_made_for_everybody_or_root_is_told_how(tmp_path, monkeypatch):
    def refuse(*given, **named):
        raise PermissionError(13, "Permission denied")

    umask = os.umask(0o077)
    with pytest.raises(JobriskError, match="no model store here"):
        listening.serve(tmp_path, tmp_path / "run" / "socket")
    os.umask(umask)
    assert (tmp_path / "run").stat().st_mode & 0o777 == 0o755
    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(JobriskError, match=rf"install -d -o \S+ {tmp_path}/other$"):
        listening.serve(tmp_path, tmp_path / "other" / "socket")


def test_the_hook_goes_quiet_and_speaks_again_as_the_store_changes(server, store, site, as_user01, monkeypatch):
    monkeypatch.setattr(
        app._Warm, "score", lambda *given: [{"p_fail": 0.9, "warning": True, "reasons": [], "advice": []}]
    )
    form = urlencode({"options": "{}", "cwd": "/", "missing": "", "cool_down_s": 0})
    request = f"POST /warn HTTP/1.0\r\nContent-Type: {FORM}\r\nContent-Length: {len(form)}\r\n\r\n{form}"
    for job, quiet in ((1_000, True), (1_001, False)):
        monkeypatch.setattr(app, "hook_is_quiet", lambda *given, quiet=quiet: quiet)
        Predictor(store).update(site[job : job + 1])
        server.service.refresh()
        with socket.socket(socket.AF_UNIX) as hook:
            hook.connect(str(server.socket))
            hook.sendall(request.encode())
            assert ("risk of failure is 90%" in hook.makefile().read()) != quiet


def test_no_server_is_a_clear_error(jobrisk):
    assert "no answer from a jobrisk server" in jobrisk("score", "--socket", "gone", "--name", "x", status=1).stderr
