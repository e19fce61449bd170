import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from jobrisk.features.registry import QUEUE
from jobrisk.models import retraining
from jobrisk.predictor import JobriskError, Predictor, Settings, evaluate, job_features, read_jobs
from jobrisk.predictor.evaluation.metrics import measure
from sites import T0, blank_site, table, with_failures

pytestmark = pytest.mark.usefixtures("rough_models")


def test_metrics_by_hand():
    failed, risk = np.array([1, 1, 0, 0, 0], dtype=bool), np.array([0.9, 0.3, 0.6, 0.2, 0.2])
    assert measure(failed, risk, risk >= 0.5) == pytest.approx(
        {
            "accuracy": 3 / 5,
            "sensitivity": 1 / 2,
            "specificity": 2 / 3,
            "s_score": 4 / 7,
            "precision": 1 / 2,
            "f1": 1 / 2,
            "roc_auc": 5 / 6,
            "average_precision": (1 + 2 / 3) / 2,
            "brier_skill": 1 - (0.01 + 0.49 + 0.36 + 0.04 + 0.04) / 5 / 0.24,
            "calibration_error": (0.1 + 0.7 + 0.6 + 0.4) / 5,
            "caught_at_80_precision": 1 / 2,
        }
    )


@pytest.mark.parametrize(("at", "sensitivity"), [("submit", 0), ("start", 1)])
def test_the_last_job_is_the_last_that_had_ended(at, sensitivity):
    jobs = table(
        {"submit": 0, "start": 0, "end": 5, "state": "COMPLETED"},
        {"submit": 10, "start": 10, "end": 30, "state": "FAILED"},
        {"submit": 20, "start": 40, "end": 50, "state": "FAILED"},
        {"submit": 21, "end": 22, "state": "CANCELLED"},
    )
    result = evaluate(jobs, at=at, test_from=pd.Timestamp(T0 + 20, unit="s", tz="UTC"))
    assert result.metrics["sensitivity"]["same as the user's last job"] == sensitivity
    assert result.predictions["job_id"].tolist() == (["3", "4"] if at == "submit" else ["3"])
    assert "cannot be judged" in result.verdict


@pytest.mark.parametrize("method", ["dynamic", "coarse", "fine"])
@pytest.mark.parametrize("at", ["submit", "start"])
def test_rewriting_the_future_changes_no_earlier_prediction_or_threshold(site, at, method):
    site, since, cut = site[:900], site["submit"][700], site["submit"][820]
    other = site[site["submit"] < cut].copy()
    other.loc[other["start"] >= cut, "start"] += pd.Timedelta(days=1)
    other.loc[other["end"] >= cut, "state"] = "NODE_FAIL"
    other.loc[other["end"] >= cut, "end"] += pd.Timedelta(days=2)
    whole, rewritten = (evaluate(jobs, Settings(method=method), at=at, test_from=since) for jobs in (site, other))

    asked = other["job_id"][(other["submit"] >= since) & (other[at] < cut)]
    assert len(asked) > 50
    pd.testing.assert_frame_equal(
        *(each.predictions.set_index("job_id").loc[asked, :"user"] for each in (whole, rewritten)), check_exact=True
    )
    before_cut = [[window for window in each.windows if window.start < cut.timestamp()] for each in (whole, rewritten)]
    assert before_cut[0] == before_cut[1] != []


def test_it_says_when_the_model_is_no_better_than_the_rules():
    result = evaluate(with_failures(blank_site(2_000, users=5), 0.2), Settings(method="coarse"))
    assert result.verdict.startswith("The model does not beat")


def test_it_says_when_the_model_is_better(site):
    assert evaluate(site, Settings(method="coarse")).verdict.startswith("The model beats the simple rules")


def test_nothing_to_score_is_an_error(site):
    with pytest.raises(JobriskError, match="no job was submitted from 2030-01-01T00:00:00Z on"):
        evaluate(site, test_from="2030-01-01T00:00:00Z")
    with pytest.raises(JobriskError, match="no job with a start time"):
        evaluate(site.drop(columns="start"), at="start")


def test_a_lone_huge_array_counts_once_per_submission():
    singles = [{"submit": 100 * n, "state": "FAILED" if n % 2 else "COMPLETED", "cpus": 8} for n in range(10)]
    array = [{"submit": 5_000, "user": "v", "state": "FAILED", "cpus": 1}] * 90
    jobs = table(*(job | {"start": job["submit"], "end": job["submit"] + 36} for job in singles + array))
    views = evaluate(jobs, test_from="2025-01-01", timezone="UTC").views
    assert views["base_rate"].to_dict() == pytest.approx(
        {
            "every job": 95 / 100,
            "per submission": 6 / 11,
            "by core-hours": (5 * 8 + 90) / (10 * 8 + 90),
            "a user's first jobs": (2 + 90) / (5 + 90),
            "an application's first runs": 90 / 91,
        }
    )


def test_each_target_is_the_same_alone_as_with_the_others(site):
    settings = Settings(method="coarse")
    together = evaluate(site, settings)
    for target, column in (("failure", "p_fail"), ("runtime", "runtime_bound_s"), ("wait", "wait_bound_s")):
        alone = evaluate(site, settings, targets=[target])
        pd.testing.assert_series_equal(alone.predictions[column], together.predictions[column])
        assert [alone.metrics.empty, alone.runtime.empty, alone.wait.empty].count(False) == 1
    with pytest.raises(JobriskError, match="targets should be among failure, runtime, wait"):
        evaluate(site, targets=["speed"])


