import json
import stat

import numpy as np
import pandas as pd
import pytest

from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor import LabelPolicy, audit, synthetic_site
from jobrisk.predictor.auditing.host_lists import expanded, folded
from jobrisk.predictor.auditing.incidents import incidents
from jobrisk.predictor.auditing.nodes import Nodes
from jobrisk.predictor.auditing.runs import Log
from jobrisk.predictor.output.tables import write_table
from jobrisk.predictor.synthetic.faults import BAD_NODE, with_bad_node, with_incident, with_stall
from sites import T0, blank_site, ordered, table, with_failures


@pytest.fixture(scope="module")
def healthy():
    """The synthetic site makes jobs wait whether or not it is full. Here they start at once."""
    site = synthetic_site(8_000)
    return site.assign(start=site["submit"], end=site["submit"] + (site["end"] - site["start"]))


@pytest.fixture(scope="module")
def with_a_stall(healthy):
    site = with_stall(healthy)
    return site, pd.Timestamp(audit(site).tables["stalls"]["from"].item())


def with_broken_arrays(site, seed):
    """Four users each fill one or two nodes with an array that fails in seconds, some on several days."""
    random, arrays = np.random.default_rng(seed), []
    for number, user in enumerate(random.choice(site["user"].unique(), 4, replace=False)):
        first, nodes = site.iloc[random.integers(len(site))], random.choice(site["node_list"].unique(), 1 + number % 2)
        tasks = np.arange(300)
        submit = first["submit"] + pd.to_timedelta(tasks % (1 + 2 * number), "D")
        start = submit + pd.to_timedelta(3 * tasks, "s")
        array = {"job_id": [f"{number}_{task}" for task in tasks], "user": user, "name": "broken", "state": "FAILED"}
        times = {"submit": submit, "start": start, "end": start + pd.Timedelta(seconds=2)}
        arrays.append(pd.DataFrame(array | times | {"cluster": "synthetic", "node_list": random.choice(nodes, 300)}))
    return pd.concat([site, *arrays], ignore_index=True)


def test_healthy_sites_with_broken_arrays_seldom_get_a_suspect_node():
    def has_a_suspect(seed):
        site = ordered(with_broken_arrays(synthetic_site(5_000, days=30, seed=seed), seed))
        log = Log.of(site, LabelPolicy(), anonymize=False)
        return len(Nodes(log, incidents(log)[1]).suspects()) > 0

    assert sum(map(has_a_suspect, range(25))) <= 1


def test_a_healthy_site_has_no_fault_of_its_own(healthy):
    tables = audit(healthy).tables
    assert [len(tables[name]) for name in ("suspect_nodes", "incidents", "stalls", "gaps")] == [0, 0, 0, 0]


def test_a_bad_node_is_found_with_its_dates(healthy):
    result = audit(with_bad_node(with_broken_arrays(healthy, 0)))
    assert result.exclude == BAD_NODE
    node = result.tables["suspect_nodes"].iloc[0]
    assert node["from"] < "2025-03-01" < node["to"]
    assert any(f"--exclude={BAD_NODE}" in finding.action for finding in result.findings)


def test_a_node_that_swallows_jobs_for_an_hour_is_found(healthy):
    site, taken = healthy.copy(), healthy[4_000:].drop_duplicates("user").index[:12]
    start = site["submit"][taken].max() + pd.to_timedelta(np.arange(12) * 400, "s")
    site.loc[taken, ["node_list", "state"]] = "hole", "FAILED"
    site.loc[taken, "start"], site.loc[taken, "end"] = start, start + pd.Timedelta(seconds=3)
    assert audit(site).tables["suspect_nodes"][["node", "evidence", "failed"]].to_numpy().tolist() == [
        ["hole", "swallowed job after job in seconds", 12]
    ]


def test_an_incident_is_found_and_blames_no_node(healthy):
    site = with_incident(healthy)
    moment, result = site["end"][site["end"] != healthy["end"]].iloc[0], audit(site)
    (incident,) = result.tables["incidents"].to_dict("records")
    assert pd.Timestamp(incident["from"]) <= moment <= pd.Timestamp(incident["to"]) < moment + pd.Timedelta(hours=1)
    assert result.exclude == ""


def test_a_stall_is_found_and_is_not_counted_as_failure(healthy):
    result = audit(with_stall(healthy))
    assert result.tables["stalls"]["hours"].tolist() == [pytest.approx(18, abs=6)]
    assert result.totals["failed"] == audit(healthy).totals["failed"]


