"""The audit of a period or of some users' jobs, and figures that agree wherever they stand."""

import json
import time

import numpy as np
import pandas as pd
import pytest

from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor import JobriskError, Predictor, audit, synthetic_site
from jobrisk.predictor.auditing.report import audit_document
from jobrisk.predictor.output.document import Chart, Table, with_remainder
from jobrisk.predictor.output.tables import write_table
from jobrisk.predictor.readers.times import read_moment
from jobrisk.predictor.synthetic.faults import BAD_NODE, with_doomed_run, with_site_faults
from sites import T0, table


@pytest.fixture(scope="module")
def troubled():
    return with_doomed_run(with_site_faults(synthetic_site(8_000)), T0 + 110 * DAY)


def runs(*jobs):
    """Each starts `at` a time, and runs for its `hours`."""
    times = ({"submit": job["at"], "start": job["at"], "end": job["at"] + job.get("hours", 1) * HOUR} for job in jobs)
    return table(*({"cpus": 1, "state": "COMPLETED"} | when | job for when, job in zip(times, jobs, strict=True)))


def test_a_period_has_the_jobs_that_ended_in_it_and_says_what_changed():
    def failures(user, day, hours):
        return {"user": user, "name": f"{user}{day}", "at": day * DAY, "hours": hours, "state": "FAILED"}

    jobs = [{"at": 0}, failures("ann", 2, 10), failures("bob", 3, 40), failures("ann", 6, 90), {"at": 8 * DAY}]
    result = audit(runs(*jobs, failures("bob", 13, 30)), since="2025-01-08", until="2025-01-15", timezone="UTC")
    assert [(each["jobs"], each["lost_core_hours"]) for each in (result.totals, result.previous["totals"])] == [
        *((2, 90), (3, 50))
    ]
    assert audit_document(result).summary["Since the period before"] == [
        "From 2025-01-01 until 2025-01-08, 67% of 3 jobs failed, against 50% now. Lost core-hours rose from 50 to 90.",
        *("Lost more: ann, by 80 core-hours.", "Lost less: bob, by 40 core-hours."),
    ]
    assert "does not reach back" in audit(runs(*jobs), since="2025-01-02", timezone="UTC").missing["since_previous"]


def test_a_period_before_that_the_log_has_only_in_part_is_not_compared(troubled):
    def why_not(jobs):
        return audit(jobs, since="2025-02-15", until="2025-02-22", timezone="UTC").missing.get("since_previous", "")

    patient = troubled[:1].assign(end=pd.Timestamp("2025-02-14", tz="UTC"))
    assert why_not(troubled) == ""
    assert "does not reach back" in why_not(pd.concat([patient, troubled[troubled["end"] > "2025-02-13T00:00Z"]]))
    assert "a long gap" in why_not(troubled[~troubled["submit"].between("2025-02-09T00:00Z", "2025-02-13T00:00Z")])


def test_a_local_day_is_shown_with_its_hours_and_a_misspelt_user_is_told(site, caplog):
    result = audit(site, since="2025-02-15", until="2025-02-22", timezone="Europe/Berlin", user=["user01", "typo"])
    assert "from 2025-02-14 23:00 until 2025-02-21 23:00." in audit_document(result).facts[0]
    assert "has the user typo" in caplog.text


def test_without_start_times_findings_are_ranked_by_their_jobs(site):
    counts = [finding.jobs for finding in audit(site.drop(columns="start")).findings]
    assert counts == sorted(counts, reverse=True) != sorted(counts)


def test_a_store_gives_the_audit_that_its_log_does(jobrisk, store, site, tmp_path):
    write_table(site[:1_000], tmp_path / "log.csv")
    chosen = "--since", "2025-02-01T00:00Z", "--user", "user01,user02", "--partition", "batch", "--format", "json"
    from_log, from_store = (
        json.loads(jobrisk("audit", *each, *chosen).stdout) for each in (["log.csv"], ["--model", store])
    )
    assert from_log == from_store
    theirs = site[:1_000].query("user in ['user01', 'user02'] and partition == 'batch' and end >= '2025-02-01T00:00Z'")
    assert from_log["totals"]["jobs"] + from_log["totals"]["other_jobs"] == len(theirs) > 0
    lenient = json.loads(jobrisk("audit", "--model", store, "--success", "FAILED", "--format", "json").stdout)
    assert lenient["totals"]["failed"] < Predictor(store).audit().totals["failed"]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ([], 2, "give one of LOG, --model DIR and --slurm"),
        (["--slurm", "--model", "model"], 2, "give one of"),
        (["--model", "model", "--since", "2025-02-01", "--until", "2025-01-01"], 2, "since should be before until"),
        (["--model", "model", "--since", "2026-02-01"], 1, "the newest record is from 2025-02"),
        (["--model", "model", "--account", "nobody"], 1, "no finished job to audit (account nobody)"),
        (["--model", "model", "--user", ""], 2, "user is given, but names none"),
        (["--slurm", "--since", "2099-01-01"], 2, "since should be in the past"),
    ],
)
def test_a_selection_that_makes_no_sense_is_refused(jobrisk, store, arguments, status, said):
    assert said in jobrisk("audit", *arguments, status=status).stderr


@pytest.mark.parametrize("mistake", [{"user": ""}, {"user": []}, {"users": "user01"}])
def test_a_mistaken_choice_never_widens_an_audit_to_everybody(store, mistake):
    with pytest.raises(JobriskError, match="user"):
        Predictor(store).audit(**mistake)


