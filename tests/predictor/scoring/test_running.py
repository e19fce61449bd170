import json

import numpy as np
import pandas as pd
import pytest

from jobrisk.features.schema import AT_SUBMISSION, as_of
from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor import JobriskError, Predictor, Settings, audit, evaluate
from jobrisk.predictor.output.wording import progress_of
from sites import T0, table

NOW = T0 + 1_000 * HOUR
KINDS = ["p_timeout", "p_out_of_memory", "p_node_fail", "p_error"]


@pytest.fixture(scope="module")
def replayed(site):
    return evaluate(site, Settings(method="coarse"), at="running", every_hours=0.5, test_from=site["submit"][1_200])


def run(start_h, hours, state, **others):
    times = {"submit": start_h * HOUR, "start": start_h * HOUR, "end": hours and (start_h + hours) * HOUR}
    return times | {"state": state, "name": "md", "cpus": 10, "time_limit_s": 48 * HOUR} | others


def running_score(folder, *earlier, hours=31):
    predictor = Predictor.train(table(*earlier, run(1_000 - hours, None, "RUNNING")), folder)
    return predictor.score(predictor.running_jobs(str(NOW)), now=str(NOW), running=True).iloc[0]


def test_there_is_a_row_for_each_multiple_at_which_a_job_ran(site, replayed):
    later, step = site[site["submit"] >= site["submit"][1_200]], pd.Timedelta(minutes=30)
    expected = {
        (job.job_id, look)
        for job in later.itertuples()
        for look in pd.date_range(job.start.floor(step) + step, job.end, freq=step)
    }
    found = replayed.predictions
    assert sorted(zip(found["job_id"], found["as_of"], strict=True)) == sorted(expected)
    assert np.allclose(found[KINDS].sum(axis=1), found["p_fail"])
    assert (found["runtime_s"] == found["elapsed_s"] + found["remaining_s"]).all()
    assert replayed.metrics["brier_skill"]["jobrisk"] > replayed.metrics["brier_skill"]["the risk at start"]


@pytest.mark.parametrize("from_store", [False, True])
@pytest.mark.usefixtures("rough_models")
def test_a_live_score_equals_the_replay(store, site, from_store):
    site = site[:1_350]
    replayed = evaluate(site, at="running", every_hours=0.5, test_from=site["submit"][1_200])
    predictor, looks = Predictor(store), replayed.predictions.drop(columns=["state", "failed"])
    for now in looks["as_of"].value_counts().index[:30:10].sort_values():
        snapshot = as_of(site, int(now.timestamp()))
        running = snapshot["state"] == "RUNNING"
        predictor.update(snapshot if from_store else snapshot[~running])
        given = predictor.running_jobs(now) if from_store else snapshot[running][[*AT_SUBMISSION, "start"]]
        live, expected = predictor.score(given, now=now, running=True), looks[looks["as_of"] == now].set_index("job_id")
        assert live["core_hours_at_risk"].is_monotonic_decreasing
        pd.testing.assert_frame_equal(
            live.set_index("job_id").loc[expected.index, expected.columns], expected, rtol=1e-9
        )


def test_the_risk_joins_up_with_that_at_start(store, site):
    predictor, start = Predictor(store), site["end"][:1_000].max() + pd.Timedelta(hours=1)
    jobs = site[900:1_000].drop_duplicates("user")[list(AT_SUBMISSION)].assign(submit=start)
    before = predictor.score(jobs, now=start)["p_fail"]
    after = predictor.score(jobs.assign(start=start), now=start + pd.Timedelta(seconds=1), running=True)["p_fail"]
    assert (after - before).abs().max() < 0.05


def test_survival_changes_the_risk(tmp_path):
    """A run either fails at once, completes in two hours, or hangs until its limit."""
    fates = [(0.02, "FAILED"), (2, "COMPLETED"), (2, "COMPLETED"), (2, "COMPLETED"), (10, "TIMEOUT")]
    drawn = np.random.default_rng(0).integers(len(fates), size=900)
    jobs = table(*(run(n, *fates[fate], user=f"u{n % 9}", time_limit_s=10 * HOUR) for n, fate in enumerate(drawn)))
    predictor = Predictor.train(jobs, tmp_path, Settings(method="coarse"))
    looks = [(4, "u0"), *((1, f"u{n}") for n in range(9))]
    running = table(*(run(1_000 - hours, None, "RUNNING", user=user, time_limit_s=10 * HOUR) for hours, user in looks))
    scores = predictor.score(running, now=str(NOW), running=True)
    hung = scores.loc[0]
    assert hung["p_timeout"] > 0.8
    assert scores["p_fail"].drop(0).mean() == pytest.approx(0.25, abs=0.08)
    assert hung["remaining_s"] == pytest.approx(6 * HOUR, rel=0.2)
    assert hung["core_hours_at_risk"] == pytest.approx(100, rel=0.2)
    assert hung["reasons"][1].endswith("jobs like it to complete took 2:00:00 at most")


def test_the_reason_counts_only_the_jobs_that_ran_as_long(tmp_path):
    quick = [run(500 + n, 0.5, "COMPLETED") for n in range(60)]
    score = running_score(tmp_path, *(run(n, 48, "TIMEOUT") for n in range(6)), *quick)
    assert score["reasons"][0] == (
        "it has run 31 of its 48 hours; your last 6 jobs like it that ran this long all reached their limit"
    )
    assert score["advice"] == [
        "its limit comes in 17 hours: have it save its work before then, or ask your administrators for more time"
    ]
    assert score["p_timeout"] > 0.7


