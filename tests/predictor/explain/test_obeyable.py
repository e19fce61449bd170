"""Warnings and advice as their recipient would judge them, on synthetic histories."""

import numpy as np
import pandas as pd
import pytest

from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.predictor import Predictor, Settings, evaluate, read_request, synthetic_site
from sites import T0, blank_site, table, with_failures

NOW = str(T0 + 400 * DAY)


def runs(count, hours, state, first_day=390, **others):
    """Side by side, so that they are no chain."""
    start = first_day * DAY
    times = ({"submit": start + n, "start": start + n, "end": start + n + int(hours * HOUR)} for n in range(count))
    return [{"name": "md", "partition": "batch", "state": state} | each | others for each in times]


def scored(predictor, now=NOW, **job):
    return predictor.score(pd.DataFrame([{"user": "u", "name": "md", "partition": "batch"} | job]), now=now).iloc[0]


def after(site):
    return site["end"].max() + pd.Timedelta(minutes=5)


@pytest.mark.parametrize(
    ("others", "advised", "said"),
    [
        (runs(1, 1, "COMPLETED", user="v", time_limit_s=336 * HOUR), 20 * HOUR, "raise --time to 20:00:00"),
        (runs(1, 1, "COMPLETED", user="v", time_limit_s=15 * HOUR), 15 * HOUR, "raise --time to 15:00:00"),
        (runs(1, 1, "COMPLETED", user="v", partition="long", time_limit_s=336 * HOUR), None, "save checkpoints"),
        (
            runs(1, 1, "COMPLETED", name="x", partition="long", time_limit_s=336 * HOUR),
            20 * HOUR,
            "raise --time to 20:00:00, in a partition that allows it: in this one, no job has had over 10:00:00",
        ),
    ],
)
def test_a_raise_is_one_that_is_allowed(tmp_path, others, advised, said):
    predictor = Predictor.train(table(*runs(6, 10, "TIMEOUT", time_limit_s=10 * HOUR), *others), tmp_path)
    score = scored(predictor, time_limit_s=10 * HOUR)
    assert (None if pd.isna(score["advised_time_limit_s"]) else score["advised_time_limit_s"]) == advised
    assert [said in sentence for sentence in score["advice"]] == [True]


@pytest.mark.parametrize("jobs", [100, 1_000])
def test_a_bound_that_is_fed_back_as_the_limit_settles(site, tmp_path, jobs):
    predictor, timed_out = Predictor.train(site[:jobs], tmp_path), site[:jobs].query("state == 'TIMEOUT'")
    asked = timed_out[["user", "name", "workdir", "cpus", "time_limit_s"]]
    asked, bounds = pd.concat([asked, asked[:1].assign(user="new")], ignore_index=True), []
    for _ in range(8):
        bounds.append(predictor.score(asked, now=after(site[:jobs]))["runtime_bound_s"])
        asked = asked.assign(time_limit_s=bounds[-1])
    assert (bounds[-1] <= 1.1 * bounds[-3]).all()
    assert bounds[-1].max() <= 2 * (site["end"] - site["start"])[:jobs].max().total_seconds()


def strangers(users, start, tasks):
    begun = int(start.timestamp()) - T0
    job = {"submit": begun, "start": begun, "name": "broken", "state": "FAILED", "exit_code": 1, "cluster": "synthetic"}
    return table(
        *(
            job | {"job_id": f"9{u}_{n}", "user": f"x{u}", "end": begun + 5 + n}
            for u in range(users)
            for n in range(tasks)
        )
    )


@pytest.mark.parametrize("jobs", [100, 1_000])
@pytest.mark.usefixtures("only_failure")
def test_a_strangers_array_is_one_piece_of_evidence(site, tmp_path, jobs):
    predictor, start = Predictor.train(site[:jobs], tmp_path), after(site[:jobs])
    asked = site[:jobs].drop_duplicates("user", keep="last")[["user", "name"]]
    asked, now = pd.concat([asked, asked[:1].assign(user="new")], ignore_index=True), start + pd.Timedelta(minutes=10)
    before, windows = predictor.score(asked, now=now), len(predictor.manifest.schedule)
    predictor.update(strangers(1, start, 500))
    later = predictor.score(asked, now=now)
    assert (later["p_fail"] - before["p_fail"]).abs().max() <= 0.1
    assert not (later["warning"] & ~before["warning"]).any()
    assert len(predictor.manifest.schedule) == windows


