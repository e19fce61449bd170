import pandas as pd
import pytest

from backfill import easy_starts


@pytest.mark.parametrize(("estimate", "starts"), [(50, [0, 100, 2]), (500, [0, 100, 110])])
def test_a_small_job_jumps_the_queue_only_if_expected_to_be_gone_in_time(estimate, starts):
    jobs = [(0, 3, 100, 100, 900), (1, 4, 10, 10, 900), (2, 1, 50, estimate, 900)]
    assert easy_starts(pd.DataFrame(jobs, columns=["submit", "cpus", "runtime", "estimate", "limit"]), 4) == starts
