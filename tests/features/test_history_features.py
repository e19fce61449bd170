import numpy as np
import pandas as pd
import pytest

import oracle
from jobrisk.features import questions
from jobrisk.features.history_features import features_at
from jobrisk.features.table import DAY, NEVER, as_of
from sites import T0, messy_site, table, timeline_of


def moments_in_queue(timeline, seed):
    last = np.where(timeline.start < NEVER, timeline.start, np.minimum(timeline.end, timeline.submit + DAY))
    share = np.random.default_rng(seed).choice([0, 0.5, 1], len(last))
    return timeline.submit + (share * (last - timeline.submit)).astype(np.int64)


@pytest.mark.parametrize("short_memory", [False, True])
@pytest.mark.parametrize("seed", [0, 1])
def test_every_feature_equals_the_oracle(seed, short_memory, monkeypatch):
    if short_memory:
        monkeypatch.setattr(questions, "USER_LOOKBACK_JOBS", 12)
        monkeypatch.setattr(questions, "USER_LOOKBACK_S", 4 * DAY)
        monkeypatch.setattr(questions, "SITE_LOOKBACK_JOBS", 30)
    site = messy_site(seed)
    timeline = timeline_of(site)
    moments = moments_in_queue(timeline, seed)
    jobs = oracle.plain_jobs(site, timeline.groups)

    found = pd.DataFrame(features_at(timeline, np.arange(len(site)), moments))
    expected = pd.DataFrame([oracle.features(jobs, job, now) for job, now in zip(jobs, moments, strict=True)])

    pd.testing.assert_frame_equal(found, expected, check_like=True, check_dtype=False, atol=1e-5)
    assert (expected.nunique() > 1).mean() > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_the_future_changes_no_feature_by_one_bit(seed):
    site = messy_site(seed)
    whole = timeline_of(site)
    moments = moments_in_queue(whole, seed)
    for row in range(60, len(site), 60):
        asked = np.array([row]), moments[[row]]
        with_future = features_at(whole, *asked)
        without = features_at(timeline_of(as_of(site, moments[row])), *asked)
        np.testing.assert_equal(with_future, without)


@pytest.mark.parametrize(("moment", "known"), [(100, 0), (101, 1)])
def test_an_outcome_is_known_from_the_second_after_it(moment, known):
    timeline = timeline_of(table({"start": 1, "end": 100, "state": "FAILED"}, {"submit": 50}))
    features = features_at(timeline, np.array([1]), np.array([T0 + moment]))
    assert np.expm1(features["application.failures_in_a_row"]) == pytest.approx([known])


def test_a_resubmission_shows_its_retry_count_its_haste_and_its_change():
    failure = {"name": "relax_1", "state": "TIMEOUT", "time_limit_s": 99}
    jobs = table(
        failure | {"submit": 0, "start": 0, "end": 100},
        failure | {"submit": 200, "start": 200, "end": 300},
        {"name": "other", "submit": 310, "start": 310, "end": 320, "state": "COMPLETED"},
        {"name": "relax_2", "submit": 360, "time_limit_s": 199},
    )
    features = features_at(timeline_of(jobs), np.array([3]), np.array([T0 + 360]))
    assert np.expm1(features["application.failures_in_a_row"]) == pytest.approx([2])
    assert np.sinh(features["application.submitted_after_end"]) == pytest.approx([60])
    assert np.exp(features["application.time_limit_s_vs_last"]) == pytest.approx([2])
    assert features["user.failures_in_a_row"] == [0]
