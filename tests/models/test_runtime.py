import numpy as np
import pandas as pd
import pytest

from jobrisk.features.registry import HISTORY
from jobrisk.features.vocabulary import HOUR
from jobrisk.models.runtime import LastTwo, Pooled, Prep
from jobrisk.predictor import Predictor, Settings, evaluate
from jobrisk.predictor.store import cache
from sites import T0, blank_site, table, timeline_of


def lasting(site, runtimes, state="COMPLETED"):
    return site.assign(end=site["start"] + pd.to_timedelta(np.round(runtimes), "s"), state=state)


@pytest.mark.parametrize(
    ("time", "limit", "expected"), [(50, None, HOUR), (101, None, 100), (999, None, 300), (999, 60, 60)]
)
def test_last_two(time, limit, expected):
    runs = ({"start": 0, "end": end, "state": "COMPLETED"} for end in (100, 200, 400))
    timeline = timeline_of(table(*runs, {"end": 500, "state": "CANCELLED"}, {"submit": 1, "time_limit_s": limit}))
    frame = HISTORY.of_rows(timeline, np.array([4]), np.array([T0 + time]))
    assert np.expm1(LastTwo().predict(frame)) == pytest.approx([expected])


def test_prep_has_a_regressor_for_each_path_cluster_and_backs_off_to_the_parent_and_then_the_user():
    """The features are blanked, so that only the choice of regressor can tell jobs apart."""
    runtimes, site = {"/p/mof": 10, "/p/zeolite": 1_000, "/q/wrf": 100_000}, blank_site(304)
    unseen = ["/p/mof/run900", "/p/zeolite/run900", "/p/mof/unseen", "/elsewhere"]
    site["workdir"] = [f"{parent}/run{n}" for n in range(100) for parent in runtimes] + unseen
    timeline = timeline_of(site)
    frame = HISTORY.of_rows(timeline, np.arange(304), timeline.jobs.submit)
    frame.matrix[:] = 0
    model = Prep(frame[:300], np.log(np.tile(list(runtimes.values()), 100)), np.ones(300))
    assert np.exp(model.predict(frame[300:])) == pytest.approx([10, 1_000, 10, 1_000])


def test_prep_serves_where_it_is_clearly_best_and_is_otherwise_fitted_only_for_an_evaluation(
    site, tmp_path, monkeypatch
):
    def regressors(folder):
        predictor = Predictor.train(site[:600], folder)
        model = cache.load_fit(folder, predictor.manifest).models["runtime"]
        return predictor.windows[-1].runtime_winner, [type(each) for each in model.estimates.values()]

    assert regressors(tmp_path / "usual") == ("pooled", [Pooled])
    for loser in (Pooled, LastTwo):
        monkeypatch.setattr(loser, "predict", lambda self, frame: np.zeros(len(frame)))
    assert regressors(tmp_path / "handicapped") == ("PREP", [Prep])


def test_interleaved_applications_are_told_apart_and_the_bound_covers():
    site, random = blank_site(3_000, users=3), np.random.default_rng(7)
    which = random.integers(3, size=len(site))
    site["name"] = np.array(["align", "relax", "sweep"])[which]
    site = lasting(site, np.array([60, 600, 6_000])[which] * random.lognormal(0, 0.2, len(site)))
    runtime = evaluate(site, Settings(method="coarse"), targets=["runtime"]).runtime
    assert runtime["accuracy"]["jobrisk"] > 0.8 > 0.5 > runtime["accuracy"]["Last-2"]
    assert 0.92 < runtime["bound_coverage"]["jobrisk"] < 0.98


def test_the_bound_exceeds_a_limit_that_jobs_run_into_and_the_estimate_does_not(tmp_path):
    site = blank_site(1_000, users=2).assign(time_limit_s=HOUR)
    doomed = site["user"] == "u0"
    site = lasting(site, np.where(doomed, HOUR, 120), np.where(doomed, "TIMEOUT", "COMPLETED"))
    slow, quick = Predictor.train(site, tmp_path).score(pd.DataFrame({"user": ["u0", "u1"]})).to_dict("records")
    assert slow["runtime_s"] == pytest.approx(HOUR, rel=0.03)
    assert slow["runtime_bound_s"] > HOUR
    assert quick["advice"] == ["lower --time to 0:20:00, which may let it start sooner"]


def test_a_log_without_start_times_gives_no_runtime(tmp_path):
    site = lasting(blank_site(300), np.full(300, 9)).drop(columns=["start", "start_unknown"])
    score = Predictor.train(site, tmp_path).score(pd.DataFrame({"user": ["u0"]}))
    assert score[["runtime_s", "runtime_bound_s"]].isna().all(axis=None)
