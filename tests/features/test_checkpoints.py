import numpy as np
import pandas as pd
import pytest

import oracle
from jobrisk.features.checkpoints import Chains
from jobrisk.features.encoding import encode
from jobrisk.features.vocabulary import DAY, HOUR
from sites import features_of, ordered, table, timeline_of

LIMIT = 24 * HOUR


def pieces(count, gap=60, **changes):
    """Each is submitted when the last has ended. A change is a function of the piece's number."""
    rows = []
    for n in range(count):
        start = n * (LIMIT + gap)
        row = {"name": f"md_{n}", "submit": start, "start": start, "end": start + LIMIT, "time_limit_s": LIMIT}
        rows.append(row | {"state": "TIMEOUT"} | {name: change(n) for name, change in changes.items()})
    return table(*rows)


def recognised(jobs):
    timeline = timeline_of(jobs)
    found = features_of(timeline, np.arange(len(jobs)), timeline.jobs.start + 1)["application.checkpointing"]
    return np.flatnonzero(found).tolist()


@pytest.mark.parametrize(
    "jobs",
    [pieces(5), pieces(5, gap=0, submit=lambda n: 0), pieces(5, submit=lambda n: max((n - 1) * (LIMIT + 60) + 1, 0))],
    ids=["resubmitted by hand", "queued as dependencies", "submitted by the piece before"],
)
def test_a_chain_is_known_from_its_fourth_piece_on(jobs):
    assert recognised(jobs) == [3, 4]
    assert Chains(encode(jobs)).deliberate().tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "jobs",
    [
        pieces(6, time_limit_s=lambda n: LIMIT + n),
        pieces(6, state=lambda n: "COMPLETED" if n == 2 else "TIMEOUT"),
        pieces(6, gap=8 * DAY),
        pieces(6, time_limit_s=lambda n: 600),
        pieces(6, user=lambda n: f"u{n % 2}"),
        pieces(12, submit=lambda n: 0, start=lambda n: n // 3 * LIMIT + n, end=lambda n: (n // 3 + 1) * LIMIT + n - 3),
    ],
    ids=["asks for more", "a success between", "long pauses", "short limits", "two users", "a batch in waves"],
)
def test_other_timeouts_are_no_chain(jobs):
    assert recognised(jobs) == Chains(encode(jobs)).deliberate().tolist() == []


def test_chains_that_run_side_by_side_are_told_apart_by_their_directories():
    jobs = ordered(
        pd.concat(
            [
                pieces(5, workdir=lambda n, run=run: f"/md/run{run}", job_id=lambda n, run=run: f"{n}{run}")
                for run in (1, 2)
            ]
        )
    )
    assert recognised(jobs) == [6, 7, 8, 9]


def test_chains_equal_the_oracle_where_most_jobs_time_out():
    random = np.random.default_rng(0)
    starts = np.cumsum(
        random.choice([HOUR, HOUR, HOUR, HOUR + 9, 1_800, 8 * DAY], 300, p=[0.3, 0.3, 0.2, 0.12, 0.06, 0.02])
    )
    site = table(
        *(
            {"submit": max(start - random.choice([0, 60, 2 * HOUR]), 0), "start": start, "end": start + HOUR}
            | {
                "name": random.choice(["md_1", "md_2"]),
                "state": random.choice(["TIMEOUT"] * 12 + ["COMPLETED", "CANCELLED"]),
            }
            | {"time_limit_s": random.choice([HOUR] * 20 + [600, 2 * HOUR])}
            for start in starts
        )
    )
    timeline = timeline_of(site)
    jobs, times = oracle.plain_jobs(site, timeline.jobs), timeline.jobs.submit + 30
    expected = [oracle.checkpointing(jobs, job, now, 0) for job, now in zip(jobs, times, strict=True)]
    assert features_of(timeline, np.arange(len(site)), times)["application.checkpointing"].tolist() == expected
    assert 30 < sum(expected) < len(site) - 30