def test_a_planted_transient_share_is_recovered():
    fates = np.random.default_rng(0).choice(["transient", "changed", "kept", "abandoned"], 400, p=[0.3, 0.2, 0.1, 0.4])
    retries = {"transient": {}, "changed": {"cpus": 2}, "kept": {"state": "FAILED"}}
    jobs = [{"submit": 30 * DAY, "state": "COMPLETED"}]
    for user, fate in enumerate(fates):
        jobs.append({"user": f"u{user}", "name": "a", "cpus": 1, "submit": user * HOUR, "state": "FAILED"})
        if fate in retries:
            jobs.append(jobs[-1] | {"submit": user * HOUR + 100, "state": "COMPLETED"} | retries[fate])
    found = audit(table(*(job | {"start": job["submit"], "end": job["submit"] + 36} for job in jobs)))
    planted = pd.Series(fates).value_counts()
    assert found.tables["resubmissions"]["failed"].tolist() == [
        *(planted["transient"], planted["changed"], 0, 2 * planted["kept"], planted["abandoned"], 0, 0)
    ]


def in_turn(*jobs):
    timed = ({"submit": job["at"], "start": job["at"], "end": job["at"] + 9} | job for job in jobs)
    return audit(table(*timed, {"user": "last", "submit": 30 * DAY})).tables


def test_one_success_answers_one_failure_and_the_next_of_a_series_is_no_retry():
    array = [{"name": "a", "at": 0, "state": "FAILED"}] * 50 + [{"name": "a", "at": 100, "state": "COMPLETED"}]
    series = [{"name": "relax_1", "at": 0, "state": "FAILED"}, {"name": "relax_2", "at": 100, "state": "COMPLETED"}]
    assert in_turn(*array, *series)["resubmissions"]["failed"].tolist() == [1, 0, 1, 0, 49, 0, 0]


def test_failures_with_successes_between_them_are_no_loop():
    states = ["FAILED", "COMPLETED", "COMPLETED"]
    assert in_turn(*({"name": "a", "at": 100 * n, "state": state} for n in range(5) for state in states))["loops"].empty


def test_the_idle_look_before_an_export_begins_is_no_stall(healthy):
    site = with_stall(healthy)
    resumed = site["start"][site["start"] != healthy["start"]].min()
    assert audit(site[site["end"] >= resumed]).tables["stalls"].empty


@pytest.mark.parametrize("missing_by", ["submit", "start", "end"])
def test_days_that_are_missing_from_a_log_are_a_gap_and_no_stall(with_a_stall, missing_by):
    site, stalled = with_a_stall
    first, last = stalled - pd.Timedelta(hours=3), stalled + pd.Timedelta(days=4)
    tables = audit(site[~site[missing_by].between(first, last)]).tables
    assert tables["stalls"].empty
    assert tables["gaps"]["hours"].tolist() == [pytest.approx(99, abs=24)]


def test_a_quiet_weekend_is_no_gap(healthy):
    assert audit(healthy[healthy["submit"].dt.day_of_week < 5]).tables["gaps"].empty


def test_a_stall_idles_no_more_cores_than_are_usually_busy_whatever_the_peaks():
    """A machine of 100 cores. Once a day, rough times make three jobs seem to run at once."""
    hours = [hour for hour in range(24 * 20) if not 240 <= hour < 260]
    jobs = [{"user": f"u{hour % 5}", "submit": (hour - 6) * HOUR, "start": hour * HOUR} for hour in hours]
    jobs += [job for job in jobs if job["start"] % DAY == 0] * 2
    jobs += [{"user": f"u{n % 5}", "submit": (234 + n) * HOUR, "start": (480 + n) * HOUR} for n in range(20)]
    site = table(*(job | {"end": job["start"] + HOUR, "cpus": 100, "state": "COMPLETED"} for job in jobs))
    (stall,) = audit(site).tables["stalls"].to_dict("records")
    assert stall["idle_core_hours"] == pytest.approx(100 * stall["hours"])


def test_a_suspect_is_named_with_its_cluster(healthy):
    assert (
        audit(pd.concat([with_bad_node(healthy), healthy.assign(cluster="other")])).exclude
        == f"{BAD_NODE} on synthetic"
    )


