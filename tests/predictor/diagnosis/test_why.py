import json
import os
import pwd
import re

import pytest

from jobrisk.predictor import JobriskError, Predictor, Settings, synthetic_site
from jobrisk.predictor.synthetic.faults import BAD_NODE, with_bad_node, with_incident
from sites import table

ME = pwd.getpwuid(os.geteuid()).pw_name
ENDINGS = {
    "ok": ({"state": "COMPLETED", "exit_code": 0, "mem_mb": 8_192}, "none"),
    "late": ({"state": "TIMEOUT"}, "time_limit"),
    "oom": ({"state": "OUT_OF_MEMORY"}, "memory"),
    "polled": ({"exit_code": 137, "peak_mem_mb": 4_000}, "memory"),
    "killed": ({"exit_code": 137, "peak_mem_mb": 40}, "signal"),
    "segv": ({"exit_code": 139}, "signal"),
    "lost": ({"exit_code": 127}, "exit_code"),
    "plain": ({}, "exit_code"),
    "no_log": ({"exit_code": 181}, "output_path"),
    "node": ({"state": "NODE_FAIL"}, "node"),
    "pushed": ({"state": "PREEMPTED"}, "preempted"),
    "stopped": ({"state": "CANCELLED"}, "cancelled"),
    "orphan": ({"state": "CANCELLED", "start": None, "reason": "DependencyNeverSatisfied"}, "dependency"),
    "going": ({"state": "RUNNING", "end": None}, "unfinished"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("why")


@pytest.fixture(scope="module")
def predictor(folder):
    usual = {"user": ME, "name": "relax", "workdir": str(folder), "nodes": 1, "mem_mb": 4_096, "time_limit_s": 600}
    usual |= {"state": "FAILED", "exit_code": 1}
    rows = [{"job_id": name} | changes for name, (changes, _) in ENDINGS.items()]
    rows += [{"job_id": "42"}, {"job_id": "theirs", "user": "other"}]
    rows += [{"job_id": "again", "state": "NODE_FAIL"}, {"job_id": "again"}]
    rows += [
        {"job_id": f"7_{task}", "array_id": "7", "node_list": f"n{task % 2}"} | ({} if task % 2 else ENDINGS["ok"][0])
        for task in range(6)
    ]
    timed = [usual | {"submit": 900 * n, "start": 900 * n, "end": 900 * n + 600} | row for n, row in enumerate(rows)]
    return Predictor.train(table(*timed), folder / "model")


@pytest.mark.parametrize("job", ENDINGS)
def test_each_ending_has_its_cause(predictor, job):
    assert predictor.why(job).cause == ENDINGS[job][1]


def test_the_evidence_is_the_jobs_own(predictor):
    memory = predictor.why("polled").screen()
    assert "peak at 3.9 GB, of the 4.0 GB that it asked for" in memory
    assert "job ok, the last like it to complete, did so in 0:10:00 with 8G of memory where this one had 4G" in memory
    assert "raise --mem to 8G" in memory
    assert "the log does not show why" in predictor.why("plain").summary
    assert "it had 1 earlier attempt, which ended as NODE_FAIL" in predictor.why("again").evidence
    array = predictor.why(7)
    assert array.job_id == "7_1"
    assert "of the array's other tasks, 3 completed and 2 failed" in array.evidence
    assert "the tasks that failed ran on n1, where none completed" in array.evidence


def test_another_users_job_is_like_one_that_does_not_exist(predictor):
    for job in ("theirs", "never"):
        with pytest.raises(JobriskError, match=f"^no job {job} of yours is on record$"):
            predictor.why(job, user=ME)
    assert predictor.why("theirs").user == "other"


@pytest.mark.parametrize(
    ("line", "cause", "said"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried 2 GiB", "exit_code", "the GPU ran out of memory"),
        ("slurmstepd: error: Detected 1 oom-kill event(s)", "memory", "it ran out of memory"),
        ("cp: error writing 'x': Disk quota exceeded", "exit_code", "disk space or quota"),
        ('Lmod has detected: The following module(s) are unknown: "gcc/99"', "exit_code", "could not be loaded"),
        ("KeyError: '\x1b[2Jseed'", "exit_code", "stopped with an error"),
    ],
)
def test_the_telling_line_of_the_output_is_quoted_as_text(predictor, folder, jobrisk, line, cause, said):
    (folder / "slurm-42.out").write_text("MemoryError\n" + "step\n" * 20_000 + f"{line}\ndone\n")
    answer = json.loads(jobrisk("why", 42, "--model", folder / "model", "--format", "json").stdout)
    assert (answer["cause"], answer["evidence"][-1]) == (cause, f"{folder}/slurm-42.out says: {line}")
    assert said in answer["summary"]
    assert "\x1b" not in predictor.why(42).screen()


def test_a_link_a_pipe_or_another_jobs_file_is_not_read(predictor, folder):
    (folder / "slurm-42.out").unlink(missing_ok=True)
    (folder / "slurm-142.out").write_text("KeyError: secret\n")
    (folder / "linked-42.out").symlink_to(folder / "slurm-142.out")
    os.mkfifo(folder / "piped-42.out")
    assert "secret" not in predictor.why(42).screen()


@pytest.mark.usefixtures("bare_models")
def test_a_fault_of_the_sites_is_named_and_no_other_user_is(tmp_path):
    healthy = synthetic_site(8_000)
    healthy = healthy.assign(start=healthy["submit"], end=healthy["submit"] + (healthy["end"] - healthy["start"]))
    site = with_incident(with_bad_node(healthy))
    predictor = Predictor.train(site, tmp_path, Settings(method="coarse"))
    broken = site[(site["state"] == "FAILED") & (healthy["state"] == "COMPLETED")]
    on_it = broken[broken["node_list"] == BAD_NODE]
    for cause, job in (
        ("node", on_it.iloc[len(on_it) // 2]),
        ("incident", broken[broken["node_list"] != BAD_NODE].iloc[0]),
    ):
        answer = predictor.why(job["job_id"], user=job["user"])
        assert answer.cause == cause
        assert set(re.findall(r"user\d+", answer.screen())) == {job["user"]}
