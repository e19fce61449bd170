import time

import numpy as np
import pandas as pd
import pytest

import log_writers
from jobrisk.features.schema import AT_SUBMISSION, TIMES, as_of, complete, seconds
from jobrisk.models import retraining, schedule
from jobrisk.models.runner import Runner
from jobrisk.models.schedule import MOST_ON_RECORD, on_record
from jobrisk.predictor import Predictor, Settings, read_jobs
from jobrisk.predictor.store import training
from jobrisk.predictor.store.folder import Store
from rough import barely
from sites import ordered

pytestmark = pytest.mark.usefixtures("bare_models")


def state(folder, site):
    predictor = Predictor(folder)
    pending = site[list(AT_SUBMISSION)].drop(columns="submit")[::20]
    scores = predictor.score(pending, now=site["end"].max() + pd.Timedelta(minutes=5))
    jobs = read_jobs(folder / predictor.manifest.history_folder)
    return jobs.to_csv(), predictor.windows[-1], scores["p_fail"].tolist()


@pytest.fixture(scope="module")
def trained_on_everything(site, tmp_path_factory):
    with barely():
        Predictor.train(site, folder := tmp_path_factory.mktemp("everything"))
    return state(folder, site)


def test_one_update_equals_training_on_everything(store, site, trained_on_everything):
    Predictor(store).update(site)
    assert state(store, site) == trained_on_everything


@pytest.mark.parametrize("split", ["by submission", "by end", "as exported", "newest first"])
def test_two_updates_equal_training_on_everything(store, site, trained_on_everything, split):
    cut = site["submit"][1_470]
    first, second = {
        "by submission": (site[:1_250], site[1_250:]),
        "by end": (site[site["end"] < cut], site[site["end"] >= cut]),
        "as exported": (as_of(site, int(cut.timestamp())), site[site["end"] >= cut]),
        "newest first": (site[1_250:], site[:1_250]),
    }[split]
    Predictor(store).update(first)
    Predictor(store).update(second)
    assert state(store, site) == trained_on_everything


def test_a_repeated_update_touches_no_file(store, site):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in store.rglob("*") if path.is_file()}

    waiting = as_of(site, int(seconds(site["submit"])[1_200]))
    assert Predictor(store).update(waiting)
    before = stamps()
    for records in (waiting, site[:100], site[:0], None):
        assert not Predictor(store).update(records)
    assert stamps() == before


def test_a_job_first_seen_pending_is_completed_by_its_record(store, site):
    job, predictor = site[1_000:1_001], Predictor(store)
    pending = job[list(AT_SUBMISSION)].assign(end=None, state="PENDING")

    def stored():
        return read_jobs(store / predictor.manifest.history_folder).set_index("job_id").loc[job["job_id"]]

    predictor.update(pending)
    assert stored()["state"].tolist() == ["PENDING"]
    predictor.update(job.assign(time_limit_s=1))
    predictor.update(pending)
    pd.testing.assert_frame_equal(ordered(stored().reset_index()), ordered(job))


def test_train_and_a_late_update_each_fit_one_window_and_those_that_calibrate_it(site, tmp_path, monkeypatch):
    fitted, fit = [], retraining._fit
    monkeypatch.setattr(
        retraining, "_fit", lambda work, item, runner: fitted.append(item[0]) or fit(work, item, runner)
    )
    monkeypatch.setattr(schedule, "MOST_ON_RECORD", MOST_ON_RECORD)
    predictor = Predictor.train(site[:500], tmp_path)
    calibrating = on_record(predictor.manifest.schedule, predictor.windows[0].start)
    predictor.update(site)
    starts, (first, last) = [window.start for window in predictor.manifest.schedule], predictor.windows
    assert last.start == starts[-1]
    assert sum(start > first.start for start in starts) > MOST_ON_RECORD + 1
    calibrating += starts[-1 - MOST_ON_RECORD : -1]
    serving = [(window.start, name) for window in (first, last) for name in retraining.TARGETS]
    assert sorted(fitted) == sorted([*serving, *((start, "failure") for start in calibrating)])


def test_a_static_model_stays_while_its_history_grows(site, tmp_path):
    cut = int(seconds(site["submit"])[600])
    predictor = Predictor.train(
        site[seconds(site["submit"]) < cut].pipe(as_of, cut), tmp_path, Settings(method="coarse")
    )
    assert not predictor.update(site)
    assert (len(predictor.windows), predictor.manifest.jobs) == (1, len(site))


