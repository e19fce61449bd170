import numpy as np
import pandas as pd
import pytest
from scipy.stats import CensoredData, ecdf

from jobrisk.features.vocabulary import HOUR
from jobrisk.models.bmbp import WaitHistory, bmbp_bounds, rank
from jobrisk.models.wait import correction
from jobrisk.predictor import JobriskError, Predictor, Settings, evaluate
from sites import T0, blank_site, table, timeline_of, with_failures


@pytest.mark.parametrize(("waits", "expected"), [(0, None), (58, None), (59, 59), (100, 99), (500, 484), (1000, 962)])
def test_the_published_ranks(waits, expected):
    assert rank(waits) == expected


@pytest.mark.parametrize(("waits", "misses"), [([1, 9] * 100, 3), (range(200), 28)])
def test_a_run_of_misses_cuts_the_history_sooner_where_waits_are_independent(waits, misses):
    history = WaitHistory()
    for wait in waits:
        history.observe(wait, None)
    for _ in range(misses):
        assert len(history.waits) >= 200
        history.observe(history.bound() + 1, history.bound())
    assert len(history.waits) == 59


def test_bmbp_keeps_partitions_and_sizes_apart_and_knows_only_earlier_starts():
    kinds = [("p", 1, 10), ("p", 64, 20), ("q", 1, 30)]
    past = [
        {"partition": p, "cpus": cpus, "submit": n, "start": n + wait} for n in range(60) for p, cpus, wait in kinds
    ]
    asked = [{"partition": p, "cpus": cpus, "submit": 500} for p, cpus, _ in [*kinds, ("p", 8, 0), ("new", 1, 0)]]
    timeline = timeline_of(table(*past, {"partition": "p", "cpus": 1, "submit": 60, "start": 500}, *asked))
    assert bmbp_bounds(timeline, timeline.jobs[181:], np.full(5, T0 + 500), 0.95).tolist() == [10, 20, 30, 20, 30]


@pytest.mark.parametrize(("waiting", "expected"), [(0, 1.0), (20, 2.0)])
def test_jobs_still_waiting_are_evidence(waiting, expected):
    timeline = timeline_of(table(*[{"start": 940}] * 100, *[{"state": "PENDING"}] * waiting))
    jobs = 100 + waiting
    assert correction(timeline, slice(0, jobs), np.full(jobs, 940.0), T0 + 1_940, 0.95) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_correction_is_scipys_kaplan_meier_quantile(seed):
    waits = np.random.default_rng(seed).exponential(1_500, 400).astype(int) + np.arange(400) % 2
    timeline = timeline_of(table(*({"submit": 10 * n, "start": 10 * n + wait} for n, wait in enumerate(waits))))
    seen = np.minimum(waits, 6_000 - 10 * np.arange(400))
    ratios = CensoredData.right_censored((seen + 60) / 2_000, 10 * np.arange(400) + waits >= 6_000)
    survival = ecdf(ratios).sf
    expected = survival.quantiles[np.argmax(survival.probabilities <= 0.1)]
    assert 1 < expected < 3
    assert correction(timeline, slice(0, 400), np.full(400, 1_940.0), T0 + 6_000, 0.9) == pytest.approx(expected)


def with_waits(site, waits):
    start = site["submit"] + pd.to_timedelta(np.round(waits), "s")
    return with_failures(site.assign(start=start, end=start + pd.Timedelta(seconds=10)), 0.1)


@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_bound_holds_at_its_level_and_is_tighter_than_bmbp(level):
    site = blank_site(4_000, users=2)
    site = with_waits(site, np.random.default_rng(0).exponential(np.where(site["user"] == "u0", 600, 30_000)))
    wait = evaluate(site, Settings(method="coarse", wait_level=level), targets=["wait"]).wait
    assert level <= wait["coverage"]["jobrisk"] <= 1 - (1 - level) / 4
    assert wait["pinball_loss_s"]["jobrisk"] < 0.75 * wait["pinball_loss_s"]["BMBP"]


def test_the_correction_follows_a_queue_that_slows_after_the_fit():
    site = blank_site(6_000, users=5)
    site = with_waits(site, np.random.default_rng(0).exponential(np.where(site.index < 3_000, 600, 1_500)))
    bounds = evaluate(site, Settings(method="coarse"), targets=["wait"]).predictions["wait_bound_s"]
    waits = (site["start"] - site["submit"]).dt.total_seconds()[3_000:].to_numpy()
    assert np.mean((waits <= bounds)[1_000:]) > 0.94


def test_the_bound_is_on_the_further_wait(tmp_path):
    site = with_waits(blank_site(3_000, users=5), np.random.default_rng(0).uniform(9, 10, 3_000) * HOUR)
    predictor, submit = (
        Predictor.train(site, tmp_path, Settings(method="coarse")),
        site["end"].max() + pd.Timedelta(seconds=1),
    )
    job = pd.DataFrame({"user": ["u0"], "submit": submit})
    fresh, later = (predictor.score(job, now=submit + pd.Timedelta(hours=h))["wait_bound_s"].item() for h in (0, 8))
    assert 9.9 * HOUR < fresh < 12 * HOUR
    assert 1.9 * HOUR < later < 6 * HOUR


def test_a_log_with_no_waits_gives_zero_and_says_why(tmp_path):
    score = Predictor.train(with_failures(blank_site(400), 0.1), tmp_path).score(pd.DataFrame({"user": ["u0"]})).iloc[0]
    assert (score["wait_bound_s"], score["wait_note"]) == (0, "the log records no waits")


def test_with_little_history_bmbp_serves(tmp_path):
    predictor = Predictor.train(with_waits(blank_site(100), np.arange(1, 101)), tmp_path)
    assert predictor.windows[-1].wait_method == "BMBP"
    assert predictor.score(pd.DataFrame({"user": ["u0"]}))["wait_bound_s"].item() >= 97


def test_a_level_out_of_range_is_refused():
    with pytest.raises(JobriskError, match=r"wait_level should be from 0\.5 to 0\.99"):
        Settings(wait_level=95)
