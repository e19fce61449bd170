import numpy as np
import pandas as pd
import pytest

from jobrisk.features import timeline as limits
from jobrisk.features.clustering import Clusters
from jobrisk.features.encoding import Encoder
from jobrisk.features.registry import HISTORY, QUEUE
from jobrisk.features.schema import NEVER, in_order
from jobrisk.features.timeline import Timeline
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor import LabelPolicy, Predictor, synthetic_site
from jobrisk.predictor.store import files, history, lookback
from jobrisk.predictor.store.history import History
from sites import features_of, messy_site, ordered, timeline_of

pytestmark = pytest.mark.usefixtures("bare_models")


@pytest.fixture(autouse=True)
def small_parts_and_short_memory(monkeypatch):
    monkeypatch.setattr(history, "PART_JOBS", 50)
    monkeypatch.setattr(files, "_ROW_GROUP", 16)
    monkeypatch.setattr(limits, "USER_LOOKBACK_JOBS", 15)
    monkeypatch.setattr(limits, "USER_LOOKBACK_S", 12 * DAY)
    monkeypatch.setattr(limits, "SITE_LOOKBACK_JOBS", 25)
    monkeypatch.setattr(limits, "QUEUE_LOOKBACK_JOBS", 25)


@pytest.mark.parametrize("seed", range(2))
def test_the_jobs_in_sight_give_the_features_that_the_whole_history_does(seed, tmp_path):
    site = messy_site(seed, jobs=600)
    whole, encoder = timeline_of(site), Encoder(LabelPolicy(), "fuzzy", Clusters()).knowing(site)
    stored = History(tmp_path).add(site).history
    for row in range(100, len(site), 50):
        submit, start = int(whole.jobs.submit[row]), int(whole.jobs.start[row])
        times = [submit, start if start < NEVER else submit]
        jobs = in_order(lookback.table_in_sight(stored, [site["user"][row]], *times, site=True))
        assert row < 500 or len(jobs) < 0.7 * row
        there = np.flatnonzero(jobs["job_id"] == site["job_id"][row]).repeat(2)
        for features in (HISTORY, QUEUE):
            pd.testing.assert_frame_equal(
                features_of(Timeline(encoder.jobs(jobs)), there, times, features),
                features_of(whole, [row, row], times, features),
                check_exact=True,
            )


def test_records_in_any_order_make_the_same_history(tmp_path):
    site, stored = messy_site(0, jobs=600), History(tmp_path)
    for batch in (site[300:400], site.sample(frac=0.5, random_state=0), site[:350], site[350:]):
        stored = stored.add(batch).history
    assert len(stored.parts) >= 6
    pd.testing.assert_frame_equal(ordered(pd.concat(map(stored.read, stored.parts))), site)


def test_scoring_a_job_and_adding_a_day_read_little_of_a_long_history(tmp_path, monkeypatch):
    site = synthetic_site(2_500, users=5, days=400)
    predictor = Predictor.train(site[:-10], tmp_path / "model")
    read, read_by_user = set(), files.read_by_user

    def noting(path, *arguments, **options):
        read.add(path.name)
        return read_by_user(path, *arguments, **options)

    monkeypatch.setattr(files, "read_by_user", noting)
    predictor.score(pd.DataFrame({"user": ["user01", "unseen"]}))
    assert not predictor.update(site[-10:])
    parts = {part.file for part in predictor.manifest.parts}
    assert len(parts) >= 40
    assert 1 <= len(read & parts) <= len(parts) / 5