@pytest.mark.usefixtures("only_failure")
def test_many_users_failing_together_still_count_and_are_named(tmp_path):
    site = blank_site(3_000, users=40, days=20)
    hour = (site["end"] - site["end"].min()) // pd.Timedelta(hours=3)
    site = with_failures(site, np.where(hour % 7 == 0, 0.95, 0.03))
    predictor, start = Predictor.train(site, tmp_path), after(site) + pd.Timedelta(hours=5)
    now, asked = start + pd.Timedelta(minutes=10), pd.DataFrame({"user": ["u1"]})
    calm = predictor.score(asked, now=now).iloc[0]
    troubled = predictor.score([asked, strangers(9, start, 1).drop(columns="cluster")], now=now).iloc[0]
    assert troubled["p_fail"] > calm["p_fail"] + 0.3
    assert "jobs of at least 9 users have failed on this site in the last hour" in troubled["reasons"]


@pytest.mark.parametrize("other_jobs", [0, 1_500])
@pytest.mark.usefixtures("only_failure")
def test_an_application_that_has_been_mended_is_no_longer_at_risk(site, tmp_path, other_jobs):
    begun, states = int(after(site).timestamp()) - T0, ["FAILED"] * 8 + ["COMPLETED"] * 3
    times = ({"submit": begun + 900 * n, "start": begun + 900 * n, "end": begun + 900 * n + 60} for n in range(11))
    own = table(*(each | {"name": "md", "state": state} for each, state in zip(times, states, strict=True)))
    predictor = Predictor.train([site[:other_jobs], own], tmp_path)
    score = predictor.score(pd.DataFrame({"user": ["u"], "name": "md"}), now=after(own)).iloc[0]
    assert (score["p_fail"] < 0.5, score["warning"]) == (True, False)
    assert all(reason.endswith("but the latest 3 succeeded") for reason in score["reasons"] if "failed" in reason)
    assert other_jobs or score["reasons"]


def test_in_a_thin_history_only_a_users_own_failures_warn(tmp_path):
    sound = [job for n in range(18) for job in runs(1, 0.1, "COMPLETED", 370 + n, user=f"s{n % 3}")]
    predictor = Predictor.train(table(*sound, *runs(20, 0.01, "FAILED")), tmp_path)
    newcomer, owner = scored(predictor, user="new"), scored(predictor)
    assert (newcomer["p_fail"] < 0.2, newcomer["warning"], owner["warning"]) == (True, False, True)


@pytest.mark.usefixtures("rough_models")
def test_where_no_threshold_is_precise_enough_nobody_is_warned(tmp_path):
    site = with_failures(blank_site(3_000, users=9), 0.3)
    predictor = Predictor.train(site, tmp_path)
    assert (predictor.windows[-1].threshold, predictor.windows[-1].on_record) == (None, True)
    failures = strangers(1, after(site), 9).drop(columns=["cluster", "name"])
    assert not predictor.score([pd.DataFrame({"user": ["x0"]}), failures], now=after(failures))["warning"].item()


def test_the_threshold_gives_about_the_precision_asked_for():
    site = blank_site(5_000, users=40)
    site = with_failures(site, site["user"].str[1:].astype(int) / 40)
    found = {}
    for precision in (0.78, 0.9):
        result = evaluate(site, Settings(precision=precision), targets=["failure"])
        found[precision] = result.metrics.loc["jobrisk", "precision"]
        assert all(window.on_record for window in result.windows)
    assert found == pytest.approx({0.78: 0.78, 0.9: 0.9}, abs=0.04)


