"""The command, Python and the server give the same answer, or the same refusal, to generated requests."""

import gzip
import json
import random
import time

import pytest
from click.testing import CliRunner

from jobrisk.predictor import JobriskError, Predictor, read_request
from jobrisk.predictor.cli import main
from jobrisk.predictor.output.tables import records

pytestmark = pytest.mark.usefixtures("bare_models")
NOW = 1_790_000_000
TEXTS = ["", " ", "NULL", "7.0", "1,007", "é", "=1+1", "a\nb", "a,b", "\udce4", "x" * 5_000, "\tpad\t", "None"]
SIZES = ["1", "4", " 8 ", "0", "-1", "2-4", "1.024", "4G", "2:00", "1-12", "soon", "", "9" * 12, "1e3"]
LONG_NAMES = {"name": "job-name", "workdir": "chdir", "cluster": "clusters"}


@pytest.fixture
def ask(server, store, jobrisk, monkeypatch):
    """The outcome of one `score` by the store and by the server: exit status, scores and messages."""
    monkeypatch.setattr(time, "time", lambda: NOW)

    def outcome(*arguments):
        result = CliRunner().invoke(main, ["score", *map(str, arguments), "--format", "json"], catch_exceptions=False)
        # The server shares this process, so what it logs is printed too.
        said = "\n".join(dict.fromkeys(result.stderr.splitlines()))
        return result.exit_code, json.loads(result.stdout or "null"), said

    return lambda *arguments: [outcome(*arguments, *door) for door in (["--model", store], ["--socket", server.socket])]


def assert_same(direct, served, from_python):
    assert (served[0], served[2]) == (direct[0], direct[2])
    try:
        scores = records(from_python())
    except JobriskError as error:
        assert direct[0] in (1, 2)
        assert str(error).encode("unicode_escape").decode()[:40].split("\\")[0] in direct[2]
        return False
    assert direct[1] == scores
    assert served[1] == [
        each | {name: pytest.approx(value, rel=1e-6) for name, value in each.items() if isinstance(value, float)}
        for each in scores
    ]
    return True


def spelt(job, name, draw):
    """Mostly the job's own value, and sometimes as people mistype or pad one."""
    own = str(job[name])
    if name in ("nodes", "cpus", "gpus", "mem_mb", "time_limit_s"):
        return draw.choice([own] * 30 + SIZES)
    return draw.choice([own, own, f"{own} ", f" {own}", f"{own}/"] * 6 + TEXTS)


def test_one_job_from_options(ask, store, site):
    draw, scored = random.Random(0), []
    for job in records(site[:1_000].sample(24, random_state=0)):
        names = ["user", *draw.sample(["name", "workdir", "account", "partition", "cluster", "nodes", "cpus"], 3)]
        options = {name: spelt(job, name, draw) for name in names}
        options |= {name: draw.choice(["60"] * 15 + SIZES) for name in draw.sample(["time", "mem", "gpus"], 1)}
        direct, served = ask(*(f"--{name}={value}" for name, value in options.items()))
        request = {LONG_NAMES.get(name, name): value for name, value in options.items()}
        scored.append(assert_same(direct, served, lambda: Predictor(store).score(read_request(options=request))))  # noqa: B023
    assert 9 < sum(scored) < 23


def test_a_padded_user_is_that_user(ask):
    assert ask("--user", "user01 ")[1] == ask("--user", "user01")[1] != ask("--user", "nobody")[1]


def test_a_script_with_components(ask, store, tmp_path):
    (tmp_path / "job.sh").write_text(
        "#!/bin/sh\n#SBATCH -J relax -t 9 -p short\n#SBATCH hetjob\n#SBATCH -c 4 --mem 1G\n"
    )
    direct, served = ask("--script", "job.sh", "--user", "user01")
    assert assert_same(direct, served, lambda: Predictor(store).score(read_request("job.sh", {"user": "user01"})))
    assert len(served[1]) == 2


def test_jobs_from_a_file(ask, store, site, tmp_path):
    draw, scored = random.Random(1), []
    for number in range(10):
        names = ["user", *draw.sample(["job_id", "name", "workdir", "partition", "cpus", "time_limit_s"], 3)]
        # Jobs that have ended count as history for the others.
        times = ["submit", "start", "end", "state"] * (number % 2)
        lines = [",".join(names + times)]
        for at, job in enumerate(records(site[1_000:].sample(draw.choice([1, 6, 25]), random_state=number))):
            cells = [spelt(job, name, draw) for name in names]
            cells += [job[name] or "" if at % 2 or name == "submit" else "" for name in times]
            lines.append(",".join(f'"{cell}"' for cell in cells))
        content = "\n".join(lines).encode(errors="surrogateescape")
        (tmp_path / "jobs").write_bytes(gzip.compress(content) if number % 3 == 0 else content)
        scored.append(assert_same(*ask("jobs"), lambda: Predictor(store).score("jobs")))
    assert 3 < sum(scored) < 10


def test_running_jobs_of_a_file_and_of_the_store(ask, store, site, tmp_path):
    running = site[1_000:1_010].assign(submit=NOW - 900, start=NOW - 600, end=None, state="RUNNING")
    running.to_csv(tmp_path / "running.csv", index=False)
    (predictor := Predictor(store)).update(running)
    for file in (["running.csv"], []):
        direct, served = ask("--running", *file)
        assert [each["elapsed_s"] for each in served[1]] == [600] * 10
        assert (direct[0], direct[1]) == (served[0], served[1]) == (0, records(predictor.score(running, running=True)))