def test_a_stored_record_from_the_future_opens_no_window_hides_no_age_and_can_be_corrected(store, site, monkeypatch):
    predictor, job, now = Predictor(store), site[1_000:1_001].assign(state="COMPLETED"), int(time.time())
    mistyped = job.assign(end=pd.Timestamp("2099-01-01", tz="UTC").as_unit("s"))
    # No reader lets it in, but an earlier release did, and so does a clock that runs fast.
    assert not training.update(Store(store), training.Arrival(complete(mistyped)), "UTC", now, Runner())
    events = np.concatenate([seconds(site[name][:1_000]) for name in TIMES] + [seconds(job["start"])])
    assert predictor.ages(now)[1] == now - events[events < now].max()
    predictor.update(job)
    stored = read_jobs(store / predictor.manifest.history_folder)
    assert stored["end"][stored["job_id"].str.startswith(job["job_id"].item())].tolist() == job["end"].tolist()


def test_a_mended_path_leaves_the_model_that_the_whole_export_gives(site, tmp_path):
    cut = site[:400].assign(workdir=site["workdir"][:400].where(site.index[:400] != 0, site["workdir"][0][:-6]))
    Predictor.train(cut, tmp_path / "mended").update(site[:400])
    Predictor.train(site[:400], tmp_path / "whole")
    assert state(tmp_path / "mended", site) == state(tmp_path / "whole", site)


def test_a_pbs_deletion_finds_its_job_in_an_earlier_update(tmp_path):
    job = "user=u group=g project=p jobname=j queue=q ctime=1772442000 qtime=1772442000"
    ended = (
        "start=1772442060 exec_host=n1/0 end=1772582402 Exit_status=143 resources_used.walltime=38:59:02 run_count=1"
    )
    days = [
        f"03/02/2026 09:00:00;Q;7.s;{job}\n03/02/2026 09:00:00;Q;8.s;{job}\n",
        f"03/03/2026 09:00:00;D;7.s;requestor=u@login\n03/03/2026 09:00:01;S;8.s;{job} start=1772442060\n"
        "03/03/2026 23:59:59;D;8.s;requestor=u@login\n",
        f"03/04/2026 00:00:02;E;8.s;{job} {ended}\n",
    ]
    for number, day in enumerate(days):
        (tmp_path / str(number)).write_text(day)
    predictor = Predictor.train(tmp_path / "0", tmp_path / "m", timezone="UTC")
    predictor.update(tmp_path / "1")
    predictor.update(tmp_path / "2")
    stored = read_jobs(tmp_path / "m" / predictor.manifest.history_folder)
    assert stored["state"].tolist() == ["CANCELLED", "CANCELLED"]
    pd.testing.assert_frame_equal(stored, read_jobs([tmp_path / day for day in "012"], timezone="UTC"))


def test_advice_is_in_the_words_of_the_newest_jobs_scheduler(tmp_path):
    def log(write, day):
        times = {name: log_writers.JOB[name] + day * 86_400 for name in TIMES}
        (path := tmp_path / str(day)).write_text(write([log_writers.JOB | times | {"job_id": str(900 + day)}]))
        return path

    predictor, found = Predictor.train(log(log_writers.pbs, 1), tmp_path / "m", timezone="UTC"), []
    (table := tmp_path / "table").write_text("JobID,user,submit,end,state\n1,u,2026-06-01,2026-06-02,FAILED\n")
    for logs in (
        log(log_writers.sacct, 3),
        [log(log_writers.pbs, 2), tmp_path / "m" / predictor.manifest.history_folder],
        [log(log_writers.lsf, 5), log(log_writers.sacct, 4)],
        log(log_writers.jobcomp, 6),
        log(log_writers.pbs, 7),
        table,
    ):
        predictor.update(logs)
        found.append(predictor.manifest.scheduler)
    assert found == ["slurm", "slurm", "lsf", "slurm", "pbs", "pbs"]


def test_no_gpus_on_record_is_the_same_request_as_none_asked_for(site, tmp_path):
    risks = [
        Predictor.train(jobs, tmp_path / name).score(pd.DataFrame({"user": ["user01"], "gpus": [0]}))["p_fail"].item()
        for name, jobs in (("said", site[:400]), ("unknown", site[:400].assign(gpus=site["gpus"].replace(0, None))))
    ]
    assert risks[0] == pytest.approx(risks[1], abs=1e-4)


def test_the_store_remembers_its_time_zone(site, tmp_path):
    local = site[:50].assign(**{name: site[name].dt.tz_localize(None) for name in ("submit", "start", "end")})
    predictor = Predictor.train(local, tmp_path, timezone="Asia/Tokyo")
    predictor.update(local)
    Predictor.train(tmp_path / predictor.manifest.history_folder, tmp_path).update(local)
    assert predictor.manifest.jobs == 50
