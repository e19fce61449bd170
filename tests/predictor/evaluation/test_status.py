import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import log_writers
from jobrisk.features.schema import as_of, seconds
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.rules import RULES, USERS_RATE
from jobrisk.predictor import Predictor, Settings
from jobrisk.predictor.evaluation.status import hook_is_quiet
from jobrisk.predictor.store import cache, files, history, track_record
from jobrisk.predictor.store.folder import Store
from rough import barely
from sites import T0, table

pytestmark = pytest.mark.usefixtures("bare_models")


@pytest.fixture(scope="module")
def updated_once(trained_once, site, tmp_path_factory):
    folder = shutil.copytree(trained_once, tmp_path_factory.mktemp("updated") / "model")
    with barely():
        Predictor(folder).update(site)
    return folder


@pytest.fixture
def updated(updated_once, tmp_path):
    return shutil.copytree(updated_once, tmp_path / "updated")


@pytest.fixture
def now(site):
    return int(seconds(site["end"]).max()) + HOUR


def recorded(folder):
    return files.read_by_user(folder / Predictor(folder).manifest.predictions_file)


def rewrite(folder, change):
    """Stands in for a model that has gone wrong."""
    judged = track_record.with_outcomes(Store(folder), manifest := Predictor(folder).manifest, 0, 2**40)
    (path := folder / manifest.predictions_file).unlink()
    files.write_by_user(path, change(judged).drop(columns="failed"))


def test_a_job_is_judged_by_what_the_old_model_said_at_its_submission(trained_once, updated, site, now):
    old, predictions = Predictor(trained_once), recorded(updated)
    assert Predictor(updated).windows[-1].start > predictions["submit"].min() >= old.windows[-1].start
    # The first job of the update is one whose past the old store has in full.
    job = site[1_000:1_001]
    live = old.score(job, now=job["submit"].item())["p_fail"].item()
    assert predictions.sort_values("submit", kind="stable")["p_fail"].iloc[0] == pytest.approx(live)
    recent, new = Predictor(updated).status(str(now)).recent, site[1_000:].query("state != 'CANCELLED'")
    assert (recent.jobs, recent.failures) == (len(new), sum(new["state"] != "COMPLETED"))
    assert recent.skill > recent.best_rule_skill


def test_no_outcome_changes_a_jobs_own_prediction_and_a_pending_one_counts_once_it_has_ended(store, site, tmp_path):
    cut, other = int(seconds(site["submit"])[1_030]), shutil.copytree(store, tmp_path / "other")
    unfinished = seconds(site["end"][:1_031]) >= cut
    Predictor(other).update(site[:1_031].assign(state=site["state"][:1_031].mask(unfinished, "NODE_FAIL")))
    (predictor := Predictor(store)).update(as_of(site, cut))
    first = recorded(store)
    assert first.merge(recorded(other), on="identity").eval("p_fail_x == p_fail_y").tolist() == [True] * 31
    before = predictor.status("2026-01-01").recent.jobs
    predictor.update(site[:1_031])
    pd.testing.assert_frame_equal(recorded(store), first)
    assert predictor.status("2026-01-01").recent.jobs == sum(site["state"][1_000:1_031] != "CANCELLED") > before


def test_a_job_from_before_the_serving_model_is_not_judged(store, site):
    late = site[:1_000:50].assign(job_id="late" + site["job_id"])
    (predictor := Predictor(store)).update(late[seconds(late["submit"]) < predictor.windows[-1].start])
    assert predictor.manifest.predictions_file == ""


