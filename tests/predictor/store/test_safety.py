import errno
import json
import os
import pwd
import re
import shutil
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import log_writers
from jobrisk.predictor import JobriskError, Predictor, Settings, read_jobs
from jobrisk.predictor.output.tables import write_table
from jobrisk.predictor.store import cache, history
from jobrisk.predictor.store.folder import Store
from rough import barely

pytestmark = pytest.mark.usefixtures("bare_models")
JOB = pd.DataFrame({"user": ["user01"], "name": ["relax_1"]})
KILLS = {
    "after the history": ("update", 1),
    "after the predictions": ("train", 3),
    "after the model": ("train", 5),
    "just before the commit": ("update", 7),
}
# Loading the libraries takes longer than the work, so one process loads them and forks for each writer.
KILL_AT_NTH_SYNC = """
import json, os, signal, sys
from jobrisk.predictor.cli import main
from rough import barely
def fsync(descriptor):
    global left
    if (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = fsync
for store, (command, left) in json.loads(sys.argv[1]).items():
    if not os.fork():
        with barely():
            main([command, "jobs.csv", "--model", store])
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.fixture(scope="module")
def trained_once(site, tmp_path_factory):
    """A rebuilt model is compared with this one, so it is as rough."""
    folder = tmp_path_factory.mktemp("rough") / "model"
    with barely():
        Predictor.train(site.head(1_000), folder, timezone="UTC")
    return folder


def risk(folder):
    return Predictor(folder).score(JOB, now="2025-06-01")["p_fail"].item()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_a_writer_killed_midway_leaves_the_old_store_working(trained_once, site, tmp_path, subtests):
    before = Predictor(trained_once).manifest, risk(trained_once), contents(trained_once)
    stores = [shutil.copytree(trained_once, tmp_path / moment) for moment in KILLS]
    write_table(site, tmp_path / "jobs.csv")
    command = [sys.executable, "-c", KILL_AT_NTH_SYNC, json.dumps(KILLS)]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    statuses = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()
    assert statuses == [str(-signal.SIGKILL)] * len(KILLS)
    for store in stores:
        with subtests.test(store.name):
            assert contents(store) != before[2]
            assert (Predictor(store).manifest, risk(store)) == before[:2]
            Predictor(store).update()
            assert contents(store) == before[2]


def test_a_full_disk_leaves_the_store_as_it_was(store, site, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(store)
    monkeypatch.setattr(cache, "save_fit", full)
    with pytest.raises(JobriskError, match="cannot be written: No space left"):
        Predictor(store).update(site)
    assert contents(store) == before


def test_two_writers_at_once_lose_no_job(store, site):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda half: Predictor(store).update(site[1_000 + half : 1_040 : 2]), (0, 1)))
    assert Predictor(store).manifest.jobs == 1_040


def test_a_reader_overtaken_by_a_writer_answers_from_the_new_state(store, site, monkeypatch):
    load_fit = cache.load_fit

    def overtaken(*arguments):
        monkeypatch.setattr(cache, "load_fit", load_fit)
        Predictor(store).update(site)
        return load_fit(*arguments)

    before = risk(store)
    monkeypatch.setattr(cache, "load_fit", overtaken)
    assert risk(store) == risk(store) != before


def test_a_store_is_private_until_its_owner_shares_it(site, tmp_path):
    def modes():
        return {stat.S_IMODE(path.stat().st_mode) for path in [tmp_path, *tmp_path.rglob("*")] if path.name != "lock"}

    tmp_path.chmod(0o775)
    Predictor.train(site[:50], tmp_path)
    assert modes() == {0o700, 0o600}
    subprocess.run(["chmod", "-R", "g+rX", tmp_path], check=True)
    Predictor(tmp_path).update(site[:150])
    assert modes() == {0o750, 0o640}


@pytest.mark.parametrize("pattern", [".", "manifest.json", "model-*", "clusters-*", "history-*", "history-*/*"])
def test_a_store_that_others_could_have_written_is_refused(store, site, pattern):
    path = store if pattern == "." else next(store.glob(pattern))
    predictor = Predictor(store)
    path.chmod(path.stat().st_mode | stat.S_IWGRP)
    for use in (lambda: predictor.score(JOB), predictor.update):
        with pytest.raises(JobriskError, match=f"{path}: refusing an untrusted"):
            use()


@pytest.fixture
def someone_elses(store, monkeypatch):
    """The store's owner is then `service`, and the caller is somebody else who can read it."""
    if os.geteuid() == 0:
        subprocess.run(["chown", "-R", "12345", store], check=True)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12_345)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: SimpleNamespace(pw_name="service"))
    return store