@pytest.mark.parametrize(
    ("job", "note", "said"),
    [
        ({"reason": "PartitionTimeLimit", "time_limit_s": 9 * DAY}, "(PartitionTimeLimit)", "lower --time to 10:00:00"),
        ({"reason": "(QOSMaxCpuPerJobLimit)"}, "(QOSMaxCpuPerJobLimit)", "ask for no more than your QOS"),
        ({"reason": "DependencyNeverSatisfied"}, "(DependencyNeverSatisfied)", "cancel it"),
        (
            {"partition": "bacth"},
            "no recent job has run in a partition bacth",
            "check the partition's name: there is one called batch",
        ),
    ],
)
def test_a_job_that_cannot_start_has_no_wait_bound_and_is_told_what_to_change(tmp_path, job, note, said):
    predictor = Predictor.train(table(*runs(6, 10, "TIMEOUT", time_limit_s=10 * HOUR)), tmp_path)
    score = scored(predictor, **job)
    assert (pd.isna(score["wait_bound_s"]), note in score["wait_note"]) == (True, True)
    assert [sentence.startswith(said) for sentence in score["advice"]] == [True]
    assert pd.notna(scored(predictor, partition="bacth,batch", reason="Resources")["wait_bound_s"])


@pytest.mark.parametrize(
    ("directives", "advised"),
    [
        ("#PBS -N md -l walltime=20:00:00,mem=4gb", {"raise -l walltime to 40:00:00", "raise -l mem to 8gb"}),
        ("#SBATCH -J md -t 20:00:00 --mem=4G", {"raise --time to 1-16:00:00", "raise --mem to 8G"}),
        ("#SBATCH -J md -t 20:00:00 -c2 --mem-per-cpu=2G", {"raise --time to 1-16:00:00", "raise --mem-per-cpu to 4G"}),
    ],
)
def test_advice_is_in_the_scripts_own_directives(tmp_path, directives, advised):
    asked = {"time_limit_s": 20 * HOUR, "mem_mb": 4_096, "nodes": 1, "cpus": 2}
    others = runs(1, 1, "COMPLETED", user="v", time_limit_s=40 * HOUR, mem_mb=64_000, nodes=1)
    (script := tmp_path / "job.sh").write_text(f"#!/bin/sh\n{directives}\n")
    found = set()
    for state in ("TIMEOUT", "OUT_OF_MEMORY"):
        predictor = Predictor.train(table(*runs(6, 20, state, **asked), *others), tmp_path / state)
        found.update(predictor.score(read_request(script, {"user": "u"}), now=NOW)["advice"].item())
    assert found == advised


def test_a_pbs_site_gets_its_own_directives_without_a_script(tmp_path):
    record = (
        "01/02/2025 10:00:00;E;{n}.s;user=u jobname=md queue=q ctime={n} qtime={n} start={n} end=173581{n:04} "
        "Exit_status=-29 Resource_List.walltime={hours}:00:00 resources_used.walltime=01:00:00 Resource_List.select=1\n"
    )
    lines = (record.format(n=n, hours=9 if n == 1 else 1).replace(f"={n} ", f"=173580{n:04} ") for n in range(1, 7))
    (log := tmp_path / "20250102").write_text("".join(lines))
    score = scored(Predictor.train(log, tmp_path / "model", timezone="UTC"), partition="q", time_limit_s=HOUR)
    assert [sentence.split(" to ")[0] for sentence in score["advice"]] == ["raise -l walltime"]


@pytest.mark.parametrize(("peak", "told"), [(3_900, True), (500, False)])
def test_a_job_that_was_killed_by_signal_9_at_its_limit_is_told_about_memory(tmp_path, peak, told):
    killed = runs(5, 1, "FAILED", exit_code=137, mem_mb=4_096, peak_mem_mb=peak)
    score = scored(Predictor.train(table(*killed), tmp_path), mem_mb=4_096)
    assert ("out of memory" in score["reasons"][0], pd.notna(score["advised_mem_mb"])) == (told, told)