def test_predictions_say_when_whose_and_what_happened():
    jobs = table(
        {"submit": 0, "start": 5, "end": 9, "state": "FAILED"},
        {"submit": 1, "start": 6, "end": 9, "state": "COMPLETED", "user": "v"},
        {"submit": 2, "start": 7, "end": 9, "state": "CANCELLED"},
    )
    predictions = evaluate(jobs, at="start", test_from="2025-01-01", timezone="UTC").predictions
    assert list(predictions.columns[10:16]) == ["wait_bound_s", "as_of", "user", "state", "failed", "remaining_s"]
    assert predictions["as_of"].tolist() == jobs["start"].tolist()
    assert predictions[["user", "state", "failed"]].to_csv(index=False).split()[1:] == [
        *("u,FAILED,1", "v,COMPLETED,0", "u,CANCELLED,")
    ]


@pytest.mark.parametrize(
    ("estimator", "learns"),
    [
        (HistGradientBoostingClassifier(max_iter=20), True),
        (make_pipeline(StandardScaler(), KNeighborsClassifier(15)), True),
        (RidgeClassifier(), True),
        (DummyClassifier(), False),
    ],
    ids=["takes gaps", "takes no weights", "gives no probabilities", "ignores the features"],
)
def test_any_classifier_can_be_replayed(estimator, learns):
    site = blank_site(1_200, users=3).assign(name=np.random.default_rng(1).choice(["broken", "sound"], 1_200))
    site = with_failures(site, np.where(site["name"] == "broken", 0.9, 0.1))
    result = evaluate(site, Settings(method="coarse"), targets=["failure"], estimator=estimator)
    assert result.windows[0].winner == type(estimator).__name__
    assert (result.metrics["brier_skill"]["jobrisk"] > 0.3) == learns
    assert not hasattr(estimator, "classes_")


@pytest.mark.parametrize(
    "estimator", [RidgeClassifier(), make_pipeline(StandardScaler(), SVC())], ids=["bare", "piped"]
)
def test_a_classifier_without_probabilities_gets_risks_near_the_failure_rate(estimator):
    site = with_failures(blank_site(1_200), np.full(1_200, 0.1))
    result = evaluate(site, Settings(method="coarse"), targets=["failure"], estimator=estimator)
    assert result.predictions["p_fail"].mean() == pytest.approx(0.1, abs=0.04)


def test_a_classifier_without_weights_sees_no_job_twice(site):
    class Counting(KNeighborsClassifier):
        def fit(self, inputs, labels):
            repeated.append(len(inputs) - len(np.unique(inputs, axis=0)))
            return super().fit(inputs, labels)

    repeated = []
    singles = site.drop_duplicates(["user", "submit"])
    evaluate(singles, Settings(method="coarse"), targets=["failure"], estimator=Counting())
    assert repeated == [0, 0]


def test_a_log_too_thin_for_a_model_says_so_and_anonymized_predictions_name_no_user(site, caplog):
    result = evaluate(site[:100], targets=["failure"], anonymize=True)
    assert f"{len(result.predictions)} jobs had too little history for a model" in caplog.text
    assert result.predictions["user"].isna().all()


def test_what_is_no_classifier_is_refused(site):
    for estimator in (LinearRegression(), RidgeClassifier, "forest"):
        with pytest.raises(JobriskError, match="should be a scikit-learn classifier"):
            evaluate(site, estimator=estimator)


@pytest.mark.parametrize(("at", "last_outcome"), [("submit", [-1, -1, -1]), ("start", [-1, 1, -1])])
def test_job_features_has_a_row_for_each_job_and_only_its_past(at, last_outcome):
    jobs = table(
        {"start": 5, "end": 6, "state": "FAILED"},
        {"submit": 1, "start": 30, "end": 40, "state": "COMPLETED"},
        {"submit": 2, "end": 50, "state": "CANCELLED"},
    )
    features = job_features(jobs, at=at)
    assert features[["job_id", "submit"]].equals(read_jobs(jobs)[["job_id", "submit"]])
    assert features["as_of"].equals(jobs[at].rename("as_of"))
    assert features["user.last_outcome"].fillna(-1).tolist() == last_outcome
    assert features.columns.is_unique


def test_a_new_target_takes_one_class_and_one_line(site, tmp_path, monkeypatch):
    monkeypatch.setitem(retraining.TARGETS, "examples", CountOfExamples())
    replayed = evaluate(site[:50], Settings(method="coarse"), targets=["examples"]).predictions
    scored = Predictor.train(site[:50], tmp_path).score(pd.DataFrame({"user": ["u"]}))
    assert replayed["examples"].tolist() == [replayed["examples"][0]] * 25
    assert 0 < replayed["examples"][0] <= 25
    assert scored.columns[-1] == "examples"
    assert scored["p_fail"].notna().all()


class CountOfExamples:
    features, builds_on, count = QUEUE, "", 0

    def examples(self, window):
        return window.pool.rows, window.timeline.jobs.submit[window.pool.rows]

    def fit(self, window, examples, runner, earlier):
        model = CountOfExamples()
        model.count = len(examples)
        return model, {}

    def predict(self, frame):
        return {"examples": np.full(len(frame), float(self.count))}
