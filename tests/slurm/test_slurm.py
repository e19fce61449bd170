import json
import socket
import threading
import time
from contextlib import contextmanager

import pytest

from jobrisk.predictor import Predictor, read_jobs
from sandbox import JOBRISK, sandbox, wait_for

pytestmark = pytest.mark.slurm
ODD_NAME = "$(touch x)'\"; os.exit()"
FORGING_NAME = "|\x1f" * 12 + "\n99\x1fsandbox\x1falice"


@pytest.fixture(scope="module")
def slurm():
    """Three users' jobs, of which half are read by `train` and half by `update`."""
    with sandbox() as box:

        def batch():
            work = [("alice", "secret_relax", "exit 127"), ("alice", "sound", "true"), ("bob", FORGING_NAME, "true")]
            work.append(("carol", ODD_NAME, "exit 1"))
            box.finish([box.sbatch(*job).stdout for job in work * 4])

        batch()
        box.held = box.sbatch("bob", "held", "true", "--hold", "-t", "5").stdout.strip()
        box.jobrisk("train", "--slurm", "--since", int(time.time()) - 86_400)
        box.run("root", "scontrol", "update", f"JobId={box.held}", "TimeLimit=9")
        box.run("root", "scancel", box.held)
        batch()
        box.jobrisk("update", "--slurm")
        yield box


def test_no_job_is_lost_or_doubled_and_a_request_stays_as_first_seen(slurm):
    slurm.jobrisk("update", "--slurm")
    jobs = read_jobs(slurm.model / Predictor(slurm.model).manifest.history_folder).set_index("job_id")
    assert len(jobs) == 33
    assert jobs["state"].to_dict() == slurm.states() | {slurm.held: "CANCELLED"}
    assert jobs["time_limit_s"][slurm.held] == 300
    assert set(jobs["name"]) == {"secret_relax", "sound", FORGING_NAME, "held", ODD_NAME.replace('"', "`")}


def test_a_repeat_of_the_failing_application_is_warned_about_once_and_ranks_top(slurm):
    with slurm.serving():
        good, bad, again = (
            slurm.sbatch("alice", name, "true", "-H") for name in ("sound", "secret_relax", "secret_relax")
        )
    assert good.stderr == again.stderr == ""
    risk, why, advice = bad.stderr.splitlines()
    assert risk.startswith("jobrisk: this job's risk of failure is ")
    assert why.startswith("jobrisk: why: 5 of your last 5 jobs like this one (named secret_relax in ")
    assert "a command was not found" in advice
    assert bad.stdout.strip().isdecimal()
    before = slurm.run("root", "scontrol", "show", "job", bad.stdout.strip()).stdout
    table = slurm.jobrisk("score", "--slurm", "--user", "alice").splitlines()
    assert [line.split()[4] for line in table[1:4]] == ["secret_relax", "secret_relax", "sound"]
    assert slurm.run("root", "scontrol", "show", "job", bad.stdout.strip()).stdout == before
    slurm.run("root", "scancel", "-u", "alice")


def test_a_name_or_path_is_only_text_and_a_missing_directory_is_told(slurm):
    with slurm.serving():
        said = slurm.sbatch("carol", ODD_NAME, "true", "-H", "-o", f"{ODD_NAME}/out").stderr
    assert f"the output directory {slurm.folder}/home/carol/{ODD_NAME} does not exist" in said
    assert "5 of your last 5 jobs like this one" in said
    assert not list(slurm.folder.glob("home/*/x"))
    slurm.run("root", "scancel", "-u", "carol")


def test_a_missing_error_directory_named_after_the_job_is_told(slurm):
    with slurm.serving():
        said = slurm.sbatch("bob", "logs", "true", "-H", "-o", "/dev/null", "-e", "%x/%j").stderr
        queue = slurm.run("root", JOBRISK, "score", "--slurm", "--socket", slurm.socket).stdout
    assert f"the error directory {slurm.folder}/home/bob/logs does not exist" in said
    assert "logs, bob" in queue
    slurm.run("root", "scancel", "-u", "bob")


def test_bob_learns_nothing_of_alice(slurm):
    def as_bob(route, body):
        return slurm.run(
            "bob", "curl", "-s", "--unix-socket", slurm.socket, "--data-binary", body, f"http://j/{route}"
        ).stdout

    alices = {"job-name": "secret_relax", "chdir": f"{slurm.folder}/home/alice"}
    with slurm.serving():
        assert (
            as_bob("score", json.dumps({"options": {"user": "alice"}}))
            == "you are bob, and can score only your own jobs"
        )
        assert json.loads(as_bob("listing", "job_id,user\n1,alice\n"))["scores"] == []
        imitation, other = (
            json.loads(as_bob("score", json.dumps({"options": options})))["scores"][0]
            for options in (alices, {"job-name": "unheard_of", "chdir": "/nowhere"})
        )
    assert (imitation["p_fail"], imitation["reasons"]) == (other["p_fail"], other["reasons"])
    assert slurm.run("bob", "ls", slurm.model, check=False).returncode


@contextmanager
def misbehaving(path, answer):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        path.chmod(0o666)
        listener.listen()

        def reply():
            with listener.accept()[0] as connection:
                connection.recv(65_536)
                connection.sendall(answer)

        if answer:
            threading.Thread(target=reply, daemon=True).start()
        yield
    path.unlink()


@pytest.mark.parametrize("answer", [b"", b"\0\x1b[2Jgarbage", b"HTTP/1.0 200 OK\r\n\r\n\x1b[2Jgarbage\n"])
def test_sbatch_is_unharmed_by_a_server_that_is_stopped_hung_or_wrong(slurm, answer):
    stopped = slurm.sbatch("alice", "secret_relax", "true", "-H")
    with misbehaving(slurm.socket, answer):
        broken = slurm.sbatch("alice", "secret_relax", "true", "-H")
    assert [(done.stdout.strip().isdecimal(), done.stderr) for done in (stopped, broken)] == [(True, "")] * 2
    slurm.run("root", "scancel", "-u", "alice")


def node_states(slurm):
    return slurm.run("root", "sinfo", "-hN", "-p", "batch", "-o", "%T %E").stdout.splitlines()


def test_a_jobs_own_fault_and_a_broken_checker_drain_nothing(slurm):
    slurm.break_node1("drain")
    slurm.finish([slurm.sbatch("bob", "lost", "true", "-w", "node2", "-D", "/no/such/folder").stdout])
    assert "job fault: working_directory" in (slurm.folder / "log" / "check.log").read_text()
    checker = slurm.folder / "etc" / "jobrisk_node_check.py"
    code = checker.read_text()
    checker.write_text("not Python")
    assert slurm.finish([slurm.sbatch("bob", "sound", "true", "-w", "node1").stdout]) == ["COMPLETED"]
    wait_for(lambda: node_states(slurm) == ["idle none"] * 2)
    slurm.break_node1("report")
    checker.write_text(code)


def test_a_faulty_node_is_drained_and_its_job_completes_on_the_other(slurm):
    slurm.break_node1("report")
    assert slurm.finish([slurm.sbatch("bob", "work", slurm.needs_local).stdout]) == ["FAILED"]
    wait_for(lambda: node_states(slurm) == ["idle none"] * 2)
    slurm.break_node1("drain")
    assert slurm.finish([slurm.sbatch("bob", "work", slurm.needs_local).stdout]) == ["COMPLETED"]
    assert node_states(slurm)[0] == "drained jobrisk: command: it failed"
    assert "jobrisk" not in slurm.run("root", "sinfo", "-hN", "-O", "Comment").stdout
    assert not node_states(slurm)[1].startswith("drain")
