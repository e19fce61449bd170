"""`check` and `why` against what a real Slurm does."""

import json
import random
import re
import time

import pytest

from jobrisk.predictor import check_script
from sandbox import JOBRISK, sandbox, wait_for
from script_samples import BASH, SAMPLES, laid_out

pytestmark = pytest.mark.slurm
SIZES = [
    ["-N1", "-N 2", "--nodes=1-2", "-w node[1-2]"],
    ["-n 2", "--ntasks=4", "-n6"],
    ["--ntasks-per-node=3", "--tasks-per-node 4"],
    ["-c 2", "--cpus-per-task=3"],
    ["--mem=1G", "--mem 300", "--mem-per-cpu=150M", "--mem-per-cpu=1g"],
    ["-t 90", "--time=1-2", "-t 1:30:00", "-t 1-0:10"],
]


@pytest.fixture(scope="module")
def slurm():
    """A timeout takes over a minute, so it runs while the other tests do."""
    with sandbox() as box:
        box.unchecked = box.hook.replace("checker = ", "no_checker = ")
        box.late = box.sbatch("bob", "late", "sleep 300", "-t", "1", "-w", "node1").stdout.strip()
        yield box


def submitted(slurm, name, text, *options):
    folder = laid_out(slurm.folder / "home" / "alice" / name, text).parent
    slurm.run("root", "chown", "-R", "alice", folder)
    return folder, slurm.run("alice", "env", "-C", folder, "sbatch", "--parsable", *options, "job.sh", check=False)


def test_the_samples_fail_and_work_as_they_are_labelled(slurm):
    with slurm.filtering(slurm.unchecked):
        jobs = [submitted(slurm, f"sample{n}", text) for n, (_, text) in enumerate(SAMPLES)]
    taken = [done.stdout for _, done in jobs if not done.returncode]
    states = dict(zip(taken, slurm.finish(taken), strict=True))
    for (rule, text), (folder, done) in zip(SAMPLES, jobs, strict=True):
        printed = "".join(path.read_text(errors="replace") for path in folder.rglob("*.out"))
        works = states.get(done.stdout) == "COMPLETED" and (folder / "worked").exists() and not printed
        assert works == (rule is None), (text, done.stderr, printed)


def sizes_on(slurm, job):
    sizes = []
    for line in slurm.run("root", "scontrol", "-o", "show", "job", job).stdout.splitlines():
        tres = dict(each.split("=") for each in re.search(r" (?:Req)?TRES=(\S+)", line)[1].split(","))
        memory = round(float(tres["mem"][:-1]) * {"M": 1, "G": 1_024}[tres["mem"][-1]])
        days, hours, minutes = map(int, re.search(r"TimeLimit=(?:(\d+)-)?(\d+):(\d+)", line).groups("0"))
        sizes.append((int(tres["node"]), int(tres["cpu"]), memory, 60 * (1_440 * days + 60 * hours + minutes)))
    return sizes


def test_a_request_is_sized_as_sbatch_sizes_it(slurm):
    chance, compared = random.Random(0), 0
    for n in range(60):
        parts = [[chance.choice(each) for each in SIZES if chance.random() < 0.5] for _ in range(1 + (n % 6 == 0))]
        text = "#SBATCH hetjob\n".join("".join(f"#SBATCH {each}\n" for each in ["-H", *part]) for part in parts)
        with slurm.filtering(slurm.unchecked):
            folder, done = submitted(slurm, f"size{n}", f"#!/bin/bash\n{text}true\n")
        # Slurm 22.05 records one node for --ntasks with --ntasks-per-node, however many it takes.
        unsettled = any(re.match(r"(?:-n|--ntasks=).*per-node", " ".join(part)) for part in parts)
        if done.returncode or (unsettled and slurm.version() < (23, 2)):
            continue
        job, compared = done.stdout.strip(), compared + 1
        ours = [
            (each["nodes"], each["cpus"], each["mem_mb"] or 200 * each["cpus"], each["time_limit_s"] or 3_600)
            for each in check_script(folder / "job.sh").jobs
        ]
        assert ours == sizes_on(slurm, job), text
    slurm.run("root", "scancel", "-u", "alice")
    assert compared >= 40


def test_the_hook_shows_an_error_with_no_server_and_holds_no_job_back(slurm):
    """As root, since alice may be unable to run this Python."""
    script = laid_out(slurm.folder / "hooked", f"{BASH}#SBATCH -n 2\nsrun -n 4 ./work\n")
    sbatch = "env", "-C", script.parent, "sbatch", "--parsable", "-H"
    with slurm.filtering(re.sub(r"deadline_s = [\d.]+", "deadline_s = 20", slurm.hook)):
        faulty, widened = slurm.run("root", *sbatch, "job.sh"), slurm.run("root", *sbatch, "-n", "4", "job.sh")
    assert faulty.stderr.startswith(f"jobrisk: error: {script}:4: this step wants 4 CPUs and the job has 2")
    assert (faulty.stdout.strip().isdecimal(), widened.stderr) == (True, "")


def test_why_names_the_cause_of_jobs_that_ended_since_the_last_update(slurm):
    slurm.jobrisk("train", "--slurm", "--since", int(time.time()) - 3_600)
    hungry = "/usr/bin/python3 -c 'import time; x = b\"x\" * 300_000_000; time.sleep(60)'"
    jobs = {
        "time_limit": slurm.late,
        "memory": slurm.sbatch("bob", "hungry", hungry, "--mem=100M", "-w", "node1").stdout.strip(),
        "exit_code": slurm.sbatch("bob", "lost", "PATH=/usr/bin; mpirnu", "-w", "node1").stdout.strip(),
        "node": slurm.sbatch("bob", "struck", "sleep 300", "--no-requeue", "-w", "node2").stdout.strip(),
    }
    wait_for(lambda: slurm.states().get(jobs["node"]) == "RUNNING")
    slurm.run("root", "scontrol", "update", "NodeName=node2", "State=DOWN", "Reason=test")
    slurm.finish(jobs.values())
    with slurm.serving():
        why = JOBRISK, "why", "--socket", slurm.socket, "--format", "json"
        answers = [json.loads(slurm.run("root", *why, job).stdout) for job in jobs.values()]
        curl = "curl", "-s", "--unix-socket", slurm.socket, "http://j/why", "--data-binary"
        to_alice = [slurm.run("alice", *curl, json.dumps({"job_id": job})).stdout for job in (slurm.late, "9999")]
    assert [answer["cause"] for answer in answers] == list(jobs)
    assert answers[2]["evidence"][-1].endswith("mpirnu: not found")
    assert to_alice == [f"no job {job} of yours is on record" for job in (slurm.late, "9999")]