def test_a_job_that_has_outlived_the_quick_failures_is_sound(tmp_path):
    earlier = [run(50 * n, *((0.1, "FAILED") if n % 2 else (40, "COMPLETED"))) for n in range(16)]
    score = running_score(tmp_path, *earlier)
    assert (score["p_fail"] < 0.2, score["reasons"], score["advice"]) == (True, [], [])


def test_a_deliberate_timeout_keeps_its_risk_and_label_but_is_no_waste(tmp_path):
    chain = [run(675 + 49 * n, 48, "TIMEOUT") for n in range(6)]
    score = running_score(tmp_path, *chain)
    assert (score["checkpointing"], score["advice"], score["p_timeout"] > 0.9) == (True, [], True)
    assert "checkpointing" in score["reasons"][0]
    assert score["core_hours_at_risk"] < 10
    Predictor.train(table(*chain), tmp_path, replace=True)
    pending = Predictor(tmp_path).score(table(run(970, None, "PENDING", start=None)), now=str(T0 + 970 * HOUR))
    assert pending[["checkpointing", "advice"]].to_numpy().tolist() == [[True, []]]

    found = audit(table(*chain, run(0, 48, "TIMEOUT", name="other"), run(1, 1, "COMPLETED", name="third")))
    assert [found.totals[name] for name in ("failed", "deliberate", "deliberate_core_hours")] == [7, 6, 2_880]
    assert found.tables["by_kind"].set_index("kind")["failed"].to_dict() == {"deliberate_timeout": 6, "timeout": 1}
    assert {finding.core_hours for finding in found.findings} == {480}
    assert found.tables["loops"].empty


def test_both_sides_of_an_alert_are_counted():
    """After five timeouts, one more job times out and one completes. A chain of another user's runs meanwhile."""
    history = [run(n, 48, "TIMEOUT") for n in range(5)]
    chain = [run(10 + 48 * n, 48, "TIMEOUT", user="v") for n in range(5)]
    jobs = table(*history, *chain, run(200, 48, "TIMEOUT"), run(205, 20, "COMPLETED", cpus=100))
    since = str(T0 + 200 * HOUR)
    alerts = evaluate(jobs, at="running", every_hours=8, test_from=since).alarms.loc["0.5"]
    names = ["right_share", "median_notice_hours", "saved_core_hours", "destroyed_core_hours", "deliberate_core_hours"]
    assert alerts[names].tolist() == [0.5, 40, 400, 300, 420]
    warnings = evaluate(jobs, test_from=since).alarms.loc["0.5"]
    assert warnings[["caught_core_hours", "healthy_core_hours", "deliberate_core_hours"]].tolist() == [480, 2_000, 480]


def test_only_jobs_that_are_running_are_scored(store, caplog):
    states = ["RUNNING", "SUSPENDED", "COMPLETING", "PENDING", "RUNNING"]
    jobs = pd.DataFrame({"user": "u", "state": states, "start": ["2025-03-15T10:00Z"] * 4 + [None]})
    scores = Predictor(store).score(jobs, now="2025-03-15T12:00Z", running=True)
    assert scores[["job_id", "elapsed_s"]].to_numpy().tolist() == [["1", 7_200]]
    assert "4 of 5 jobs were not known to be running" in caplog.text


def test_a_stored_job_whose_end_never_came_stops_running(tmp_path):
    jobs = table(run(920, None, "RUNNING"), run(950, None, "RUNNING"))
    assert Predictor.train(jobs, tmp_path).running_jobs(str(NOW))["job_id"].tolist() == ["2"]


def test_the_command_scores_the_stores_jobs(jobrisk, tmp_path):
    running = [run(990, None, "RUNNING", user=user, cpus=cpus) for user, cpus in (("u", 1), ("v", 500))]
    Predictor.train(table(run(0, 48, "TIMEOUT"), *running), tmp_path / "model")
    command = "score", "--running", "--model", "model", "--now", NOW
    assert [job["user"] for job in json.loads(jobrisk(*command, "--format", "json").stdout)] == ["v", "u"]
    assert "has run" in jobrisk(*command).stdout.splitlines()[0]
    assert "Runtime: 10:00:00 so far, and about " in jobrisk(*command, "--user", "u").stdout
    assert jobrisk(*command, "--job", "99", "--format", "csv").stdout.count("\n") == 1
    jobrisk(*command, "--name", "x", status=2)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"every_hours": 0}, "a minute to a year"),
        ({"every_hours": 8_000}, "no job was running"),
        ({"at": "start", "every_hours": 1}, "is for"),
    ],
)
def test_a_step_that_makes_no_sense_is_refused(site, options, said):
    with pytest.raises(JobriskError, match=said):
        evaluate(site[:50], **{"at": "running"} | options)


@pytest.mark.parametrize(
    ("elapsed", "limit", "said"),
    [
        (600, 48 * HOUR, "it has run 10 minutes of its 48 hours"),
        (2_400, 5_400, "it has run 40 of its 90 minutes"),
        (30, 60, "it has run 30 seconds of its 1 minute"),
        (HOUR, 4.5 * HOUR, "it has run 1:00:00 of its 4:30:00"),
        (3 * HOUR, np.nan, "it has run for 3 hours"),
        (3 * HOUR, HOUR, "it has run for 3 hours, past its limit of 1:00:00"),
    ],
)
def test_progress_is_told_in_the_limits_unit(elapsed, limit, said):
    assert progress_of(elapsed, limit) == said