def test_a_busy_day_is_sampled_and_old_days_are_dropped(store, site, monkeypatch):
    monkeypatch.setattr(track_record, "MOST_OF_A_DAY", 3)
    monkeypatch.setattr(track_record, "KEPT_DAYS", 5)
    Predictor(store).update(site)
    days = (recorded(store)["submit"] // DAY).value_counts()
    newest = seconds(site["submit"]) // DAY
    assert (days.max(), set(days.index)) == (3, set(newest[newest > newest.max() - 5]))


def test_the_command_gives_three_formats_and_exits_with_3_once_updates_stop(jobrisk, updated, now):
    command = "status", "--model", updated, "--now"
    found = json.loads(jobrisk(*command, now, "--format", "json").stdout)
    assert (found["healthy"], found["problems"], found["history_age_s"]) == (True, [], HOUR)
    assert sum(week["jobs"] for week in found["weeks"]) == found["recent"]["jobs"]
    assert f"Skill:   {found['recent']['skill']:.2f}," in jobrisk(*command, now).stdout
    text = jobrisk(*command, now + 60 * DAY, "--format", "prometheus", status=3).stdout
    gauges = {family.name: family.samples[0].value for family in text_string_to_metric_families(text)}
    assert (gauges["jobrisk_healthy"], gauges["jobrisk_recent_skill"]) == (0, found["recent"]["skill"])
    assert "Updates have stopped" in jobrisk(*command, now + 60 * DAY, status=3).stdout


def test_a_new_store_has_no_accuracy_to_report(jobrisk, store, site):
    command = "status", "--model", store, "--now", site["submit"][1_000].isoformat()
    assert "no prediction has been judged yet" in jobrisk(*command).stdout
    assert "recent_skill" not in jobrisk(*command, "--format", "prometheus").stdout
    assert "no record from before" in jobrisk("status", "--model", store, "--now", "2020-01-01", status=2).stderr


@pytest.mark.parametrize(
    ("pause", "from_slurm", "still_healthy", "overdue"),
    [(600, True, 5 * HOUR, 7 * HOUR), (HOUR, False, 40 * HOUR, 3 * DAY), (7 * DAY, False, 9 * DAY, 11 * DAY)],
)
def test_an_update_is_overdue_by_the_sites_own_pace(store, now, pause, from_slurm, still_healthy, overdue):
    updates, marks = tuple(range(now - 5 * pause, now + 1, pause)), {"synthetic": T0} if from_slurm else {}
    Store(store).commit(replace(Predictor(store).manifest, updates=updates, slurm_read_until=marks))
    assert [Predictor(store).status(str(now + late)).healthy for late in (still_healthy, overdue)] == [True, False]


def test_a_stale_cache_and_a_damaged_record_are_problems_that_an_update_mends(updated, now, caplog):
    predictor = Predictor(updated)
    for name in (predictor.manifest.model_file, predictor.manifest.predictions_file):
        (updated / name).write_text("damaged")
    stale, damaged = predictor.status(str(now)).problems
    assert ("The cache is stale" in stale, "accuracy cannot be told" in damaged) == (True, True)
    predictor.update()
    assert "begins afresh" in caplog.text
    assert predictor.status(str(now)).healthy


def test_a_model_is_unhealthy_only_if_it_is_clearly_behind_a_rule(updated, now):
    rewrite(updated, lambda jobs: jobs.assign(p_fail=jobs[USERS_RATE] + 0.01))
    assert Predictor(updated).status(str(now)).healthy
    rewrite(updated, lambda jobs: jobs.assign(p_fail=0.7))
    (problem,) = Predictor(updated).status(str(now)).problems
    assert problem.startswith("The model has fallen behind a simple rule")


def test_a_model_that_is_surely_behind_by_next_to_nothing_is_healthy(updated, now):
    rewrite(updated, lambda jobs: jobs.assign(p_fail=0.3 + 0.01 * ~jobs["failed"], **dict.fromkeys(RULES, 0.3)))
    status = Predictor(updated).status(str(now))
    assert (status.recent.best_rule_skill > status.recent.skill + 0.02, status.healthy) == (True, True)


@pytest.mark.parametrize("apart_s", [0, 70])
def test_one_users_broken_array_or_loop_leaves_a_store_healthy(updated, now, apart_s):
    submits = (now - T0 + apart_s * task for task in range(600))
    tasks = table(*({"submit": at, "start": at, "end": at + 9, "state": "FAILED", "user": "new"} for at in submits))
    Predictor(updated).update(tasks.assign(job_id="9_" + tasks["job_id"]))
    # As when no task had ended before the last was submitted, and only the rule guessed right.
    theirs = {"p_fail": 0.1, USERS_RATE: 1.0}
    rewrite(
        updated,
        lambda jobs: jobs.assign(
            **{name: jobs[name].mask(jobs["user"] == "new", risk) for name, risk in theirs.items()}
        ),
    )
    status = Predictor(updated).status(str(now + DAY))
    assert (status.recent.best_rule_skill > status.recent.skill + 1, status.problems) == (True, [])


def flipped(content):
    return content[:200] + bytes([content[200] ^ 0xFF]) + content[201:]


@pytest.mark.parametrize(
    "spoil",
    [flipped, lambda content: content.replace(b"state", b"statd"), lambda content: content[:-1], None],
    ids=["a byte", "a name", "cut", "gone"],
)
def test_a_damaged_part_of_the_history_is_a_problem_however_old(jobrisk, site, tmp_path, monkeypatch, spoil):
    monkeypatch.setattr(history, "PART_JOBS", 20)
    manifest = Predictor.train(site[:60], tmp_path / "m").manifest
    oldest = tmp_path / "m" / manifest.history_folder / manifest.parts[0].file
    oldest.write_bytes(spoil(oldest.read_bytes())) if spoil else oldest.unlink()
    command = "status", "--model", "m", "--now", manifest.span[1]
    assert f"A part of the history is damaged: {oldest.relative_to(tmp_path)}" in jobrisk(*command, status=3).stdout
    assert "jobrisk_healthy 0" in jobrisk(*command, "--format", "prometheus", status=3).stdout
    assert Predictor.train(site[:60], tmp_path / "m").status(str(manifest.span[1])).healthy


@pytest.mark.parametrize(
    "content",
    [
        *("", "null", "[1]", "{}", '{"pbs": 1}', '{"pbs": {"unfinished": {}}}'),
        '{"pbs": {"unfinished": {"7.s": {}}, "deletions": {}, "clock": []}}',
        '{"pbs": {"unfinished": {}, "deletions": {"7.s": {}}, "clock": []}}',
        '{"pbs": {"unfinished": {}, "deletions": {}, "clock": ["1"]}}',
    ],
)
def test_a_damaged_carried_file_is_a_problem_until_an_update_gives_it_up(tmp_path, caplog, content):
    (log := tmp_path / "log").write_text(log_writers.pbs([log_writers.JOB]))
    predictor, now = Predictor.train(log, tmp_path / "m"), str(log_writers.JOB["end"])
    (tmp_path / "m" / predictor.manifest.carried_file).write_text(content)
    (problem,) = predictor.status(now).problems
    assert "may stay pending" in problem
    predictor.update(log if len(content) % 2 else None)
    assert ("may stay pending" in caplog.text, predictor.status(now).healthy) == (True, True)


def test_an_update_that_overtakes_it_is_no_problem(store, site, now, monkeypatch):
    model_bytes = cache.model_bytes

    def overtaken(*arguments):
        monkeypatch.setattr(cache, "model_bytes", model_bytes)
        Predictor(store).update(site)
        return model_bytes(*arguments)

    monkeypatch.setattr(cache, "model_bytes", overtaken)
    status = Predictor(store).status(str(now))
    assert (status.problems, status.jobs) == ([], len(site))


@pytest.mark.parametrize(
    ("warned", "quiet"),
    [
        (lambda jobs: ~jobs["failed"], True),
        (lambda jobs: jobs["failed"], False),
        (lambda jobs: ~jobs["failed"] & (jobs["user"] == jobs["user"].mode()[0]), False),
    ],
    ids=["wrong", "right", "wrong for one user alone"],
)
def test_the_hook_is_quiet_while_its_warnings_are_mostly_wrong(updated, now, warned, quiet):
    rewrite(updated, lambda jobs: jobs.assign(warning=warned(jobs)))
    status = Predictor(updated).status(str(now))
    assert status.recent.warnings > 15
    assert status.hook_is_quiet == hook_is_quiet(Store(updated), Predictor(updated).manifest, now) == quiet


def test_train_keeps_the_record_and_judges_it_by_the_new_labels(tmp_path):
    jobs = table(*({"submit": n * HOUR, "start": n * HOUR, "end": n * HOUR + 9, "state": "TIMEOUT"} for n in range(9)))
    (predictor := Predictor.train(jobs[:3], tmp_path)).update(jobs[:6])
    assert predictor.status().recent.failures == 3
    Predictor.train(jobs, tmp_path, Settings(policy=Settings().policy.moved({"success": ["TIMEOUT"]})))
    assert (predictor.status().recent.jobs, predictor.status().recent.failures) == (6, 0)
    assert Predictor.train(jobs, tmp_path, replace=True).status().recent.jobs == 0
