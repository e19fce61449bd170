import pandas as pd
import pytest

from jobrisk.predictor import read_jobs, synthetic_site


@pytest.mark.parametrize("jobs", [1, 100, 5_000])
def test_a_site_has_the_size_asked_for_and_is_a_valid_table(jobs):
    assert len(read_jobs(synthetic_site(jobs))) == jobs


def test_the_seed_decides():
    pd.testing.assert_frame_equal(synthetic_site(200), synthetic_site(200))
    assert not synthetic_site(200).equals(synthetic_site(200, seed=1))


def test_it_has_arrays_a_queue_debug_loops_and_drift():
    site = synthetic_site(20_000)
    assert site["array_id"].value_counts().min() > 1
    assert (site["start"] - site["submit"]).quantile(0.9) > pd.Timedelta(minutes=10)
    failed = site["state"] == "FAILED"
    after_failure = failed.groupby([site["user"], site["workdir"], site["name"]]).shift(fill_value=False)
    assert failed[after_failure].mean() > 2 * failed.mean()
    quarters = failed.groupby([site["user"], pd.qcut(site.index, 4, labels=False)]).mean().unstack().corr()
    assert quarters[0][1] > quarters[1][2] + 0.2
