from itertools import permutations

import pandas as pd
import pytest

from jobrisk.features.merging import merge_records, news
from sites import T0, table

PENDING = table({"state": "PENDING", "time_limit_s": 300})
RUNNING = table({"state": "RUNNING", "start": 10, "time_limit_s": 300})
ENDED = table({"state": "FAILED", "start": 10, "end": 20, "time_limit_s": 300})


@pytest.mark.parametrize("records", list(permutations([PENDING, RUNNING, ENDED])))
def test_the_most_final_record_gives_the_outcome(records):
    pd.testing.assert_frame_equal(merge_records(*records), ENDED)


def test_the_first_record_gives_the_request_and_later_ones_fill_its_gaps():
    merged = merge_records(PENDING, ENDED.assign(time_limit_s=3_000, account="physics"))
    assert merged[["time_limit_s", "account", "state"]].to_numpy().tolist() == [[300, "physics", "FAILED"]]


def test_requeues_and_other_clusters_are_other_attempts():
    jobs = table(*({"job_id": "1", "cluster": name, "submit": at} for name, at in [("a", 0), ("a", 5), ("b", 0)]))
    assert len(merge_records(jobs, jobs)) == 3


def test_an_export_without_the_cluster_adds_no_duplicate():
    named = ENDED.assign(cluster="north")
    pd.testing.assert_frame_equal(merge_records(PENDING, named, RUNNING), named)


def test_a_corrected_outcome_replaces_the_old_one():
    assert merge_records(ENDED, ENDED.assign(state="NODE_FAIL"))["state"].tolist() == ["NODE_FAIL"]


def test_ties_are_ordered_by_id_however_they_arrive():
    jobs = table(*({"job_id": job, "submit": at} for job, at in [("9", 0), ("10", 0), ("11", 0), ("2", 1), ("3", 1)]))
    for seed in range(5):
        assert merge_records(jobs.sample(frac=1, random_state=seed))["job_id"].tolist() == ["9", "10", "11", "2", "3"]


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("7_1 7_[2-4%1]", "7_1", "7_1 7_[2-4%1]"),
        ("7_1 7_[2-4%1]", "7_2 7_[3-4%1]", "7_1 7_2 7_[3-4%1]"),
        ("7_[1-9]", "7_1 7_5", "7_1 7_5 7_[2-4,6-9]"),
        ("7_[1-2]", "7_1 7_2", "7_1 7_2"),
        ("7_1 7_2 7_3", "7_[2-3]!", "7_1 7_[2-3]"),
    ],
)
def test_each_array_task_is_kept_once(first, second, merged):
    def tasks(ids, cluster):
        """An id with ! has ended."""
        rows = ({"job_id": task.rstrip("!"), "end": 9 if "!" in task else None} for task in ids.split())
        return table(*(row | {"array_id": "7", "cluster": cluster} for row in rows))

    first, second = tasks(first, None), tasks(second, "north")
    assert merge_records(first, second)["job_id"].tolist() == merged.split()
    assert merge_records(merge_records(second, first), first)["job_id"].tolist() == merged.split()


def test_a_range_gives_up_tasks_that_have_seconds_but_not_another_clusters():
    waiting, task = {"job_id": "7_[1-2]", "array_id": "7"}, {"job_id": "7_1", "array_id": "7", "submit": 9, "end": 20}
    merged = merge_records(table(waiting | {"cluster": "a"}, waiting | {"cluster": "b"}, task | {"cluster": "a"}))
    assert sorted(merged["cluster"] + merged["job_id"]) == ["a7_1", "a7_[2]", "b7_[1-2]"]


def test_a_rerun_with_the_same_submission_time_is_another_attempt():
    rerun = table({"state": "COMPLETED", "start": 30, "end": 40})
    merged = merge_records(ENDED, rerun)
    assert merged[["job_id", "state"]].to_numpy().tolist() == [["1", "COMPLETED"], [f"1@{T0 + 10}", "FAILED"]]
    pd.testing.assert_frame_equal(merge_records(merged, rerun, ENDED), merged)


@pytest.mark.parametrize(
    ("before", "after", "moments"),
    [(ENDED, ENDED, []), (PENDING, ENDED, [10]), (RUNNING, ENDED, [20]), (ENDED.head(0), ENDED, [0])],
)
def test_news_dates_from_the_first_event_that_was_not_known(before, after, moments):
    assert (news(before, after) - T0).tolist() == moments
