import numpy as np
import pandas as pd
import pytest

from jobrisk.predictor import Predictor, Settings
from jobrisk.predictor.output.tables import records
from jobrisk.predictor.scoring.requests import IMPUTED
from jobrisk.predictor.server.app import _Warm
from jobrisk.predictor.store.folder import Store
from sites import messy_site

pytestmark = pytest.mark.usefixtures("rough_models")


def assert_warm_equals_cold(folder, site, requests):
    store, predictor = Store(folder), Predictor(folder)
    loaded = int(site[["submit", "start", "end"]].max().max().timestamp()) + 1
    warm = _Warm(store, store.manifest(), loaded)
    for number, request in enumerate(requests):
        now = loaded + 1_000 * number
        cold = records(predictor.score(pd.DataFrame([request]), now=str(now)))[0]
        close = {name: pytest.approx(value, rel=1e-6) for name, value in cold.items() if isinstance(value, float)}
        assert warm.score([request], now)[0] == cold | close


def test_a_warm_score_equals_a_cold_one(trained_once, site):
    random, requests = np.random.default_rng(0), [{"user": "new"}, {"user": "new", "partition": "new", "name": "é"}]
    for job in records(site[:1_000].sample(20, random_state=0)):
        said = {name: job[name] for name in IMPUTED if random.random() < 0.6}
        requests.append({"user": job["user"]} | said | ({"name": f"x{job['name']}"} if random.random() < 0.4 else {}))
    requests.append({"user": "user01", "job_id": "1_[1-9]", "array_id": "1", "reason": "Dependency"})
    assert_warm_equals_cold(trained_once, site[:1_000], requests)


@pytest.mark.parametrize(("jobs", "clustering"), [(60, "fuzzy"), (700, "keys"), (700, "off")])
def test_it_does_so_on_a_messy_site_with_a_queue(tmp_path, jobs, clustering):
    site = messy_site(1, jobs)
    Predictor.train(site, tmp_path, Settings(clustering=clustering))
    requests = [{"user": "a"}, {"user": "b", "name": "relax_9", "cpus": 8}, {"user": "c", "time_limit_s": None}]
    assert_warm_equals_cold(tmp_path, site, requests)
