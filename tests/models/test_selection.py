import numpy as np
import pytest

from jobrisk.features.vocabulary import DAY
from jobrisk.models import sampling
from jobrisk.models.sampling import Sample, split_point
from jobrisk.models.selection import Calibration, HeldOut, alarm_threshold
from sites import blank_site, table, timeline_of, with_failures

JOBS = 6_000
TRUTH = np.random.default_rng(5).beta(1, 4, JOBS)


@pytest.fixture(scope="module")
def timeline():
    return timeline_of(with_failures(blank_site(JOBS, users=20), TRUTH))


@pytest.fixture
def everything():
    return Sample(np.arange(JOBS), np.ones(JOBS))


def test_a_clearly_better_candidate_wins_and_a_lucky_one_does_not(timeline, everything):
    held_out, flat = HeldOut(timeline.jobs, everything.weights), np.full(JOBS, 0.2)
    assert held_out.selected([flat, (flat + TRUTH) / 2, TRUTH]) == 2
    lucky = TRUTH.copy()
    lucky[0] = timeline.jobs.label[0]
    assert held_out.loss(lucky) < held_out.loss(TRUTH)
    assert held_out.selected([TRUTH, lucky]) == 0


def test_overconfident_scores_are_corrected_and_honest_ones_are_not(timeline, everything):
    held_out, overconfident = HeldOut(timeline.jobs, everything.weights), Calibration(3, 1.8)(TRUTH)
    assert overconfident.mean() == pytest.approx(TRUTH.mean(), abs=0.02)
    assert np.abs(overconfident - TRUTH).mean() > 0.08
    assert np.abs(held_out.calibration(overconfident)(overconfident) - TRUTH).mean() < 0.03
    assert held_out.calibration(TRUTH) == Calibration()


@pytest.mark.parametrize(("precision", "threshold"), [(0.9, 0.8), (0.8, 0.55), (0.5, 0.55), (0.99, None)])
def test_the_threshold_is_the_lowest_that_gives_the_precision(precision, threshold):
    risk = np.repeat([0.4, 0.7, 0.9], 1_000)
    labels = np.tile(np.arange(1_000) / 1_000, 3) < risk + 0.03
    assert alarm_threshold(risk, labels, np.ones(len(risk)), precision) == pytest.approx(threshold)


def test_a_few_lucky_warnings_set_no_threshold():
    risk = np.repeat([0.1, 0.55], [1_000, 3])
    assert alarm_threshold(risk, risk > 0.5, np.ones(len(risk)), 0.8) is None


def test_a_capped_sample_favours_the_rare_class_and_its_weights_undo_that(everything):
    timeline = timeline_of(with_failures(blank_site(JOBS), 0.03))
    sample = sampling.capped(timeline, everything, 2_000)
    failed = timeline.failed[sample.rows]
    assert len(sample) == pytest.approx(2_000, rel=0.06)
    assert failed.mean() > 2.5 * timeline.failed.mean()
    assert np.average(failed, weights=sample.weights) == pytest.approx(timeline.failed.mean(), rel=0.1)


def test_a_burst_counts_for_less_than_its_size():
    timeline = timeline_of(table(*[{}] * 4, {"user": "v", "submit": 1}, {"submit": DAY}))
    assert sampling.burst_weighted(timeline, np.arange(6)).weights == pytest.approx(
        np.cbrt([1, 1 / 2, 1 / 3, 1 / 4, 1, 1])
    )


def test_a_busy_site_keeps_training_windows_of_different_lengths(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_OUTCOMES", 100)
    assert [sampling.window_begins(np.arange(1_000), 1_000, days, 300) for days in (300, 30)] == [900, 990]


def test_failures_that_are_all_recent_are_not_all_held_out():
    timeline = timeline_of(with_failures(blank_site(300), np.arange(300) >= 280))
    assert split_point(timeline, Sample(np.arange(300), np.ones(300))) == 290
