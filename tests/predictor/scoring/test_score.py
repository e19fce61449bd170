import numpy as np
import pandas as pd
import pytest

from jobrisk.features import registry
from jobrisk.features.schema import AT_SUBMISSION, as_of
from jobrisk.models.schedule import MOST_ON_RECORD, on_record
from jobrisk.predictor import JobriskError, Predictor, Settings, evaluate
from jobrisk.predictor.scoring import known_jobs
from sites import T0, blank_site, table, with_failures

LATER = "2025-03-15T12:00:00Z"


@pytest.mark.parametrize("at", ["submit", "start"])
@pytest.mark.usefixtures("rough_models")
def test_a_live_score_equals_the_replay(store, site, at):
    replayed = evaluate(site, at=at, test_from=site["submit"][1_200]).predictions.set_index("job_id")
    predictor, replayed = Predictor(store), replayed.drop(columns=["state", "failed"])
    for _, job in site[1_200::100].sort_values(at).iterrows():
        snapshot = as_of(site, int(job[at].timestamp()))
        # The store has not heard of the queue: the jobs to score bring it along.
        predictor.update(snapshot[snapshot["state"] != "PENDING"])
        queue = snapshot[snapshot["state"] == "PENDING"][list(AT_SUBMISSION)]
        live = predictor.score(queue, now=job[at]).set_index("job_id")[replayed.columns]
        pd.testing.assert_frame_equal(live.loc[[job["job_id"]]], replayed.loc[[job["job_id"]]], rtol=1e-12)
    assert len(on_record(predictor.manifest.schedule, predictor.windows[-1].start)) == MOST_ON_RECORD


@pytest.mark.parametrize("method", ["coarse", "fine"])
@pytest.mark.usefixtures("only_failure")
def test_a_static_live_score_equals_the_replay(site, tmp_path, method):
    past = site[site["end"] < site["submit"][900]]
    job = site[900:901].assign(submit=past["end"].max() + pd.Timedelta(seconds=1))
    now, settings = job["submit"].item(), Settings(method=method)
    live = Predictor.train(past, tmp_path, settings).score(job, now=now)
    assert live["p_fail"].item() == pytest.approx(
        evaluate([past, job], settings, test_from=now).predictions["p_fail"].item(), rel=1e-12
    )


@pytest.mark.usefixtures("rough_models")
def test_a_score_in_the_past_sees_neither_later_outcomes_nor_a_later_model(store, site, caplog):
    job = site[500:501]
    replayed = evaluate(site[:501], test_from=job["submit"].item()).predictions.set_index("job_id")
    scored = Predictor(store).score(job, now=job["submit"].item())
    assert scored["p_fail"].item() == pytest.approx(replayed["p_fail"][job["job_id"].item()], rel=1e-12)
    assert "one is fitted for that time" in caplog.text


def test_only_pending_jobs_are_scored_and_they_keep_their_order_and_index(store, caplog):
    jobs = pd.DataFrame({"user": ["z", "y", "x", "z"], "state": ["PENDING", "RUNNING", None, "FAILED"]}, list("dcba"))
    scores = Predictor(store).score(jobs, now=LATER)
    assert list(scores.columns[:5]) == ["job_id", "cluster", "submit", "p_fail", "tasks"]
    assert scores["job_id"].to_dict() == {"d": "1", "b": "3"}
    assert "2 of 4 jobs were not pending" in caplog.text
    assert Predictor(store).score(jobs[:0]).empty


def test_running_and_ended_jobs_in_the_file_count_as_history(store):
    ended = [{"submit": 80 * 86_400 + n * 60, "end": 80 * 86_400 + n * 60 + 9} for n in range(6)]

    def risk_after(state):
        jobs = table(*(job | {"start": job["submit"], "state": state} for job in ended), {"submit": 80 * 86_400 + 400})
        return Predictor(store).score(jobs, now=pd.Timestamp(T0 + 80 * 86_400 + 400, unit="s"))["p_fail"].item()

    assert risk_after("FAILED") > risk_after("COMPLETED") + 0.05