def test_a_time_may_be_given_as_for_sacct():
    assert read_moment("now-7days", None, "since") == pytest.approx(time.time() - 7 * DAY, abs=60)
    with pytest.raises(JobriskError, match="since: expected a time"):
        read_moment("now-7fortnights", None, "since")


@pytest.mark.parametrize("anonymize", [False, True])
def test_one_users_audit_knows_the_bad_node_but_names_nobody_else(troubled, anonymize):
    named = troubled.assign(user="zq" + troubled["user"])
    user = named["user"][(named["node_list"] == BAD_NODE) & (named["state"] == "FAILED")].mode()[0]
    result = audit(named, user=user, since="2025-03-05", anonymize=anonymize)
    said = json.dumps(result.to_dict()) + audit_document(result).title
    assert {name for name in named["user"].unique() if name in said} == (set() if anonymize else {user})
    assert result.exclude == BAD_NODE
    assert result.tables["suspect_nodes"]["lost_core_hours"].sum() <= result.totals["lost_core_hours"]
    (node,) = result.tables["suspect_nodes"].to_dict("records")
    assert node["jobs"] >= node["failed"] >= node["users"] > node["failed_in_this_audit"] > 0
    assert "stalls" in result.missing


def test_every_finding_costs_what_its_table_says_and_every_table_adds_up(troubled):
    result = audit(troubled)
    costs = [finding.core_hours for finding in result.findings]
    assert costs == sorted(costs, reverse=True)
    assert {"suspect_nodes", "incidents", "stalls", "by_kind", "by_user"} <= {each.table for each in result.findings}
    blocks = [block for blocks in audit_document(result).details.values() for block in blocks]
    shown = {block.name: block.frame for block in blocks if isinstance(block, Table)}
    for finding in result.findings:
        lost = shown[finding.table].get("lost_core_hours", pd.Series([0]))
        assert np.isclose(finding.core_hours, [*lost, lost.sum()]).any()
    for name in ("by_kind", "by_user", "by_account", "by_partition", "by_application", "over_time", "resubmissions"):
        cut = with_remainder(result.tables[name], 3)
        assert cut["lost_core_hours"].sum() == pytest.approx(result.totals["lost_core_hours"])


def test_a_contact_is_named_for_the_cost_and_never_for_deliberate_timeouts():
    timeout = {"state": "TIMEOUT", "time_limit_s": 10 * HOUR, "hours": 10}
    chain = [timeout | {"user": "chained", "name": "md", "cpus": 99, "at": n * DAY} for n in range(6)]
    many = [timeout | {"user": "busy", "name": "tiny", "at": n, "hours": 0.01} for n in range(50)]
    result = audit(runs(*chain, *many, timeout | {"user": "costly", "name": "big", "cpus": 8, "at": 0}))
    top = result.findings[0]
    assert (top.core_hours, top.who) == (pytest.approx(80.5), ("costly: 99% of this cost, in 1 job of big",))
    assert "chained" not in str(result.findings)


def test_failures_that_burnt_nothing_are_told_by_their_number():
    document = audit_document(
        audit(runs(*[{"name": "a", "at": 0, "hours": 0.001, "state": "FAILED", "exit_code": 1}] * 3))
    )
    (card,) = document.summary["What is most worth acting on"]
    assert (document.lead, card.cost, card.who) == ("100% of jobs failed.", "", ("u: 3 jobs of a",))


def test_requests_that_are_too_large_by_hand():
    job = {"name": "a", "cpus": 4, "nodes": 1, "time_limit_s": DAY, "mem_mb": 65_536, "peak_mem_mb": 1_000}
    jobs = [job | {"user": user, "at": n * DAY} for user in ("ample", "once_short") for n in range(8)]
    jobs += [job | {"user": "once_short", "at": 0, "state": state} for state in ("TIMEOUT", "OUT_OF_MEMORY")]
    result = audit(runs(*jobs, *(job | {"user": "new", "at": n} for n in range(7))))
    assert result.tables["too_much_time"].to_numpy().tolist() == [
        ["ample", "a", 8, DAY, HOUR, 5 * HOUR, pytest.approx(8 * 4 * 19)]
    ]
    assert result.tables["too_much_memory"].to_numpy().tolist() == [["ample", "a", 8, 65_536, 1_000, 8_192, 8 * 56]]
    assert result.findings[-2].who == ("ample, a: asks for 64G and uses 1,000 MB at most, so 8G would do",)


def test_a_part_of_a_week_is_in_the_table_but_not_in_the_chart():
    days = [{"at": n * DAY} for n in range(5, 61)]
    result = audit(runs(*days, {"at": 61 * DAY, "state": "FAILED"}))
    chart, rows = audit_document(result).details["Over time"]
    assert isinstance(chart, Chart)
    assert chart.lines["jobs that failed"][1] == [0] * 8
    assert rows.frame[["to", "failed_share"]].iloc[-1].tolist() == ["2025-03-09 (in part)", 1]


def test_a_week_that_is_mostly_a_gap_breaks_the_charts_line(troubled):
    result = audit(troubled[~troubled["submit"].between("2025-02-10T00:00Z", "2025-02-15T00:00Z")])
    dates, shares = audit_document(result).details["Over time"][0].lines["jobs that failed"]
    assert [str(date) for date, share in zip(dates, shares, strict=True) if np.isnan(share)] == ["2025-02-10"]


def test_a_cut_table_says_what_is_left_out_however_often_it_is_cut():
    frame = pd.DataFrame({"user": list("abcdefgh"), "failed": 2, "failed_share": 0.5, "tries": 3})
    last = [column.texts[-1] for column in Table(with_remainder(frame, 5)).cut(2).columns()]
    assert last == ["(the other 6)", "12", "-", "-"]
