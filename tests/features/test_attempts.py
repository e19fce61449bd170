from itertools import permutations

import pandas as pd
import pytest

from jobrisk.features.attempts import shifted_copies
from jobrisk.features.merging import merge_records
from jobrisk.features.schema import TIMES, identities
from jobrisk.features.vocabulary import DAY, HOUR
from sites import T0, table


def run(start=None, end=None, **others):
    state = "COMPLETED" if end else "RUNNING" if start else "PENDING"
    return table({"submit": 7, "start": start, "end": end, "state": state} | others)


def ids(*tables):
    """The same in every order, at once or one by one, and when everything is read again."""
    merged = merge_records(*tables)
    for order in permutations(tables):
        so_far = merged.head(0)
        for each in order:
            so_far = merge_records(so_far, each)
        pd.testing.assert_frame_equal(merge_records(so_far, pd.concat(order)), merged)
    return [job.replace(str(T0)[:-3], "") for job in merged["job_id"]]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        pytest.param([run(11, 99), run(12, 50), run(13, 80)], ["1", "1@611", "1@612"], id="overlapping runs"),
        pytest.param([run(11, 50), run(11, 51), run(11, 52)], ["1", "1@611-650", "1@611-651"], id="one start"),
        pytest.param([run(11, 50), run(12, 50)], ["1", "1@611"], id="one end"),
        pytest.param([run(11, 50), run(11, 50, user="v")], ["1", "1"], id="two users"),
        pytest.param([run(), run(11), run(12, 50), run(11, 99)], ["1", "1@611"], id="earlier states of two runs"),
        pytest.param([run(11), run(12)], ["1", "1@611"], id="two running"),
        pytest.param([run(11, 50), run(None, 20, state="CANCELLED")], ["1", "1@611"], id="one never began"),
        pytest.param([run(11, 50), run(None, 50, start_unknown=True)], ["1"], id="an export without starts"),
        pytest.param([run(11), run(None, 50, start_unknown=True)], ["1"], id="its end alone"),
        pytest.param([run(11), run(11, 50, job_id="1@"), run()], ["1", "1@611"], id="waiting for a rerun"),
        pytest.param([run(11, node_list="n1"), run(200, 300, node_list="n1")], ["1"], id="a node that booted"),
        pytest.param([run(11, node_list="n1"), run(200, node_list="n1")], ["1", "1@611"], id="two on one node"),
        pytest.param([run(11, user="1001"), run(11, 50)], ["1"], id="a number while it ran"),
        pytest.param([run(11, 50), run(11, 50, user="1001")], ["1"], id="a user's number"),
        pytest.param([run(11, 50, user="1002"), run(11, 50, user="1001")], ["1", "1"], id="two numbers"),
        pytest.param([run(71, 135), run(60, 120, submit=0)], ["1"], id="seconds cut off"),
        pytest.param([run(95, 135), run(120, 120, submit=0)], ["1"], id="seconds rounded"),
        pytest.param([run(71), run(60, 120, submit=0), run(71, 135), run(submit=0)], ["1"], id="every stage"),
        pytest.param([run(60, 120, submit=0), run(60, 130, submit=0)], ["1", "1@660"], id="round by chance"),
        pytest.param([run(11, 20), run(30, 40, submit=21)], ["1", "1"], id="requeued in the same minute"),
    ],
)
def test_records_are_one_attempt_only_if_they_can_be(records, expected):
    assert ids(*records) == expected


def test_tasks_with_the_same_times_on_different_nodes_are_different_attempts():
    tasks = [run(60, 120, submit=0, node_list=f"n{number}") for number in range(3)]
    assert len(set(ids(*tasks, run(60, submit=0, node_list="n1")))) == 3


@pytest.mark.parametrize("lists", [("N1.site", "n1"), ("n[1-2]", "n1,n2")])
def test_the_same_nodes_may_be_written_in_two_ways(lists):
    assert len(merge_records(run(11), *(run(11, 50, node_list=each) for each in lists))) == 1


def test_a_later_run_does_not_change_an_earlier_ones_random_draws():
    assert set(identities(merge_records(run(11, 20), run(30, 40)))) == set(identities(run(11, 20)))


@pytest.mark.parametrize("order", [1, -1])
def test_a_local_time_in_the_repeated_hour_joins_its_exact_record(order):
    first = int(pd.Timestamp("2025-10-26T00:10:07Z").timestamp()) - T0
    guessed, exact = (run(first + late, first + 3 * HOUR, submit=first - HOUR) for late in (0, HOUR))
    pd.testing.assert_frame_equal(merge_records(*[guessed, exact][::order], timezone="Europe/Paris"), exact)
    assert len(merge_records(guessed, exact, timezone="Asia/Tokyo")) == 2


def jobs_every(step, count=6, length=500):
    rows = ({"submit": 7 + step * n, "start": 20 + step * n, "end": 7 + length + step * n} for n in range(count))
    return table(*rows).assign(state="COMPLETED")


def moved(jobs, seconds):
    return jobs.assign(**{name: jobs[name] + pd.Timedelta(seconds=seconds) for name in TIMES})


@pytest.mark.parametrize(("offset", "said"), [(HOUR, "1:00"), (-19_800, "5:30"), (17 * HOUR, "17:00")])
@pytest.mark.parametrize("unit", ["s", "min"])
def test_the_same_jobs_in_two_zones_are_recognised(offset, said, unit):
    other = moved(jobs_every(1_000), offset)
    count, error = shifted_copies(
        merge_records(jobs_every(1_000), other.assign(**{t: other[t].dt.floor(unit) for t in TIMES}))
    )
    assert count == 6
    assert f"{said} hours apart" in str(error)


@pytest.mark.parametrize(
    "jobs",
    [
        pytest.param(jobs_every(0), id="one array"),
        pytest.param(jobs_every(9).assign(job_id="1", submit=jobs_every(9)["submit"][0]), id="one parent's id"),
        pytest.param(jobs_every(1_000, length=HOUR - 5), id="jobs of nearly that length"),
    ],
)
def test_so_are_copies_of_few_submissions(jobs):
    assert shifted_copies(merge_records(jobs, moved(jobs, HOUR)))[0] == 6


@pytest.mark.parametrize(
    "again",
    [
        pytest.param(moved(jobs_every(1_000), 2 * DAY), id="ids that wrapped"),
        pytest.param(moved(jobs_every(1_000, length=600), HOUR), id="other runtimes"),
        pytest.param(moved(jobs_every(1_000), HOUR).assign(user="v"), id="other users"),
        pytest.param(
            table(*({"submit": 7 + HOUR + 1_000 * n, "state": "PENDING"} for n in range(6))), id="waiting again"
        ),
        pytest.param(moved(jobs_every(1_000), HOUR).head(1), id="one job by chance"),
    ],
)
def test_other_attempts_are_not_taken_for_copies(again):
    assert shifted_copies(merge_records(jobs_every(1_000), again)) == (0, None)


def test_nor_are_hourly_jobs_from_scrontab():
    hourly = jobs_every(HOUR, length=HOUR)
    assert shifted_copies(merge_records(hourly.assign(job_id="1"), moved(hourly, 99).assign(job_id="2"))) == (0, None)