@pytest.mark.parametrize(
    "job",
    [{"user": "new"}, {"user": "new", "cluster": "new", "partition": "new"}, {"user": "user01", "name": "新しい"}],
)
def test_the_unseen_get_a_risk_near_the_sites_own(store, site, job):
    rate = site["state"].isin(["FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL"]).mean()
    assert rate / 2 < Predictor(store).score(pd.DataFrame([job]), now=LATER)["p_fail"].item() < rate * 3


def test_what_a_request_leaves_out_is_as_in_the_last_job_of_that_name(store, site):
    whole = site[990:1_000].drop_duplicates("name", keep="last").tail(1)[list(AT_SUBMISSION)]
    whole = whole.drop(columns=["job_id", "submit", "array_id"])
    predictor = Predictor(store)
    pd.testing.assert_frame_equal(
        predictor.score(whole[["user", "name"]], now=LATER), predictor.score(whole, now=LATER)
    )


def test_what_the_sites_log_never_records_does_not_make_a_request_look_new(site, tmp_path):
    predictor = Predictor.train(site[:100].drop(columns=["name", "workdir", "nodes"]), tmp_path)
    request = site[99:100][["user", "cpus", "gpus", "mem_mb", "time_limit_s"]]
    from_script = request.assign(name="job.sh", workdir="/home", nodes=3)
    pd.testing.assert_frame_equal(predictor.score(from_script, now=LATER), predictor.score(request, now=LATER))


def test_with_little_history_smoothed_rates_serve_and_say_so(tmp_path, caplog):
    site = blank_site(40, users=2)
    predictor = Predictor.train(with_failures(site, site["user"] == "u0"), tmp_path)
    caplog.clear()
    doomed, new, sound = predictor.score(pd.DataFrame({"user": ["u0", "new", "u1"]}))["p_fail"]
    assert 1 > doomed > 0.9 > new > 0.1 > sound > 0
    assert "smoothed failure rates" in caplog.text


@pytest.mark.parametrize("method", ["dynamic", "coarse", "fine"])
@pytest.mark.usefixtures("bare_models")
def test_with_no_failures_rates_serve_until_there_are_some(tmp_path, caplog, method):
    site = with_failures(blank_site(900), np.where(np.arange(900) < 500, 0, 0.3))
    predictor = Predictor.train(site[:500], tmp_path, Settings(method=method))
    assert 0 < predictor.score(pd.DataFrame({"user": ["new"]}))["p_fail"].item() < 0.01
    assert "of which 0 failed" in caplog.text
    assert predictor.update(site)
    assert predictor.windows[-1].candidates


def test_a_request_that_names_only_its_user_is_like_their_latest_job(store, site):
    latest = site[999:1_000][list(AT_SUBMISSION)].drop(columns=["job_id", "submit", "array_id"])
    predictor = Predictor(store)
    pd.testing.assert_frame_equal(predictor.score(latest[["user"]], now=LATER), predictor.score(latest, now=LATER))


def test_a_job_that_the_store_knows_needs_only_its_key(store, site):
    job, predictor = site[950:951][list(AT_SUBMISSION)].drop(columns="array_id"), Predictor(store)
    pd.testing.assert_frame_equal(
        predictor.score(job[["job_id", "user", "submit"]], now=LATER), predictor.score(job, now=LATER)
    )


def test_nothing_is_filled_in_from_the_same_second(store):
    job, predictor = pd.DataFrame({"user": ["user01"]}), Predictor(store)
    before = predictor.score(job, now=LATER)
    predictor.update(job.assign(job_id="9", name="huge", cpus=9_999, submit=LATER, end=None, state="PENDING"))
    pd.testing.assert_frame_equal(predictor.score(job, now=LATER), before)


def test_a_new_users_score_does_not_depend_on_who_else_is_scored(store):
    jobs = pd.DataFrame({"user": ["new", "user01"], "name": "relax", "workdir": "/home/x"})
    alone, together = (Predictor(store).score(some, now=LATER)["p_fail"][0] for some in (jobs[:1], jobs))
    assert alone == pytest.approx(together, rel=1e-12)