def test_another_users_store_is_refused_with_a_remedy_that_works(someone_elses, monkeypatch):
    monkeypatch.setenv("JOBRISK_TRUSTED_USERS", "other")
    with pytest.raises(JobriskError, match="belongs to service, not to you or root") as refusal:
        risk(someone_elses)
    monkeypatch.setenv(*re.search(r"set (\w+)=(\w+)", str(refusal.value)).groups())
    assert 0 < risk(someone_elses) < 1


def test_only_its_owner_writes_a_store(someone_elses, site, monkeypatch):
    monkeypatch.setenv("JOBRISK_TRUSTED_USERS", "service")
    before = contents(someone_elses)
    for write in (Predictor(someone_elses).update, lambda jobs: Predictor.train(jobs, someone_elses, replace=True)):
        with pytest.raises(JobriskError, match="use sudo -u service"):
            write(site)
    assert contents(someone_elses) == before


@pytest.mark.parametrize(
    "spoil",
    [
        lambda store: edit_manifest(store, lambda manifest: manifest["libraries"].update(lightgbm="0.1")),
        lambda store: edit_manifest(store, lambda manifest: manifest["libraries"].update({"jobrisk's models": "0"})),
        lambda store: next(store.glob("model-*")).write_bytes(b"junk"),
        lambda store: next(store.glob("model-*")).unlink(),
        lambda store: next(store.glob("clusters-*")).write_bytes(b"junk"),
        lambda store: JOB.to_parquet(next(store.glob("clusters-*"))),
    ],
)
def test_a_stale_cache_is_reported_by_readers_and_rebuilt_by_update(store, spoil):
    before = risk(store)
    spoil(store)
    spoiled = contents(store)
    with pytest.raises(JobriskError, match="run `jobrisk update --model"):
        risk(store)
    assert contents(store) == spoiled
    assert Predictor(store).update()
    assert risk(store) == before


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[200] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda store: (store / "manifest.json").write_text("{"), r"manifest.json: .*damaged.*line 1"),
        (lambda store: (store / "manifest.json").write_text("[]"), "manifest.json: .*damaged"),
        (lambda store: edit_manifest(store, lambda manifest: manifest.pop("parts")), "its parts have 0 jobs"),
        (lambda store: edit_manifest(store, lambda manifest: manifest.update(model_file="../x")), "not a store file"),
        (lambda store: edit_manifest(store, lambda manifest: manifest["parts"][0].update(last_event="x")), "damaged"),
        (lambda store: edit_manifest(store, lambda manifest: manifest.update(format_version=99)), "upgrade jobrisk"),
        (lambda store: next(store.glob("history-*/*")).unlink(), r"\.parquet: .*missing"),
        (lambda store: next(store.glob("history-*/*")).write_bytes(b"junk"), r"\.parquet: .*has 4 bytes"),
        (lambda store: flip_a_byte(next(store.glob("history-*/*"))), r"\.parquet: .*damaged"),
    ],
)
def test_damage_is_named_and_not_made_worse(store, site, spoil, message):
    spoil(store)
    spoiled = contents(store)
    for use in (lambda: risk(store), lambda: Predictor(store).update(site)):
        with pytest.raises(JobriskError, match=message):
            use()
    assert contents(store) == spoiled


def test_a_lost_manifest_is_mended_by_training_on_the_history(store, caplog):
    before = risk(store)
    (store / "manifest.json").write_text("")
    Predictor.train(next(store.glob("history-*")), store)
    assert risk(store) == before
    assert "and with it the settings" in caplog.text


@pytest.mark.parametrize("beside", ["alerts.sqlite", "alerts.sqlite-journal", "alerts.lock", "manifest.json.bak"])
def test_a_deleted_manifest_is_mended_whatever_else_the_store_holds(site, tmp_path, beside):
    (tmp_path / "log").write_text(log_writers.pbs([log_writers.JOB]))
    (predictor := Predictor.train(site[:20], store := tmp_path / "m")).update([site[:40], tmp_path / "log"])
    before, carried = predictor.manifest, Store(store).carried()
    (store / beside).write_text("kept")
    (store / "manifest.json").unlink()
    after = Predictor.train(store / before.history_folder, store).manifest
    assert (after.jobs, (store / beside).read_text()) == (41, "kept")
    assert after.predictions_file == before.predictions_file != ""
    assert Store(store).carried() == carried != {}


