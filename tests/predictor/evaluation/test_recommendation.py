import json

import numpy as np
import pytest

from jobrisk.predictor import Settings, evaluate
from jobrisk.predictor.evaluation.metrics import share_with_interval
from jobrisk.predictor.evaluation.recommendation import Outcomes, recommend
from jobrisk.predictor.evaluation.report import evaluation_document
from jobrisk.predictor.output.tables import write_table
from sites import blank_site, with_failures

pytestmark = pytest.mark.usefixtures("bare_models")


def decided(right, wrong, missed, passed=1_000, fitted=True):
    failed = np.repeat([True, False, True, False], [right, wrong, missed, passed])
    each = np.arange(len(failed))
    outcomes = Outcomes(each, each, failed, np.full(len(failed), 2.0), 10)
    return recommend(outcomes, each < right + wrong, each < 0, 0.6, 0.8, fitted=fitted, noun="warning")


@pytest.mark.parametrize(
    ("counts", "warn", "why"),
    [
        ((80, 20, 100), "yes", "Of 100 warnings, 80% (likely 71% to 87%) would have been right"),
        ((40, 60, 100), "no", "well short of the 80%"),
        ((1, 0, 600), "no", "only 1 warning, while 601 jobs failed"),
        ((15, 0, 5_000), "no", "can seldom be foreseen"),
        ((15, 0, 0), "too_early", "Only 15 submissions failed"),
        ((8, 4, 100), "too_early", "too much doubt"),
        ((80, 20, 100, 1_000, False), "too_early", "too short to fit a model"),
    ],
)
def test_the_decision(counts, warn, why):
    found = decided(*counts)
    assert (found.warn, found.threshold) == (warn, 0.6 if warn == "yes" else None)
    assert why in found.why


def test_gains_and_costs_by_hand():
    found = decided(80, 20, 120, 980)
    assert {name: (each["amount"], each["share"]) for name, each in found.figures.items()} == {
        **{"right": (80, 0.8), "failures_caught": (80, 0.4)},
        **{"core_hours_caught": (160, 0.4), "healthy_core_hours_flagged": (40, 0.02)},
    }
    assert found.warnings_a_day == 10


def test_an_interval_is_wide_for_one_case_and_for_cases_that_share_a_fate():
    hits, ones = np.arange(100) < 80, np.ones(100)
    assert share_with_interval(hits[:1], ones[:1], np.arange(1)) == pytest.approx((1, 0.2065, 1), abs=1e-3)
    assert share_with_interval(hits, ones, np.arange(100)) == pytest.approx((0.8, 0.711, 0.867), abs=1e-3)
    assert share_with_interval(hits, ones, np.arange(100) // 20) == pytest.approx((0.8, 0.376, 0.964), abs=1e-3)


@pytest.mark.parametrize(("chances", "warn"), [((0.95, 0.03), "yes"), ((0.2, 0.2), "no")])
def test_warnings_are_recommended_where_failures_can_be_foreseen(chances, warn):
    site = blank_site(1_500, users=6).assign(name=np.random.default_rng(1).choice(["a", "b", "c"], 1_500))
    site = with_failures(site, np.where(site["name"] == "a", *chances))
    result = evaluate(site, Settings(method="coarse"), targets=["failure"])
    assert result.recommendation.warn == warn
    assert evaluation_document(result).lead.startswith(
        {"yes": "Switch warnings on.", "no": "Leave warnings off."}[warn]
    )
    assert result.by_period["jobs"].sum() == result.judged


@pytest.mark.parametrize("at", ["submit", "running"])
def test_120_jobs_get_no_verdict_and_no_share_of_a_handful(jobrisk, site, tmp_path, at):
    write_table(site[:120], tmp_path / "log.csv")
    found = json.loads(jobrisk("evaluate", "log.csv", "--at", at, "--format", "json", "--report", "r.html").stdout)
    assert (found["recommendation"]["warn"], found["recommendation"]["threshold"]) == ("too_early", None)
    assert found["verdict"].startswith("The model cannot be judged")
    page = (tmp_path / "r.html").read_text()
    assert "<title>jobrisk: evaluation of synthetic</title>" in page
    thresholds = page[page.index("<h2>At other thresholds") :].partition("</details>")[0]
    few = [row for row in found["alarms"].values() if row.get("warnings", row.get("alerts")) < 10]
    assert thresholds.count("% to ") == len(found["alarms"]) - len(few) < len(found["alarms"])
