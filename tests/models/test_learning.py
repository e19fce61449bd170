"""What the models can learn, on synthetic sites with one planted signal each."""

import string

import numpy as np
import pandas as pd
import pytest

from jobrisk.models.retraining import fit_windows
from jobrisk.models.runner import Runner
from jobrisk.predictor import Predictor, Settings, evaluate
from sites import blank_site, timeline_of, with_failures


def words(count, seed=0):
    random = np.random.default_rng(seed)
    return ["".join(random.choice(list(string.ascii_lowercase), 10)) for _ in range(count)]


def risks_of_unseen(column, seen, unseen, clustering, folder):
    """Every other word is doomed. Each job has a text of its own; returns the mean risks of new ones."""
    stems, site = words(20), blank_site(900)
    stem = np.random.default_rng(1).integers(len(stems), size=len(site))
    site[column] = [seen(stems[which], number) for number, which in enumerate(stem)]
    site = with_failures(site, np.where(stem % 2, 0.9, 0.05))
    predictor = Predictor.train(site, folder, Settings(clustering=clustering))
    pending = pd.DataFrame({"user": "u0", column: [unseen(word) for word in stems]})
    risk = predictor.score(pending, now=site["end"].max() + pd.Timedelta(hours=1))["p_fail"]
    return risk[1::2].mean(), risk[::2].mean()


@pytest.mark.parametrize(("clustering", "carries"), [("fuzzy", True), ("off", False)])
@pytest.mark.usefixtures("only_failure")
def test_what_one_directory_taught_carries_to_its_unseen_sibling(clustering, carries, tmp_path):
    doomed, sound = risks_of_unseen(
        "workdir",
        lambda word, n: f"/home/u/{word}/run{n}",
        lambda word: f"/home/u/{word}/run2000",
        clustering,
        tmp_path,
    )
    assert doomed - sound > 0.6 if carries else doomed == sound


@pytest.mark.parametrize(("clustering", "carries"), [("fuzzy", True), ("keys", False), ("off", False)])
@pytest.mark.usefixtures("only_failure")
def test_what_one_name_taught_carries_to_a_near_miss(clustering, carries, tmp_path):
    doomed, sound = risks_of_unseen(
        "name", lambda word, n: f"{word}_{n}", lambda word: f"{word[:4]}{word[5:]}_v2", clustering, tmp_path
    )
    assert doomed - sound > 0.6 if carries else doomed == sound


@pytest.mark.usefixtures("only_failure")
def test_the_fine_model_wins_where_users_follow_opposite_rules():
    site = blank_site(3_000, users=4)
    site["mem_mb"] = np.random.default_rng(2).integers(1_000, 100_000, len(site))
    doomed = (site["mem_mb"] > 50_000) ^ site["user"].isin(["u0", "u1"])
    site = with_failures(site, np.where(doomed, 0.95, 0.05))
    coarse, fine = (evaluate(site, Settings(method=method)) for method in ("coarse", "fine"))
    assert fine.windows[0].specialists >= 2
    assert fine.metrics["brier_skill"]["jobrisk"] > coarse.metrics["brier_skill"]["jobrisk"] + 0.1


@pytest.mark.usefixtures("only_failure")
def test_the_fine_model_is_the_coarse_one_where_no_user_has_enough_history():
    site = with_failures(blank_site(1_000, users=10), 0.2)
    pd.testing.assert_frame_equal(
        *(evaluate(site, Settings(method=method)).predictions for method in ("coarse", "fine"))
    )


@pytest.mark.usefixtures("only_failure")
def test_the_winner_changes_when_the_data_does():
    site = blank_site(3_000, days=300)
    site["mem_mb"] = np.random.default_rng(3).integers(1_000, 100_000, len(site))
    chance = np.where(site.index < 1_800, 0.3, np.where(site["mem_mb"] > 50_000, 0.9, 0.05))
    settings = Settings(window_days=40, max_window_days=40, train_days=(40, 365))
    before, *_, after = evaluate(with_failures(site, chance), settings, test_from=site["submit"][1_700]).windows

    assert before.winner == "blend, 365 days" != after.winner
    scores = {str(candidate): candidate.brier for candidate in after.candidates}
    assert scores[after.winner] < 0.9 * scores[before.winner]
    assert scores["lightgbm, 40 days"] < scores["lightgbm, 365 days"]


@pytest.mark.usefixtures("only_failure")
def test_rare_failures_are_told_apart_and_the_probabilities_stay_true(monkeypatch):
    monkeypatch.setattr("jobrisk.models.sampling.MOST_IN_FIT", 2_500)
    monkeypatch.setattr("jobrisk.models.sampling.MOST_IN_TRIAL", 1_500)
    site = blank_site(12_000, users=10)
    site["cpus"] = np.random.default_rng(4).choice([1, 64], len(site), p=[0.95, 0.05])
    result = evaluate(with_failures(site, np.where(site["cpus"] == 64, 0.35, 0.003)), Settings(method="coarse"))
    figures = result.metrics.loc["jobrisk"]
    assert figures["roc_auc"] > 0.85
    assert figures["brier_skill"] > 0.2
    assert figures["calibration_error"] < 0.01


@pytest.mark.usefixtures("fresh_fits")
def test_the_number_of_threads_changes_nothing(site):
    timeline, rows = timeline_of(site), np.arange(600, 700)
    submit = timeline.jobs.submit
    fits = [fit_windows(timeline, [int(submit[600])], Settings(), Runner(threads=n))[0] for n in (1, 6)]
    assert fits[0].record.winner == fits[1].record.winner
    frames = {features: features.of_rows(timeline, rows, submit[rows]) for features in fits[0].feature_sets}
    predicted = (pd.DataFrame(fit.predict(frames)) for fit in fits)
    pd.testing.assert_frame_equal(*predicted, check_exact=True)


def test_each_kind_of_failure_is_told_from_the_others():
    site = blank_site(2_000, users=4)
    site["mem_mb"] = np.random.default_rng(6).choice([1_000, 8_000], len(site))
    site = with_failures(site, 0.5)
    site.loc[site["state"] == "FAILED", "state"] = site["mem_mb"].map({1_000: "OUT_OF_MEMORY", 8_000: "TIMEOUT"})
    result = evaluate(site, Settings(method="coarse"), targets=["failure"])
    predicted = result.predictions.merge(site[["job_id", "mem_mb"]])
    kinds = predicted[["p_timeout", "p_out_of_memory", "p_node_fail", "p_error"]]
    np.testing.assert_allclose(kinds.sum(axis=1), predicted["p_fail"])
    np.testing.assert_allclose(kinds.groupby(predicted["mem_mb"]).mean(), [[0, 0.5, 0, 0], [0.5, 0, 0, 0]], atol=0.06)
    assert (result.kinds["brier_skill"][["timeout", "out_of_memory"]] > 0.25).all()
