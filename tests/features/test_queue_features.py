import numpy as np
import pytest

from jobrisk.features.table import DAY, NEVER, as_of
from sites import T0, messy_site, queue_of, table


def test_the_queue_by_hand():
    request = {"partition": "p", "cpus": 4, "time_limit_s": 600}
    jobs = table(
        request | {"submit": 0, "start": 10, "end": 20, "state": "COMPLETED"},
        request | {"submit": 0, "start": 60, "state": "RUNNING"},
        request | {"submit": 20, "job_id": "9_[1-5]", "user": "v", "state": "PENDING"},
        request | {"submit": 30, "end": 40, "state": "CANCELLED"},
        request | {"submit": 60, "partition": "q", "start": 120, "state": "RUNNING"},
        request | {"submit": 120},
    )
    features = queue_of(jobs).features_at(np.array([5]), np.array([T0 + 120]))
    expected = {
        "cluster.pending_jobs": 6,
        "partition.pending_cpus": 20,
        "partition.pending_work": 200,
        "partition.pending_age": 100,
        "user.pending_jobs": 1,
        "cluster.running_cpus": 4,
        "cluster.running_work": 4 * 9,
        "size.mean_wait_8": 35,
        "size.last_wait": 60,
        "user.previous_wait": 60,
    }
    assert {name: np.expm1(features[name][0]) for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_limit_counts_as_granted_once_its_job_has_started():
    queue = queue_of(table({"start": 5, "time_limit_s": 60}, {"start": 9, "time_limit_s": 600}, {}))
    assert [queue.longest_limits(np.array([2]), T0 + now).item() for now in (9, 10)] == [60, 600]


def test_a_job_whose_last_record_never_came_leaves_the_queue():
    queue = queue_of(table({"state": "PENDING"}, {"submit": 29 * DAY}))
    features = queue.features_at(np.array([1, 1]), T0 + DAY * np.array([29, 31]))
    assert np.expm1(features["cluster.pending_age"]) == pytest.approx([29 * DAY, 2 * DAY], rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_future_changes_no_feature_by_one_bit(seed):
    site = messy_site(seed)
    whole = queue_of(site)
    for row in range(30, len(site), 30):
        start = whole.timeline.start[row]
        asked = np.array([row]), np.array([start if start < NEVER else whole.timeline.submit[row]])
        np.testing.assert_equal(whole.features_at(*asked), queue_of(as_of(site, asked[1][0])).features_at(*asked))
