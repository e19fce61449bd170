import pandas as pd
import pytest

from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor import JobriskError, Predictor, read_request
from jobrisk.predictor.output.wording import clock, glob, span
from sites import T0, table

NOW = pd.Timestamp(T0 + 100 * HOUR, unit="s", tz="UTC")


def trained_on(folder, *jobs):
    times = ({"submit": n * HOUR, "start": n * HOUR + 9, "end": n * HOUR + 60, "name": "a"} for n in range(len(jobs)))
    return Predictor.train(table(*(when | job for when, job in zip(times, jobs, strict=True))), folder)


def advice_for(predictor, *jobs):
    return predictor.score(pd.DataFrame([{"user": "u", "name": "a"} | job for job in jobs]), now=NOW)["advice"].tolist()


@pytest.mark.parametrize(("enough_mb", "advised"), [(1_000, "4G"), (6_000, "3G")])
def test_memory_is_raised_per_node_to_what_was_enough_or_else_doubled(tmp_path, enough_mb, advised):
    killed = {"state": "OUT_OF_MEMORY", "nodes": 2, "mem_mb": 4_096}
    larger = {"state": "COMPLETED", "user": "v", "nodes": 1, "mem_mb": 64_000}
    predictor = trained_on(tmp_path, {"state": "COMPLETED", "nodes": 2, "mem_mb": enough_mb}, *[killed] * 4, larger)
    assert advice_for(predictor, {"nodes": 2, "mem_mb": 4_096}) == [[f"raise --mem to {advised}"]]
    assert advice_for(predictor, {"nodes": 2, "mem_mb": 64_000}) == [
        ["find out why job 5 failed, before this one runs"]
    ]


def test_a_risky_array_is_told_to_try_one_task_however_it_is_listed(tmp_path):
    predictor = trained_on(tmp_path, *[{"state": "FAILED", "exit_code": 1}] * 5)
    assert advice_for(predictor, {"job_id": "7_[1-500]"}) == [["try one task before the other 499"]]
    tasks = ({"job_id": job} for job in ("7_1", "7_2", "7_[3-4]", "8"))
    assert advice_for(predictor, *tasks) == [["try one task before the other 3"]] * 3 + [
        ["find out why job 5 failed, before this one runs"]
    ]


@pytest.mark.parametrize(("retry_cpus", "advised"), [(1, True), (2, False)])
def test_only_unchanged_resubmissions_show_that_a_plain_one_passes(tmp_path, retry_cpus, advised):
    predictor = trained_on(tmp_path, *[{"state": "FAILED", "cpus": 1}, {"state": "COMPLETED", "cpus": retry_cpus}] * 6)
    assert advice_for(predictor, {}) == [["this usually passes on a plain resubmission (6 of 6 times)"] * advised]


def test_a_sound_job_gets_no_reason_and_no_advice(tmp_path):
    score = trained_on(tmp_path, *[{"state": "COMPLETED"}] * 9).score(pd.DataFrame({"user": ["u"]}), now=NOW).iloc[0]
    assert (score["reasons"], score["advice"]) == ([], [])


def test_a_held_job_has_no_wait_bound_and_says_why(tmp_path):
    (script := tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --hold -J a\n")
    listed = pd.DataFrame({"user": "u", "REASON": ["Priority", "(Dependency)", "launch failed requeued held"]})
    scores = trained_on(tmp_path / "model", {"state": "COMPLETED"}).score([listed, read_request(script)], now=NOW)
    assert (
        scores["wait_bound_s"].isna().tolist()
        == scores["wait_note"].str.startswith("held").tolist()
        == [False, True, True, True]
    )
    assert scores["wait_note"][1] == "held (Dependency), so its wait is not the queue's"


def test_partitions_are_compared_where_the_account_has_run_such_a_job(tmp_path):
    ran = {"state": "COMPLETED", "account": "x", "cluster": "c1", "cpus": 64}
    predictor = trained_on(
        tmp_path,
        ran | {"partition": "batch", "start": 50},
        ran | {"partition": "batch", "cluster": "c2", "user": "colleague"},
        ran | {"partition": "small", "cpus": 4},
        ran | {"partition": "private", "account": "y", "user": "stranger"},
        ran | {"partition": "refused", "start": None, "state": "CANCELLED"},
    )
    job = pd.DataFrame({"user": ["u"], "cpus": 32})
    compared = predictor.compare_partitions(job, now=NOW)
    assert compared[["cluster", "partition", "wait_bound_s"]].to_numpy().tolist() == [
        ["c2", "batch", 9],
        ["c1", "batch", 50],
    ]
    assert (compared["finish_s"] == compared["wait_bound_s"] + compared["runtime_s"]).all()
    assert predictor.compare_partitions(job.assign(reason="Dependency"), now=NOW)["finish_s"].isna().all()
    with pytest.raises(JobriskError, match="has run a job of this size"):
        predictor.compare_partitions(job.assign(cpus=128), now=NOW)


def test_a_partition_that_is_open_to_all_is_compared_though_the_account_has_never_used_it(tmp_path):
    others = ({"state": "COMPLETED", "partition": "idle", "user": f"v{n}", "cpus": 8**n} for n in range(3))
    predictor = trained_on(tmp_path, {"state": "COMPLETED", "partition": "batch", "cpus": 64}, *others)
    compared = predictor.compare_partitions(pd.DataFrame({"user": ["u"], "cpus": 32}), now=NOW)
    assert (set(compared["partition"]), compared["finish_s"].notna().all()) == ({"batch", "idle"}, True)


def test_wording():
    assert [span(seconds) for seconds in (1, 119, 720, 7_199, 200_000)] == [
        *("1 second", "119 seconds", "12 minutes", "119 minutes", "2 days")
    ]
    assert [clock(seconds) for seconds in (59, 21_600, 90_000)] == ["0:00:59", "6:00:00", "1-01:00:00"]
    assert [glob(texts) for texts in (["a", "a"], ["run_12.sh", "run_132.sh"], ["ab", "abb"])] == [
        "a",
        "run_*.sh",
        "ab*",
    ]
