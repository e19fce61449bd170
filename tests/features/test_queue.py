import numpy as np
import pytest

from jobrisk.features.registry import QUEUE
from jobrisk.features.vocabulary import DAY
from sites import T0, features_of, table, timeline_of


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
    features = features_of(timeline_of(jobs), [5], [T0 + 120], QUEUE)
    expected = {
        "queue_cluster.pending_jobs": 6,
        "queue_partition.pending_cpus": 20,
        "queue_partition.pending_work": 200,
        "queue_partition.pending_age": 100,
        "queue_user.pending_jobs": 1,
        "queue_cluster.running_cpus": 4,
        "queue_cluster.running_work": 4 * 9,
        "queue_size.mean_wait_8": 35,
        "queue_size.last_wait": 60,
        "queue_user.previous_wait": 60,
    }
    assert {name: np.expm1(features[name][0]) for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_job_whose_last_record_never_came_leaves_the_queue():
    timeline = timeline_of(table({"state": "PENDING"}, {"submit": 29 * DAY}))
    features = features_of(timeline, [1, 1], T0 + DAY * np.array([29, 31]), QUEUE)
    assert np.expm1(features["queue_cluster.pending_age"]).tolist() == pytest.approx([29 * DAY, 2 * DAY], rel=1e-5)