def test_in_a_log_only_the_queue_of_that_moment_is_scored(store, site):
    now = site["submit"][999]
    queue = site[(site["submit"] <= now) & (site["start"] >= now)]
    pd.testing.assert_frame_equal(
        Predictor(store).score(site, now=now)[["job_id", "submit"]], queue[["job_id", "submit"]]
    )


def test_a_long_queue_scores_the_same_in_batches(store, site, monkeypatch):
    queue, now = site[1_000:1_100][["user", "name", "submit"]], site["submit"][1_100]
    at_once = Predictor(store).score(queue, now=now)
    monkeypatch.setattr(known_jobs, "REQUESTS_IN_A_BATCH", 25)
    monkeypatch.setattr(registry, "QUERIES_AT_ONCE", 7)
    monkeypatch.setattr(registry, "JOBS_IN_A_PIECE", 50)
    pd.testing.assert_frame_equal(Predictor(store).score(queue, now=now), at_once)
    assert at_once["reasons"].map(len).any()


def test_without_start_times_ended_jobs_in_the_file_still_count(tmp_path):
    jobs = table(*({"submit": n, "end": n + 1, "state": "FAILED"} for n in range(9)), {"submit": 20})
    jobs = jobs.drop(columns=["start", "start_unknown"])
    assert Predictor.train(jobs[:1], tmp_path).score(jobs)["p_fail"].item() > 0.9


@pytest.mark.parametrize("method", ["dynamic", "coarse"])
def test_a_history_without_any_outcome_scores_by_rates(tmp_path, method):
    predictor = Predictor.train(table({"state": "PENDING"}), tmp_path, Settings(method=method))
    assert predictor.score(pd.DataFrame({"user": ["u"]}))["p_fail"].item() == pytest.approx(0.1)


def test_a_moment_before_all_history_scores_by_rates(store):
    assert Predictor(store).score(pd.DataFrame({"user": ["u"]}), now="2020-01-01")["p_fail"].item() == pytest.approx(
        0.1
    )


@pytest.mark.parametrize("jobs", [{"user": "u"}, [{"user": "u"}]])
def test_what_is_neither_a_path_nor_a_frame_is_refused(store, jobs):
    with pytest.raises(JobriskError, match="expected a path or a data frame"):
        Predictor(store).score(jobs)


@pytest.mark.usefixtures("bare_models")
def test_a_size_that_is_not_given_is_the_usual_one_not_a_missing_one(tmp_path):
    site = blank_site(600, users=30)
    site["cpus"] = pd.Series(8, site.index, "Int64").mask(site.index % 10 == 0)
    predictor = Predictor.train(with_failures(site, np.where(site["cpus"].isna(), 0.95, 0.05)), tmp_path)
    imputed, usual = (
        predictor.score(pd.DataFrame([{"user": "new"} | job]), now="2026-01-01") for job in ({}, {"cpus": 8})
    )
    pd.testing.assert_frame_equal(imputed, usual)


def test_naming_another_users_job_does_not_take_it_out_of_the_history(tmp_path):
    predictor = Predictor.train(table({"user": "alice", "start": 1, "end": 2, "state": "FAILED"}), tmp_path)
    guesses = (table({"user": "bob", "job_id": job_id})[["job_id", "user", "submit"]] for job_id in ("1", "2"))
    assert len({predictor.score(guess)["p_fail"].item() for guess in guesses}) == 1


def test_the_next_name_of_a_series_is_in_that_series_directory(tmp_path):
    failed = ({"submit": n, "start": n, "end": n + 1, "name": f"relax_{n}", "workdir": "/p"} for n in range(5))
    predictor = Predictor.train(table(*(job | {"state": "FAILED"} for job in failed)), tmp_path)
    (reasons,) = predictor.score(pd.DataFrame({"user": ["u"], "name": "relax_9"}))["reasons"]
    assert reasons[0].startswith("5 of your last 5 jobs like this one (named relax_* in /p) failed")


@pytest.mark.parametrize("only", [[True], [True, False, True]])
def test_a_mask_of_the_wrong_length_is_refused(store, only):
    with pytest.raises(JobriskError, match="a value for each of 2 jobs"):
        Predictor(store).score(pd.DataFrame({"user": ["a", "b"]}), only=only)
