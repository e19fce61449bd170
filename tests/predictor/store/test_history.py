import numpy as np
import pandas as pd
import pytest

from jobrisk.features import questions, queue_features
from jobrisk.features.groups import group_jobs
from jobrisk.features.history_features import features_at
from jobrisk.features.queue_features import Queue
from jobrisk.features.table import DAY, NEVER, identities
from jobrisk.features.timeline import Timeline
from jobrisk.predictor import LabelPolicy, Predictor, synthetic_site
from jobrisk.predictor.store import files, history
from jobrisk.predictor.store.history import History
from sites import messy_site, ordered, timeline_of


@pytest.fixture(autouse=True)
def small_parts_and_short_memory(monkeypatch):
    monkeypatch.setattr(history, "PART_JOBS", 100)
    monkeypatch.setattr(files, "_ROW_GROUP", 16)
    monkeypatch.setattr(questions, "USER_LOOKBACK_JOBS", 15)
    monkeypatch.setattr(questions, "USER_LOOKBACK_S", 12 * DAY)
    monkeypatch.setattr(questions, "SITE_LOOKBACK_JOBS", 25)
    monkeypatch.setattr(queue_features, "LOOKBACK_JOBS", 25)


@pytest.mark.parametrize("seed", range(3))
def test_the_context_gives_the_features_that_the_whole_history_does(seed, tmp_path):
    site = messy_site(seed, jobs=600)
    whole, clusters = timeline_of(site), group_jobs(site, "fuzzy").clusters
    stored = History(tmp_path).add(site).history
    for row in range(100, len(site), 50):
        now = int(whole.start[row] if whole.start[row] < NEVER else whole.submit[row])
        jobs = stored.context([site["user"][row]], int(whole.submit[row]), now)
        assert row < 500 or len(jobs) < 0.7 * row
        part = Timeline.of(jobs, LabelPolicy(), "fuzzy", clusters)
        for moment in np.array([[whole.submit[row]], [now]]):
            there, here = (np.flatnonzero(identities(jobs) == whole.identity[row]), moment), (np.array([row]), moment)
            np.testing.assert_equal(features_at(part, *there), features_at(whole, *here))
            np.testing.assert_equal(Queue(part).features_at(*there), Queue(whole).features_at(*here))


def test_records_in_any_order_make_the_same_history(tmp_path):
    site, stored = messy_site(0, jobs=600), History(tmp_path)
    for batch in (site[300:400], site.sample(frac=0.5, random_state=0), site[:350], site[350:]):
        stored = stored.add(batch).history
    assert len(stored.parts) >= 6
    pd.testing.assert_frame_equal(ordered(pd.concat(map(stored.read, stored.parts))), site)


def test_scoring_a_job_and_adding_a_day_read_little_of_a_long_history(tmp_path, monkeypatch):
    site = synthetic_site(4_000, users=5, days=400)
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
    assert 1 <= len(read & parts) <= 8