def test_costs_and_a_loop_by_hand():
    failure = {"name": "a", "state": "FAILED", "exit_code": 127, "cpus": 4, "gpus": 1}
    jobs = [failure] * 3 + [failure | {"state": "TIMEOUT"}, failure | {"state": "COMPLETED"}, {"state": "CANCELLED"}]
    result = audit(
        table(*(job | {"submit": n * DAY, "start": n * DAY, "end": n * DAY + 2 * HOUR} for n, job in enumerate(jobs)))
    )
    assert result.totals == {
        **{"jobs": 5, "failed": 4, "other_jobs": 1, "core_hours": 40, "gpu_hours": 10},
        **{"failed_core_hours": 32, "failed_gpu_hours": 8, "deliberate": 0, "deliberate_core_hours": 0},
        "lost_core_hours": 32,
    }
    assert result.tables["by_exit_code"].to_numpy().tolist() == [
        [127, "command not found, or 255 from an older sacct", 3, 24, 6, 24, 0]
    ]
    assert result.tables["loops"][["tries", "failed_core_hours", "then"]].to_numpy().tolist() == [[4, 32, "succeeded"]]


@pytest.mark.parametrize("effect", [0, 0.1])
def test_a_changed_mix_of_users_is_not_taken_for_an_effect(effect):
    site, random = blank_site(8_000), np.random.default_rng(3)
    after = site.index >= 4_000
    fragile = random.random(len(site)) < np.where(after, 0.2, 0.8)
    site["user"] = np.where(fragile, "fragile", "sound") + random.integers(9, size=len(site)).astype(str)
    site = with_failures(site, np.where(fragile, 0.6, 0.15) - effect * after)
    change = audit(site, compare_at=site["submit"][4_000]).tables["change"].iloc[0]
    assert change["success_after_share"] - change["success_before_share"] > 0.2
    assert change["adjusted_after_share"] - change["success_before_share"] == pytest.approx(effect, abs=0.03)


def test_a_date_outside_the_log_is_said_to_be(site):
    assert "only one side of" in audit(site, compare_at=pd.Timestamp(T0 - DAY, unit="s", tz="UTC")).missing["change"]


def test_host_lists():
    lists = ["n1", "n[08-10,2],gpu3", "r[1-2]n[1-2]", "n[1-999999999]", "@all", "n[1-", "n[1-9]!n2"]
    assert expanded(lists) == [["n1"], ["n08", "n09", "n10", "n2", "gpu3"], ["r1n1", "r1n2", "r2n1", "r2n2"], *[[]] * 4]
    assert expanded(["n3/0*4+n3/1+n4/0-3"]) == [["n3", "n4"]]
    assert folded(["n01", "n02", "gpu3"]) == "gpu3,n[01-02]"


@pytest.mark.parametrize("command", ["audit", "evaluate"])
def test_a_bare_log_gets_a_report_that_says_what_is_missing(jobrisk, site, tmp_path, command):
    write_table(site[["job_id", "user", "submit", "end", "state"]][:150], tmp_path / "log.csv")
    text = jobrisk(command, "log.csv", "--report", "r.html").stdout
    for said in (text, (tmp_path / "r.html").read_text()):
        assert "The log has no start field" in said
        assert f"The log has no {'node_list' if command == 'audit' else 'workdir'} field" in said


@pytest.mark.parametrize("command", ["audit", "evaluate"])
def test_anonymize_leaves_no_user_account_name_or_path(jobrisk, site, tmp_path, command):
    marked = site[:400].assign(**{name: "zq" + site[name] for name in ("user", "account", "name", "workdir")})
    write_table(marked, tmp_path / "log.csv")
    outputs = {}
    for anonymize in ([], ["--anonymize"]):
        summary = jobrisk(command, "log.csv", "--report", "r.html", "--format", "json", *anonymize).stdout
        assert ("zq" in summary) != bool(anonymize)
        outputs[bool(anonymize)] = json.loads(summary)
    assert not any(word in summary + (tmp_path / "r.html").read_text() for word in ("zq", "relax", "/home"))
    figures = "totals" if command == "audit" else "metrics"
    assert outputs[True][figures] == outputs[False][figures]
    assert stat.S_IMODE((tmp_path / "r.html").stat().st_mode) == 0o600


def test_a_folder_that_may_not_be_entered_is_a_plain_error(jobrisk, close):
    close("closed")
    said = jobrisk("audit", "--slurm", "--report", "closed/r.html", status=2).stderr
    assert "closed: Permission denied" in said


def test_a_report_never_replaces_the_log(jobrisk, site, tmp_path):
    write_table(site[:20], tmp_path / "log.csv")
    assert "is a log to be read" in jobrisk("audit", "--report", "log.csv", "log.csv", status=2).stderr