def test_a_cut_needs_the_users_own_evidence_and_leaves_a_margin(site, tmp_path):
    begun, asked = (int(after(site).timestamp()) - T0) // DAY + 1, {"time_limit_s": 2 * DAY, "mem_mb": 131_072}
    own = [job for n in range(12) for job in runs(1, 1, "COMPLETED", begun + n, peak_mem_mb=2_000, **asked)]
    predictor = Predictor.train([site, jobs := table(*own)], tmp_path, Settings(method="coarse"))
    proven, unproven = (scored(predictor, after(jobs), name=name, **asked) for name in ("md", "unheard_of"))
    assert 1.5 * HOUR < proven["advised_time_limit_s"] <= DAY
    assert 3_000 < proven["advised_mem_mb"] <= 65_536
    assert 2_000 <= proven["mem_bound_mb"] < 8_000
    assert sorted(sentence.split(" to ")[0] for sentence in proven["advice"]) == ["lower --mem", "lower --time"]
    assert unproven[["advised_time_limit_s", "advised_mem_mb"]].isna().all()


def test_no_card_advises_in_two_directions(site, tmp_path):
    """It runs out of memory though it has ample time, and used to pass on a plain resubmission."""
    begun, asked = (int(after(site).timestamp()) - T0) // DAY + 1, {"time_limit_s": 2 * DAY, "mem_mb": 4_096}
    states = ["FAILED", "COMPLETED"] * 9 + ["OUT_OF_MEMORY"] * 6
    own = table(*(job for n, state in enumerate(states) for job in runs(1, 1, state, begun + n, **asked)))
    score = scored(Predictor.train([site, own], tmp_path, Settings(method="coarse")), after(own), **asked)
    assert [sentence.split(" to ")[0] for sentence in score["advice"]] == ["raise --mem"]


def test_the_evaluation_counts_what_the_advice_would_have_done():
    site = synthetic_site(3_000, users=6)
    site = site.assign(time_limit_s=site["time_limit_s"].where(site["state"] == "TIMEOUT", 5 * DAY))
    result = evaluate(site, Settings(method="coarse"))
    jobs = (
        result.predictions.drop(columns="state").merge(site.drop(columns="user"), on="job_id").dropna(subset="failed")
    )
    lowered = jobs[(jobs["advised_time_limit_s"] < jobs["time_limit_s"]).fillna(False) & (jobs["failed"] == 0)]
    fits = (lowered["end"] - lowered["start"]).dt.total_seconds() <= lowered["advised_time_limit_s"]
    freed = (lowered["time_limit_s"] - lowered["advised_time_limit_s"])[fits].sum() / HOUR
    assert result.advice.loc["lower time", ["jobs", "right_share", "gain"]].tolist() == [
        len(lowered),
        fits.mean(),
        round(freed),
    ]
    assert len(lowered) > 50
    assert 0.9 < result.memory.loc["jobrisk", "coverage"] < 1


@pytest.mark.usefixtures("rough_models")
def test_a_log_without_peaks_has_no_memory_bound(site, tmp_path):
    predictor = Predictor.train(site[:300].drop(columns="peak_mem_mb"), tmp_path)
    assert pd.isna(scored(predictor)["mem_bound_mb"])


def test_a_script_edited_since_its_last_failure_is_not_told_that_it_will_fail_again(tmp_path):
    predictor = Predictor.train(table(*runs(8, 0.01, "FAILED", exit_code=127)), tmp_path)
    job = pd.DataFrame([{"user": "u", "name": "md", "partition": "batch"}])
    same, edited = (predictor.score(job, now=NOW, edited_at=T0 + day * DAY).iloc[0] for day in (389, 391))
    assert (same["warning"], same["edited"], edited["warning"], edited["edited"]) == (True, False, False, True)
    assert edited["reasons"][0].startswith("the script has been edited since the last failure")
    assert ["exit code 127" in "".join(score["advice"]) for score in (same, edited)] == [True, False]
