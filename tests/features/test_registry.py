from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import feature_tables
import oracle
from jobrisk.features import registry
from jobrisk.features import timeline as limits
from jobrisk.features.registry import HISTORY, MEMORY, QUEUE, RUNNING
from jobrisk.features.schema import NEVER, as_of
from jobrisk.features.vocabulary import DAY
from sites import T0, features_of, messy_site, ordered, table, timeline_of

EVERY_SET = pytest.mark.parametrize(
    "features", [HISTORY, QUEUE, RUNNING, MEMORY], ids=["history", "queue", "running", "memory"]
)
ORACLES = {
    HISTORY: oracle.features,
    QUEUE: oracle.queue_features,
    RUNNING: oracle.running_features,
    MEMORY: oracle.memory_features,
}


def looks(jobs, seed, features):
    """Rows and times: while each job is in the queue, or for RUNNING while it runs."""
    first, last = jobs.submit, np.where(jobs.start < NEVER, jobs.start, np.minimum(jobs.end, jobs.submit + DAY))
    rows, share = np.arange(len(jobs)), np.random.default_rng(seed).choice([0, 0.5, 1], len(jobs))
    if features is RUNNING:
        first, last = jobs.start + 1, np.minimum(jobs.end, jobs.start + DAY)
        rows = rows[(jobs.start < NEVER) & (first <= last)]
    return rows, (first + (share * (last - first)).astype(np.int64))[rows]


def two_clusters_with_ranges(seed):
    site = messy_site(seed)
    ids = site["job_id"].mask(site.index % 9 == 0, site["job_id"] + "_[1-4]")
    return ordered(site.assign(job_id=ids, cluster=np.where(site.index % 5, "north", None)))


@EVERY_SET
@pytest.mark.parametrize("short_memory", [False, True])
def test_every_feature_equals_the_oracle(features, short_memory, monkeypatch):
    if short_memory:
        monkeypatch.setattr(limits, "USER_LOOKBACK_JOBS", 12)
        monkeypatch.setattr(limits, "USER_LOOKBACK_S", 4 * DAY)
        monkeypatch.setattr(limits, "SITE_LOOKBACK_JOBS", 30)
        monkeypatch.setattr(limits, "QUEUE_LOOKBACK_JOBS", 20)
        monkeypatch.setattr(registry, "JOBS_IN_A_PIECE", 25)
    site = two_clusters_with_ranges(seed := int(short_memory))
    timeline = timeline_of(site)
    (rows, times), jobs = looks(timeline.jobs, seed, features), oracle.plain_jobs(site, timeline.jobs)

    found = features_of(timeline, rows, times, features)[::2].reset_index(drop=True)
    slowly = [ORACLES[features](jobs, jobs[row], now) for row, now in zip(rows[::2], times[::2], strict=True)]
    expected = pd.DataFrame(slowly)[found.columns]

    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-5)
    assert (expected.nunique() > 1).mean() > 0.95


@EVERY_SET
@pytest.mark.parametrize("seed", range(3))
def test_the_future_changes_no_feature_by_one_bit(features, seed):
    site = messy_site(seed)
    whole = timeline_of(site)
    rows, times = looks(whole.jobs, seed, features)
    with_future = features_of(whole, rows, times, features)
    for at in range(0, len(rows), 30):
        without = features_of(timeline_of(as_of(site, times[at])), [rows[at]], [times[at]], features)
        np.testing.assert_equal(without.to_numpy()[0], with_future.to_numpy()[at])


@pytest.mark.parametrize(("time", "known"), [(100, 0), (101, 1)])
def test_an_outcome_is_known_from_the_second_after_it(time, known):
    timeline = timeline_of(table({"start": 1, "end": 100, "state": "FAILED"}, {"submit": 50}))
    assert np.expm1(features_of(timeline, [1], [T0 + time])["application.failures_in_a_row"][0]) == pytest.approx(known)


def test_a_resubmission_shows_its_retry_count_its_haste_and_its_change():
    run = {"name": "relax_1", "state": "TIMEOUT", "time_limit_s": 99}
    jobs = table(
        run | {"submit": 0, "start": 0, "end": 9, "state": "COMPLETED"},
        run | {"submit": 10, "start": 10, "end": 100},
        run | {"submit": 200, "start": 200, "end": 300},
        {"name": "other", "submit": 310, "start": 310, "end": 320, "state": "COMPLETED"},
        {"name": "relax_2", "submit": 360, "time_limit_s": 199},
    )
    features = features_of(timeline_of(jobs), [4], [T0 + 360]).iloc[0]
    assert np.expm1(features["application.failures_in_a_row"]) == pytest.approx(2)
    assert np.sinh(features["application.submitted_after_end"]) == pytest.approx(60)
    assert np.exp(features["application.time_limit_s_vs_success"]) == pytest.approx(2)
    assert features["user.failures_in_a_row"] == 0


def test_no_column_is_declared_twice():
    for features in (HISTORY, QUEUE, RUNNING, MEMORY):
        assert sorted(features.columns.values()) == list(range(len(features.topics)))
        assert set(features.topics) <= registry.TOPICS.keys()


def test_the_manual_has_the_registrys_tables():
    """If this fails, `python experiments/feature_tables.py` rewrites the page."""
    assert (Path(__file__).parents[2] / "docs" / "features.md").read_text() == feature_tables.page()