def test_a_store_that_may_not_be_entered_is_not_called_missing(store, site, close):
    close(store)
    with pytest.raises(JobriskError, match=r"cannot be read: Permission denied\. Ask the server"):
        Predictor(store)
    with pytest.raises(JobriskError, match="cannot be written: Permission denied"):
        Predictor.train(site[:9], store / "below")


def size(folder):
    return sum(map(len, contents(folder).values()))


def test_train_typed_for_update_loses_no_job_and_the_store_does_not_grow_for_it(store, site, tmp_path):
    for day in (site[1_000:1_010], site[1_010:1_020], site[500:1_020], site[600:1_020]):
        predictor = Predictor.train(day, store)
    Predictor.train(site[:1_020], tmp_path / "at once")
    assert (predictor.manifest.jobs, risk(store)) == (1_020, risk(tmp_path / "at once"))
    assert size(store) < 1.05 * size(tmp_path / "at once")


def test_train_changes_only_the_settings_that_it_is_given_and_says_which(site, jobrisk, tmp_path):
    write_table(site[:50], tmp_path / "jobs.csv")
    command = "train", "jobs.csv", "--model", "m"
    jobrisk(*command, "--clustering", "keys", "--precision", 0.9, "--train-days", 7, "--failure", "CANCELLED")
    first = Predictor(tmp_path / "m").manifest.settings
    assert "settings have changed" not in jobrisk(*command).stderr + jobrisk(*command, "--replace").stderr
    assert Predictor.train(site[:50], tmp_path / "m").manifest.settings == first != Settings()
    assert (
        "clustering is now fuzzy, not keys;"
        in jobrisk(*command, "--clustering", "fuzzy", "--success", "TIMEOUT").stderr
    )
    policy = first.policy.moved({"success": ["TIMEOUT"]})
    assert Predictor(tmp_path / "m").manifest.settings == replace(first, clustering="fuzzy", policy=policy)


def test_only_replace_deletes_jobs(store, site, jobrisk, tmp_path):
    write_table(site[:50], tmp_path / "jobs.csv")
    jobrisk("train", "jobs.csv", "--model", store, "--replace")
    assert len(read_jobs(list(store.glob("history-*")))) == Predictor(store).manifest.jobs == 50


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda path: path.write_text("{"),
        lambda path: edit_manifest(path.parent, lambda manifest: manifest.update(parts=[])),
        lambda path: edit_manifest(path.parent, lambda manifest: manifest.update(history_folder=f"history-{'0' * 16}")),
    ],
)
def test_train_on_a_store_with_a_damaged_manifest_keeps_its_jobs(store, site, spoil):
    spoil(store / "manifest.json")
    assert Predictor.train(site[1_000:1_010], store).manifest.jobs == 1_010


def test_train_on_a_damaged_history_keeps_the_whole_parts_and_sets_the_damaged_aside(site, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PART_JOBS", 40)
    manifest = Predictor.train(site[:120], tmp_path).manifest
    flip_a_byte(damaged := tmp_path / manifest.history_folder / manifest.parts[0].file)
    for _ in range(2):
        assert Predictor.train(site[120:130], tmp_path).manifest.jobs == 130 - manifest.parts[0].jobs
    assert damaged.exists()


def test_a_history_that_an_earlier_release_replaced_outlives_every_train(store, site):
    earlier = shutil.copytree(next(store.glob("history-*")), store / f"history-{'0' * 16}")
    edit_manifest(store, lambda manifest: manifest.update(format_version=2, replaced_folders=[earlier.name]))
    for _ in range(2):
        Predictor.train(site[:10], store)
    assert len(read_jobs(earlier)) == 1_000


def test_an_account_that_cannot_make_the_store_is_told_before_anything_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path)
    for train in (Predictor.train, Predictor.train_from_slurm):
        with pytest.raises(JobriskError, match=rf"install -d -o \S+ {tmp_path}/a/model$"):
            train("2026-01-01", tmp_path / "a" / "model")


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_train_leaves_a_folder_of_other_files_alone(site, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(JobriskError, match="is no model store"):
        Predictor.train(site[:50], tmp_path)
    assert contents(tmp_path) == {Path(name): b"mine"}
